# @package _global_
# Ablation: lessons without comparison. Run it with -m.
defaults:
  - override /search: mars
hydra:
  sweeper:
    params:
      memory.comparative: true,false
      seed: 0,1,2
