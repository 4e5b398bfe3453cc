"""The whole loop, through the real litellm client, Ray, git and the sandbox."""

import json
import re
import subprocess
import sys
from itertools import combinations
from types import SimpleNamespace

import psutil
import pytest
from author import MODEL, Author, role_of, write_task
from harness import (
    alive,
    assert_whole,
    events,
    family,
    finish,
    mars_ray,
    result,
    scripted,
    started,
    table,
    wait_until,
)
from model_server import Answer, ModelServer

import mars_ray.api as api
from mars_ray.solution.blocks import Write, render

KEY = "sk-test-0123456789abcdef"
TRAIN = 'open("fitted.txt", "w").write(str(len(open("input/train.csv").readlines()) - 1)); print(os.environ)'


class Story(Author):
    """The first module fails its check, the second fails in main.py, and the first two lessons are twins."""

    def __call__(self, system, user):
        reply = super().__call__(system, user)
        if role_of(user) == "solution_lesson":  # so that neither author sees the other's
            wait_until(lambda: len(self.asked("solution_lesson")) >= 2)
        return reply

    def module(self, user):
        match len(self.asked("module")):
            case 1:
                return render(Write("model.py", MODEL.format(slope="undefined")))
            case 2:
                return render(Write("model.py", MODEL.format(slope=None)))
        return super().module(user)

    def improve(self, user):
        match len(self.asked("improve")):
            case 1:
                return Answer(None)
            case 2:
                return Answer("Cut o", finish_reason="length")
            case 5:
                return "Only a comment.\n" + self.set_slope(
                    user, re.search(r"^SLOPE = (.*)", user, re.M)[1] + " # same"
                )
        return super().improve(user)

    def review(self, user):
        return json.dumps({"keep": []}) if len(self.asked("review")) == 1 else super().review(user)


@pytest.fixture(scope="module")
def story(tmp_path_factory):
    root = tmp_path_factory.mktemp("story")
    data, run_dir, author = write_task(root / "data"), root / "run", Story(seconds=1.1, extra=TRAIN)
    before = {path.name: path.read_bytes() for path in data.iterdir()}
    prices = "llm.usd_per_million_input=2", "llm.usd_per_million_output=10"
    more = "budget.nodes=16", "llm.key_variable=TEST_SECRET", "llm.roles.review=small", "search.c=2", *prices
    with (
        ModelServer(author) as server,
        started(*scripted(server, data, run_dir, *more), env={"TEST_SECRET": KEY}) as run,
    ):
        wait_until(lambda: events(run_dir, "node") or run.poll() is not None)
        processes = family(run)
        addresses = {c.raddr.ip for p in alive(processes) for c in connections(p) if c.raddr}
        second = mars_ray("resume", run_dir, status=2) if run.poll() is None else None
        output = finish(run)
    assert before == {path.name: path.read_bytes() for path in data.iterdir()}
    return SimpleNamespace(**locals())


def connections(process):
    try:
        return process.net_connections("inet")
    except psutil.NoSuchProcess:
        return []


def test_it_drafts_repairs_and_improves(story):
    state, nodes = assert_whole(story.run_dir), {row["id"]: row for row in table(story.run_dir)}
    assert len(nodes) == 16 and result(story.run_dir)["stop_reason"] == "nodes"
    (repair,) = (node for node in nodes.values() if node["action"] == "debug")
    assert repair["status"] == "valid" and "TypeError" in nodes[repair["parent"]]["problem"]
    improvements = [node for node in nodes.values() if node["action"] == "improve"]
    assert any(node["score"] < nodes[node["parent"]]["score"] for node in improvements)
    assert state.best.score == min(node["score"] for node in nodes.values() if node["status"] == "valid")
    assert state.tree.in_flight == 0 and any(
        each.line.startswith("environ(") for each in state.executions.values()
    )


def test_a_check_catches_a_broken_module_before_it_becomes_a_node(story):
    (prompt,) = (user for user in story.author.asked("debug") if "`check.py` ran" in user)
    assert "NameError" in prompt
    assert not any("NameError" in (node["problem"] or "") for node in table(story.run_dir))
    assert "check.py" not in api.load(story.run_dir).files(1)


def test_lessons_are_made_reviewed_and_cited_across_branches(story):
    lessons = {row["id"]: row for row in table(story.run_dir, "lessons")}
    assert {"S1", "D1"} <= lessons.keys()
    assert any(event["dropped"] for event in events(story.run_dir, "reviewed"))
    assert any(
        lessons[id]["branch"] != node["branch"] for node in table(story.run_dir) for id in node["cited"]
    )
    assert any("95% interval of that" in user for user in story.author.asked("solution_lesson"))


def test_no_call_is_spent_on_a_lesson_with_no_comparison_or_on_a_review_with_no_twin(story):
    valid = [node for node in table(story.run_dir) if node["status"] == "valid"]
    assert len(story.author.asked("solution_lesson")) == len(valid) - 1
    assert len(story.author.asked("review")) < len(events(story.run_dir, "reviewed"))
    assert "- S1:" in story.author.asked("solution_lesson")[-1]


def test_unusable_replies_are_retried_with_the_reason(story):
    retries = "".join(user.partition("could not be used")[2] for user in story.author.asked("improve"))
    assert "It was empty" in retries and "cut off" in retries and "already ran" in retries


def test_executions_overlap_and_concurrent_drafts_differ(story):
    pairs = combinations(table(story.run_dir), 2)
    assert any(a["exec_start"] < b["exec_end"] and b["exec_start"] < a["exec_end"] for a, b in pairs)
    first, second = (re.search("in this family: (.*)", user)[1] for user in story.author.asked("idea")[:2])
    assert first != second


def test_under_a_small_node_budget_siblings_wait_for_each_others_plans(story):
    prompts = story.author.asked("improve")
    assert any("Other changes to this same solution" in user for user in prompts)
    assert not any("Not written yet" in user or "Look here" in user for user in prompts)


def test_a_role_uses_its_own_model_and_every_call_is_paid_for(story):
    requests = story.server.requests
    assert {r.body["model"] for r in requests if '{"keep"' in r.user} == {"small"}
    calls = events(story.run_dir, "call_ended")
    assert len(calls) == len(requests) == len(list((story.run_dir / "calls").iterdir())) + 1  # and one ping
    expected = sum(2 * call["input_tokens"] + 10 * call["output_tokens"] for call in calls) / 1e6
    assert result(story.run_dir)["cost_usd"] == pytest.approx(expected)


def test_the_answer_is_rerun_on_all_rows_and_best_reproduces_it(story):
    best = story.run_dir / "best"
    assert result(story.run_dir)["submission_source"] in ("rerun", "blend_rerun")
    assert {path.read_text() for path in best.rglob("fitted.txt")} == {"200"}
    (best / "submission.csv").unlink()
    subprocess.run(
        [sys.executable, "-S", best / "reproduce.py"], check=True, env={"CUDA_VISIBLE_DEVICES": ""}
    )
    assert (best / "submission.csv").read_bytes() == (story.run_dir / "submission.csv").read_bytes()
    assert (best / "submission.csv").read_text().splitlines()[1].startswith("00200,")


def test_the_key_goes_to_the_model_and_nowhere_else(story):
    assert story.server.requests[0].headers["authorization"] == f"Bearer {KEY}"
    assert KEY not in story.output.stdout + story.output.stderr
    assert not [
        path for path in story.run_dir.rglob("*") if path.is_file() and KEY.encode() in path.read_bytes()
    ]


def test_ray_stays_on_loopback_is_quiet_and_ends_with_the_run(story):
    assert story.addresses and {address.removeprefix("::ffff:") for address in story.addresses} <= {
        "127.0.0.1",
        "::1",
    }
    assert story.output.stderr == "" and str(story.run_dir / "submission.csv") in story.output.stdout
    wait_until(lambda: not alive(story.processes))


def test_a_run_has_one_owner(story):
    assert "Another process" in story.second.stderr
