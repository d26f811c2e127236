# ${preset:a,b,c} is a under preset=paper, b under quick and c under smoke.
# Every count of steps is in simulator steps: 1,000 to an episode.
defaults:
  - _self_
  - algorithm: rotoc
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

task: cartpole_swingup
setting: standard
preset: paper
seed: 0

steps: ${preset:500000,150000,400}
warmup_steps: ${preset:${times:1000,${action_repeat}},4000,160}
update_every: 1  # decisions
batch_size: ${preset:${task_batch_size:${task}},64,4}
group_size: 1  # chunks of a batch that look alike
replay_capacity: 100000  # transitions

action_repeat: ${task_action_repeat:${task}}
episode_steps: ${preset:1000,1000,80}
image_size: ${preset:84,48,24}
# At 48 pixels, a thin body is hard to tell from full noise. Averaging 2 x 2 halves its spread.
supersample: ${preset:1,${by_setting:{standard:1},2},1}
frame_stack: 3
shadows: ${preset:true,false,false}
simulator: rotoc_torchrl.envs.ControlEnv

videos: null
eval_videos: null  # defaults to videos
video_pool: ${preset:1000,1000,50}
video_redraw: false

eval_every: ${preset:10000,10000,200}
eval_episodes: ${preset:10,10,2}
eval_workers: 0
log_every: ${preset:1000,1000,80}
checkpoint_every: ${preset:10000,10000,200}
snapshot_every: ${preset:100000,20000,200}
logger: null  # or tensorboard, wandb; the CSV files are always written
progress: true

device: auto
threads: null
precision: ${preset:float32,auto,float32}
compile: false
cuda_graphs: false
run_dir: runs/${algorithm}-${task}-${setting}-${preset}-seed${seed}
