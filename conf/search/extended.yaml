# @package _global_
# The paper's search, with authors that run commands before they submit.
search:
  turns: 8
memory:
  revise: true
