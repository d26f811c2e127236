# @package _global_
algorithm: plan2explore
image_size: ${preset:64,32,16}
frame_stack: 1
warmup_steps: ${preset:5000,5000,160}
batch_size: ${preset:50,16,4}
chunk_length: ${preset:50,10,4}
replay_capacity: 1000000

agent:
  _target_: rotoc_torchrl.agents.plan2explore.Plan2ExploreAgent
  channels: ${preset:32,16,4}
  dense_decoder: ${preset:false,true,false}
  blur: ${preset:0,2,0}
  latent_dim: ${preset:60,8,4}
  hidden_dim: ${preset:400,128,32}
  actor_layers: ${preset:4,2,1}
  value_layers: ${preset:3,2,1}
  # Small images hold less than the free nats, and the prior would then get no gradient.
  free_nats: ${preset:3.0,1.0,0.1}
  prior_weight: ${preset:1.0,3.0,1.0}
  image_weight: ${preset:1.0,300.0,1.0}
  reward_weight: ${preset:0.0,3.0,0.0}
  members: ${preset:5,3,2}
  ensemble_dim: ${preset:1024,64,16}
  intrinsic_weight: ${preset:10000.0,100.0,10000.0}
  explorer_task_weight: ${preset:0.0,1.0,0.0}
  horizon: ${preset:15,10,3}
  imagine_every: ${preset:1,2,1}
  discount: ${preset:0.99,0.95,0.95}
  return_mix: 0.95
  action_noise: 0.3
  model_lr: ${preset:6.0e-4,1.0e-3,2.0e-3}
  actor_lr: ${preset:8.0e-5,4.0e-4,1.0e-3}
  value_lr: ${preset:8.0e-5,1.0e-3,1.0e-3}
  adam_eps: 1.0e-4
  max_grad_norm: ${preset:100.0,1000.0,100.0}
