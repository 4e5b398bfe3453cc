"""Measure the report and the terminal view on a large scripted run. docs/reports.md has the results.

    python scripts/benchmark_report.py FOLDER [--nodes 2000]

No search is run. Code and prose are cut from Python's standard library so that they compress as real ones
do, and logs are full of random numbers. FOLDER must not exist yet, and is left there to look at.
"""

import argparse
import contextlib
import os
import random
import sys
import sysconfig
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from pydoc_data.topics import topics

import psutil

from mars_ray.report.page import write_report
from mars_ray.report.watch import watching
from mars_ray.store import events as e
from mars_ray.store.folder import RunFolder
from mars_ray.store.journal import encode

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from report.chromium import chart_point, chromium
from report.scripted_run import ScriptedRun

SLOTS = 8
WATCHED = 40  # seconds
PROSE = " ".join(" ".join(topics.values()).split())
CODE = [
    line
    for path in sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))
    for line in path.read_text(encoding="utf-8").splitlines(keepends=True)
]
chance = random.Random(0)


def prose(characters: int) -> str:
    start = chance.randrange(len(PROSE) - characters)
    return PROSE[start : start + characters]


def code(lines: int) -> list[str]:
    start = chance.randrange(len(CODE) - lines)
    return CODE[start : start + lines]


def log() -> str:
    """About 20 kB, and one in twenty at the default limit of 200 kB."""
    steps = range(4000 if chance.random() < 0.05 else 400)
    return "".join(f"step {n:5} loss {chance.random():.6f} validation {chance.random():.6f}\n" for n in steps)


def script(path: Path, nodes: int) -> ScriptedRun:
    """One expansion in ten is a draft of six 150-line files; any other node rewrites 25 lines."""
    run = ScriptedRun(path, ago=86400).prepare(SLOTS)
    files, valid, free, lessons = {}, [], [run.now] * SLOTS, 0
    parent, repairs = None, 0
    while len(run.nodes) < nodes:
        if not repairs:
            rivals = chance.sample(valid, min(len(valid), 4)) if chance.random() > 0.1 else []
            parent = max(rivals, key=lambda number: run.nodes[number].score, default=None)
            start = run.nodes[parent].score if parent else chance.gauss(0.78, 0.03)
        if parent:
            name, at = chance.choice(list(files[parent])), chance.randrange(125)
            old = files[parent][name]
            own = files[parent] | {name: old[:at] + code(25) + old[at + 25 :]}
        else:
            own = {f"{name}.py": code(150) for name in ("main", "data", "features", "model", "train", "tune")}
        score = None if chance.random() < 0.4 else start + (0.95 - start) * chance.gauss(0, 0.12)
        slot = free.index(min(free))
        run.now = free[slot] + chance.expovariate(1 / 20)
        run.call("debug" if repairs else "improve" if parent else "module", usd=0.04, tokens=30_000)
        number = run.node(
            score,
            parent,
            files={name: "".join(lines) for name, lines in own.items()},
            log=log(),
            seconds=chance.lognormvariate(5.3, 0.7),
            slot=slot,
            plan=prose(1000),
            cited=[f"S{max(1, lessons - chance.randrange(30))}"] if lessons and chance.random() < 0.6 else [],
        )
        files[number], free[slot] = own, run.now
        if score is not None:
            valid.append(number)
            lessons += 1
            interval = (score - start - 0.008, score - start + 0.008)
            run.reflect(number, prose(500), findings=prose(600), parent_interval=interval)
        parent, repairs = number, 0 if score is not None else repairs + 1
    return run


@contextlib.contextmanager
def timed(what: str, cpu: Callable[[], float]) -> Iterator[None]:
    began, used = time.perf_counter(), cpu()
    yield
    wall, load = time.perf_counter() - began, os.getloadavg()[0]
    print(f"{what}: {wall:.1f} s, {cpu() - used:.1f} s of CPU, at a load average of {load:.1f}")


def browse(folder: RunFolder, nodes: int) -> None:
    with chromium() as browser:
        page = browser.new_page(viewport={"width": 1280, "height": 900})
        page.set_default_timeout(120_000)
        devtools = page.context.new_cdp_session(page)
        devtools.send("Performance.enable", {"timeDomain": "threadTicks"})

        def main_thread() -> float:
            metrics = devtools.send("Performance.getMetrics")["metrics"]
            return next(metric["value"] for metric in metrics if metric["name"] == "TaskDuration")

        with timed("page ready in Chromium", main_thread):
            page.goto(folder.report.as_uri())
            page.wait_for_selector("body[data-ready]")
        page.get_by_role("tab", name="Diff").click()
        point = chart_point(page, "#tree", nodes)
        with timed("from a click on the tree to a diff", main_thread):
            page.mouse.click(*point)
            page.wait_for_function("() => location.hash && document.querySelector('#pane .diff')")
        held = page.evaluate("[packed.code, packed.logs].map((part) => Object.keys(part).length)")
        print(f"the page holds the code of {held[0]} nodes and log excerpts of {held[1]}")


def watch(folder: RunFolder, terminal: bool) -> None:
    """Replay the last tenth of the journal under the view, and end it as a signal would."""
    lines = folder.journal.read_bytes().splitlines(keepends=True)
    cut, process = len(lines) * 9 // 10, psutil.Process()
    folder.journal.write_bytes(b"".join(lines[:cut]))
    os.environ["FORCE_COLOR"], os.environ["TERM"] = "1" if terminal else "", "xterm-256color"
    with open(os.devnull, "w") as nowhere, contextlib.redirect_stdout(nowhere), watching(folder):
        before, memory = process.cpu_times(), process.memory_info().rss
        with folder.journal.open("ab", buffering=0) as journal:
            for line in lines[cut:]:
                journal.write(line)
                time.sleep(WATCHED / (len(lines) - cut))
            journal.write(encode(e.Stopped(reason="signal", time=0)))
        after, memory = process.cpu_times(), process.memory_info().rss - memory
        began = time.perf_counter()
    leaving, share = time.perf_counter() - began, (sum(after[:2]) - sum(before[:2])) / WATCHED
    view = "live view" if terminal else "plain lines"
    print(f"{view}: {share:.1%} of a core, {memory / 1e6:+.1f} MB; left {leaving:.2f} s after a signal")
    folder.journal.write_bytes(b"".join(lines))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--nodes", type=int, default=2000)
    arguments = parser.parse_args()
    run = script(arguments.folder, arguments.nodes)
    watch(run.folder, terminal=False)
    watch(run.folder, terminal=True)
    with timed(f"building the report of {arguments.nodes} nodes", lambda: sum(os.times()[:4])):
        write_report(run.folder)
    print(f"its size: {run.folder.report.stat().st_size / 1e6:.1f} MB")
    browse(run.folder, arguments.nodes)


if __name__ == "__main__":
    main()
