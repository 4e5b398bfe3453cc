"""Hints, and resumes with other settings."""

import re
import shlex
import subprocess
import threading

import pytest
from author import MODEL, Author
from harness import assert_whole, events, table, wait_until
from scripted import backend, finish, resume, search

from mars_ray import api
from mars_ray.config import settings_from
from mars_ray.errors import InputError
from mars_ray.loop.in_process import InProcess, LocalRunner
from mars_ray.solution.blocks import Write, render

HINT = "The slope is exactly 2."


class Listener(Author):
    def __init__(self, **options):
        super().__init__(**options)
        self.systems = []

    def __call__(self, system, user):
        self.systems.append(system)
        return super().__call__(system, user)

    def improve(self, user):
        return "As hinted.\n" + self.set_slope(user, 2) if HINT in user else super().improve(user)


def offered(capsys, label):
    """The words after `mars-ray VERB` of the command that the summary offers last under a label."""
    lines = [line for line in capsys.readouterr().out.splitlines() if line.startswith(f"  {label} ")]
    return shlex.split(lines[-1].partition("mars-ray ")[2])[1:]


def test_a_hint_to_a_live_run_opens_a_step_while_every_other_is_stuck(data, run_dir):
    class Stuck(Listener):
        def __call__(self, system, user):
            if "Make the one change" in user and not stuck.is_set():
                stuck.set()
                wait_until(lambda: len(events(run_dir, "node")) == 2)
            return super().__call__(system, user)

    stuck, said = threading.Event(), []
    thread = threading.Thread(target=lambda: stuck.wait(60) and said.append(api.hint(run_dir, HINT)))
    thread.start()
    search(author := Stuck(), data, run_dir, "budget.nodes=4", "search.max_in_flight=1")
    thread.join()
    state, nodes = assert_whole(run_dir), table(run_dir)
    assert "at once" in said[0] and [hint.text for hint in state.hints] == [HINT]
    assert (nodes[1]["plan"], nodes[1]["parent"], nodes[1]["hint"], nodes[0]["hint"]) == (
        "As hinted.",
        1,
        1,
        None,
    )
    assert HINT not in author.systems[0] and HINT in author.systems[-1]
    assert sum(HINT in user for user in author.asked("improve")) == 1
    assert "Its step made" in (page := (run_dir / "report.html").read_text()) and HINT in page


def test_a_hint_to_a_stopped_run_is_in_its_journal_and_is_followed_once(data, run_dir):
    search(Author(), data, run_dir, "budget.nodes=2")
    said = api.hint(run_dir, HINT)
    assert len(events(run_dir, "hinted")) == 1 and "has made no node" in (run_dir / "report.html").read_text()
    assert api.load(run_dir).result.stop_reason == "nodes" and said.endswith("budget.nodes=4")
    for nodes in (3, 5):
        resume(Listener(), run_dir, f"budget.nodes={nodes}")
    state = assert_whole(run_dir)
    assert [each.nodes for each in state.expansions.values() if each.hint] == [[3]]
    for text, reason in ((" ", "empty"), ("x" * 9000, "8,000")):
        with pytest.raises(InputError, match=reason):
            api.hint(run_dir, text)


def test_an_edited_description_becomes_one_hint(data, run_dir, capsys):
    search(Author(), data, run_dir, "budget.nodes=1")
    resume(Author(), run_dir, "budget.nodes=2")
    with (data / "description.md").open("a") as file:
        file.write(HINT)
    for nodes in (3, 4):
        resume(Listener(), run_dir, f"budget.nodes={nodes}")
    (hint,) = assert_whole(run_dir).hints
    assert f"+{HINT}" in hint.text and table(run_dir)[2]["plan"] == "As hinted."
    assert "description was edited" in capsys.readouterr().out


def test_a_resume_changes_the_model_its_roles_and_the_resources(data, run_dir):
    offline = settings_from(
        ["llm=offline", f"task.data={data}", f"run_dir={run_dir}", "budget.nodes=1", "task.folds=1"]
    )
    api.start(offline, backend=InProcess())
    more = (
        "llm=local",
        "llm.model=large",
        "llm.roles.solution_lesson=small",
        "resources.slots=3",
        "budget.nodes=3",
    )

    class Rewriter(Author):
        improve = Author.draft

        def main(self, user):
            return super().main("") + "<<<<<<< DELETE predict.py\n" * ("### predict.py" in user)

    resume(Rewriter(), run_dir, *more)
    settings = assert_whole(run_dir).settings
    assert {call["model"] for call in events(run_dir, "call_started")} >= {"large", "small"}
    assert events(run_dir, "slots")[-1]["slots"] == 3
    assert settings.search.runs_commands and not settings.search.guess_ranges and settings.task.folds == 1
    assert "offline rule-based author, large, small" in repr(api.load(run_dir))


def test_excluding_a_column_is_refused_with_a_command_that_starts_from_the_run(data, run_dir, tmp_path):
    for name in ("train.csv", "test.csv"):
        header, *rows = (data / name).read_text().splitlines()
        (data / name).write_text(
            f"{header},note\n" + "".join(f"{row},{n % 7}\n" for n, row in enumerate(rows))
        )
    search(Author(), data, run_dir, "budget.nodes=2", "llm.efforts={improve:high}", "execution.disk=3GB")
    with pytest.raises(InputError, match="new run from this one") as refusal:
        resume(Author(), run_dir, "task.exclude=note")
    words = shlex.split(str(refusal.value).partition("mars-ray run ")[2])
    new = api.start(settings_from([*words, f"run_dir={tmp_path / 'new'}"]), backend=backend())
    old = api.load(run_dir).settings
    assert new.settings.task == old.task.model_copy(update={"exclude": ["note"]})
    assert all(
        getattr(new.settings, name) == getattr(old, name) for name in ("llm", "search", "budget", "execution")
    )
    assert new.files(1) in map(api.load(run_dir).files, (1, 2)) and new.result.final_score


def test_a_run_that_failed_on_its_metric_takes_the_advised_setting(data, run_dir, capsys):
    (data / "description.md").write_text("Predict `y`. The metric is the weighted mean absolute error.")
    settings = settings_from(["llm=offline", f"task.data={data}", f"run_dir={run_dir}", "budget.nodes=1"])
    assert api.start(settings, backend=InProcess()).result.stop_reason == "model"
    words = [word.replace("NAME", "mae") for word in offered(capsys, "Resume")]
    assert api.resume(*words, backend=InProcess()).result.metric == "mae" and assert_whole(run_dir).best


def test_a_run_of_timeouts_names_them_and_offers_more_time_for_a_node(data, run_dir, capsys):
    search(Author(seconds=1.2), data, run_dir, "budget.nodes=2", "budget.node_time=0.7s")
    assert "2 nodes: It was killed at the time limit" in repr(api.load(run_dir))
    assert resume(Author(seconds=1.2), *offered(capsys, "Resume")).best_score


def test_a_run_of_bugs_names_them_and_offers_a_hint(data, run_dir, capsys):
    class Broken(Author):
        def module(self, user):
            return render(Write("model.py", MODEL.format(slope=None) + f"# {self.slope()}"))

    search(Broken(), data, run_dir, "budget.nodes=1")
    assert "TypeError" in repr(api.load(run_dir)) and offered(capsys, "Hint")[0] == str(run_dir)


def test_the_resume_after_a_finish_raises_the_budget_that_was_used(data, run_dir, capsys):
    search(Author(), data, run_dir, "budget.nodes=1")
    resume(Author(), run_dir, "budget.usd=500")
    assert "budget.nodes=2 budget.usd=500" in capsys.readouterr().out
    finish(run_dir)
    assert resume(Author(), *offered(capsys, "Resume")).nodes == 2


def test_the_reproduce_commands_need_no_environment_of_the_shells(data, run_dir, tmp_path):
    (repo := tmp_path / "repo").mkdir()
    (repo / "model.py").write_text("SLOPE = 1\n")
    (repo / "eval.py").write_text("import numpy, model\nprint(model.SLOPE)\n")
    task = f"task.repo={repo}", "task.evaluate=python eval.py", "task.higher_is_better=true"
    search(Author(), None, tmp_path / "own", *task, "budget.nodes=1")
    search(Author(extra="import numpy"), data, run_dir, "budget.nodes=1")
    (run_dir / "best/submission.csv").unlink()
    for run in (tmp_path / "own", run_dir):
        command = re.search(r"Reproduce +(.*)", repr(api.load(run)))[1]
        subprocess.run(
            command, shell=True, check=True, env={"PATH": "/usr/bin:/bin", "CUDA_VISIBLE_DEVICES": ""}
        )
    assert (run_dir / "best/submission.csv").read_bytes() == (run_dir / "submission.csv").read_bytes()


def test_a_resume_that_a_machine_refuses_leaves_the_run_as_it_was(data, run_dir, monkeypatch):
    async def refuse(*_):
        raise InputError("There is no GPU.")

    search(Author(), data, run_dir, "budget.nodes=1")
    before = api.load(run_dir)
    monkeypatch.setattr(LocalRunner, "start", refuse)
    with pytest.raises(InputError, match="no GPU"):
        resume(Author(), run_dir, "resources=a100", "budget.nodes=2")
    assert api.load(run_dir).settings == before.settings and assert_whole(run_dir).stopped.reason == "nodes"
