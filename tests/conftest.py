import pytest
from author import write_task


@pytest.fixture
def data(tmp_path):
    return write_task(tmp_path / "data")


@pytest.fixture
def run_dir(tmp_path):
    return tmp_path / "run"
