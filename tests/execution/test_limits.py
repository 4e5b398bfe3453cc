import _thread
import os
import signal
import subprocess
import sys
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import psutil
import pytest

from mars_ray.execution.job import Job, SandboxError

both = pytest.mark.parametrize("kind", ["bubblewrap", "landlock"], indirect=True)
every = pytest.mark.parametrize("kind", ["bubblewrap", "landlock", "none"], indirect=True)
MB = 10**6


def marked(mark):
    return [each for each in psutil.process_iter(["cmdline"]) if mark in (each.info["cmdline"] or ())]


def wait_for(condition):
    deadline = time.monotonic() + 20
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


@contextmanager
def once_written(box, name, action):
    """Acts from another thread when the job has written this file."""

    def watch():
        wait_for(lambda: any(box.scratch.glob(f"jobs/*/{name}")))
        action()

    with ThreadPoolExecutor(1) as pool:
        done = pool.submit(watch)
        yield
        done.result()


def daemon_job(mark, then, seconds=60):
    """Starts a process that leaves its session and its parent, and ignores SIGTERM."""
    daemon = f"""(setsid sh -c 'trap "" TERM; : > up; sleep 600; :' {mark} &)"""
    return Job({}, ("sh", "-c", f"{daemon}; until [ -e up ]; do sleep 0.01; done; {then}"), seconds)


@every
@pytest.mark.parametrize("end", ["exited", "time", "interrupted"])
def test_no_process_outlives_its_job(box, end):
    mark = uuid.uuid4().hex
    job = daemon_job(mark, "exit 3" if end == "exited" else "sleep 600", 1 if end == "time" else 60)
    if end == "interrupted":  # as by ray.cancel
        signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background job ignores it
        with once_written(box, "up", _thread.interrupt_main), pytest.raises(KeyboardInterrupt):
            box.execute(job)
    else:
        outcome = box.execute(job)
        assert (outcome.end, outcome.exit_code) == (end, 3 if end == "exited" else 137)
    assert (box.folder / "up").exists()
    assert marked(mark) == []
    assert box.execute(Job({}, ("echo", "next"), 30)).log == "next\n"


@every
def test_no_process_outlives_a_killed_caller(kind, tmp_path):
    mark = uuid.uuid4().hex
    code = f"""if True:
        from pathlib import Path
        from mars_ray.execution.sandbox import ExecutionSettings, Job, Sandbox
        job = Job({{}}, {daemon_job(mark, "sleep 600").command!r}, 60)
        Sandbox(ExecutionSettings(sandbox={kind!r})).execute(job, Path({str(tmp_path / "job")!r}))
    """
    with subprocess.Popen([sys.executable, "-c", code], start_new_session=True) as caller:
        try:
            wait_for((tmp_path / "job/up").exists)
            assert marked(mark)
        finally:  # as Ray ends a worker: its children and its group
            for child in psutil.Process(caller.pid).children():
                child.kill()
            os.killpg(caller.pid, signal.SIGKILL)
    wait_for(lambda: not marked(mark))


@every
def test_a_killed_supervisor_is_the_machines_fault(box):
    mark = uuid.uuid4().hex

    def kill_supervisor():
        parents = marked(mark)[0].parents()
        next(each for each in parents if "execution.supervisor" in " ".join(each.cmdline())).kill()

    with once_written(box, "late", kill_supervisor), pytest.raises(SandboxError, match="supervisor"):
        box.execute(daemon_job(mark, "sleep 0.7; : > late; sleep 600"))
    wait_for(lambda: not marked(mark))
    assert box.execute(Job({}, ("true",), 30)).exit_code == 0


@both
def test_memory_is_summed_over_processes_and_shared_pages_count_once(box):
    code = """
        import os, time
        shared = b"x" * 100_000_000
        for _ in range(4):
            if not os.fork():
                own = b"y" * {own}
                time.sleep({pause})
                os._exit(0)
        for _ in range(4):
            os.wait()
    """
    assert box.run(code.format(own=0, pause=0.7), memory=200 * MB).end == "exited"
    assert box.run(code.format(own=50 * MB, pause=30), memory=200 * MB).end == "memory"


@both
def test_shared_memory_counts_and_is_freed(box):
    name = f"mars-ray-test-{uuid.uuid4().hex}"
    code = f"""
        import time
        from multiprocessing.shared_memory import SharedMemory
        block = SharedMemory({name!r}, create=True, size=60_000_000)
        block.buf[::4096] = bytes(len(block.buf[::4096]))
        time.sleep(30)
    """
    assert box.run(code, memory=50 * MB).end == "memory"
    assert not os.path.exists(f"/dev/shm/{name}")


@both
def test_the_disk_limit_counts_every_place_that_a_job_can_write(make):
    box = make(disk=3 * MB)
    (view := box.scratch / "view").mkdir()
    (view / "big").write_bytes(bytes(4 * MB))
    start = "import os, tempfile, time; data = bytes(2_000_000); open('a', 'wb').write(data)\n"
    assert box.run(start, links={"input": view}).end == "exited"
    for more in (
        "open('b', 'wb').write(data)",
        "open(os.path.expanduser('~/b'), 'wb').write(data); time.sleep(30)",
        "file = tempfile.TemporaryFile(); file.write(data); time.sleep(30)",
        "os.mkdir('d', 0o300); open('d/b', 'wb').write(data)",
        "os.makedirs('d/' * 70)",
    ):
        assert box.run(start + more).end == "disk", more


@both
def test_a_full_disk_is_the_machines_fault(kind, tmp_path):
    unshare = ["unshare", "--map-root-user", "--mount"]
    if subprocess.run([*unshare, "true"]).returncode:
        pytest.skip("cannot mount a small disk here")
    code = f"""if True:
        import subprocess
        from pathlib import Path
        from mars_ray.execution.sandbox import ExecutionSettings, Job, Sandbox
        subprocess.run(["mount", "-t", "tmpfs", "-o", "size=4m", "tmpfs", {str(tmp_path)!r}], check=True)
        job = Job({{}}, ("sh", "-c", "head -c 8000000 /dev/zero > model"), 30)
        Sandbox(ExecutionSettings(sandbox={kind!r})).execute(job, Path({str(tmp_path / "job")!r}))
    """
    result = subprocess.run([*unshare, sys.executable, "-c", code], capture_output=True, text=True)
    assert f"SandboxError: the disk that holds {tmp_path} is full" in result.stderr


@both
def test_the_log_keeps_its_head_and_tail_and_the_last_line_is_from_stdout(make):
    code = """
        import os, sys
        print("first é")
        print("noise\\n" * 500_000 + "0.75\\n\\n  ")
        os.write(2, b"warning \\xff")
    """
    outcome = make(log=1000).run(code)
    assert outcome.log.startswith("first é\n")
    assert "0.75" in outcome.log and "warning \ufffd" in outcome.log and "bytes left out" in outcome.log
    assert len(outcome.log) < 1100
    assert outcome.last_line == "0.75"


@both
def test_an_endless_writer_still_meets_its_time_limit(box):
    assert box.execute(Job({}, ("yes",), 0.3)).end == "time"


@every
def test_jobs_run_side_by_side_from_threads(box):
    def run(number):
        job = Job({"n": str(number)}, ("sh", "-c", "sleep 0.1; cat n"), 30, memory=100 * MB)
        return box.sandbox.execute(job, box.scratch / str(number)).log

    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(run, range(12))) == list(map(str, range(12)))


@both
def test_processes_that_wait_for_each_other_have_hung_and_a_slow_one_has_not(box):
    scripts = "sleep 60 & sleep 60", "exec sleep 60", "sleep 60 & while :; do :; done"

    def run(number):
        return box.sandbox.execute(Job({}, ("sh", "-c", scripts[number]), 8), box.scratch / str(number))

    with ThreadPoolExecutor() as pool:
        assert [(each.end, each.hung) for each in pool.map(run, range(3))] == [
            ("time", True),
            ("time", False),
            ("time", False),
        ]
