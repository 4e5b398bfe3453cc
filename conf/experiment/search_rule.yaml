# @package _global_
# Ablation: the search rule. Run it with -m.
hydra:
  sweeper:
    params:
      search: mars,vanilla,greedy
      seed: 0,1,2
