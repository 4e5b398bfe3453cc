"""Installing packages beside the solutions' environment: with uv, from wheels, once for each machine."""

import fcntl
import hashlib
import os
import re
import shutil
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from importlib.metadata import distributions
from pathlib import Path

from packaging.utils import canonicalize_name
from uv import find_uv_bin

from mars_ray.execution import gpus
from mars_ray.execution.interpreter import Interpreter
from mars_ray.execution.job import SandboxError
from mars_ray.execution.packages import is_plain, name_of

SECONDS = 1800
PINS = ".pins"  # in a set's folder
# torch's own build says which of these it needs.
CUDA_PACKAGES = re.compile(r"nvidia-|cuda-|(pytorch-)?triton\b")


class Installer:
    """Installs each set of packages into a folder of the user's cache, less those that the environment has."""

    def __init__(self, interpreter: Interpreter) -> None:
        self._interpreter = interpreter
        self._cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "mars-ray/packages"

    def install(self, requirements: Sequence[str]) -> Path | None:
        """Return the folder that has these, or None where the environment has them all.

        ValueError blames the requirements, and SandboxError the machine.
        """
        if not all(map(is_plain, requirements)):
            raise ValueError("Packages are asked for by name, with no address.")
        if not (wanted := self._lacking(requirements)):
            return None
        if (known := self._alias(wanted)).is_dir():
            return known.resolve()
        try:
            self._cache.mkdir(parents=True, exist_ok=True)
            with open(f"{known}.lock", "w") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX)
                if not known.is_dir():
                    folder = self._build(*self._resolve(wanted))
                    for alias in {known, self._alias(self.pins(folder))}:
                        link = alias.with_suffix(f".{os.urandom(4).hex()}")
                        link.symlink_to(folder.name)
                        link.replace(alias)
        except OSError as error:
            raise SandboxError(f"could not install into {self._cache}: {error.strerror}") from None
        return known.resolve()

    def provide(self, pins: Sequence[str]) -> Path | None:
        """Like `install`, for versions that have been installed before, so that only the machine can be at fault."""
        try:
            return self.install(pins)
        except ValueError as error:
            raise SandboxError(str(error)) from None

    def index_problem(self) -> str:
        """Ask the index for one small package, and return why that fails, or nothing."""
        options = "--dry-run", "--reinstall", "--no-deps", "--no-cache", "--break-system-packages"
        try:
            self._cache.mkdir(parents=True, exist_ok=True)
            self._uv(["tqdm"], *options, variables={"UV_HTTP_RETRIES": "0", "UV_HTTP_TIMEOUT": "10"})
        except (SandboxError, OSError) as error:
            return re.split("(?i)cause(?:d by)?: ", str(error))[-1]
        except ValueError as error:  # an index that lacks it has answered too
            return "uv is set to be offline" if "network was disabled" in str(error) else ""
        return ""

    @staticmethod
    def pins(folder: Path | None) -> list[str]:
        """Return the versions in a set, in the form that gives the same on another machine."""
        lines = (folder / PINS).read_text().split() if folder else []
        return [line.partition("+")[0] for line in lines if not CUDA_PACKAGES.match(line)]

    @cached_property
    def _present(self) -> dict[str, str]:
        found = distributions(path=list(map(str, self._interpreter.sites)))
        return {canonicalize_name(each.name): each.version for each in reversed(list(found)) if each.name}

    def _lacking(self, requirements: Sequence[str]) -> list[str]:
        return sorted(line for line in requirements if name_of(line) not in self._present)

    def _key(self, *parts: object) -> str:
        identity = repr((self._interpreter.executable, self._interpreter.version, parts))
        return hashlib.sha256(identity.encode()).hexdigest()[:20]

    def _alias(self, wanted: Sequence[str]) -> Path:
        """Return the link to the set that a request was given, so that a repeat needs no index."""
        cards = sorted({gpu.name for gpu in gpus.installed()})
        return self._cache / f"for-{self._key(sorted(wanted), sorted(self._present.items()), cards)}"

    def _resolve(self, wanted: Sequence[str]) -> tuple[list[str], list[str]]:
        """Return the versions that fit the environment's own, and the options that find them."""
        constraints = self._cache / f"{self._key(self._present)}.{os.urandom(4).hex()}.txt"
        constraints.write_text("".join(f"{name}=={version}\n" for name, version in self._present.items()))

        def missing(*options: str) -> list[str]:
            plan = self._uv(wanted, "--dry-run", "--break-system-packages", "-c", str(constraints), *options)
            return _with_one_nccl(self._lacking(re.findall(r"^ \+ (\S+==\S+)", plan, re.MULTILINE)))

        try:
            pins = missing()
            if any(name_of(pin) == "torch" for pin in pins):
                # PyPI has one build of torch, for the newest drivers.
                with suppress(ValueError, SandboxError):
                    return missing("--torch-backend=auto"), ["--torch-backend=auto"]
            return pins, []
        finally:
            constraints.unlink()

    def _build(self, pins: list[str], options: list[str]) -> Path:
        folder = self._cache / self._key(pins)
        with open(f"{folder}.lock", "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not folder.exists():
                partial = folder.with_suffix(".partial")
                shutil.rmtree(partial, ignore_errors=True)
                partial.mkdir()
                if pins:  # Solutions cannot write bytecode, so each job would compile its imports again.
                    self._uv(pins, "--no-deps", "--compile-bytecode", "--target", str(partial), *options)
                (partial / PINS).write_text("\n".join(pins))
                partial.rename(folder)
        return folder

    def _uv(self, requirements: Sequence[str], *options: str, variables: Mapping[str, str] = {}) -> str:
        """Run `uv pip install`. It takes wheels alone, so no code of a package runs outside the sandbox."""
        command = [find_uv_bin(), "pip", "install", "--color=never", "--only-binary=:all:"]
        command += ["--python", str(self._interpreter.executable)]
        try:
            done = subprocess.run(
                [*command, *options, "-r", "-"],
                input="\n".join(requirements),
                capture_output=True,
                text=True,
                cwd=self._cache,  # and not in a project, whose settings would apply
                env={**os.environ, **variables},
                timeout=SECONDS,
            )
        except subprocess.TimeoutExpired:
            raise SandboxError(f"the install took over {SECONDS // 60} minutes") from None
        if not done.returncode:
            return done.stderr
        if "No solution found" in done.stderr:
            explanation = " ".join(done.stderr.partition("No solution found")[2].split())
            reason = explanation.partition("dependencies")[2].strip(" :╰─▶")[:600]
            raise ValueError(f"No wheels fit together with the installed packages. {reason}")
        # The error's own text can hold the index's address.
        raise SandboxError(re.sub(r"\w+://\S+", "the index", " ".join(done.stderr.split()))[-300:])


def _with_one_nccl(pins: list[str]) -> list[str]:
    """Drop any NCCL that is built for another CUDA version than torch's cuDNN is.

    xgboost can ask for one, which would overwrite the files of torch's own.
    """
    names = set(map(name_of, pins))
    builds = {name for name in names if name.startswith("nvidia-nccl-")}
    of_torch = {name for name in builds if name.replace("nccl", "cudnn") in names}
    return [pin for pin in pins if not of_torch or name_of(pin) not in builds - of_torch]
