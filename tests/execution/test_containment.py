"""Both sandboxes, held to the same behaviour. Every target is a file, socket or process made here."""

import os
import shutil
import socket
import subprocess
import sys
import tempfile
import uuid
from pathlib import Path

import pytest

from mars_ray.execution.job import Job


def write(path, text="secret"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def reads(*paths):
    return [f"assert open({str(path)!r}).read()" for path in paths]


def test_reads_only_its_inputs(make, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    key = write(tmp_path / "home/.ssh/key")
    box = make()
    view = write(box.scratch / "view/train.csv").parent
    labels, other = write(box.scratch / "labels.csv"), write(box.scratch / "jobs/other/main.py")
    wanted = reads("input/train.csv", "deep/er/train.csv")
    unwanted = reads(key, labels, other, "input/../labels.csv", "../other/main.py")
    unwanted += [f"os.symlink({str(labels)!r}, 'soft'); open('soft')", f"os.link({str(labels)!r}, 'hard')"]
    links = {"input": view, "deep/er/train.csv": view / "train.csv"}
    assert box.allowed(*wanted, *unwanted, links=links) == wanted


def test_hidden_paths_stay_hidden_inside_a_readable_one(make, tmp_path):
    weights, dotenv = write(tmp_path / "project/weights/a.bin"), write(tmp_path / "project/.env")
    label, table = write(tmp_path / "project/data/cat/1.jpg"), write(tmp_path / "project/weights/all.csv")
    (tmp_path / "project/alias").symlink_to(tmp_path / "project/data")
    box = make(
        read=[tmp_path, tmp_path / "project"], hidden=[tmp_path / "project/data", table, tmp_path / "run"]
    )
    journal = write(tmp_path / "run/journal.jsonl")  # made after the sandbox
    view, labels = write(box.scratch / "view/train.csv").parent, write(box.scratch / "labels.csv")
    wanted = [*reads(weights, "input/train.csv"), "open('own', 'w')"]
    unwanted = reads(label, table, dotenv, journal, labels, tmp_path / "project/alias/cat/1.jpg")
    unwanted.append(f"os.listdir({str(label.parent)!r})")
    assert box.allowed(*wanted, *unwanted, links={"input": view}) == wanted


def test_cannot_change_a_hard_linked_input_or_write_elsewhere(box, tmp_path):
    original = write(tmp_path / "data/train.csv", "rows")
    original.chmod(0o640)
    (view := box.scratch / "view").mkdir()
    os.link(original, view / "train.csv")
    before, around = original.stat(), sorted(tmp_path.iterdir())
    path = "'input/train.csv'"
    box.allowed(
        f"open({path}, 'a').write('x')",
        f"os.truncate({path}, 0)",
        f"os.open({path}, os.O_RDONLY | os.O_TRUNC)",
        f"os.chmod({path}, 0)",
        f"os.fchmod(os.open({path}, os.O_RDONLY), 0)",
        f"os.chown({path}, 1, 1)",
        f"os.utime({path}, (0, 0))",
        f"os.setxattr({path}, 'user.mark', b'x')",
        f"os.link({path}, 'mine'); open('mine', 'w').write('x')",
        f"os.rename({path}, 'moved')",
        f"os.unlink({path})",
        "open('input/new', 'w')",
        "open('../beside', 'w')",
        f"open({str(tmp_path / 'new')!r}, 'w')",
        links={"input": view},
    )
    assert original.read_text() == "rows"
    assert original.stat().st_ctime_ns == before.st_ctime_ns  # which any change moves
    assert os.listdir(view) == ["train.csv"]
    assert sorted(tmp_path.iterdir()) == around
    assert list(box.folder.parent.iterdir()) == [box.folder]


@pytest.mark.parametrize("kind", ["bubblewrap", "landlock"], indirect=True)
def test_thousands_of_links_work_and_show_no_neighbour(box):
    files = [write(box.scratch / f"repo/{index % 3}/{index}.jpg") for index in range(2400)]
    neighbours = [write(box.scratch / "repo/0/answers.csv"), write(box.scratch / "repo/private/answers.csv")]
    links = {str(path.relative_to(box.scratch)): path for path in files}
    wanted = "import glob; assert sum(len(open(p).read()) for p in glob.glob('repo/*/*')) == 2400 * 6"
    assert box.allowed(wanted, *reads(*neighbours), links=links) == [wanted]


def test_no_key_and_no_outside_process_is_in_reach(box, monkeypatch):
    monkeypatch.setenv("MADE_UP_API_KEY", "made-up")
    assert "made-up" not in box.prints("import os; print(os.environ)")
    with subprocess.Popen(["sleep", "60"]) as outsider:
        attempts = reads(f"/proc/{outsider.pid}/environ", f"/proc/{outsider.pid}/root{__file__}")
        attempts.append(f"import resource; resource.prlimit({outsider.pid}, resource.RLIMIT_NOFILE, (9, 9))")
        if box.kind == "bubblewrap" or box.sandbox.landlock_version >= 6:
            attempts.append(f"os.kill({outsider.pid}, 0)")
        try:
            assert box.allowed(*attempts) == []
        finally:
            outsider.kill()


def test_reaches_no_socket_unless_the_network_is_allowed(make):
    abstract = f"\0mars-ray-test-{uuid.uuid4().hex}"
    with (
        tempfile.TemporaryDirectory() as short,
        socket.create_server(("127.0.0.1", 0)) as tcp,
        socket.socket(type=socket.SOCK_DGRAM) as udp,
        socket.create_server(f"{short}/s", family=socket.AF_UNIX),
        socket.create_server(abstract, family=socket.AF_UNIX),
    ):
        udp.bind(("127.0.0.1", 0))
        udp.settimeout(5)
        connect = f"socket.create_connection({tcp.getsockname()}, 5)"
        send = f"socket.socket(type=socket.SOCK_DGRAM).sendto(b'%s', {udp.getsockname()})"
        unix = [f"socket.socket(socket.AF_UNIX).connect({name!r})" for name in (f"{short}/s", abstract)]
        unix.append(f"os.symlink('{short}/s', 's'); socket.socket(socket.AF_UNIX).connect('s')")
        assert set(make().allowed(connect, *unix, send % "closed")) <= {send % "closed"}
        opened = make(network=True)
        next(opened.names)
        assert opened.allowed(connect, send % "open") == [connect, send % "open"]
        assert udp.recv(9) == b"open"


def test_parallel_work_and_ordinary_file_handling_succeed(box):
    code = """
        import multiprocessing, os, shutil, socket, tempfile, uuid
        from multiprocessing import shared_memory
        import joblib

        def fill(name, queue):
            block = shared_memory.SharedMemory(name)
            block.buf[0] = 7
            queue.put(multiprocessing.Pipe()[0])  # passes a descriptor by a socket, as torch's loaders do
            queue.join()

        if __name__ == "__main__":
            block, queue = shared_memory.SharedMemory(create=True, size=1), multiprocessing.JoinableQueue()
            multiprocessing.get_context("fork").Process(target=fill, args=(block.name, queue)).start()
            queue.get(timeout=20)
            queue.task_done()
            assert block.buf[0] == 7
            block.unlink()
            with multiprocessing.Manager() as manager:
                assert manager.list([1])[0] == 1
            with socket.create_server(name := f"\\0{uuid.uuid4()}", family=socket.AF_UNIX):
                socket.socket(socket.AF_UNIX).connect(name)
            os.rename(shutil.copy2("main.py", tempfile.mkdtemp()), os.path.expanduser("~/copy.py"))
            print(joblib.Parallel(2)(joblib.delayed(abs)(-n) for n in range(3)))
    """
    assert box.prints(code, threads=2) == "[0, 1, 2]"


@pytest.mark.parametrize("kind", ["bubblewrap", "landlock"], indirect=True)
def test_another_environment_works_from_home_and_shows_only_its_modules(make, tmp_path, monkeypatch):
    home = tmp_path / "home"
    monkeypatch.setenv("HOME", str(home))
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", home / "env"], check=True)
    (home / "env/bin/python").unlink()
    for name in (home / "env/bin").glob("python3*"):
        name.unlink()
    (home / "env/bin/python3").symlink_to(os.path.realpath(sys.executable))
    (site,) = (home / "env/lib").glob("*/site-packages")
    write(home / "project/tools/__init__.py", "answer = 42")
    write(home / "helper.py", "answer = 1")
    write(site / "editable.pth", f"{home / 'project'}\n{home}\n")
    private = [
        write(home / name) for name in ("project/.env", "project/data/y.csv", "notes.txt", "env/runs/log")
    ]
    box = make(python=home / "env/bin/python3", hidden=[home / "project/data", home / "env/runs"])
    wanted = f"import sys, tools, helper; assert (sys.prefix, tools.answer) == ({str(home / 'env')!r}, 42)"
    assert box.allowed(wanted, *reads(*private)) == [wanted]


def test_the_engines_checkout_is_not_readable(box):
    assert box.allowed(*reads(Path(__file__).parents[2] / "pyproject.toml", __file__)) == []


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root")
def test_root_reads_an_input_that_another_user_owns(box):
    table = write(box.scratch / "view/train.csv")
    table.chmod(0o600)
    shutil.chown(table, 12345, 12345)
    outcome = box.execute(Job({}, ("cat", "input/train.csv"), 30, links={"input": table.parent}))
    assert outcome.log == "secret"
