# @package _global_
defaults:
  - /common/actor_critic

algorithm: proto_rl
batch_size: ${preset:512,128,4}

agent:
  _target_: rotoc_torchrl.agents.proto_rl.ProtoAgent
  # The critic cannot shape these features, so quick keeps more of them.
  strides: ${preset:[2,1,1,1],[2,2,1,1],[2,2]}
  conv_init: orthogonal
  critic_lr: ${preset:1.0e-4,1.0e-3,5.0e-3}
  actor_lr: ${preset:1.0e-4,1.0e-3,5.0e-3}
  temperature_lr: ${preset:1.0e-4,1.0e-3,1.0e-3}
  aux_lr: ${preset:1.0e-4,5.0e-4,1.0e-3}
  aux_every: 2
  projection_dim: ${preset:128,64,8}
  predictor_dim: ${preset:512,256,32}
  prototypes: ${preset:512,64,4}
  softmax_temperature: 0.1
  queue_size: ${times:4,${agent.prototypes}}
  neighbour: 3
  intrinsic_weight: 0.2
  critic_trains_convolutions: false
