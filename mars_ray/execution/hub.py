"""Fetches the Hugging Face models that a solution names, so that it can load them with no network."""

import re
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path, PurePosixPath

from mars_ray.execution.job import SandboxError
from mars_ray.execution.machine import Machine
from mars_ray.settings import ExecutionSettings

MODEL_LISTS = ("models.txt", "huggingface.txt")  # the second is for repositories that use the first name
MAX_MODELS = 8  # per solution
MAX_BYTES = 20 * 10**9  # per model, after choosing its files
RUNTIMES = {"torch", "tensorflow", "tensorflow-cpu", "jax", "onnxruntime", "onnxruntime-gpu"}

NAME = re.compile(r"(?!.*(--|\.\.))(\w[\w.-]{0,95}/)?\w([\w.-]{0,94}\w)?", re.ASCII)
# Best first. A repository often holds the same weights in several.
FORMATS = (
    (".safetensors",),
    (".bin", ".pt", ".pth"),
    (".ckpt",),
    (".h5", ".keras"),
    (".msgpack",),
    (".onnx", ".onnx_data"),
    (".gguf", ".ot", ".tflite", ".mlmodel"),
)
# Folders that hold the same model again, for another runtime.
EXPORTS = ("onnx", "openvino", "coreml", "original")
TRAINING_STATE = re.compile(r"(training_args|optimizer|scheduler|rng_state)\w*\.")


def is_usable(settings: ExecutionSettings, machine: Machine) -> bool:
    """Whether solutions may name models: they have, or can install, a package that runs one."""
    return settings.hub and (settings.install or not RUNTIMES.isdisjoint(machine.packages))


def named_models(files: Mapping[str, str], lists: Iterable[str]) -> list[str]:
    """Return the ids in a solution's lists of models: one a line, with # for comments."""
    names: dict[str, None] = {}
    for path in lists:
        lines = files.get(path, "").removeprefix("\ufeff").splitlines()
        for name in filter(None, (line.partition("#")[0].strip() for line in lines)):
            names[_checked(name, f"{path}: ")] = None
        if len(names) > MAX_MODELS:
            raise ValueError(f"{path} names {len(names)} models; the limit is {MAX_MODELS}")
    return list(names)


def fetch(names: Iterable[str], cache: Path) -> None:
    """Make each model loadable from `cache`. ValueError blames a name, and SandboxError the machine."""
    for name in map(_checked, names):
        done = cache / ".fetched" / name.replace("/", "--")
        if done.exists():
            continue
        from huggingface_hub import errors
        from huggingface_hub.utils import WeakFileLock  # type: ignore[attr-defined]

        try:
            done.parent.mkdir(parents=True, exist_ok=True)
            with WeakFileLock(f"{done}.lock"):
                size = 0 if done.exists() else _download_if_small(name, cache)
                if size <= MAX_BYTES:
                    done.touch()
        except Exception as error:  # each release of huggingface_hub has its own HTTP library's errors
            cause = error if hasattr(error, "response") else error.__cause__
            status = getattr(getattr(cause, "response", None), "status_code", None)
            if isinstance(error, errors.GatedRepoError):
                raise ValueError(f"{name} is gated on Hugging Face. Choose an open model.") from None
            if status in (401, 403, 404):
                raise ValueError(
                    f"Hugging Face has no public model named {name}. Give its full id, as owner/model."
                ) from None
            # The error's own text can hold a signed address.
            reason = f"HTTP {status}" if status else getattr(error, "strerror", None) or type(error).__name__
            raise SandboxError(f"could not fetch {name} from Hugging Face ({reason})") from None
        if size > MAX_BYTES:
            raise ValueError(
                f"{name} needs {size / 1e9:.0f} GB; the limit is {MAX_BYTES / 1e9:.0f} GB a model."
            )


def needed(files: Collection[str]) -> list[str]:
    """Return the files to download. Of weights in several formats, each folder keeps only the best."""
    paths = [PurePosixPath(name) for name in files]
    paths = [path for path in paths if not TRAINING_STATE.match(path.name)]
    ranks = {path: rank for path in paths for rank, suffixes in enumerate(FORMATS) if path.suffix in suffixes}
    if any(path.parts[0] not in EXPORTS for path in ranks):
        paths = [path for path in paths if path.parts[0] not in EXPORTS]
    best: dict[PurePosixPath, int] = {}
    for path, rank in ranks.items():
        best[path.parent] = min(rank, best.get(path.parent, rank))
    return [str(path) for path in paths if path not in ranks or ranks[path] == best[path.parent]]


def _download_if_small(name: str, cache: Path) -> int:
    """Download a model unless it exceeds MAX_BYTES, and return its size either way."""
    from huggingface_hub import HfApi, hf_hub_download

    info = HfApi().model_info(name, files_metadata=True, timeout=30)
    sizes = {file.rfilename: file.size or 0 for file in info.siblings or ()}
    files = needed(sizes)
    size = sum(sizes[file] for file in files)
    # Not snapshot_download: offline, it would later refuse the snapshot for the files that were left out.
    if size <= MAX_BYTES:
        for file in files:
            hf_hub_download(name, file, cache_dir=cache)
    return size


def _checked(name: str, where: str = "") -> str:
    if not NAME.fullmatch(name) or name.endswith(".git"):
        raise ValueError(f"{where}{name[:100]!r} is not a Hugging Face id. Write one owner/model a line.")
    return name
