# @package _global_
# SAC, as in the paper's Table B.1.
defaults:
  - pixels

agent:
  critic_lr: ${preset:1.0e-3,1.0e-3,5.0e-3}
  critic_tau: ${preset:0.01,0.1,0.1}
  actor_lr: ${preset:1.0e-3,2.0e-3,5.0e-3}
  actor_every: ${preset:2,1,2}
  log_std_bounds: [-10, 2]
  temperature: 0.1
  temperature_lr: 1.0e-3
  encoder_tau: 0.05
  target_every: 2
