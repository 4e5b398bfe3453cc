import pytest
from author import write_task
from package_index import PackageIndex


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
