"""What `check` and the start of a run find out. The GPUs are imitated: a nvidia-smi and a torch made here."""

import os
import subprocess
import sys

import pytest
from author import Author
from harness import assert_whole, events, mars_ray, quick
from imitation import on
from model_server import ModelServer
from package_index import wheel

# Its kernels fail on the GPUs that BROKEN lists. It has no torch.distributed.run, and comes with no Triton.
TORCH = """
import os
class Ones:
    __mul__ = sum = item = lambda self, *_: self
def ones(*_, device):
    if os.environ["CUDA_VISIBLE_DEVICES"] in os.environ.get("BROKEN", "").split("-"):
        raise RuntimeError("no kernel image is available")
    return Ones()
"""


@pytest.fixture
def python(tmp_path):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "env"], check=True)
    return tmp_path / "env/bin/python"


@pytest.fixture
def site(python):
    return next(python.parents[1].glob("lib/*/site-packages"))


@pytest.fixture
def gpus(tmp_path, monkeypatch):
    (tool := tmp_path / "bin/nvidia-smi").parent.mkdir()
    tool.write_text("#!/bin/sh\necho '0, GPU-a, Made-up 80GB'; echo '1, GPU-b, Made-up 80GB'\n")
    tool.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tool.parent}:{os.environ['PATH']}")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)


def prompt_of(server):
    return next(request.system for request in server.requests if "## The machine" in request.system)


def test_one_gpu_of_two_that_runs_no_kernel_refuses_the_run_before_any_work(
    gpus, python, site, data, run_dir
):
    (site / "torch.py").write_text(TORCH)
    more = f"execution.python={python}", "resources.gpus=1", "+execution.env.BROKEN='1'"
    with ModelServer(Author()) as server:
        refusal = mars_ray(*quick(server, data, run_dir, *more), status=2).stderr
    assert "torch: on GPU 1, RuntimeError: no kernel image" in refusal and "resources=cpu" in refusal
    assert all("Reply with OK" in request.user for request in server.requests) and not any(run_dir.iterdir())


def test_authors_hear_of_two_gpus_that_cannot_talk_and_of_no_index(gpus, python, site, data, run_dir):
    (site / "torch.py").write_text(TORCH)
    more = f"execution.python={python}", "resources=mars_plus", "resources.slots=1"
    with ModelServer(Author()) as server:
        shown = mars_ray(*quick(server, data, run_dir, *more, "budget.nodes=1", "ending.rerun=false")).stdout
    told = prompt_of(server)
    assert "2 x Made-up 80GB, usable from torch" in told and "cannot exchange gradients" in told
    assert "Triton do not work" in told and "Nothing else can be installed" in told
    assert (
        shown.index("an all-reduce failed") < shown.index("Metric:") and "No module named 'triton'" in shown
    )
    checked = mars_ray("check", "llm=offline", *more, status=1).stdout
    assert (
        "2 x Made-up 80GB; a kernel ran on each" in checked
        and "fails     index, Triton, all-reduce" in checked
    )


def test_torch_is_installed_to_try_gpus_that_nothing_else_can_use(gpus, python, index, data, run_dir):
    more = f"execution.python={python}", "resources.gpus=0.5", "resources.slots=4"
    assert "torch: it could not be installed" in mars_ray("check", "llm=offline", *more, status=2).stderr
    index.files |= wheel("torch", "2", more={"torch/__init__.py": TORCH})
    with ModelServer(Author()) as server:
        mars_ray(*quick(server, data, run_dir, *more, "budget.nodes=1", "ending.rerun=false"))
    assert "usable from torch, once you install it" in prompt_of(server) and "Only these can be" in prompt_of(
        server
    )
    assert events(run_dir, "prepared")[0]["machine"]["gpu_ids"] == ["0", "1"]


def test_the_offline_author_leaves_gpus_alone_and_a_gpu_that_ray_misses_is_named(gpus, python, data, run_dir):
    shown = mars_ray("run", "llm=offline", f"task.data={data}", f"run_dir={run_dir}", "budget.nodes=1").stdout
    assert "GPU" not in shown and "index" not in shown
    assert "Ray cannot see this machine's GPU" in mars_ray("check", "llm=offline").stdout


@pytest.mark.slow
@pytest.mark.parametrize(("machine", "status"), [("docker", "works"), ("bare", "fails")])
def test_check_tries_an_all_reduce_between_two_processes(machine, status, torch_python):
    command = [sys.executable, "-m", "mars_ray", "check", "llm=offline", f"execution.python={torch_python}"]
    command += ["resources=mars_plus", "resources.slots=1"]
    env = {name: value for name, value in os.environ.items() if name != "CUDA_VISIBLE_DEVICES"}
    shown = subprocess.run([*on(machine), *command], capture_output=True, text=True, env=env).stdout
    (line,) = (line for line in shown.splitlines() if line.startswith(f"  {status}"))
    assert all(trial in line for trial in ("processes", "loopback", "all-reduce")), shown


@pytest.mark.parametrize(
    ("machine", "setting", "user", "author"),
    [
        ("docker", "execution.network=false", "sandbox: landlock.", "A run can write"),
        ("bare", "execution.network=false", "processes cannot share memory", "with no process pools"),
        ("bare", "execution.network=true", "/dev/shm has 64 MB", "little shared memory"),
    ],
)
def test_a_search_in_a_container_with_64_mb_of_shared_memory(machine, setting, user, author, data, run_dir):
    with ModelServer(Author()) as server:
        shown = mars_ray(*quick(server, data, run_dir, setting, "budget.nodes=2"), prefix=on(machine)).stdout
    assert assert_whole(run_dir).best and user in shown and author in prompt_of(server)
    assert ("shared memory" in prompt_of(server) or "share memory" in prompt_of(server)) == (
        machine == "bare"
    )
