# @package _global_
# Authors that run commands, selection by rank, merges, early stopping and tuning.
search:
  rule: ranked
  c: 0.2
  virtual_loss: 0.1
  n_s: 2
  drafts_per_slot: 3
  turns: 8
  merge_share: 0.15
  prune: true
  parallel_folds: true
  tune: true
memory:
  revise: true
