# @package _global_
algorithm: sac
chunk_length: ${agent.n_step}

agent:
  _target_: rotoc_torchrl.agents.sac.SACAgent
  strides: ${preset:[2,1,1,1],[2,2,1,1],[2,2]}
  channels: ${preset:32,32,8}
  centre_input: ${preset:false,true,true}
  conv_init: ${preset:delta_orthogonal,orthogonal,orthogonal}
  feature_dim: ${preset:50,50,16}
  hidden_dim: ${preset:1024,256,32}
  shift: ${preset:4,2,1}
  discount: 0.99
  n_step: ${preset:1,3,1}
  critic_lr: 1.0e-3
  critic_tau: ${preset:0.01,0.02,0.02}
  actor_lr: 1.0e-3
  actor_every: 2
  actor_input: own_trunk
  log_std_bounds: [-10, 2]
  temperature: 0.1
  temperature_lr: 1.0e-3
  encoder_tau: 0.05
  target_every: 2
