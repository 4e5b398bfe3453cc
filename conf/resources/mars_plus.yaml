# Two GPUs for each execution.
gpus: 2
