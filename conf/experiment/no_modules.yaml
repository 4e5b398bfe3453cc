# @package _global_
# Ablation: one file in place of modules. Run it with -m.
hydra:
  sweeper:
    params:
      search.modular: true,false
      seed: 0,1,2
