import os

import pytest

from mars_ray.execution.job import Job
from mars_ray.execution.outputs import list_outputs, read_output, remove


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "outside").mkdir()
    (tmp_path / "outside/key").write_text("secret")
    folder = tmp_path / "job"
    files = {"main.py": "é", "config": "new", "out/model": "12345", "__pycache__/a": "", ".sandbox/tmp/a": ""}
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(text.encode())
    (folder / "link").symlink_to(tmp_path / "outside/key")
    (folder / "input").symlink_to(tmp_path / "outside")
    os.mkfifo(folder / "pipe")
    return folder


def test_only_regular_files_inside_the_folder_are_read(folder):
    assert read_output(folder, "out/model", 5) == b"12345"
    for name in ("missing", "link", "input/key", "pipe", "out", "../outside/key", str(folder / "config"), ""):
        assert read_output(folder, name, 99) is None
    with pytest.raises(ValueError, match="limit is 4"):
        read_output(folder, "out/model", 4)


def test_outputs_are_the_files_that_the_job_made_or_changed(folder):
    (folder / os.fsdecode(b"\xff")).touch()
    job = Job({"main.py": "é", "config": b"old"}, ("true",), 1)
    assert list_outputs(folder, job) == {"config": 3, "out/model": 5}


def test_remove_copes_with_modes_and_nesting_and_follows_no_link(folder, monkeypatch):
    monkeypatch.chdir(folder)
    for _ in range(1100):
        os.mkdir("deep")
        os.chdir("deep")
    os.chdir(folder.parent)
    for path in (folder / "out", folder):
        path.chmod(0)
    remove(folder)
    remove(folder)
    assert os.listdir(folder.parent) == ["outside"]
    assert (folder.parent / "outside/key").read_text() == "secret"
