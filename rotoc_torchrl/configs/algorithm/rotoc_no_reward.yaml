# @package _global_
defaults:
  - rotoc

algorithm: rotoc_no_reward

agent:
  intrinsic_weight: 0.0
