"""kill -9 the driver, actors and workers of one scripted run at random, and check what it kept."""

import argparse
import contextlib
import os
import random
import tempfile
import time
from collections import Counter
from pathlib import Path

import psutil
from harness import assert_whole, events, kill_driver, mars_ray, started, titled, wait_until
from model_server import ModelServer

from benchmarks.engine import Writer, arguments

TARGETS = ("driver", "TreeActor", "LlmActor", "execute")


def lines(run_dir):
    return (run_dir / "journal.jsonl").read_bytes().split(b"\n")[:-1]


def torment(command, run_dir, kills, wanted, generator):
    """Until the driver is the one killed. Returns the journal as it then stood."""
    with started(*command) as run:
        os.set_blocking(run.stdout.fileno(), False)
        before = len(events(run_dir, "node"))
        if generator.random() < 0.75 or not before:  # otherwise the kill lands while it starts
            wait_until(lambda: len(events(run_dir, "node")) > before)
        while True:
            time.sleep(generator.uniform(0, 4))
            run.stdout.buffer.read()
            assert run.poll() is None, f"the run ended by itself: {events(run_dir, 'stopped')}"
            target = generator.choice(TARGETS) if kills.total() < wanted - 1 else "driver"
            if target == "driver":
                break
            if found := titled(run, target):
                with contextlib.suppress(psutil.NoSuchProcess):
                    generator.choice(found).kill()
                    kills[target] += 1
        kill_driver(run)
        kills["driver"] += 1
        os.set_blocking(run.stdout.fileno(), True)
    return lines(run_dir)


def main():
    parser = argparse.ArgumentParser(prog="scripts/chaos", description=__doc__)
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    generator, kills, kept = random.Random(options.seed), Counter(), []
    with tempfile.TemporaryDirectory() as scratch, ModelServer(Writer(seconds=0.5, latency=0.1)) as server:
        run_dir = Path(scratch, "run")
        command = arguments(server, Path(scratch), "resources.slots=3", "task.folds=1")
        while kills.total() < options.kills:
            now = torment(command, run_dir, kills, options.kills, generator)
            assert now[: len(kept)] == kept, "a line of the journal was lost"
            command, kept = ("resume", run_dir), now
            print(f"{kills.total()} kills, {len(events(run_dir, 'node'))} nodes", flush=True)
        mars_ray("resume", run_dir, f"budget.nodes={len(events(run_dir, 'node')) + 20}")
        state = assert_whole(run_dir)
        assert lines(run_dir)[: len(kept)] == kept
        # A chain stays open only where budget.nodes has no room for its repair.
        assert all(each.nodes for each in state.expansions.values() if each.status == "in_flight")
        blamed = [node for node in state.nodes.values() if node.problem and "TypeError" not in node.problem]
        assert not blamed, f"a kill was blamed on a solution: {blamed}"
        answered = sum(usage.calls for usage in state.spending.by_role.values())
        assert answered <= len(server.requests) <= answered + len(state.spending.unanswered)
        print(
            f"Kills: {dict(kills)}. Nodes: {len(state.nodes)}. Lessons: {sum(map(len, state.lessons.values()))}."
        )
        print(f"The server met {len(server.requests)} calls; {answered} are on record as answered,", end=" ")
        print(f"and {len(state.spending.unanswered)} at an estimate. The journal, git and the tables agree.")


if __name__ == "__main__":
    main()
