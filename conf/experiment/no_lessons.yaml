# @package _global_
# Ablation: no lessons. Run it with -m.
defaults:
  - override /search: mars
hydra:
  sweeper:
    params:
      memory.k_m: 30,0
      seed: 0,1,2
