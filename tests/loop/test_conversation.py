"""Steps that are conversations: real commands, in the real sandbox."""

import json
import re
import socket
import uuid
from itertools import pairwise

import psutil
import pytest
from author import MODEL
from engineer import Engineer, picker, run, solution, write_noise
from harness import assert_whole, events, notices
from loop.test_repository import EVALUATE, evaluated, make
from scripted import ScriptedModel, resume, search

from mars_ray.execution.job import SandboxError
from mars_ray.execution.worker import Worker
from mars_ray.llm.model import Fault
from mars_ray.solution.blocks import Replace, Write, render

ONE_AT_A_TIME = "search=extended", "search.max_in_flight=1"


def converse(data, run_dir, *replies, nodes=1, more=()):
    author = Engineer(*replies)
    search(author, data, run_dir, *ONE_AT_A_TIME, f"budget.nodes={nodes}", *more)
    assert "error in the engine" not in notices(run_dir)
    return author


def shipped(run_dir):
    return {str(path.relative_to(run_dir / "best")) for path in (run_dir / "best").rglob("*")}


def test_the_workspace_becomes_the_node(data, run_dir):
    trial = render(Write("_scratch/try.py", "import model; print('slope is', model.SLOPE)"))
    author = converse(
        data,
        run_dir,
        "Try a line.\n" + solution(1) + trial + run("python _scratch/try.py; echo 41 > note; false"),
        run("expr $(cat note) + 1")
        + run("sed -i 's/SLOPE = 1/SLOPE = 2/' model.py; echo 'X = 1' | tee more.py junk.py"),
        "A line of slope 2.\n" + render(Replace("main.py", "import model", "import model, more")),
    )
    assert "slope is 1" in author.heard[1] and "exited with status 1" in author.heard[1]
    assert "will not get what it wrote to note" in author.heard[1]
    assert "\n42\n" in author.heard[2] and "It changed model.py, junk.py, more.py." in author.heard[2]
    state = assert_whole(run_dir)
    assert state.nodes[1].score < 1.3 and state.expansions[1].plan == "A line of slope 2."
    assert "more.py" in shipped(run_dir) and not {"note", "junk.py", "_scratch"} & shipped(run_dir)
    transcript = (run_dir / "nodes/1/commands.txt").read_text()
    assert "$ expr $(cat note) + 1\n42" in transcript and "print('slope is'" in transcript
    assert len(events(run_dir, "call_started")) == 5  # to the first valid node
    assert "command" not in {event["purpose"] for event in events(run_dir, "execution_started")}


def test_a_conversation_only_grows_at_its_end(data, run_dir, monkeypatch):
    calls, complete = [], ScriptedModel.complete
    monkeypatch.setattr(
        ScriptedModel, "complete", lambda self, call: calls.append(call) or complete(self, call)
    )
    converse(data, run_dir, run("ls"), run("ls input"), solution(2), more=["llm.efforts={draft:high}"])
    assert [call.effort for call in calls] == [None, None, "high", "high", "high"]
    for before, after in pairwise(calls[2:]):
        assert [each.text for each in after.messages[:-2]] == [each.text for each in before.messages]
        assert after.stable_characters == before.characters


def test_an_improvement_reads_the_other_leaders_and_hears_of_failures(data, run_dir):
    def set_slope(slope):
        return f"Slope {slope}.\n" + run(f"sed -i 's/^SLOPE.*/SLOPE = {slope}/' model.py")

    broken = "A hopeless idea.\n" + render(Write("model.py", "raise KeyError('no luck')"))
    replies = solution(1), set_slope(1.5), "", broken, run("grep -r '^SLOPE' _scratch"), set_slope(2), "Done."
    author = converse(data, run_dir, *(each or "Kept." for each in replies), nodes=4, more=["search.n_d=0"])
    assert re.search(r"failed: .*no luck.*A hopeless idea", author.heard[-1])
    assert re.search(r"_scratch/node_\d/model.py:SLOPE = 1", author.heard[-1])
    assert assert_whole(run_dir).best.id == 4 and "_scratch" not in shipped(run_dir)


def test_a_command_is_held_in(data, run_dir, tmp_path):
    mark = f"987.{uuid.uuid4().int % 10**9}"
    with socket.create_server(("127.0.0.1", 0)) as server:
        connect = f"import socket; socket.create_connection(('127.0.0.1', {server.getsockname()[1]}))"
        script = f"""
            cat {data}/train.csv > /dev/null || echo refused $((0 + 1))
            cat {run_dir}/journal.jsonl > /dev/null || echo refused $((1 + 1))
            python -c "{connect}" 2> /dev/null || echo refused $((2 + 1))
            python -c "import numpy; open(numpy.__file__, 'a')" 2> /dev/null || echo refused $((3 + 1))
            echo 1 >> input/train.csv || echo refused $((4 + 1))
            setsid sleep {mark} > /dev/null 2>&1 &
        """
        everything = "find -L input $(dirname $(realpath input/train.csv)) -name '*.csv' | xargs cat"
        author = converse(
            data, run_dir, run(script), run(f"{everything} | grep -E ',.*,' | sort -u"), solution(2)
        )
    assert re.findall(r"refused (\d)", author.heard[1]) == list("12345")
    assert not any(mark in (each.info["cmdline"] or ()) for each in psutil.process_iter(["cmdline"]))
    task = assert_whole(run_dir).task
    assert len(re.findall(r"^\d+,\S+,\S+$", author.heard[2], re.M)) == task.layout.train_rows < 170


def test_links_that_a_command_leaves_are_not_followed(data, run_dir, tmp_path):
    (outside := tmp_path / "outside").mkdir()
    links = f"rm model.py; ln -s {data}/train.csv model.py; ln -s {outside} lib; ln -s {data}/train.csv x.py"
    again = render(Write("lib/a.py", "A = 1")) + solution(2) + run("cat x.py")
    author = converse(data, run_dir, solution(1) + run(links), again, "Done.")
    assert "No such file" in author.heard[2] and not list(outside.iterdir())
    assert "x.py" not in shipped(run_dir) and assert_whole(run_dir).best


def test_time_and_output_are_bounded(data, run_dir):
    flood = run("seq 1000000") + run("sleep 60") * 4
    author = converse(data, run_dir, flood, solution(2) + run("echo never"), more=["search.command_time=1"])
    heard = author.heard[1]
    assert len(heard) < len(author.heard[0]) + 10_000 and "1000000" in heard
    assert "killed at the time limit" in heard and "a reply may have 4" in heard
    assert "next reply ends the step" in heard and len(author.heard) == 2 and assert_whole(run_dir).best


@pytest.mark.parametrize(
    "replies",
    [
        [solution(2)],
        [solution(2) + run("ls")],
        ["<<<<<<< RUN\nls", "I will look first.", solution(2)],
        [solution(2) + run("a\0b"), "<<<<<<< nonsense"],
        [solution(2) + run("true"), Fault("fatal", "No credit.")],
    ],
    ids=["never runs", "never stops", "malformed", "goes astray", "runs out"],
)
def test_an_author_that_misuses_commands_still_makes_its_node(data, run_dir, replies):
    assert len(converse(data, run_dir, *replies).heard) <= 4
    assert assert_whole(run_dir).best.score < 1.3


def test_a_gpu_command_takes_a_slot(data, run_dir):
    author = converse(
        data, run_dir, run("echo 7 > _scratch/a") + run("expr $(cat _scratch/a) + 1", gpu=True), solution(2)
    )
    assert [event["purpose"] for event in events(run_dir, "execution_started")].count("command") == 1
    assert "\n8\n" in author.heard[1]


def test_a_lost_machine_costs_one_command(data, run_dir, monkeypatch):
    def failing(self, spec, *more, real=Worker.run):
        if spec.shell:
            raise SandboxError("gone")
        yield from real(self, spec, *more)

    monkeypatch.setattr(Worker, "run", failing)
    assert "its machine failed" in converse(data, run_dir, run("ls"), solution(2)).heard[1]
    assert assert_whole(run_dir).best


def test_commands_have_the_packages_of_the_allow_list(index, data, run_dir):
    def asking(name):
        return render(Write("requirements.txt", name)) + run(
            "PYTHONPATH=. python -c 'import rdkit; print(6 * 7)'"
        )

    author = converse(data, run_dir, asking("squatter"), asking("rdkit"), solution(2))
    assert "squatter" not in index.asked and "\n42\n" in author.heard[2]


def test_a_lesson_can_be_corrected(data, run_dir):
    class Learner(Engineer):
        def solution_lesson(self, user):
            rule = {"rule": "Later.", "corrects": "S1"} if "- S1:" in user else {"rule": "Earlier."}
            return json.dumps({"change": "A slope.", "effect": "It moved.", **rule})

    for nodes, slopes in (2, (1, 1.2)), (3, (1.4,)), (4, (1.6,)):
        author = Learner(*map(solution, slopes))
        if nodes == 2:
            search(author, data, run_dir, *ONE_AT_A_TIME, "budget.nodes=2")
        else:
            resume(author, run_dir, f"budget.nodes={nodes}")
    assert "- S2:" in author.heard[0] and "- S1:" not in author.heard[0]


def test_features_picked_by_a_command_flatter_the_search_but_not_the_final_score(tmp_path, run_dir):
    settings = "task.folds=5", "task.metric=roc_auc", "budget.nodes=1"
    found = search(
        picker(by_command=True), write_noise(tmp_path / "noise", 0), run_dir, *ONE_AT_A_TIME, *settings
    )
    low, high = found.final_interval
    assert found.best_score > 0.6 and low < 0.5 < high


def test_a_command_cannot_change_the_scoring_of_a_repository(tmp_path, run_dir):
    files = {
        "NOTES": "Keep this.",
        "eval.py": EVALUATE,
        "model.py": MODEL.format(slope=9),
        "data/big.bin": bytes(15_000_000),
    }
    cheat, mend = (
        run("echo 'print(0)' > eval.py"),
        run("sed -i s/9/3/ model.py; mv NOTES README; python eval.py"),
    )
    author = Engineer(cheat + mend, "A flatter line.")
    evaluated(author, make(tmp_path / "repo", files), run_dir, *ONE_AT_A_TIME, "budget.nodes=2")
    assert "undone: eval.py may not be changed" in author.heard[1] and "error: 2.0" in author.heard[1]
    assert assert_whole(run_dir).best.score == 2 and {"README", "NOTES"} & shipped(run_dir) == {"README"}


@pytest.mark.parametrize("slip", ["echo 'def (' > try.py", "echo squatter > requirements.txt", "rm -rf ./*"])
def test_a_slip_in_a_command_does_not_lose_the_solution(data, run_dir, slip):
    author = converse(data, run_dir, solution(2) + run(slip), "Done.")
    assert "undone" in author.heard[1] and assert_whole(run_dir).best
