"""Sweeps on one machine, and the experiments that ship as sweeps."""

import json
import re
import subprocess
import sys
from types import SimpleNamespace

import pytest
from author import Author, write_task
from deployment.ray_cluster import CHECKOUT
from harness import assert_whole, contents, finish, quick, result, started, table, wait_until
from model_server import Answer, ModelServer

from mars_ray import cli
from mars_ray.config import CONF

ABLATIONS = {
    "no_comparison": ["memory.comparative=True", "memory.comparative=False"],
    "no_lessons": ["memory.k_m=30", "memory.k_m=0"],
    "no_modules": ["search.modular=True", "search.modular=False"],
    "search_rule": ["search=mars", "search=vanilla", "search=greedy"],
    "w": ["search.w=0", "search.w=-0.07", "search.w=-0.15"],
}


class Fickle(Author):
    """Would choose another metric if it were asked again, and refuses the key in the second run."""

    def decide(self, user):
        decisions = json.loads(super().decide(user))
        return json.dumps(decisions | ({"metric": "mae"} if len(self.asked("decide")) > 1 else {}))

    def idea(self, user):
        return (
            Answer("Incorrect API key provided", 401) if len(self.asked("idea")) == 2 else super().idea(user)
        )


@pytest.fixture(scope="module")
def sweep(tmp_path_factory):
    data = write_task(tmp_path_factory.mktemp("mle-bench") / "straight-line/prepared/public")
    root, author = tmp_path_factory.mktemp("sweep"), Fickle()
    more = (
        "-m",
        "search.w=0,-0.07",
        "seed=0,1",
        "budget.nodes=1",
        "search.modular=false",
        "ending.rerun=false",
    )
    runs = [root / str(number) for number in range(4)]
    with ModelServer(author) as server, started(*quick(server, data, root, *more)) as process:
        for run in runs:  # each has its own time limit
            wait_until(lambda run=run: run.exists() or process.poll() is not None)
        output = finish(process, status=1)
    return SimpleNamespace(**locals())


@pytest.fixture
def command(monkeypatch, capsys, tmp_path):
    def run(*arguments, status):
        monkeypatch.chdir(tmp_path)
        monkeypatch.setenv("HYDRA_FULL_ERROR", "1")  # a sweep sets it; this restores it
        monkeypatch.setattr(sys, "argv", ["mars-ray", *map(str, arguments)])
        with pytest.raises(SystemExit) as exit:
            cli.main()
        assert exit.value.code == status
        return capsys.readouterr()

    return run


def test_each_combination_runs_and_a_failure_does_not_end_the_sweep(sweep):
    settings = [assert_whole(run).settings for run in sweep.runs]
    assert [(each.search.w, each.seed) for each in settings] == [(0, 0), (0, 1), (-0.07, 0), (-0.07, 1)]
    assert [result(run)["stop_reason"] for run in sweep.runs] == ["nodes", "model", "nodes", "nodes"]
    assert "3 of 4 runs have a valid solution.\nWithout one: 1." in sweep.output.stdout


def test_runs_share_the_split_and_nothing_else(sweep):
    scored = [sweep.runs[number] for number in (0, 2, 3)]
    assert len({(result(run)["metric"], result(run)["baseline_score"]) for run in sweep.runs}) == 1
    splits = [contents(run / "task") for run in sweep.runs]
    assert splits[0] and splits.count(splits[0]) == 4
    assert [[node["id"] for node in table(run)] for run in scored] == [[1]] * 3
    assert len(set(sweep.author.asked("idea"))) == 1  # no earlier idea or lesson reached a prompt


def test_report_compares_the_settings(sweep, command):
    command("report", sweep.root, status=0)
    rows = {row["search.w"]: (row["runs"], row["scored_runs"]) for row in table(sweep.root, "comparison")}
    assert rows == {0: (2, 1), -0.07: (2, 2)}


def test_mle_bench_grading_input_lists_every_run(sweep):
    script = [sys.executable, CHECKOUT / "scripts/mle_bench/grading_input.py"]
    assert list(map(json.loads, subprocess.check_output([*script, sweep.root]).splitlines())) == [
        {"competition_id": "straight-line", "submission_path": str(run / "submission.csv")}
        for run in sweep.runs
    ]


def test_a_second_sweep_is_not_mixed_into_the_first(sweep, command):
    output = command(
        "run", "-m", "task=example", "llm=offline", "seed=0,1,2,3,4", f"run_dir={sweep.root}", status=2
    )
    assert output.err == f"mars-ray: {sweep.root} holds other runs. Choose another run_dir.\n"


@pytest.mark.parametrize("mistake", ["task.data=nowhere", "budget.time=soon", "budget.tim=1h", "search=mras"])
def test_a_mistake_in_every_run_gives_one_message(command, mistake, tmp_path):
    assert command("run", "-m", "llm=offline", "seed=0,1", mistake, status=2).err.count("\n") == 1
    assert not list(tmp_path.iterdir())


def test_swept_paths_are_taken_as_typed_and_from_the_working_folder(command, tmp_path):
    output = command("run", "-m", "llm=offline", "task.data=é (1),2024_01", "hydra.job.chdir=true", status=2)
    assert re.findall(r"file at (.*)", output.err) == [f"{tmp_path}/é (1)", f"{tmp_path}/2024_01"]


@pytest.mark.parametrize("name", sorted(path.stem for path in CONF.glob("experiment/*.yaml")))
def test_an_experiment_is_a_sweep_or_nothing(command, name):
    """With no task, each run stops once its settings have been validated."""
    output = command("run", "-m", f"experiment={name}", status=2)
    expected = [f"{value} seed={seed}" for value in ABLATIONS[name] for seed in range(3)]
    assert re.findall(r"Sweep run \d+: (.*) experiment=", output.out) == expected
    assert "run -m" in command("run", "task=example", "llm=offline", f"experiment={name}", status=2).err
