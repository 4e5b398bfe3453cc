"""Several runs side by side. Runs that differ in nothing but their seed make one group."""

import json
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from mars_ray.errors import InputError
from mars_ray.report import overview, text
from mars_ray.report.html import pack, save, write_html
from mars_ray.report.story import best_curve
from mars_ray.report.terminal import Screen
from mars_ray.store.folder import RunFolder
from mars_ray.store.summary import Summary, summarise

REPEATS = ("seed", "run_dir")
TASK = ("task.data", "task.repo", "task.evaluate")
FINISHED = ("time", "nodes", "usd", "tokens")
COLUMNS = ("Runs", "Mean", "SD", "Min", "Max", "Nodes", "Time", "Cost")

Row = dict[str, Any]


@dataclass(frozen=True)
class Run:
    path: Path
    settings: dict[str, Any]
    model: str
    outcome: str
    summary: Summary
    curve: list[tuple[float, float]]
    is_final: bool = False  # whether it is compared by its final score

    @property
    def score(self) -> float | None:
        return self.summary.final_score if self.is_final else self.summary.best_score


@dataclass(frozen=True)
class Group:
    label: str
    runs: list[Run]
    row: Row  # of comparison.parquet


def find_runs(paths: Sequence[Path]) -> list[RunFolder]:
    """Each path is a run, or a sweep's folder of runs. A run named twice counts once."""
    runs: dict[Path, RunFolder] = {}
    for path in paths:
        inside = sorted(path.glob("*/journal.jsonl"), key=lambda p: (len(p.parent.name), p.parent.name))
        found = [path] if RunFolder(path).journal.is_file() else [journal.parent for journal in inside]
        if not found:
            raise InputError(f"{path} holds no run: neither it nor a folder in it has a journal.jsonl.")
        for run in found:
            runs.setdefault(run.resolve(), RunFolder(run))
    return list(runs.values())


def write_comparison(runs: Sequence[RunFolder], destination: Path) -> Path:
    """Write comparison.html and comparison.parquet, print the table and return the page's path."""
    loaded = [_load(folder) for folder in runs]
    differing = _differing(loaded)
    # Scores of different tasks or metrics never share a mean, a ranking or an axis.
    tasks = [_groups(alike, differing) for alike in _gather(loaded, TASK)]
    parquet = pa.BufferOutputStream()
    pq.write_table(pa.Table.from_pylist([group.row for groups in tasks for group in groups]), parquet)
    save(destination / "comparison.parquet", parquet.getvalue().to_pybytes())
    sections = [_section(groups) for groups in tasks]
    page = write_html(
        destination / "comparison.html",
        "comparison.html",
        ["charts.js", "comparison.js"],
        runs=len(loaded),
        columns=COLUMNS,
        sections=sections,
        data={"index": pack([[_plotted(group) for group in groups] for groups in tasks])},
    )
    for section in sections:
        _print(section)
    return page


def _load(folder: RunFolder) -> Run:
    state, status = overview.load(folder)
    # A list becomes text, so that a setting is one hashable value and one Parquet column.
    settings = {
        key: json.dumps(value) if isinstance(value, list) else value
        for key, value in overview.flat_settings(state).items()
    }
    outcome = state.stopped.reason if state.stopped else status
    return Run(folder.path, settings, overview.models(state), outcome, summarise(state), best_curve(state))


def _differing(runs: list[Run]) -> list[str]:
    keys = dict.fromkeys(key for run in runs for key in run.settings if key not in REPEATS)
    return [key for key in keys if len({run.settings.get(key) for run in runs}) > 1]


def _gather(runs: list[Run], keys: Sequence[str]) -> list[list[Run]]:
    alike = defaultdict(list)
    for run in runs:
        alike[run.summary.metric, run.summary.higher_is_better, *map(run.settings.get, keys)].append(run)
    return list(alike.values())


def _groups(runs: list[Run], differing: list[str]) -> list[Group]:
    """Of one task, the best mean first. Final scores are compared where every run that has an answer has one."""
    is_final = all(run.summary.final_score is not None for run in runs if run.score is not None)
    runs = [replace(run, is_final=is_final) for run in runs]
    keys, sign = _differing(runs), -1 if runs[0].summary.higher_is_better else 1
    groups = []
    for alike in _gather(runs, keys):
        label = " ".join(f"{key}={text.setting(alike[0].settings.get(key))}" for key in keys)
        groups.append(Group(label or "the same settings", alike, _row(alike, differing)))
    return sorted(groups, key=lambda g: (g.row["score_mean"] is None, sign * (g.row["score_mean"] or 0)))


def _row(runs: list[Run], differing: list[str]) -> Row:
    summaries = [run.summary for run in runs]
    scores = [run.score for run in runs if run.score is not None]
    return {key: runs[0].settings.get(key) for key in differing} | {
        "model": runs[0].model,
        "metric": summaries[0].metric,
        "higher_is_better": summaries[0].higher_is_better,
        "runs": len(runs),
        "scored_runs": len(scores),
        "unfinished_runs": sum(run.outcome not in FINISHED for run in runs),
        "score_mean": fmean(scores) if scores else None,
        "score_sd": stdev(scores) if len(scores) > 1 else None,
        "score_min": min(scores, default=None),
        "score_max": max(scores, default=None),
        **{
            f"{name}_mean": fmean(getattr(summary, name) for summary in summaries)
            for name in ("nodes", "seconds", "cost_usd", "unpriced_tokens")
        },
        "run_dirs": [str(run.path) for run in runs],
        "seeds": [run.settings["seed"] for run in runs],
        "score": "final" if runs[0].is_final else "validation",
        "scores": [run.score for run in runs],
    }


def _section(groups: list[Group]) -> dict[str, Any]:
    runs = [run for group in groups for run in group.runs]
    first = runs[0].summary
    task = Path(runs[0].settings["task.data"] or runs[0].settings["task.repo"])
    metric = f"{first.metric}, {text.direction(first.higher_is_better)}" if first.metric else "not prepared"
    notes = ["Written by " + "; ".join(dict.fromkeys(run.model for run in runs)) + "."]
    if runs[0].is_final:
        notes.append("These are final scores. The best of many is optimistic, as in a search.")
    else:
        notes.append("These are the searches' own best scores, since not every run has a final one.")
    if any(key.startswith("task.") for key in _differing(runs)):
        notes.append("Task settings differ, so these scores may not be measured alike.")
    if unscored := sum(run.summary.best_score is None for run in runs):
        notes.append(f"Left out of the means, with no valid solution: {text.count(unscored, 'run')}.")
    if unfinished := sum(group.row["unfinished_runs"] for group in groups):
        notes.append(f"Still running, or stopped before a budget was used: {text.count(unfinished, 'run')}.")
    rows = [(group, _cells(group.row)) for group in groups]
    return {"title": f"{task.parent.name}/{task.name}: {metric}", "notes": notes, "rows": rows}


def _cells(row: Row) -> list[str]:
    """In the order of COLUMNS."""
    deviation = row["score_sd"] and float(f"{row['score_sd']:.2g}")
    scores = [row["score_mean"], deviation, row["score_min"], row["score_max"]]
    return [
        str(row["runs"]) if row["scored_runs"] == row["runs"] else f"{row['scored_runs']} of {row['runs']}",
        *("-" if value is None else text.score(value) for value in scores),
        text.amount(row["nodes_mean"]),
        text.duration(row["seconds_mean"]),
        text.cost(row["cost_usd_mean"], row["unpriced_tokens_mean"]),
    ]


def _plotted(group: Group) -> Row:
    runs = [
        {"seed": run.settings["seed"], "score": run.score, "curve": run.curve, "seconds": run.summary.seconds}
        for run in group.runs
        if run.curve
    ]
    return {"label": group.label, "mean": group.row["score_mean"], "sd": group.row["score_sd"], "runs": runs}


def _print(section: dict[str, Any]) -> None:
    """Settings come last, where any length leaves the numbers whole and aligned."""
    rows = [[*COLUMNS, "Settings"], *([*cells, text.one_line(g.label)] for g, cells in section["rows"])]
    widths = [max(len(row[column]) for row in rows) for column in range(len(COLUMNS))]
    screen = Screen()
    screen.say(text.one_line(section["title"]), "bold")
    for row in rows:
        screen.say("  ".join([*map(str.rjust, row, widths), row[-1]]), "dim" if row is rows[0] else "")
    screen.say(" ".join(section["notes"]) + "\n")
