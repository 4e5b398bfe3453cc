"""What a search needs of the operating system. It imports nothing that another system lacks."""

import platform
import shutil

from mars_ray.errors import InputError

ELSEWHERE = {
    "Darwin": "Use a Linux container, or send the run to a cluster with `ray job submit`.",
    "Windows": "Use WSL2, or send the run to a cluster with `ray job submit`.",
}


def require_linux() -> None:
    if (system := platform.system()) != "Linux":
        name = "macOS" if system == "Darwin" else system
        raise InputError(
            f"Solutions run only on Linux, and this is {name}. {ELSEWHERE.get(system, '')}".strip()
        )


def require_git() -> None:
    if not shutil.which("git"):
        raise InputError("git is not installed, or not on PATH. Every solution is kept as a commit.")
