# @package _global_
defaults:
  - /common/actor_critic

algorithm: sac

agent:
  _target_: rotoc_torchrl.agents.sac.SACAgent
  actor_input: ${preset:shared,shared,own_trunk}
