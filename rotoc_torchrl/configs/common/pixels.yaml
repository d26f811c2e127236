# @package _global_
# The encoder and the n-step transition of every model-free algorithm.
chunk_length: ${agent.n_step}

agent:
  strides: ${preset:[2,1,1,1],[2,2,2,1],[2,2]}
  channels: ${preset:32,32,8}
  centre_input: ${preset:false,true,true}
  motion_input: false
  conv_init: ${preset:delta_orthogonal,orthogonal,orthogonal}
  feature_dim: ${preset:50,50,16}
  hidden_dim: ${preset:1024,256,32}
  shift: ${preset:4,1,1}
  discount: ${preset:0.99,0.95,0.95}
  n_step: 1
