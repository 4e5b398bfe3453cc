"""Runs inside the sandbox, in the solutions' interpreter, and prints what it finds there as JSON."""

from __future__ import annotations

import json
import re
import sys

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

FIT = ".fit(numpy.random.rand(64, 2), numpy.random.rand(64))"
GPU_TRIALS = {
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


if __name__ == "__main__":
    from importlib.util import find_spec

    trials = {name: code for name, code in GPU_TRIALS.items() if find_spec(name)}
    print(json.dumps({"python": sys.version.split()[0], "packages": packages(), "trials": trials}))
