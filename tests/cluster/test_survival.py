"""Kills, signals, model faults and a full disk, on real processes."""

import os
import signal
import subprocess
import threading
import time

import pytest
from author import MODEL, Author, role_of
from harness import (
    alive,
    assert_whole,
    events,
    family,
    finish,
    kill_driver,
    mars_ray,
    quick,
    result,
    scripted,
    started,
    titled,
    wait_until,
)
from model_server import Answer, ModelServer

from mars_ray.solution.blocks import Write, render
from mars_ray.store.folder import RunFolder

PRICES = "llm.usd_per_million_input=2", "llm.usd_per_million_output=10"


def nodes(run_dir):
    return [event["node"] for event in events(run_dir, "node")]


def test_a_killed_run_resumes_with_its_open_chain_and_can_be_extended(data, run_dir):
    class Stuck(Author):
        """The second draft is buggy, and its repair is not answered until after the kill."""

        killed = threading.Event()

        def __call__(self, system, user):
            if role_of(user) == "debug":
                self.killed.wait()
            return super().__call__(system, user)

        def module(self, user):
            return render(
                Write(
                    "model.py", MODEL.format(slope=None if len(self.asked("module")) == 2 else self.slope())
                )
            )

    with ModelServer(Stuck(seconds=0.3)) as server:
        with started(*quick(server, data, run_dir, "budget.nodes=500")) as run:
            wait_until(lambda: len(nodes(run_dir)) >= 4 and any(node["problem"] for node in nodes(run_dir)))
            wait_until(lambda: any(role_of(request.user) == "debug" for request in server.requests))
            kill_driver(run)
        Stuck.killed.set()
        before = RunFolder(run_dir).load()
        with (run_dir / "journal.jsonl").open("a") as journal:
            journal.write('{"key":"torn')
        limit = len(before.nodes) + 4
        mars_ray("resume", run_dir, f"budget.nodes={limit}", "budget.time=20m")
    after = assert_whole(run_dir)
    assert len(after.nodes) == limit and all(after.nodes[id] == node for id, node in before.nodes.items())
    assert after.lessons["solution"][: len(before.lessons["solution"])] == before.lessons["solution"]
    (buggy,) = (node for node in after.nodes.values() if node.problem)
    assert after.expansions[buggy.expansion].status == "valid"
    assert after.spending.usd > before.spending.usd and after.spending.unanswered_usd > 0
    (resumed,) = events(run_dir, "resumed")
    assert before.seconds < resumed["elapsed"] < before.seconds + resumed["time"] - before.updated
    assert after.settings.budget.node_seconds == 100  # L does not move with budget.time
    assert all(node.id in after.reflections for node in after.nodes.values() if node.score is not None)
    assert "raise budget.nodes" in mars_ray("resume", run_dir).stdout


@pytest.mark.parametrize("number", [signal.SIGTERM, pytest.param(signal.SIGINT, marks=pytest.mark.slow)])
def test_dead_workers_and_actors_are_nobodys_fault_and_a_signal_closes_the_run(data, run_dir, number):
    with ModelServer(author := Author(seconds=1)) as server, started(*quick(server, data, run_dir)) as run:
        wait_until(lambda: nodes(run_dir))
        for title in ("TreeActor", "execute") if number == signal.SIGTERM else ("LlmActor",):
            wait_until(lambda title=title: titled(run, title))[0].kill()
            goal = len(nodes(run_dir)) + (3 if number == signal.SIGTERM else 7)
            wait_until(lambda goal=goal: len(nodes(run_dir)) >= goal or run.poll() is not None)
        processes = family(run)
        run.send_signal(number)
        output = finish(run)
    state = assert_whole(run_dir)
    assert state.stopped.reason == "signal" and (run_dir / "report.html").exists() and output.stderr == ""
    assert all(node.score is not None for node in state.nodes.values()) and not author.asked("debug_lesson")
    wait_until(lambda: not alive(processes))


def test_model_faults_are_waited_out_shrunk_or_stop_the_run_resumably(data, run_dir):
    class Faulty(Author):
        times, revoked = [], True

        def decide(self, user):
            self.times.append(time.monotonic())
            faults = [Answer("Slow down", 429, {"Retry-After": "2"}), Answer("Overloaded", 503)]
            return faults[len(self.times) - 1] if len(self.times) < 3 else super().decide(user)

        def __call__(self, system, user):
            if role_of(user) == "idea" and "Analysis of the training data" in system:
                return Answer("This model's maximum context length is 4096 tokens", 400)
            if role_of(user) == "improve" and self.revoked:
                return Answer("Incorrect API key provided", 401)
            return super().__call__(system, user)

    with ModelServer(author := Faulty()) as server:
        output = mars_ray(*scripted(server, data, run_dir, *PRICES, "search.max_in_flight=1"))
        assert author.times[1] - author.times[0] >= 2
        assert "Waiting for the model" in output.stdout and "too long" in output.stdout
        stopped = assert_whole(run_dir).stopped
        assert stopped.reason == "model" and "Incorrect API key" in stopped.detail
        assert result(run_dir)["submission_source"] == "rerun"
        author.revoked, usd = False, result(run_dir)["cost_usd"] + 0.05
        mars_ray("resume", run_dir, f"budget.usd={usd}")
    summary = result(run_dir)
    assert (
        summary["stop_reason"] == "usd" and summary["nodes"] > 2 and usd - 0.03 < summary["cost_usd"] <= usd
    )


def test_finish_ends_a_live_run_and_a_killed_one_with_no_model(data, run_dir):
    class Endless(Author):
        def improve(self, user):
            return "Think.\n" + self.set_slope(user, f"__import__('time').sleep(600 + {self.slope()})")

    with ModelServer(Endless()) as server:
        with started(*quick(server, data, run_dir, "ending.blend=1", "budget.time=24h")) as run:
            wait_until(lambda: events(run_dir, "answered"))
            assert "rerun on all labelled data" in mars_ray("finish", run_dir).stdout
            finish(run)
        with started(*quick(server, data, killed := run_dir.with_name("killed"), "ending.blend=1")) as run:
            wait_until(lambda: events(killed, "answered"))
            kill_driver(run)
        calls = len(server.requests)
        assert "mars-ray finish" in mars_ray("status", killed).stdout
        mars_ray("finish", killed)
    for folder in (run_dir, killed):
        assert assert_whole(folder).stopped.reason == "finished"
        assert result(folder)["submission_source"] == "rerun" and len(server.requests) == calls


@pytest.fixture
def small_disk(tmp_path):
    (disk := tmp_path / "disk").mkdir()
    if subprocess.run(
        ["mount", "-t", "tmpfs", "-o", "size=40m", "tmpfs", disk], capture_output=True
    ).returncode:
        pytest.skip("mounting a small file system needs root")
    yield disk
    subprocess.run(["umount", "--lazy", disk], check=True)


def test_a_full_disk_stops_the_run_with_its_best_result_intact(data, small_disk):
    run_dir = small_disk / "run"
    with ModelServer(Author(seconds=0.2)) as server, started(*quick(server, data, run_dir)) as run:
        wait_until(lambda: len(nodes(run_dir)) >= 3)
        with (small_disk / "filler").open("wb", buffering=0) as filler, pytest.raises(OSError):
            while True:
                filler.write(os.urandom(2**16))
        output = finish(run)
    state = assert_whole(run_dir)
    assert state.stopped.reason == "disk" and len(state.nodes) >= 3 and "Traceback" not in output.stderr
