# @package _global_
defaults:
  - sac

algorithm: db
batch_size: ${preset:512,64,4}
chunk_length: ${preset:1,2,1}  # quick gives it as many transitions as ROTOC

agent:
  _target_: rotoc_torchrl.agents.db.DBAgent
  latent_dim: ${preset:50,50,8}
  projection_dim: ${preset:128,64,8}
  kl_weight: 0.001
  prediction_weight: 0.1
  infonce_weight: 0.1
  intrinsic_weight: 0.001
  aux_lr: ${preset:1.0e-4,1.0e-3,1.0e-3}
  aux_encoder_lr: ${agent.aux_lr}
