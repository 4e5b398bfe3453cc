"""Running the real command line in a process of its own, and looking at what it leaves."""

import contextlib
import json
import os
import subprocess
import sys
import time

import psutil
import pyarrow.parquet as pq

from mars_ray.store.best import installed
from mars_ray.store.folder import RunFolder

IMPORTS = {"PYTHONPATH": os.path.dirname(__file__)}
PATIENCE = 180  # seconds; only a hang comes near it


def scripted(server, data, run_dir, *more):
    """The arguments of a run against a ModelServer."""
    settings = f"llm.api_base={server.url}", f"task.data={data}", f"run_dir={run_dir}"
    settings += () if any(str(each).startswith("search=") for each in more) else ("search=mars",)
    return ["run", "llm=local", "resources.slots=2", "budget.time=10m", "task.folds=1", *settings, *more]


def quick(*arguments):
    """The same, without litellm."""
    return [*scripted(*arguments), "llm.client=quick_client.QuickClient"]


@contextlib.contextmanager
def started(*arguments, env=None, cwd=None, prefix=()):
    """The process. Whatever it has started is ended on the way out, so a failed test leaves nothing."""
    process = subprocess.Popen(
        [*prefix, sys.executable, "-m", "mars_ray", *map(str, arguments)],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        env={k: v for k, v in os.environ.items() if not k.endswith("_API_KEY")} | IMPORTS | (env or {}),
        cwd=cwd,
    )
    try:
        yield process
    finally:
        if process.poll() is None:
            for member in [*family(process), process]:
                with contextlib.suppress(psutil.NoSuchProcess):
                    member.kill()
        process.communicate()


def mars_ray(*arguments, status=0, **options):
    with started(*arguments, **options) as process:
        return finish(process, status)


def finish(process, status=0):
    out, err = process.communicate(timeout=PATIENCE)
    assert process.returncode == status, out + err
    return subprocess.CompletedProcess(process.args, process.returncode, out, err)


def family(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return psutil.Process(process.pid).children(recursive=True)
    return []


def titled(process, title):
    """Its Ray workers whose title holds this text, such as TreeActor."""
    found = []
    for member in family(process):
        with contextlib.suppress(psutil.Error):
            if (name := "".join(member.cmdline()[:1])).startswith("ray::") and title in name:
                found.append(member)
    return found


def alive(processes):
    def running(process):
        with contextlib.suppress(psutil.NoSuchProcess):
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE

    return [process for process in processes if running(process)]


def kill_driver(process):
    """kill -9 it, and see the rest end by themselves. Only Ray's two idle agents take minutes over that."""
    processes, agents = family(process), titled(process, "Agent")
    process.kill()
    for member in processes:
        with contextlib.suppress(psutil.Error):
            if member in agents or any(
                word.endswith(("/agent.py", "/agent/main.py")) for word in member.cmdline()
            ):
                member.kill()
    wait_until(lambda: not alive(processes))


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)
    return value


def events(run_dir, kind):
    journal = run_dir / "journal.jsonl"
    lines = journal.read_text().split("\n")[:-1] if journal.exists() else []
    return [event for event in map(json.loads, lines) if event["event"] == kind]


def result(run_dir):
    return json.loads((run_dir / "result.json").read_text())


def table(run_dir, name="nodes"):
    return pq.read_table(run_dir / f"{name}.parquet").to_pylist()


def assert_whole(run_dir):
    """The journal, git, the tables, result.json and best/ all tell the same story."""
    state, summary = RunFolder(run_dir).load(), result(run_dir)
    git = ["git", "-C", run_dir / "solutions.git"]
    subprocess.run([*git, "fsck", "--no-dangling"], check=True, capture_output=True)
    listed = subprocess.check_output(
        [*git, "for-each-ref", "--format=%(refname:lstrip=3) %(objectname) %(parent)", "refs/heads/node"],
        text=True,
    )
    commits = {int(words[0]): words[1:] for words in map(str.split, listed.splitlines())}
    nodes = state.nodes
    assert commits == {
        n.id: [n.commit, *(nodes[parent].commit for parent in n.parents)] for n in nodes.values()
    }
    rows = [(row["id"], row["score"], row["commit"]) for row in table(run_dir)]
    assert rows == [(node.id, node.score, node.commit) for node in nodes.values()]
    assert len({node.fingerprint for node in nodes.values()}) == len(nodes) == summary["nodes"]
    assert len(table(run_dir, "lessons")) == sum(map(len, state.lessons.values()))
    assert all((run_dir / f"nodes/{id}/log.txt").exists() for id in nodes)
    assert summary["stop_reason"] == state.stopped.reason and summary["cost_usd"] == state.spending.usd
    if state.best:
        assert (summary["best_node"], summary["best_score"]) == (state.best.id, state.best.score)
        assert installed(RunFolder(run_dir)).weights == state.answered.weights
    if state.best and state.task.layout and state.task.has_test:
        submission = (run_dir / "submission.csv").read_bytes()
        assert submission == (run_dir / "best/submission.csv").read_bytes()
        if summary["submission_source"] == "search":
            assert submission == (run_dir / f"nodes/{state.best.id}/submission.csv").read_bytes()
    return state


def notices(run_dir):
    return "\n".join(event["text"] for event in events(run_dir, "notice"))


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}
