# @package _global_
# Not in the paper: for backgrounds that are predictable, negatives that share the background.
defaults:
  - rotoc

algorithm: rotoc_grouped
group_size: ${preset:16,16,2}

agent:
  motion_input: true
  n_step: 2
  kl_weight: 0.01
  reward_weight: 1.0
  gaussian_head: softplus
  aux_encoder_lr: ${preset:1.0e-4,3.0e-3,1.0e-3}
