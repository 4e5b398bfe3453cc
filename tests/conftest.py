import fcntl
import os
import re
import subprocess
import sys
import venv
from pathlib import Path

import pytest
from author import write_task
from package_index import PackageIndex

os.environ["UV_OFFLINE"] = "1"  # every search would otherwise ask the real index whether it answers
if "CUDA_PYTHON" not in os.environ:
    os.environ["CUDA_VISIBLE_DEVICES"] = ""  # a search is refused where its solutions cannot use a real GPU


@pytest.fixture
def data(tmp_path):
    return write_task(tmp_path / "data")


@pytest.fixture
def run_dir(tmp_path):
    return tmp_path / "run"


@pytest.fixture
def index(tmp_path, monkeypatch):
    """Packages come from an index on loopback, into a cache of the test's own."""
    served = PackageIndex()
    for name, value in served.environment(tmp_path / "cache").items():
        monkeypatch.setenv(name, value)
    yield served
    served.close()


def kept(name, *requirements):
    """An environment beside this one, made once. Returns its folder."""
    folder = Path(sys.prefix, name)
    with open(f"{folder}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / "ready").exists():
            venv.create(folder, symlinks=True, clear=True)
            pip = [sys.executable, "-m", "pip", "--python", folder / "bin/python"]
            subprocess.run([*pip, "install", "--quiet", *requirements], check=True)
            (folder / "ready").touch()
    return folder


@pytest.fixture(scope="session")
def torch_python():
    """An interpreter with torch. In this one, every test's solutions would have it."""
    return kept("torch", "torch==2.13.0", "numpy") / "bin/python"


@pytest.fixture(scope="session")
def oldest_ray():
    """The variables under which a process has the oldest Ray that pyproject.toml allows."""
    version = re.search(
        r"ray\[default\]>=([\d.]+)", (Path(__file__).parents[1] / "pyproject.toml").read_text()
    )[1]
    (site,) = kept(f"ray-{version}", "--no-deps", f"ray=={version}").glob("lib/*/site-packages")
    return {"PYTHONPATH": f"{site}:{Path(__file__).parent}"}
