# @package _global_
defaults:
  - /common/actor_critic

algorithm: rpc
batch_size: ${preset:512,64,4}

agent:
  _target_: rotoc_torchrl.agents.rpc.RPCAgent
  kl_constraint: 3.0
  dual_init: 1.0e-6
  dual_lr: ${preset:3.0e-4,2.0e-3,2.0e-3}  # so that the constraint binds within a short run too
  aux_lr: ${preset:1.0e-4,5.0e-4,1.0e-3}
