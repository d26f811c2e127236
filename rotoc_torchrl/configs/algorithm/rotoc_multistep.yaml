# @package _global_
# Not in the paper: both bounds at every horizon of the chunk, and n-step returns over it.
defaults:
  - rotoc

algorithm: rotoc_multistep
chunk_length: 3

agent:
  horizon: 3
  n_step: 3
