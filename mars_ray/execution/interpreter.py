"""The solutions' interpreter: what it needs to read, wherever it is installed."""

import os
import subprocess
import sys
from pathlib import Path

from pydantic import BaseModel, ValidationError

from mars_ray.errors import InputError

ENGINE = Path(__file__).resolve().parents[1]

# Runs in the solutions' interpreter, which may be much older than ours.
INSPECT = r"""
import sys
del sys.path[0]  # the current folder
import importlib.util, json, os, site

paths = [path for path in sys.path if os.path.exists(path)]
prefixes = [sys.prefix, sys.exec_prefix, sys.base_prefix, sys.base_exec_prefix]
sites = [path for path in paths if path.endswith(("/site-packages", "/dist-packages")) or os.path.isfile(path)]
sites += [path for path in paths if path.startswith(os.path.dirname(os.__file__))]

# An editable install adds a project's folder to the path, or an import hook. Take just its modules.
names = set()
for folder in set(paths) - set(sites):
    for name in os.listdir(folder):
        package = os.path.exists(os.path.join(folder, name, "__init__.py"))
        if package or name.endswith((".py", ".so")) or os.path.basename(folder) == "src":
            names.add(name.partition(".")[0])
for name, module in list(sys.modules.items()):
    if name.startswith("__editable__"):
        names.update(key.partition(".")[0] for key in getattr(module, "MAPPING", ()))
editable = {}
for name in filter(str.isidentifier, names - {"__main__"}):
    spec = importlib.util.find_spec(name)
    places = spec and list(spec.submodule_search_locations or [spec.origin])
    if places and os.path.isabs(places[0] or "") and not places[0].startswith(tuple(p + "/" for p in sites)):
        is_package = spec.submodule_search_locations is not None
        editable[name if is_package else os.path.basename(places[0])] = places[0]

user_base = site.USER_BASE if site.USER_SITE in paths else None
print("\n" + json.dumps(dict(
    executable=sys.executable, prefixes=prefixes, sites=sites, editable=editable, user_base=user_base,
    version="%d.%d" % sys.version_info[:2],
)))
"""


class Interpreter(BaseModel):
    executable: Path
    prefixes: list[Path]
    sites: list[Path]
    editable: dict[str, Path]  # a module's file name -> where it lives
    user_base: Path | None
    version: str = ""  # such as 3.11

    def readable(self) -> list[Path]:
        """Return the paths that jobs must read to run this Python.

        Of a prefix that is also a home folder or a project, those are only the parts that Python uses.
        """
        home = Path.home().resolve()
        paths = [self.executable, *self.sites, *self.editable.values()]
        for prefix in self.prefixes:
            is_home = (home / ".local").is_relative_to(prefix.resolve())
            is_project = (prefix / "pyproject.toml").exists()
            parts = ("bin", "lib", "lib64", "include", "pyvenv.cfg") if is_home or is_project else (".",)
            paths += [prefix / part for part in parts]
        return paths


def inspect(python: Path | None) -> Interpreter:
    python = python or Path(sys.executable)
    # PYTHONPATH is left out, as it is for jobs. The rest lets a pyenv shim choose its version.
    kept = ("HOME", "PATH", "LD_LIBRARY_PATH", "PYTHONUSERBASE", "PYTHONNOUSERSITE", "PYENV_VERSION")
    try:
        result = subprocess.run(
            [python, "-c", INSPECT],
            env={name: os.environ[name] for name in kept if name in os.environ},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=60,
            check=True,
        )
        found = Interpreter.model_validate_json(result.stdout.strip().rpartition(b"\n")[2])
    except (OSError, subprocess.SubprocessError, ValidationError) as error:
        cause = error.strerror if isinstance(error, OSError) else "it did not run as Python 3"
        raise InputError(
            f"execution.python: cannot use {python} ({cause}). Name an interpreter, such as ENV/bin/python."
        ) from None
    found.editable = {
        name: path for name, path in found.editable.items() if path.resolve().parent != ENGINE.parent
    }
    return found
