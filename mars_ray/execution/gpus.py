"""The device files behind a job's GPUs."""

import os
import re
import subprocess
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path


@dataclass(frozen=True)
class Gpu:
    index: str
    uuid: str
    name: str
    minor: int | None  # the N of /dev/nvidiaN, which is not the index


@cache
def installed() -> tuple[Gpu, ...]:
    with suppress(OSError, subprocess.SubprocessError):
        query = ["nvidia-smi", "--query-gpu=index,uuid,name", "--format=csv,noheader"]
        listing = subprocess.run(query, capture_output=True, text=True, timeout=60, check=True).stdout
        descriptions = [path.read_text() for path in Path("/proc/driver/nvidia/gpus").glob("*/information")]
        return parse(listing, descriptions)
    return ()


def present() -> bool:
    """Whether this machine has a GPU, even one with no driver."""
    with suppress(OSError):
        for device in Path("/sys/bus/pci/devices").iterdir():
            is_nvidia = (device / "vendor").read_text() == "0x10de\n"
            if is_nvidia and (device / "class").read_text().startswith("0x03"):  # a display controller
                return True
    return bool(installed()) or any(map(os.path.exists, ("/dev/nvidiactl", "/dev/kfd")))


def visible() -> list[str]:
    """Return the ids of the GPUs that this process may use."""
    if (chosen := os.environ.get("CUDA_VISIBLE_DEVICES")) is None:
        return [gpu.index for gpu in installed()]
    return [id for id in chosen.split(",") if id not in ("", "-1", "NoDevFiles")]


def parse(listing: str, descriptions: list[str]) -> tuple[Gpu, ...]:
    """Join nvidia-smi's CSV listing with the driver's description of each GPU, which has its minor number."""
    matches = (
        re.search(r"GPU UUID:\s*(\S+).*Device Minor:\s*(\d+)", text, re.DOTALL) for text in descriptions
    )
    minors = {match[1]: int(match[2]) for match in matches if match}
    rows = re.findall(r"^(\d+), (\S+), (.+)$", listing, re.MULTILINE)
    return tuple(Gpu(index, uuid, name, minors.get(uuid)) for index, uuid, name in rows)


def named(ids: tuple[str, ...], gpus: tuple[Gpu, ...]) -> list[Gpu]:
    return [gpu for name in ids for gpu in gpus if name in (gpu.index, gpu.uuid)]


def grant(ids: tuple[str, ...], gpus: tuple[Gpu, ...], dev: Path = Path("/dev")) -> tuple[str, list[str]]:
    """CUDA_VISIBLE_DEVICES and the device files, for a sandboxed job that holds these GPUs."""
    if gpus and not (dev / "nvidia-uvm").exists():
        # The first use of CUDA after a boot makes this file with a setuid helper, which a job cannot run.
        with suppress(OSError, subprocess.SubprocessError):
            subprocess.run(["nvidia-modprobe", "-u", "-c=0"], capture_output=True, timeout=60)
    files = sorted([*dev.glob("nvidia*"), *dev.glob("dxg")])
    own = named(ids, gpus)
    if len(own) != len(ids) or any(gpu.minor is None for gpu in own):  # MIG slices, or WSL
        return ",".join(ids), list(map(str, files))
    names = {f"nvidia{gpu.minor}" for gpu in own}
    files = [path for path in files if path.name in names or not re.fullmatch(r"nvidia\d+", path.name)]
    # CUDA numbers only the GPUs that it can open, so an index would now name the wrong one.
    return ",".join(gpu.uuid for gpu in own), list(map(str, files))
