# @package _global_
# Not in the paper: both bounds and a reward prediction at every horizon, and n-step returns.
defaults:
  - rotoc

algorithm: rotoc_multistep
chunk_length: 3

agent:
  horizon: 3
  reward_weight: 1.0
  n_step: 3
