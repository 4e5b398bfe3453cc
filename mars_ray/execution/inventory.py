"""Runs inside the sandbox, in the solutions' interpreter, and prints what it finds there as JSON.

The arguments are modules to look for.
"""

from __future__ import annotations

import json
import os
import re
import socket
import sys
from importlib.util import find_spec

KNOWN = """
numpy pandas scipy scikit-learn pyarrow polars lightgbm xgboost catboost torch torchvision torchaudio timm
transformers sentence-transformers datasets tokenizers accelerate peft safetensors huggingface-hub lightning
pytorch-lightning tensorflow tensorflow-cpu keras jax flax optax cupy cuml cudf numba statsmodels optuna
pillow opencv-python opencv-python-headless scikit-image albumentations imageio pydicom nibabel librosa
soundfile nltk spacy gensim sentencepiece networkx rdkit matplotlib seaborn openpyxl h5py tqdm pyyaml pytest
joblib
""".split()  # noqa: SIM905
# Whatever needs one of these is likely to matter too.
FOUNDATIONS = re.compile(
    r"^Requires-Dist: *(numpy|scipy|pandas|scikit[-_]learn|torch|jax|tensorflow|transformers)"
    r"(?![-\w])(?!.*extra)",
    re.MULTILINE | re.IGNORECASE,
)
MAX_PACKAGES = 80
SLOW_IMPORTS = ("torch", "tensorflow", "jax", "transformers", "sklearn", "pandas")


def packages() -> dict[str, str]:
    from importlib.metadata import distributions

    found: dict[str, str] = {}
    for distribution in distributions():
        # Parsing the whole of each, long description included, would take seconds in a large environment.
        text = distribution.read_text("METADATA") or distribution.read_text("PKG-INFO") or ""
        header = text.partition("\n\n")[0]
        fields = dict(re.findall(r"^(Name|Version): *(\S+)", header, re.MULTILINE))
        name = re.sub(r"[-_.]+", "-", fields.get("Name", "")).lower()
        if name != "mars-ray" and (name in KNOWN or FOUNDATIONS.search(header)):
            found.setdefault(name, fields.get("Version", ""))
    names = [name for name in KNOWN if name in found] + sorted(found.keys() - set(KNOWN))
    return {name: found[name] for name in names[:MAX_PACKAGES]}


def uncompiled() -> str | None:
    """Return the folder of a large package that has no bytecode, which a job cannot write."""
    for spec in filter(None, map(find_spec, SLOW_IMPORTS)):
        if spec.origin and spec.cached and not os.path.exists(spec.cached):
            return os.path.dirname(os.path.dirname(spec.origin))
    return None


def shared_memory() -> int | None:
    """Do what process pools and data loaders do, and return the size of /dev/shm if it has one."""
    from multiprocessing import Lock, connection

    with Lock(), connection.Listener() as listener, connection.Client(listener.address):
        path = "/dev/shm/" + os.urandom(8).hex()
        file = os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL)
    os.unlink(path)
    size = os.fstatvfs(file)
    return size.f_bavail * size.f_frsize if size.f_blocks else None


def loopback() -> None:
    with socket.socket() as server:
        server.bind(("127.0.0.1", 0))
        server.listen()
        socket.create_connection(server.getsockname(), 5).close()


if __name__ == "__main__":
    trials, size = {"processes": "", "loopback": ""}, None
    try:
        size = shared_memory()
    except (OSError, ImportError) as error:
        trials["processes"] = str(error)
    try:
        loopback()
    except OSError as error:
        trials["loopback"] = str(error)
    found = {"python": sys.version.split()[0], "packages": packages(), "uncompiled": uncompiled()}
    modules = [name for name in sys.argv[1:] if find_spec(name)]
    print(json.dumps({**found, "shared_memory": size, "trials": trials, "modules": modules}))
