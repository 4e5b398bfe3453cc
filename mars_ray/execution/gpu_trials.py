"""The scripts that try a machine's GPUs from inside the sandbox."""

FIT = ".fit(numpy.random.rand(64, 2), numpy.random.rand(64))"
KERNELS = {
    "torch": "import torch; (torch.ones(2, device='cuda') * 2).sum().item()",
    "jax": "import jax; (jax.device_put(jax.numpy.ones(2), jax.devices('gpu')[0]) * 2).block_until_ready()",
    "tensorflow": "import tensorflow as tf; tf.config.set_soft_device_placement(False)\n"
    "with tf.device('/GPU:0'): (tf.ones(2) * 2).numpy()",
    "cupy": "import cupy; (cupy.ones(2) * 2).sum().item()",
    # xgboost falls back to the CPU with only a warning.
    "xgboost": f"import numpy, xgboost; model = xgboost.XGBRegressor(n_estimators=1, device='cuda'){FIT}\n"
    "assert '\"cuda:' in model.get_booster().save_config(), 'it fell back to the CPU'",
    "lightgbm": f"import numpy, lightgbm; lightgbm.LGBMRegressor(n_estimators=1, device='cuda'){FIT}",
    "catboost": f"import numpy, catboost; catboost.CatBoostRegressor(iterations=1, task_type='GPU'){FIT}",
}
TRITON = """
import torch, triton, triton.language as tl

@triton.jit
def double(x):
    places = x + tl.arange(0, 16)
    tl.store(places, 2 * tl.load(places))

double[(1,)](x := torch.ones(16, device="cuda"))
assert x.sum().item() == 32
"""
TORCHRUN = "python -m torch.distributed.run --standalone --nproc-per-node"
# Large enough for NCCL to use its buffers in shared memory.
ALL_REDUCE = """
import os, torch
from torch import distributed

on_gpus = torch.cuda.is_available()
distributed.init_process_group("nccl" if on_gpus else "gloo")
x = torch.ones(2**22, device=f"cuda:{os.environ['LOCAL_RANK']}" if on_gpus else "cpu")
distributed.all_reduce(x)
assert x.min().item() == distributed.get_world_size()
distributed.destroy_process_group()
"""
