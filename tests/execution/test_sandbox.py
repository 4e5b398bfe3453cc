import json
import os
import shutil
import sys
import time
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mars_ray.errors import InputError
from mars_ray.execution import gpus
from mars_ray.execution.capacity import capacity
from mars_ray.execution.job import Job, SandboxError
from mars_ray.execution.log import Log
from mars_ray.execution.sandbox import Sandbox
from mars_ray.settings import ExecutionSettings

both = pytest.mark.parametrize("kind", ["bubblewrap", "landlock"], indirect=True)
every = pytest.mark.parametrize("kind", ["bubblewrap", "landlock", "none"], indirect=True)


@every
def test_a_job_gets_its_interpreter_threads_and_gpus(box):
    files = {"bin/go": "#!/bin/sh\npython show.py", "show.py": b"import json, os, sys\n"}
    files["show.py"] += b"print(json.dumps(dict(os.environ, prefix=sys.prefix, input=sys.stdin.read())))"
    before = time.time()
    outcome = box.execute(Job(files, ("bin/go",), 30, executable=frozenset({"bin/go"}), threads=3))
    seen = json.loads(outcome.last_line)
    assert before < outcome.started < outcome.ended < time.time()
    assert (seen["prefix"], seen["input"], seen["CUDA_VISIBLE_DEVICES"]) == (sys.prefix, "", "")
    assert seen["OMP_NUM_THREADS"] == seen["LOKY_MAX_CPU_COUNT"] == "3"
    assert box.prints("import os; print(os.environ['CUDA_VISIBLE_DEVICES'])", gpu_ids=("98", "99")) == "98,99"


@every
def test_a_missing_command_or_a_signal_is_the_jobs_fault(box):
    assert box.execute(Job({}, ("no-such-command",), 30)).exit_code == 127
    assert box.execute(Job({}, ("sh", "-c", "kill -SEGV $$"), 30)).exit_code == 139
    assert box.execute(Job({}, ("sh", "-c", "kill 0"), 30)).exit_code == 143


@both
def test_a_job_that_cannot_be_laid_out_does_not_run(box):
    for name in ("../out", "/out", ".sandbox/bin/python", ""):
        with pytest.raises(ValueError, match="not a name"):
            box.execute(Job({name: "x"}, ("true",), 30))
    with pytest.raises(ValueError, match="twice"):
        box.execute(Job({"input/x": "x"}, ("true",), 30, links={"input": box.scratch}))
    with pytest.raises(ValueError, match="twice"):
        box.execute(Job({"a": "x", "a/b": "x"}, ("true",), 30))
    with pytest.raises(ValueError, match="twice"):
        box.execute(Job({"a/b": "x"}, ("true",), 30, symlinks={"a": "."}))
    for target in ("../beside", "a/../..", str(box.scratch)):
        with pytest.raises(ValueError, match="leads out"):
            box.execute(Job({}, ("true",), 30, symlinks={"a": target}))
    with pytest.raises(SandboxError, match="gone"):
        box.execute(Job({}, ("true",), 30, links={"input": box.scratch / "gone"}))


def test_a_bubblewrap_that_does_not_start_is_passed_over_or_named(tmp_path, monkeypatch, working_kinds):
    (tmp_path / "bwrap").write_text("#!/bin/sh\necho no namespaces here >&2; exit 1")
    (tmp_path / "bwrap").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    with pytest.raises(InputError, match=r"no namespaces here.*execution\.sandbox=(auto|none)"):
        Sandbox(ExecutionSettings(sandbox="bubblewrap"))
    if "landlock" in working_kinds:
        assert Sandbox(ExecutionSettings()).kind == "landlock"


def test_bad_settings_are_named(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "users/me"))
    for folder in ("users/me", "data/part"):
        (tmp_path / folder).mkdir(parents=True)
    for options, message in (
        ({"python": tmp_path / "nowhere"}, "execution.python.*No such file"),
        ({"python": tmp_path}, "execution.python"),
        ({"python": shutil.which("true")}, "execution.python.*did not run as Python"),
        ({"read": [tmp_path / "nowhere"]}, "execution.read.*does not exist"),
        ({"read": [tmp_path / "users"]}, "execution.read.*home folder"),
        ({"read": [tmp_path / "data/part"]}, "execution.read.*must not read"),
    ):
        with pytest.raises(InputError, match=message):
            Sandbox(ExecutionSettings(**options), [tmp_path / "data"])


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        (
            "0::/pod/box",
            {"pod/cpu.max": "50000 100000", "pod/memory.max": "1000", "pod/box/memory.max": "max"},
        ),
        (
            "4:memory:/gone\n1:cpu:/",
            {
                "memory/memory.limit_in_bytes": "1000",
                "cpu/cpu.cfs_quota_us": "9",
                "cpu/cpu.cfs_period_us": "9",
            },
        ),
    ],
)
def test_capacity_respects_control_groups(tmp_path, membership, files):
    for name, text in {**files, "membership": membership}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert capacity(tmp_path, tmp_path / "membership") == (1, 1000)


def test_a_job_gets_only_its_own_gpus_device_file(tmp_path):
    for name in ("nvidia0", "nvidia1", "nvidiactl", "nvidia-uvm"):
        (tmp_path / name).touch()
    descriptions = [
        f"Model: A100\nGPU UUID: \t GPU-{name}\nDevice Minor: \t {n}\n" for n, name in enumerate("ba")
    ]
    machine = gpus.parse("0, GPU-a, NVIDIA A100\n1, GPU-b, NVIDIA A100\n", descriptions)
    visible, files = gpus.grant(("0",), machine, tmp_path)
    assert (visible, {Path(file).name for file in files}) == ("GPU-a", {"nvidia1", "nvidiactl", "nvidia-uvm"})
    visible, files = gpus.grant(("MIG-c",), machine, tmp_path)
    assert (visible, len(files)) == ("MIG-c", 4)


def test_the_device_file_that_cuda_makes_on_first_use_is_made_for_the_job(tmp_path, monkeypatch):
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/nvidia-modprobe").write_text(f"#!/bin/sh\n: > {tmp_path}/nvidia-uvm")
    (tmp_path / "bin/nvidia-modprobe").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    _, files = gpus.grant(("0",), (gpus.Gpu("0", "GPU-a", "A100", 0),), tmp_path)
    assert files == [str(tmp_path / "nvidia-uvm")]


def test_any_process_of_a_gpu_job_can_name_a_thread_as_cuda_does(box):
    code = """
        import ctypes, os
        libc = ctypes.CDLL(None)
        libc.fopen.restype = ctypes.c_void_p

        def write(path):
            file = ctypes.c_void_p(libc.fopen(path.encode(), b"wb"))
            return bool(file) and libc.fputs(b"cuda", file) >= 0 and libc.fclose(file) == 0

        if os.fork():
            os.wait()
        else:
            print(write(f"/proc/self/task/{os.getpid()}/comm"), write("own"), write("../beside"))
    """
    assert box.prints(code, gpu_ids=("98",)).startswith("True True")
    assert (box.folder / "own").read_text() == "cuda"
    assert list(box.folder.parent.iterdir()) == [box.folder]


@settings(derandomize=True, max_examples=200, database=None, deadline=None)
@given(st.lists(st.text("ab \n", max_size=12)), st.integers(0, 30))
def test_the_log_does_not_depend_on_how_output_arrives(pieces, half):
    log, whole = Log(2 * half), "".join(pieces)
    for piece in pieces:
        log.add(piece.encode(), is_stdout=True)
    if len(whole) <= 2 * half:
        assert log.text() == whole
    else:
        gap = f"\n[... {len(whole) - 2 * half} bytes left out ...]\n"
        assert log.text() == whole[:half] + gap + whole[len(whole) - half :]
    assert log.last_line() == whole.strip().rpartition("\n")[2].strip()
