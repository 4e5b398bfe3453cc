"""The wheel, away from the checkout: its Python API, and MLE-bench's agent as a user who is not root."""

import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import venv
from pathlib import Path

import pytest
import yaml
from author import Author, write_task
from deployment.ray_cluster import CHECKOUT, can_mount
from harness import PATIENCE, assert_whole, events, result
from imitation import on
from model_server import ModelServer

AGENT = CHECKOUT / "scripts/mle_bench/mars-ray"
NOBODY = 65534
# Python imports this at each start, so every solution reports on the labels that lie beside it.
WITNESS = """
import os
if os.environ.get("USER") == "solution":
    here = os.path.dirname(__file__)
    print("readable:", [os.access(f"{here}/mars_ray/{name}", os.R_OK) for name in ("cli.py", "example/train.csv")])
"""


@pytest.fixture(scope="module")
def root():
    """Unlike pytest's folders, open to every user."""
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        os.chmod(folder, 0o755)
        yield Path(folder)


@pytest.fixture(scope="module")
def installed(root):
    """The bin/ of an environment that has the wheel, and borrows its dependencies from this one."""
    pip, python = [sys.executable, "-m", "pip", "--quiet"], root / "env/bin/python"
    alone = "--no-deps", "--no-index"
    subprocess.run([*pip, "wheel", *alone, "--no-build-isolation", "-w", root, CHECKOUT], check=True)
    venv.create(root / "env", symlinks=True)
    subprocess.run([*pip, "--python", python, "install", *alone, *root.glob("*.whl")], check=True)
    (site,) = root.glob("env/lib/*/site-packages")
    (site / "borrowed.pth").write_text(sysconfig.get_path("purelib") + "\n")
    (site / "sitecustomize.py").write_text(WITNESS)
    return python.parent


def test_the_documented_api_searches_the_bundled_example(installed, tmp_path):
    example, *_ = re.findall(r"```python\n(.*?)```", (CHECKOUT / "docs/python.md").read_text(), re.S)
    shorter = '"budget.nodes=1", "task.folds=1", "search.modular=false", "ending.rerun=false"'
    example = example.replace('"budget.nodes=4"', shorter).replace("budget.nodes=6", "budget.nodes=2")
    code = f"{example}\nprint(api.__file__, run.result.nodes, run.nodes.num_rows)"
    printed = subprocess.check_output(
        [installed / "python", "-c", code], cwd=tmp_path, text=True, timeout=PATIENCE
    )
    run_dir = tmp_path / "runs/first"
    state, (module, nodes, rows) = assert_whole(run_dir), printed.split()[-3:]
    assert Path(module).is_relative_to(installed.parent)
    assert int(nodes) == int(rows) == len(events(run_dir, "stopped")) == 2
    assert state.best.score < result(run_dir)["baseline_score"]
    assert "readable: [True, False]" in (run_dir / "nodes/1/log.txt").read_text()
    (run_dir / "report.html").unlink()
    subprocess.run([installed / "mars-ray", "report", run_dir], cwd=tmp_path, check=True)
    assert (run_dir / "report.html").exists()


def as_another_user(machine):
    """A command prefix. Where this Python lies in a closed folder such as /root, it alone is shown there."""
    imitation = on(machine) if machine else []
    if os.geteuid():
        return []
    needed = [Path(path).resolve() for path in (sys.base_prefix, sys.prefix)]
    closed = {above for path in needed for above in path.parents if not above.stat().st_mode & 0o001}
    drop = [*imitation, "setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups"]
    if not shutil.which("setpriv") or (closed and not can_mount()):
        pytest.skip("giving up root needs setpriv and, for a Python in a closed folder, bubblewrap")
    mounts = [word for folder in sorted(closed) for word in ("--tmpfs", folder)]
    mounts += [word for path in needed for word in ("--dir", path, "--ro-bind", path, path)]
    return ["bwrap", "--dev-bind", "/", "/", *mounts, *drop] if closed else drop


def test_an_install_for_the_user_alone_is_found_by_rays_workers(installed, data, run_dir, tmp_path):
    """As after `pip install --user`: a Python with no packages, and all of them under HOME."""
    python, (site,) = Path(sys.executable).resolve(), installed.parent.glob("lib/*/site-packages")
    user_site = tmp_path / "home/.local" / site.relative_to(installed.parent)
    user_site.mkdir(parents=True)
    (user_site / "all.pth").write_text(f"{site}\n{sysconfig.get_path('purelib')}\n")
    env = {"HOME": str(tmp_path / "home"), "PATH": os.environ["PATH"], "UV_OFFLINE": "1"}
    command = [python, "-m", "mars_ray", "run", "llm=offline", f"task.data={data}", f"run_dir={run_dir}"]
    subprocess.run([*command, "budget.nodes=1"], env=env, cwd=tmp_path, check=True, timeout=PATIENCE)
    assert assert_whole(run_dir).best


@pytest.mark.parametrize(
    ("machine", "sandbox"), [(None, ""), ("sysbox", "no process namespace"), ("bare", "no seccomp listener")]
)
def test_the_mle_bench_agent_fills_the_harness_folders(installed, root, machine, sandbox):
    home, agent = root / f"home-{machine}", yaml.safe_load((AGENT / "config.yaml").read_text())["mars-ray"]
    data = write_task(home / "data")
    data.chmod(0o555)
    folders = {f"{name.upper()}_DIR": home / name for name in ("submission", "logs", "code", "agent")}
    for folder in (*folders.values(), home / "nonroot"):
        folder.mkdir()
        folder.chmod(0o777)
    image = folders | {"DATA_DIR": data, "ENGINE_BIN": installed, "SOLUTIONS_PYTHON": sys.executable}
    assert all(f"{name}=" in (AGENT / "Dockerfile").read_text() for name in image)
    assert (AGENT.parent / agent["dockerfile"]).exists()
    env = image | agent["env_vars"] | {"HOME": home / "nonroot", "PATH": "/usr/bin:/bin"}
    env["UV_OFFLINE"] = 1
    start = shutil.copy(AGENT.parent / agent["start"], home / "agent")
    with ModelServer(Author(extra=f"assert os.system('cat {data}/train.csv')")) as server:
        kwargs = agent["kwargs"] | {
            "llm": "local",
            "llm.api_base": server.url,
            "budget.nodes": 1,
            "task.folds": 1,
        }
        command = [
            *as_another_user(machine),
            "bash",
            start,
            *(f"{key}={value}" for key, value in kwargs.items()),
        ]
        subprocess.run(
            command, env={k: str(v) for k, v in env.items()}, cwd=home, check=True, timeout=PATIENCE
        )
    submission, run_dir = home / "submission/submission.csv", home / "logs/run"
    assert (
        submission.stat().st_uid != 0 and submission.read_bytes() == (run_dir / "submission.csv").read_bytes()
    )
    assert len(submission.read_text().splitlines()) == 31 and result(run_dir)["submission_source"] == "rerun"
    assert {"main.py", "model.py"} <= set(os.listdir(home / "code"))
    assert "Best rmse" in (log := (home / "logs/agent.log").read_text()) and sandbox in log
    assert not [path for name in ("logs", "code") for path in (home / name).rglob("input")]
