"""A job's environment variables. They are built from nothing, so that no key can be among them."""

import os
import secrets
from pathlib import Path

from mars_ray.execution.interpreter import Interpreter
from mars_ray.execution.job import Job
from mars_ray.settings import ExecutionSettings

THREAD_VARIABLES = (
    "OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "BLIS_NUM_THREADS", "NUMEXPR_NUM_THREADS",
    "NUMBA_NUM_THREADS", "LOKY_MAX_CPU_COUNT", "POLARS_MAX_THREADS", "RAYON_NUM_THREADS",
    "TF_NUM_INTRAOP_THREADS", "OPENCV_FOR_THREADS_NUM", "PYTHON_CPU_COUNT",
)  # fmt: skip
INHERITED = ("LD_LIBRARY_PATH", "CUDA_HOME", "CUDA_PATH", "CUDA_DEVICE_ORDER")
PATH = "/usr/local/bin:/usr/bin:/bin:/usr/local/cuda/bin:/usr/local/nvidia/bin"
FIXED = {
    "USER": "solution",  # getpass, and so torch, fails for a user that /etc/passwd lacks
    "LANG": "C.UTF-8",
    "PYTHONUTF8": "1",
    "PYTHONUNBUFFERED": "1",
    "MPLBACKEND": "Agg",
    # Both would otherwise take most of a GPU that other jobs may share.
    "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
    "TF_FORCE_GPU_ALLOW_GROWTH": "true",
    # Or plain operations of torch need gcc and Python.h, and are compiled again by every job.
    "TORCH_DISABLE_NATIVE_JIT": "1",
    # A job's processes are on one machine, and meet on loopback. torchrun's options start with PET.
    "MASTER_ADDR": "127.0.0.1",
    "PET_LOCAL_ADDR": "127.0.0.1",
    "GLOO_SOCKET_IFNAME": "lo",
    "NCCL_SOCKET_IFNAME": "lo",
}


def variables_of(
    job: Job, settings: ExecutionSettings, interpreter: Interpreter, private: Path, tmp: str
) -> dict[str, str]:
    variables = {name: os.environ[name] for name in INHERITED if name in os.environ} | FIXED
    variables |= dict.fromkeys(THREAD_VARIABLES, str(job.threads))
    # Jobs with no network namespace would all want port 29500. The kernel's own choices start at 32768.
    variables |= dict.fromkeys(("MASTER_PORT", "PET_MASTER_PORT"), str(20000 + secrets.randbelow(9000)))
    variables |= {
        "PATH": f"{private / 'bin'}:{interpreter.executable.parent}:{PATH}",
        "HOME": str(private),
        "TMPDIR": tmp,
        "JOBLIB_TEMP_FOLDER": tmp,
    }
    modules = [private / "modules"] if (private / "modules").exists() else []
    if job.site:
        modules.append(job.site)
        variables["PATH"] += f":{job.site / 'bin'}"
    if modules:
        variables["PYTHONPATH"] = ":".join(map(str, modules))
    if interpreter.user_base:
        variables["PYTHONUSERBASE"] = str(interpreter.user_base)
    if job.hub_cache:
        variables["HF_HUB_CACHE"] = os.path.realpath(job.hub_cache)
    if job.hub_cache or not settings.network:
        variables["HF_HUB_OFFLINE"] = "1"
    return variables | (settings.env or {})
