# One GPU for each execution where there are any.
gpus: null
