# @package _global_
defaults:
  - rotoc

algorithm: rotoc_no_kl

agent:
  kl_weight: 0.0
