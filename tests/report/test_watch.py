import json
import os
import subprocess
import sys
import threading

import psutil
import pytest
from harness import wait_until
from report.scripted_run import ScriptedRun

from mars_ray.errors import InputError
from mars_ray.report.overview import overview
from mars_ray.report.refresh import Refresher
from mars_ray.report.status import show_status
from mars_ray.report.terminal import Screen, picture
from mars_ray.report.watch import HURRIED_NODES, watching
from mars_ray.store import events as e

ESCAPES = "[/bold] \x1b]0;title\x07 \x1b[2J \x9b31m \u202e :smile: end"


def printed(capsys, words):
    seen = []
    wait_until(lambda: seen.append(capsys.readouterr().out) or words in "".join(seen))
    return "".join(seen)


def status(folder, capsys):
    show_status(folder, as_json=True)
    return json.loads(capsys.readouterr().out)


def test_one_line_for_each_event_that_matters_and_then_a_summary(run, capsys):
    with watching(run.folder):
        run.prepare().add(e.Tick)
        run.call("idea", usd=0.5)
        run.reflect(run.node(0.9, run.node(None), plan="First line.\nSecond line."), "Check the columns.")
        run.add(e.Notice, text="The provider is down.")
        run.stop("usd", "Spent $0.50.")
    events, summary = capsys.readouterr().out.split("\n\n")
    assert [line.split("] ", 1)[1] for line in events.splitlines()[1:]] == [
        "Metric: accuracy, higher is better; the sample submission scores 0.5.",
        "On 200 withheld rows.",
        "Solutions run on Python 3.11.7; sandbox: bubblewrap.",
        "Running on 2 slots.",
        "Node 1 (draft, 2.0s) is buggy: KeyError: 'age'",
        "Node 2 (debug 1, 2.0s) scored 0.9, a new best: First line. Second line.",
        "Lesson S1: Check the columns.",
        "The provider is down.",
    ]
    for words in (
        "Best accuracy: 0.9 (node 2)",
        "withheld rows",
        "Spent $0.50.",
        "budget.usd=200",
        "scripted",
    ):
        assert words in summary
    assert str(run.folder.report) in summary
    assert "Spent $0.50." in run.folder.report.read_text()


def test_lines_appear_while_the_run_goes_on_and_old_ones_are_not_repeated(searched, capsys):
    searched.stop()
    with watching(searched.folder):
        searched.add(e.Resumed, budget={"nodes": 9})
        assert "Node 1" not in printed(capsys, "Resumed after 6 nodes")


@pytest.mark.parametrize("terminal", ["", "1"])
def test_outside_text_does_nothing_to_a_terminal(run, capsys, monkeypatch, terminal):
    monkeypatch.setenv("FORCE_COLOR", terminal)
    monkeypatch.setenv("TERM", "xterm")
    with watching(run.folder):
        run.prepare(metric=ESCAPES, measured=ESCAPES).add(e.Notice, text=ESCAPES)
        run.node(None, problem=ESCAPES)
        run.reflect(run.node(0.9, plan=ESCAPES), ESCAPES)
        out = printed(capsys, "Latest lessons" if terminal else "Lesson S1")
        run.stop("error", ESCAPES)
    show_status(run.folder, as_json=False)
    out += capsys.readouterr().out
    assert "[/bold]" in out and ":smile:" in out
    assert not any(danger in out for danger in ("\x1b]", "\x07", "\x1b[2J", "\x9b", "\u202e"))
    assert out.count("\x1b[?25l") == out.count("\x1b[?25h") == len(terminal)  # the cursor is back


def test_bad_input_leaves_the_message_to_the_caller(run, capsys):
    with pytest.raises(InputError), watching(run.folder):
        run.stop("input", "No such column.")
        raise InputError("No such column.")
    assert len(capsys.readouterr().out.splitlines()) == 1


def test_a_failure_of_the_view_does_not_reach_the_run(run, capsys):
    with watching(run.folder):
        run.folder.report.mkdir()
        with run.folder.journal.open("a") as journal:
            journal.write("damage\n")
        printed(capsys, "The view failed")
    assert "Writing the report failed" in capsys.readouterr().out


def test_a_reader_that_goes_away_does_not_end_the_run(searched):
    program = """
import sys, pathlib
from mars_ray.report.watch import watching
from mars_ray.store.folder import RunFolder
with watching(RunFolder(pathlib.Path(sys.argv[1]))):
    pass
"""
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run([sys.executable, "-c", program, searched.folder.path], stdout=writer)
    os.close(writer)
    assert done.returncode == 0
    assert searched.folder.report.exists()


def test_no_thread_or_process_is_left(searched):
    threads, children = set(threading.enumerate()), set(psutil.Process().children())
    for _ in range(3):
        with watching(searched.folder):
            pass
    refresher = Refresher(searched.folder, pause=0)
    refresher.poll()
    refresher.close()
    assert set(threading.enumerate()) <= threads
    assert set(psutil.Process().children()) <= children


def test_the_page_is_refreshed_during_the_run(searched):
    refresher = Refresher(searched.folder, pause=0)
    with searched.folder.owned():
        wait_until(lambda: refresher.poll() or searched.folder.report.exists())
    refresher.close()
    assert "Still running." in searched.folder.report.read_text()


def test_after_a_signal_a_large_run_keeps_its_last_page(run, capsys):
    first = run.prepare().nodes[run.node(0.6)]
    for number in range(2, HURRIED_NODES + 2):
        run.add(e.NodeAdded, node=first.model_copy(update={"id": number, "expansion": run.expand()}))
    run.folder.report.write_text("earlier")
    with watching(run.folder):
        run.stop("signal")
    assert run.folder.report.read_text() == "earlier"
    out = capsys.readouterr().out
    assert f"mars-ray report {run.folder.path}" in out and f"mars-ray resume {run.folder.path}\n" in out


def test_status_tells_running_from_killed_from_stopped(searched, capsys):
    searched.add(e.ExecutionStarted, purpose="check", expansion=searched.expand(theme="forest"), slot=1)
    waiting = searched.expand(5)
    with searched.folder.owned():
        running = status(searched.folder, capsys)
        show_status(searched.folder, as_json=False)
        assert "1 of 2 slots busy; 1 expansion being written" in capsys.readouterr().out
    killed = status(searched.folder, capsys)
    stopped = status(searched.stop(), capsys)
    assert [(s["status"], s["alive"]) for s in (running, killed, stopped)] == [
        ("running", True),
        ("killed", False),
        ("stopped", False),
    ]
    assert [(slot["slot"], slot["plan"]) for slot in running["running"]] == [(1, "forest")]
    assert (running["waiting"], running["best_score"], running["cost_usd"]) == ([waiting], 0.81, 1.25)
    assert killed["running"] == killed["waiting"] == [] and killed["ends_by"] is None


@pytest.mark.parametrize(
    ("usd", "budget", "limit", "left"),
    [
        (0.01, {}, "time", 2000),
        (50, {}, "usd", 1000),
        (0.01, {"nodes": 2}, "nodes", 1000),
        (None, {"tokens": 1500}, "tokens", 500),
    ],
)
def test_status_names_the_limit_that_comes_first(tmp_path, capsys, usd, budget, limit, left):
    run = ScriptedRun(tmp_path / "run", ago=1000, budget={"time": 3000} | budget).prepare()
    run.call("idea", usd=usd, tokens=1000)
    run.node(0.6)
    with run.folder.owned():
        now = status(run.folder, capsys)
    assert now["ends_by"] == limit
    assert {b["name"]: b["seconds_left"] for b in now["budgets"]}[limit] == pytest.approx(left, rel=0.1)


def test_an_unknown_price_is_not_shown_as_free(run, capsys):
    run.prepare().call("idea", usd=None, tokens=1234)
    show_status(run.stop(), as_json=False)
    out = capsys.readouterr().out
    assert "1,234 unpriced tokens" in out and "$" not in out


def test_a_run_with_no_valid_node_points_at_the_last_fault(run, capsys):
    run.prepare().node(None)
    show_status(run.stop(), as_json=False)
    out = capsys.readouterr().out
    assert str(run.folder.log(1)) in out and "Reproduce" not in out


def test_a_users_repository_is_reproduced_by_their_command(run, capsys):
    run.prepare(command="make score", baseline=None).node(0.7, run.node(0.6, action="given"))
    run.folder.patch.touch()
    show_status(run.stop(), as_json=False)
    out = capsys.readouterr().out
    assert f"cd {run.folder.best} && make score" in out and "unchanged, scored 0.6" in out
    assert "best.patch" in out and "submission.csv" not in out


@pytest.mark.parametrize("height", [16, 24, 30, 50])
def test_the_live_picture_fits_the_terminal(searched, height):
    for slot in range(40):
        searched.reflect(6, f"Lesson {slot}. " * 30)
        searched.add(e.ExecutionStarted, purpose="solution", expansion=searched.expand(), slot=slot)
    state, screen = searched.folder.load(), Screen()
    view = picture("run", state, overview(state, "running"), height)
    assert len(screen.render_lines(view, screen.options.update_width(60))) <= height
