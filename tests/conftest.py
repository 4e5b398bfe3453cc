import fcntl
import os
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


@pytest.fixture(scope="session")
def torch_python():
    """An interpreter with torch, kept beside this one. In this one, every test's solutions would have it."""
    folder = Path(sys.prefix, "torch")
    with open(f"{folder}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / "ready").exists():
            venv.create(folder, symlinks=True, clear=True)
            pip = [sys.executable, "-m", "pip", "--python", folder / "bin/python"]
            subprocess.run([*pip, "install", "--quiet", "torch==2.13.0", "numpy"], check=True)
            (folder / "ready").touch()
    return folder / "bin/python"
