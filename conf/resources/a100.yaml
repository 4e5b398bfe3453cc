# One GPU for each execution, as in the paper.
gpus: 1
