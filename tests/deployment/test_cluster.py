"""Searches on a cluster of several Ray machines, joined by address and as jobs."""

import json
import re
from itertools import combinations
from types import SimpleNamespace

import psutil
import pytest
from author import MODEL, Author, TwoSteps, write_task
from deployment.ray_cluster import Cluster, can_mount
from engineer import Engineer, solution
from engineer import run as command
from harness import (
    assert_whole,
    events,
    family,
    finish,
    mars_ray,
    result,
    started,
    table,
    wait_until,
)
from loop.test_repository import BIG, EVALUATE, make
from model_server import ModelServer
from package_index import PackageIndex
from recordings import Layer, write_recordings

from mars_ray.solution.blocks import Write, render

KEY = "sk-test-0123456789abcdef"
SUBMIT = "submit", "--working-dir", "."
needs_mounts = pytest.mark.skipif(not can_mount(), reason="hiding a folder from one machine needs bubblewrap")
# Each solution waits for the test to open a gate, and says so in its folder.
GATED = """
open("fitted.txt", "w").write(str(len(open("input/train.csv").readlines()) - 1))
while not os.path.exists("{gate}"):
    open("waiting", "w").close()
    time.sleep(0.02)
os.path.exists("waiting") and os.remove("waiting")
"""


def with_row_files(data):
    """Give each row a file. Tables travel to the workers, but such files must be there."""
    for part in ("train", "test"):
        (data / part).mkdir()
        for row in (data / f"{part}.csv").read_text().splitlines()[1:]:
            (data / part / f"{row.split(',')[0]}.png").write_text(row.split(",")[1])
    return data


@pytest.fixture(scope="module")
def cluster():
    with Cluster() as cluster:
        cluster.data = with_row_files(write_task(cluster.root / "shared/data"))
        cluster.gate = cluster.root / "gate/open"
        cluster.gate.parent.mkdir()
        cluster.callback((index := PackageIndex()).close)
        cluster.env |= index.environment(cluster.root / "cache")
        cluster.start_head(env={"HEAD_KEY": KEY})
        cluster.add_worker()
        yield cluster


def search(cluster, server, run_dir, *more):
    settings = f"llm.api_base={server.url}", f"task.data={cluster.data}", f"run_dir={run_dir}"
    plain = "budget.time=10m", "task.folds=1", "search.modular=false", "memory.k_m=0", "ending.blend=1"
    return [
        "run",
        "llm=local",
        "search=mars",
        f"execution.read=[{cluster.gate.parent}]",
        *settings,
        *plain,
        *more,
    ]


def gated_author(cluster):
    cluster.gate.unlink(missing_ok=True)
    return Author(seconds=0.5, extra=GATED.format(gate=cluster.gate))


def waiting(*workers):
    try:
        return [path for worker in workers for path in worker.tmp.glob("mars-ray-*/jobs/*/waiting")]
    except FileNotFoundError:  # an execution has just ended
        return waiting(*workers)


def let_through(cluster, count):
    """Wait until this many solutions are at the gate, and let those pass."""
    wait_until(lambda: len(waiting(*cluster.workers)) == count)
    passing = waiting(*cluster.workers)
    cluster.gate.touch()
    wait_until(lambda: not any(path.exists() for path in passing))
    cluster.gate.unlink()


def overlapping(nodes):
    pairs = combinations(nodes, 2)
    return [(a, b) for a, b in pairs if a["exec_start"] < b["exec_end"] and b["exec_start"] < a["exec_end"]]


def assert_scratch_goes(cluster):
    wait_until(lambda: not any(list(worker.tmp.glob("mars-ray-*")) for worker in cluster.workers))


@pytest.fixture(scope="module")
def churn(cluster):
    """A run on one machine. A second joins, a third joins without the data, and the first is killed mid-execution."""
    run_dir, author, (first,) = cluster.head_only / "churn", gated_author(cluster), cluster.workers
    more = "resources=a100", f"resources.address={cluster.address}", "budget.nodes=12"
    with (
        ModelServer(author) as server,
        started(*search(cluster, server, run_dir, *more), env=cluster.env) as run,
    ):
        wait_until(lambda: waiting(first) or run.poll() is not None)
        assert run.poll() is None, run.communicate()
        second = cluster.add_worker()
        wait_until(lambda: len(waiting(first, second)) == 4)
        if third := can_mount() and cluster.add_worker(cluster.data.parent):
            wait_until(lambda: "will not be used" in str(events(run_dir, "notice")))
        let_through(cluster, 4)
        wait_until(lambda: len(events(run_dir, "node")) >= 4 and waiting(first))
        finished = [event["node"] for event in events(run_dir, "node")]
        roots = cluster.head, first.process, second.process, run
        pids = {process.pid for root in roots for process in [root, *family(root)]}
        sockets = [each for each in psutil.net_connections("inet") if each.pid in pids]
        cluster.kill_worker(first)
        cluster.gate.touch()
        output = finish(run)
    if third:
        cluster.kill_worker(third)
    return SimpleNamespace(**locals())


def test_executions_land_on_both_workers_and_never_share_a_gpu(churn):
    nodes = table(churn.run_dir)
    assert {node["machine"] for node in nodes} == {churn.first.name, churn.second.name}
    assert all(len(node["gpu_ids"]) == 1 for node in nodes)
    neighbours = [(a, b) for a, b in overlapping(nodes) if a["machine"] == b["machine"]]
    assert neighbours and all(a["gpu_ids"] != b["gpu_ids"] for a, b in neighbours)


def test_slots_follow_the_machines_and_a_lost_one_costs_no_node(churn):
    nodes = assert_whole(churn.run_dir).nodes
    assert [event["slots"] for event in events(churn.run_dir, "slots")] == [2, 4, 2]
    assert len(nodes) == result(churn.run_dir)["valid_nodes"] == 12
    assert all(nodes[node["id"]].score == node["score"] for node in churn.finished)
    assert "lost through no fault of its own" in churn.output.stdout
    assert f"{churn.first.name} has left" in churn.output.stdout and churn.output.stderr == ""


@needs_mounts
def test_a_machine_that_joins_without_the_data_is_given_no_work(churn, cluster):
    (notice,) = (
        line for line in churn.output.stdout.splitlines() if "cannot be read" in line or "task.data" in line
    )
    assert f"will not be used: {cluster.data} cannot be read" in notice


def test_trained_files_come_back_and_nothing_stays_on_a_worker(churn, cluster):
    assert result(churn.run_dir)["submission_source"] == "rerun"
    assert (churn.run_dir / "best/fitted.txt").read_text() == "200"
    assert_scratch_goes(cluster)


def test_this_cluster_stays_on_loopback(churn):
    addresses = {end.ip for each in churn.sockets for end in (each.laddr, each.raddr) if end}
    assert addresses and addresses <= {"127.0.0.1", "::ffff:127.0.0.1", "::1"}


@needs_mounts
def test_data_that_a_worker_lacks_is_refused_before_any_model_call(cluster, tmp_path):
    data = with_row_files(write_task(cluster.head_only / "data"))
    with ModelServer(Author()) as server:
        more = f"task.data={data}", f"resources.address={cluster.address}"
        message = mars_ray(*search(cluster, server, tmp_path, *more), env=cluster.env, status=2).stderr
    assert f"{data} cannot be read on" in message and message.count("\n") == 1
    assert not server.requests


@needs_mounts
def test_workers_get_tables_and_trained_models_from_the_driver(cluster):
    data, run_dir = write_task(cluster.head_only / "tables"), cluster.head_only / "from-tables"
    with ModelServer(TwoSteps()) as server:
        more = (
            f"task.data={data}",
            f"resources.address={cluster.address}",
            "budget.nodes=1",
            "ending.rerun=false",
        )
        mars_ray(*search(cluster, server, run_dir, *more), env=cluster.env)
    assert "as the search trained it" in result(run_dir)["final_note"]


@needs_mounts
def test_workers_get_a_layout_scripts_parts_from_the_driver(cluster, tmp_path):
    write_recordings(data := tmp_path / "recordings")
    more = (
        f"task.data={data}",
        f"resources.address={cluster.address}",
        "budget.nodes=1",
        "search.modular=false",
    )
    with ModelServer(Layer()) as server:
        mars_ray(*search(cluster, server, run_dir := cluster.head_only / "scripted", *more), env=cluster.env)
    assert (result(run_dir)["submission_source"], result(run_dir)["final_score"]) == (
        "rerun",
        pytest.approx(1),
    )


@needs_mounts
def test_workers_get_a_repositorys_snapshot_from_the_driver(cluster):
    files = {"eval.py": EVALUATE, "model.py": MODEL.format(slope=9), "data/big.bin": BIG}
    repo, run_dir = make(cluster.head_only / "repo", files), cluster.head_only / "repository"
    task = (
        "task.data=null",
        "task.folds=null",
        f"task.repo={repo}",
        "task.evaluate=python eval.py",
        "task.higher_is_better=false",
    )
    with ModelServer(Author()) as server:
        more = *task, f"resources.address={cluster.address}", "budget.nodes=2"
        mars_ray(*search(cluster, server, run_dir, *more), env=cluster.env)
    assert assert_whole(run_dir).nodes[1].score == 7 and result(run_dir)["valid_nodes"] == 2


@pytest.mark.slow
def test_a_job_with_two_gpus_is_stopped_and_resumed(cluster):
    run_dir, author = cluster.head_only / "job", gated_author(cluster)
    more = "resources=mars_plus", "budget.nodes=3", "ending.rerun=false", "llm.key_variable=HEAD_KEY"
    with ModelServer(author) as server:
        command = "python", "-m", "mars_ray", *search(cluster, server, run_dir, *more)
        cluster.job(*SUBMIT, "--submission-id=first", "--no-wait", "--", *command)
        let_through(cluster, 1)
        wait_until(lambda: events(run_dir, "node") and waiting(*cluster.workers))
        cluster.job("stop", "first")
        stopped = assert_whole(run_dir)
        assert stopped.stopped.reason == "signal" and stopped.best
        assert_scratch_goes(cluster)
        cluster.gate.touch()
        cluster.job(*SUBMIT, "--", "python", "-m", "mars_ray", "resume", run_dir)
    nodes = assert_whole(run_dir).nodes
    assert len(nodes) == 3 and nodes[1] == stopped.nodes[1]
    for node in nodes.values():
        seen = (run_dir / f"nodes/{node.id}/log.txt").read_text().split()[1]
        assert sorted(seen.split(",")) == sorted(node.gpu_ids) == ["0", "1"]
    assert all(
        "2 x GPU" in request.system for request in server.requests if "Propose the idea" in request.user
    )
    assert {request.headers["authorization"] for request in server.requests} == {f"Bearer {KEY}"}


@pytest.mark.slow
def test_a_sweep_in_a_job_goes_on_from_too_many_gpus_to_a_fraction(cluster):
    root, author = cluster.head_only / "sweep", gated_author(cluster)
    more = "-m", "resources.gpus=3,0.5", "budget.nodes=6", "ending.rerun=false"
    with ModelServer(author) as server:
        command = "python", "-m", "mars_ray", *search(cluster, server, root, *more)
        cluster.job(*SUBMIT, "--submission-id=sweep", "--no-wait", "--", *command)
        wait_until(lambda: len(waiting(*cluster.workers)) >= 2)
        cluster.gate.touch()
        log = cluster.job("logs", "--follow", "sweep")
    assert "asks for 1 CPU and 3 GPU, and no machine has that" in log and "exit code 2" in log
    assert "1 of 2 runs have a valid solution" in log
    assert len(assert_whole(root / "1").nodes) == 6 and events(root / "1", "slots")[0]["slots"] == 4
    assert any(a["gpu_ids"] == b["gpu_ids"] != [] for a, b in overlapping(table(root / "1")))


def test_a_job_refuses_what_ray_would_delete_or_show(cluster):
    mistakes = {
        "run task=example": "run_dir must be an absolute path",
        "run task.data=data run_dir=/run": "task.data must be an absolute path",
        "resume runs/first": "RUN must be an absolute path",
        "run task=example run_dir=/run llm.key_variable=SHOWN": "SHOWN is in this job's env_vars",
    }
    script = "; ".join(f"python -m mars_ray {arguments}; echo status $?" for arguments in mistakes)
    environment = json.dumps({"env_vars": {"SHOWN": "x"}})
    log = cluster.job("submit", "--runtime-env-json", environment, "--", "sh", "-c", script)
    assert all(message in log for message in mistakes.values()) and log.count("status 2") == len(mistakes)


def test_commands_and_installs_run_on_a_worker_and_only_a_gpu_command_has_a_gpu(cluster):
    show = 'echo "GPUs [$CUDA_VISIBLE_DEVICES]"'
    commands = command(f"echo 41 > note; {show}") + command("expr $(cat note) + 1") + command(show, gpu=True)
    commands += render(Write("requirements.txt", "rdkit")) + command("python -c 'import rdkit; print(9 * 9)'")
    needing = solution(2).replace("import model", "import model, rdkit")
    run_dir, author = cluster.head_only / "commands", Engineer(commands, needing)
    more = "resources=a100", f"resources.address={cluster.address}", "budget.nodes=1", "search.turns=8"
    with ModelServer(author) as server:
        mars_ray(*search(cluster, server, run_dir, *more), env=cluster.env)
    assert re.search(r"GPUs \[\].*\n42\n.*GPUs \[\d\].*\n81\n", author.heard[1], re.S)
    assert assert_whole(run_dir).best
