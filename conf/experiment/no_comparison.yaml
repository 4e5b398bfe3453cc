# @package _global_
# Ablation: lessons without comparison. Run it with -m.
hydra:
  sweeper:
    params:
      memory.comparative: true,false
      seed: 0,1,2
