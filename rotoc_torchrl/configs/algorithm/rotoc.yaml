# @package _global_
defaults:
  - sac

algorithm: rotoc
chunk_length: 2

agent:
  _target_: rotoc_torchrl.agents.rotoc.ROTOCAgent
  latent_dim: ${preset:50,50,8}
  horizon: 1
  kl_weight: 0.1
  infonce_weight: 1.0
  reward_weight: 0.0
  intrinsic_weight: 0.001
  gaussian_head: layernorm_exp
  aux_lr: ${preset:1.0e-4,1.0e-3,1.0e-3}
  aux_encoder_lr: ${agent.aux_lr}
