# @package _global_
# Ablation: one file in place of modules. Run it with -m.
defaults:
  - override /search: mars
hydra:
  sweeper:
    params:
      search.modular: true,false
      seed: 0,1,2
