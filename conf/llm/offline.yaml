# @package _global_
# A rule-based author, not a language model. It needs no key and no network, and runs no commands.
llm:
  client: mars_ray.offline.OfflineModel
  model: the offline rule-based author
  key_variable: null
search:
  command_time: 0
  guess_ranges: true
