# Every setting, with its default. Override any of them as key=value.
defaults:
  - _self_
  - task: null       # example
  - search: extended  # mars, vanilla, greedy
  - llm: gemini      # openai, anthropic, local, offline
  - resources: auto  # cpu, a100, mars_plus
  - experiment: null  # the paper's ablations, as sweeps: see conf/experiment
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

run_dir: runs/${now:%Y-%m-%d_%H-%M-%S}
start_from: null  # an earlier run: its leaders, its lessons, and the task settings that you do not give again
seed: 0  # for the offline model's choices; a language model's replies vary anyway

task:
  data: null              # a folder, or one table
  goal: null              # in place of the folder's description.md
  # Preparation finds these where they are null.
  metric: null
  higher_is_better: null
  target: null            # a column, or [a,b]
  split: null             # random, stratified, group or time
  split_column: null
  folds: null
  validation_share: null  # for each fold
  sealed_share: null      # for the final score alone; 0 for a competition
  horizon: null           # periods to forecast, where there are no test rows
  series: null            # the columns that name a series: one, or [a,b]
  positive_class: null    # of two classes, the one that the metric is about
  missing_labels: null    # what stands for no label, besides an empty cell: one, or [a,b]
  decimal: null           # point or comma
  encoding: utf-8         # of the tables and the description
  split_seed: 0           # apart from `seed`, so that the runs of a sweep share one split
  exclude: []             # columns that solutions do not get: one, or [a,b]
  at_most: null           # limits, as {model_mb:50,predict_seconds:5}, or on the numbers that task.evaluate prints
  at_least: null
  scorer: null            # your own scoring script
  repo: null              # your own repository, as the first node
  evaluate: null          # the command that scores it, by the number that task.metric names, or its last line
  protect: []             # more files, folders or patterns that may not be edited

llm:
  client: mars_ray.llm.client.LiteLlmModel
  model: ???
  api_base: null
  key_variable: null      # the environment variable that holds the key
  max_tokens: null
  temperature: null
  reasoning_effort: null
  efforts: null           # a role's own reasoning effort, as {improve:high,review:low}
  timeout: 15m            # for one call
  web_search: false       # the provider's, for listing model families
  usd_per_million_input: null
  usd_per_million_output: null
  roles:                  # a model of its own for a role; null means llm.model
    decide: null
    splitter: null
    scorer: null
    explore: null
    families: null
    draft: null
    idea: null
    decompose: null
    module: null
    check: null
    main: null
    improve: null
    merge: null
    debug: null
    findings: null
    solution_lesson: null
    debug_lesson: null
    review: null

search:
  rule: uct               # or greedy; search=extended has ranked
  w: -0.07                # the exponent of run time in the reward
  c: 0.25                 # exploration
  virtual_loss: 1         # the visits of reward 0 that an expansion in flight counts as
  n_i: 2                  # improvements of one node
  n_d: 10                 # repairs in one chain
  n_s: 5                  # valid nodes without a new best, before a new draft
  drafts_per_slot: 1      # in flight at once; search=extended has 3
  modular: true           # false writes one file
  max_in_flight: null     # expansions at once; null is 4 for each slot, and fewer under a small budget.nodes
  trial_above: 2m         # solutions expected to run this long are first tried on a sample; null is never
  turns: 1                # replies in one step, which may run commands; search=extended has 8
  command_time: 5m        # for one command, and at most budget.node_time; a step has three times that; 0 runs none
  # search=extended turns the next four on.
  merge_share: 0          # steps with two parents, for each valid node
  prune: false            # stop a solution that is clearly behind its parent, or whose progress lines are hopeless
  parallel_folds: false   # run one solution's folds side by side in free slots
  tune: false             # tune constants that have a range, in idle slots
  guess_ranges: false     # and those of your repository, if none has one; llm=offline has true

memory:
  k_m: 30                 # lessons in a prompt; 0 makes none
  comparative: true       # false draws each lesson from one solution alone
  revise: false           # lessons can be corrected, and uncited ones go first; search=extended has true

resources:
  gpus: null              # for each execution, whole or a fraction; null is 1 where there are any
  cpus: null              # for each execution; null shares each machine's among its slots
  slots: null             # executions at once; null is all that fit
  address: null           # a Ray cluster to join; a Ray job joins its own

budget:
  time: 24h
  node_time: null         # for one execution; null is a sixth of budget.time
  nodes: null
  usd: 100
  tokens: null            # for models with no known price: null refuses a hosted one, and gives your own server 30 million

execution:
  sandbox: auto           # bubblewrap, landlock or none
  python: null            # the solutions' interpreter; null is the engine's own
  read: []                # more paths that solutions may read
  network: false
  hub: true               # fetch the Hugging Face models that a solution names
  install: true           # install what a solution's requirements.txt names, from an allow-list
  packages: []            # more names for that list: one, or [a,b]
  env: null               # variables for solutions, as {NLTK_DATA:/data/nltk}
  memory: null            # for one execution; null is its slot's share
  disk: 20GB
  log: 200KB
  scratch: null           # for views and running solutions; null is the temporary folder

ending:
  blend: 4                # the most nodes in a blend; 1 is none
  rerun: true             # rerun the answer on all the labelled data
  explain: true           # measure what drives the predictions, in at most a twentieth of budget.time

hydra:
  output_subdir: null
