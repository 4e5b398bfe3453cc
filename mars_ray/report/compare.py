"""Several runs side by side. Runs that differ in nothing but their seed make one group."""

import json
import os
from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean, stdev
from typing import Any
from urllib.parse import quote

import pyarrow as pa
import pyarrow.parquet as pq

from mars_ray.errors import InputError
from mars_ray.problem.facts import Assessment, TaskFacts
from mars_ray.report import overview, text
from mars_ray.report.difference import noise
from mars_ray.report.html import pack, save, write_html
from mars_ray.report.page import write_report
from mars_ray.report.story import best_curve
from mars_ray.report.terminal import Screen
from mars_ray.store.folder import RunFolder
from mars_ray.store.summary import Summary, summarise

REPEATS = ("seed", "run_dir")
TASK = ("task.data", "task.repo", "task.evaluate")
FINISHED = ("time", "nodes", "usd", "tokens")
COLUMNS = ("Runs", "Mean", "SD", "Min", "Max", "Nodes", "Time", "Cost", "Against the first")
VERDICTS = {True: "beyond noise", False: "within noise", None: "noise unknown"}

Row = dict[str, Any]


@dataclass(frozen=True)
class Run:
    path: Path
    settings: dict[str, Any]
    typed: list[str]
    model: str
    outcome: str
    summary: Summary
    task: TaskFacts | None
    final: Assessment | None
    curve: list[tuple[float, float]]
    is_final: bool = False  # whether it is compared by its final score

    @property
    def score(self) -> float | None:
        return self.summary.final_score if self.is_final else self.summary.best_score

    @property
    def data(self) -> tuple[object, ...]:
        return tuple(map(self.settings.get, TASK))

    @property
    def recipe(self) -> tuple[object, ...]:
        """What the runs of one group share."""
        return tuple(value for key, value in self.settings.items() if key not in REPEATS)

    @property
    def measurement(self) -> tuple[object, ...]:
        """What two runs must share for their scores to be ranked. Format 1 has no keys, so its words must do."""
        assert self.task is not None
        key = self.task.final_key if self.is_final else self.task.validation_key
        own = [value for name, value in self.settings.items() if name.startswith("task.")]
        return self.task.metric, self.task.higher_is_better, self.is_final, key or (self.task.measured, *own)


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
    loaded = _with_data_named([_load(folder) for folder in runs])
    differing = _differing(loaded)
    tasks = [_groups(alike, differing, number) for number, alike in enumerate(_measured_alike(loaded), 1)]
    for folder in runs:
        if not folder.report.exists():
            with suppress(InputError):  # a folder that cannot be written to
                write_report(folder)
    parquet = pa.BufferOutputStream()
    pq.write_table(pa.Table.from_pylist([group.row for groups in tasks for group in groups]), parquet)
    save(destination / "comparison.parquet", parquet.getvalue().to_pybytes())
    sections = [_section(groups, tasks) for groups in tasks]
    page = write_html(
        destination / "comparison.html",
        "comparison.html",
        ["charts.js", "comparison.js"],
        runs=len(loaded),
        columns=COLUMNS,
        sections=sections,
        link=lambda run: quote(
            os.fsencode(os.path.relpath(run.path.resolve() / "report.html", destination.resolve()))
        ),
        data={"index": pack([[_plotted(group) for group in groups] for groups in tasks])},
    )
    for section in sections:
        _print(section)
    return page


def _load(folder: RunFolder) -> Run:
    state, status = overview.load(folder)
    # A list becomes text, so that a setting is one hashable value and one Parquet column.
    settings = {
        key: json.dumps(value) if isinstance(value, list | dict) else value
        for key, value in overview.flat_settings(state).items()
    }
    outcome = state.stopped.reason if state.stopped else status
    facts = summarise(state), state.task, state.final, best_curve(state)
    return Run(folder.path, settings, state.settings.typed, overview.models(state), outcome, *facts)


def _with_data_named(runs: list[Run]) -> list[Run]:
    """Give runs one task.data if their data was the same, and different ones if a file had changed between them."""
    names, versions = dict[str, str](), Counter[str]()
    for run in runs:
        if run.task and (key := run.task.data_key):
            if key not in names:
                versions[path := run.settings["task.data"]] += 1
                names[key] = path + f" (version {versions[path]})" * (versions[path] > 1)
            run.settings["task.data"] = names[key]
    return runs


def _differing(runs: list[Run]) -> list[str]:
    keys = dict.fromkeys(key for run in runs for key in run.settings if key not in REPEATS)
    return [key for key in keys if len({run.settings.get(key) for run in runs}) > 1]


def _measured_alike(runs: list[Run]) -> list[list[Run]]:
    """Divide the runs into tables. Scores that were measured differently never share a mean, a ranking or an axis."""
    unsealed = {run.data for run in runs if run.summary.best_score is not None and not run.final}
    runs = [replace(run, is_final=run.data not in unsealed) for run in runs]
    scored = [run for run in runs if run.score is not None]
    tables = defaultdict(list)
    for run in runs:
        # A run that failed counts against its own settings, or else beside the others on its data.
        peers = [run] if run in scored else [each for each in scored if each.recipe == run.recipe]
        peers += [each for each in scored if each.data == run.data]
        tables[peers[0].measurement if peers else run.data].append(run)
    return list(tables.values())


def _groups(runs: list[Run], differing: list[str], table: int) -> list[Group]:
    """Of one table: those that failed least often first, and then the best mean."""
    by_recipe, sign = defaultdict(list), -1 if any(run.summary.higher_is_better for run in runs) else 1
    for run in runs:
        by_recipe[run.recipe].append(run)
    groups = [
        Group(
            label := _label(alike[0], runs),
            alike,
            {"table": table, "settings": label} | _row(alike, differing),
        )
        for alike in by_recipe.values()
    ]

    def order(group: Group) -> tuple[bool, float, float]:
        row = group.row
        return row["score_mean"] is None, row["failed_runs"] / row["runs"], sign * (row["score_mean"] or 0)

    groups.sort(key=order)
    for group in groups:
        group.row.update(_against(group, groups[0]))
    return groups


def _label(run: Run, among: list[Run]) -> str:
    """Name what sets a run apart, as the user typed it: a preset by its name, and not by what it sets."""
    presets = [word for word in run.typed if "=" in word and any(word not in each.typed for each in among)]
    typed = {word for each in among for word in each.typed}
    keys = [key for key in _differing(among) if key in typed]
    told_apart = {
        (*(word for word in each.typed if "=" in word), *map(each.settings.get, keys)) for each in among
    }
    if len(told_apart) < len({each.recipe for each in among}) or not all(each.typed for each in among):
        keys = _differing(among)
    words = [*presets, *(f"{key}={text.setting(run.settings.get(key))}" for key in keys)]
    return " ".join(words) or ("the defaults" if _differing(among) else "the same settings")


def _against(group: Group, first: Group) -> Row:
    """Return a group's difference from the first, and whether that is beyond noise where the runs can show it."""
    if group is first or group.row["score_mean"] is None:
        return {"difference": None, "noise": None, "beyond_noise": None}
    ours, theirs = ([run for run in each.runs if run.score is not None] for each in (group, first))
    scores = [run.score or 0 for run in ours], [run.score or 0 for run in theirs]
    finals = [[run.final for run in own if run.is_final and run.final] for own in (ours, theirs)]
    difference, half = (
        group.row["score_mean"] - first.row["score_mean"],
        noise(scores, (finals[0], finals[1])),
    )
    return {
        "difference": difference,
        "noise": half,
        "beyond_noise": None if half is None else abs(difference) > half,
    }


def _row(runs: list[Run], differing: list[str]) -> Row:
    summaries = [run.summary for run in runs]
    scores = [run.score for run in runs if run.score is not None]
    prepared = next((each for each in summaries if each.metric), summaries[0])
    return {key: runs[0].settings.get(key) for key in differing} | {
        "model": runs[0].model,
        "metric": prepared.metric,
        "higher_is_better": prepared.higher_is_better,
        "runs": len(runs),
        "scored_runs": len(scores),
        "failed_runs": sum(run.score is None and run.outcome != "running" for run in runs),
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


def _section(groups: list[Group], tables: list[list[Group]]) -> dict[str, Any]:
    runs = [run for group in groups for run in group.runs]
    first = next((run.summary for run in runs if run.task), runs[0].summary)
    task = Path(runs[0].settings["task.data"] or runs[0].settings["task.repo"])
    metric = f"{first.metric}, {text.direction(first.higher_is_better)}" if first.metric else "not prepared"
    notes = ["Written by " + "; ".join(dict.fromkeys(run.model for run in runs)) + "."]
    if runs[0].is_final:
        notes.append("These are final scores. The best of many is optimistic, as in a search.")
    else:
        notes.append("These are the searches' own best scores, since not every run has a final one.")
    others = [run for table in tables if table is not groups for group in table for run in group.runs]
    if same_data := [run for run in others if run.data == runs[0].data]:
        notes.append(
            f"These runs ({_label(runs[0], [runs[0], *same_data])}) are not ranked with the others on this data, "
            "which were scored on other rows or in another way. A budget can change the split unless task.folds is set."
        )
    if groups[1:] and all(group.row["scored_runs"] < 2 for group in groups):
        notes.append("With one run each, a difference is between these answers: another seed may undo it.")
    if failed := sum(group.row["failed_runs"] for group in groups):
        notes.append(
            f"Rows that failed more often come later. With no valid solution: {text.count(failed, 'run')}."
        )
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
        "-"
        if row["difference"] is None
        else f"{text.change(row['difference'])}, {VERDICTS[row['beyond_noise']]}",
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
