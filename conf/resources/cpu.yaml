gpus: 0
