# @package _global_
# Ablation: the weight of run time in the reward. Run it with -m.
defaults:
  - override /search: mars
hydra:
  sweeper:
    params:
      search.w: 0,-0.07,-0.15
      seed: 0,1,2
