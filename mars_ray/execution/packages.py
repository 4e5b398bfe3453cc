"""A solution's requirements.txt: which names it may hold, and the versions that a run has locked for it."""

import hashlib
import re
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from mars_ray.execution.machine import Machine
from mars_ray.settings import ExecutionSettings

REQUIREMENTS = "requirements.txt"
# Models invent names and squatters register them, so that a name exists proves nothing.
ALLOWED = {
    "tables": "numpy pandas scipy scikit-learn pyarrow polars duckdb lightgbm xgboost catboost imbalanced-learn "
    "category-encoders statsmodels umap-learn faiss-cpu implicit networkx numba joblib tqdm h5py matplotlib",
    "deep learning": "torch torchvision torchaudio lightning torchmetrics torch-geometric einops safetensors "
    "accelerate jax flax optax tensorflow keras onnxruntime",
    "vision": "timm pillow opencv-python-headless scikit-image albumentations kornia imageio tifffile "
    "segmentation-models-pytorch open-clip-torch pycocotools pydicom pylibjpeg nibabel monai shapely",
    "text": "transformers sentence-transformers tokenizers sentencepiece peft datasets nltk spacy gensim rapidfuzz",
    "audio": "librosa soundfile av pywavelets",
    "series": "statsforecast mlforecast prophet sktime tsfresh holidays lifelines",
    "science": "rdkit ase pymatgen tblite mordredcommunity biopython sympy",
    "optimisation": "optuna cma ortools cvxpy highspy",
}


def allowed_names(more: Collection[str]) -> set[str]:
    return {*" ".join(ALLOWED.values()).split(), *map(canonicalize_name, more)}


def installable(settings: ExecutionSettings, machine: Machine) -> dict[str, str]:
    """Return the allowed names by field, for prompts."""
    if not settings.install or machine.fails("index"):
        return {}
    return ALLOWED | ({"also": " ".join(settings.packages)} if settings.packages else {})


def name_of(requirement: str) -> str:
    return canonicalize_name(Requirement(requirement).name)


def lines_of(text: str) -> list[str]:
    lines = text.removeprefix("\ufeff").replace("\\\n", " ").splitlines()
    return list(filter(None, (re.sub(r"(^|\s)(#|--hash).*", "", line).strip() for line in lines)))


def is_plain(line: str) -> bool:
    """Whether a line asks an index for a name, and is no option, path or address."""
    with suppress(InvalidRequirement):
        requirement = Requirement(line)
        is_archive = re.search(r"(?i)\.(whl|zip|gz|bz2|xz|tar|tgz|zst)$", requirement.name)
        return not requirement.url and not is_archive
    return False


def requested(text: str, allowed: Collection[str], own: str = "") -> list[str]:
    """Return what a requirements.txt asks for. Raises ValueError, for its author, if any of that is not allowed.

    `own` is the user's own such file. Its names are allowed, and its other lines are passed over.
    """
    theirs = lines_of(own)
    lines = [line for line in lines_of(text) if is_plain(line) or line not in theirs]
    if odd := [line for line in lines if not is_plain(line)]:
        raise ValueError(
            f"{REQUIREMENTS} has {odd[0][:100]!r}. Write one package's name a line, with no address."
        )
    if refused := set(map(name_of, lines)) - {*allowed, *map(name_of, filter(is_plain, theirs))}:
        raise ValueError(
            f"{REQUIREMENTS} names {', '.join(sorted(refused))[:200]}, which is not among the packages that can be "
            "installed. Use one of those, or do without."
        )
    return sorted({str(Requirement(line)) for line in lines})


def lock_file(run_dir: Path, text: str) -> Path:
    """Return where a run keeps the versions that it installed for this requirements.txt."""
    return run_dir / "packages" / f"{hashlib.sha256(text.encode()).hexdigest()[:16]}.txt"


def locked(run_dir: Path, files: Mapping[str, str]) -> list[str]:
    """Return what a solution needs beside the user's environment, as `name==version`."""
    with suppress(KeyError, FileNotFoundError):
        return lock_file(run_dir, files[REQUIREMENTS]).read_text().split()
    return []
