# @package _global_
# Not in the ROTOC paper: preset=paper is DrQ-v2's own protocol.
defaults:
  - /common/pixels

algorithm: drqv2
action_repeat: ${preset:2,${task_action_repeat:${task}},${task_action_repeat:${task}}}
warmup_steps: ${preset:4000,4000,160}
update_every: ${preset:2,1,1}
batch_size: ${preset:${by_task:{walker_walk:512},256},64,4}
replay_capacity: 1000000

agent:
  _target_: rotoc_torchrl.agents.drqv2.DrQV2Agent
  centre_input: true
  conv_init: orthogonal
  n_step: ${preset:${by_task:{walker_walk:1},3},3,3}
  critic_lr: ${preset:1.0e-4,1.0e-3,1.0e-3}
  actor_lr: ${preset:1.0e-4,1.0e-4,1.0e-3}
  critic_tau: ${preset:0.01,0.05,0.05}
  noise_start: 1.0
  noise_end: 0.1
  noise_decisions: ${preset:${by_task:{cartpole_swingup:100000,ball_in_cup_catch:100000,walker_walk:100000},500000},5000,200}
  noise_clip: 0.3
