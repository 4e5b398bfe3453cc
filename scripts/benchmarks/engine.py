"""The real command line with its default settings, against a scripted server."""

import contextlib
import json
import random
import subprocess
import time
from itertools import pairwise
from statistics import fmean, median

import psutil
from author import MODEL, Author, write_task
from harness import events, family, finish, mars_ray, result, started
from model_server import ModelServer

from mars_ray.solution.blocks import Write, render
from mars_ray.store.folder import RunFolder

BUGGY = 0.2


class Writer(Author):
    """A fifth of its solutions fail when their time is up, so that every role is at work."""

    def slope_or_bug(self):
        return [self.slope()] if self._random.random() < BUGGY else self.slope()

    def module(self, user):
        return render(Write("model.py", MODEL.format(slope=self.slope_or_bug())))

    def improve(self, user):
        return "Try another slope. " * 8 + "\n" + self.cite(user) + self.set_slope(user, self.slope_or_bug())

    def solution_lesson(self, user):
        return json.dumps(dict.fromkeys(("change", "effect", "rule"), "A sentence of a usual length. " * 4))

    def __call__(self, system, user):
        answer = super().__call__(system, user)
        self.prompts.clear()
        return answer


def arguments(server, root, *more):
    prices = "llm.usd_per_million_input=1", "llm.usd_per_million_output=5"
    places = f"task.data={write_task(root / 'data', rows=1000)}", f"run_dir={root / 'run'}"
    return ["run", "llm=local", f"llm.api_base={server.url}", *prices, *places, *more]


def throughput(root, slots, latency, seconds, budget, *more):
    with ModelServer(Writer(seconds, latency)) as server:
        settings = f"resources.slots={slots}", f"budget.time={budget}", *more
        with started(*arguments(server, root, *settings)) as run:
            run.communicate()
    state, summary = RunFolder(root / "run").load(), result(root / "run")
    runs = sorted((run for run in state.executions.values() if run.measured), key=lambda run: run.start)
    solutions = [run for run in runs if run.purpose == "solution"]
    # The steady state: from a quarter of the way through the search until the last expansion starts.
    end = events(root / "run", "expansion_started")[-1]["elapsed"]
    start = solutions[0].start + (end - solutions[0].start) / 4

    gaps = [
        after.start - before.end
        for slot in range(slots)
        for before, after in pairwise(run for run in runs if run.slot == slot)
        if start < before.end < end
    ]
    checks = [(run.start, run.end) for run in runs if run.purpose in ("check", "trial")]
    return steady([(run.start, run.end) for run in solutions], slots, start, end) | {
        "steady_checks": _share(checks, slots, start, end),
        "whole_busy": summary["slot_busy_share"],
        "whole_checks": summary["slot_check_share"],
        "whole_nodes_a_minute": 60 * summary["nodes"] / summary["seconds"],
        "median_gap_ms": 1000 * median(gaps),
        "unexecuted_spend": summary["cost_unexecuted_usd"] / summary["cost_usd"],
        "cacheable": summary["cacheable_share"],
        "seconds_over_budget": summary["seconds"] - budget,
    }


def steady(runs, slots, start, end):
    """The figures of runs, each a start and an end, within a window of time."""
    busy = _share(runs, slots, start, end)
    return {"steady_busy": busy, "steady_nodes_a_minute": 60 * busy * slots / fmean(b - a for a, b in runs)}


def _share(runs, slots, start, end):
    return sum(max(0, min(b, end) - max(a, start)) for a, b in runs) / (slots * (end - start))


def start_up(root):
    """Medians of three, offline, on the bundled example."""
    scripts, solutions = [], []
    for number in range(3):
        began, run_dir = time.time(), root / str(number)
        mars_ray(
            "run", "task=example", "llm=offline", "budget.nodes=1", "budget.time=60s", f"run_dir={run_dir}"
        )
        state = RunFolder(run_dir).load()
        scripts.append(min(event["start"] for event in events(run_dir, "execution_ended")) - began)
        solutions.append(state.nodes[1].exec_start - began)
    return {"first_script_seconds": median(scripts), "first_solution_seconds": median(solutions)}


def constants(root):
    """Three smooth constants, 0.5 s a run, 4 slots and 60 s, offline: the squared distance from their optimum."""
    distances = []
    for seed in range(3):
        draw, repo = random.Random(seed), root / f"repo-{seed}"
        repo.mkdir(parents=True)
        names, optimum = ("ALPHA", "BETA", "GAMMA"), [round(draw.uniform(0.2, 3), 3) for _ in range(3)]
        (repo / "config.py").write_text("".join(f"{name} = 1.0\n" for name in names))
        terms = " + ".join(
            f"(config.{name} - {best}) ** 2" for name, best in zip(names, optimum, strict=True)
        )
        (repo / "eval.py").write_text(f"import time, config\ntime.sleep(0.5)\nprint({terms})\n")
        task = f"task.repo={repo}", "task.evaluate=python eval.py", "task.higher_is_better=false"
        limits = "resources.slots=4", "budget.time=60s", f"seed={seed}"
        mars_ray("run", "llm=offline", *task, *limits, f"run_dir={root / str(seed)}")
        distances.append(result(root / str(seed))["best_score"])
    return {"median_squared_distance": median(distances), "largest": max(distances)}


def growth(root, nodes):
    """Prompt size and memory over a long run, with 8 slots."""
    memory = []
    settings = "resources.slots=8", f"budget.nodes={nodes}", "task.folds=1", "budget.usd=1000"
    with (
        ModelServer(Writer(seconds=0.3, latency=0.1)) as server,
        started(*arguments(server, root, *settings)) as run,
    ):
        while run.poll() is None:
            memory.append((len(list((root / "run").glob("nodes/*"))), _engine_memory(run)))
            server.requests.clear()
            with contextlib.suppress(subprocess.TimeoutExpired):
                run.communicate(timeout=3)
        finish(run)
    times = [event["time"] for event in events(root / "run", "node")]
    calls = [call for call in events(root / "run", "call_started") if call["role"] == "improve"]

    def prompt_at(node):
        return fmean(
            call["characters"] for call in calls if times[node - 11] <= call["time"] <= times[node + 9]
        )

    def memory_at(node):
        return median(size for _, size in sorted(memory, key=lambda sample: abs(sample[0] - node))[:5]) / 1e9

    return {
        "prompt_at_40": prompt_at(40),
        "prompt_at_200": prompt_at(200),
        "prompt_at_end": prompt_at(nodes - 50),
        "gb_at_200": memory_at(200),
        "gb_at_end": memory_at(nodes - 60),
        "gb_most": max(size for _, size in memory) / 1e9,
    }


def _engine_memory(run):
    """Proportional set size of the driver and all that it started, less the solutions themselves."""
    total = 0
    for process in [psutil.Process(run.pid), *family(run)]:
        with contextlib.suppress(psutil.Error):
            total += 0 if "main.py" in process.cmdline() else process.memory_full_info().pss
    return total


def plot_slots(run_dir, path):
    from matplotlib import pyplot

    state = RunFolder(run_dir).load()
    figure, axes = pyplot.subplots(figsize=(9, 2.8), layout="constrained")
    for purpose, colour in {"solution": "#2a6fb0", "check": "#e08a1e", "rerun": "#3a9a5c"}.items():
        runs = [run for run in state.executions.values() if run.purpose == purpose]
        starts, lengths = [run.start for run in runs], [run.end - run.start for run in runs]
        axes.barh(
            [run.slot + 1 for run in runs], lengths, 0.8, starts, color=colour, label=purpose, linewidth=0
        )
    axes.set(xlabel="seconds since the command", ylabel="slot", xlim=(0, state.settings.budget.time))
    axes.set_title("The real engine with scripted replies: 1 s model calls, 2 s solutions", fontsize=10)
    figure.legend(loc="outside right center", frameon=False)
    figure.savefig(path, dpi=110)
