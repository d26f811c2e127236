# @package _global_
defaults:
  - rotoc

algorithm: rotoc_no_infonce

agent:
  infonce_weight: 0.0
  intrinsic_weight: 0.0
