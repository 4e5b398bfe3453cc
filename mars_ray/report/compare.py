"""Several runs side by side: comparison.html, comparison.parquet and a table in the terminal."""

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import quote

import pyarrow as pa

from mars_ray.errors import InputError
from mars_ray.report import text
from mars_ray.report.groups import Row, RunGroup, label_of, tables_of
from mars_ray.report.html import pack, save, write_html
from mars_ray.report.page import write_report
from mars_ray.report.terminal import Screen
from mars_ray.store.folder import RunFolder
from mars_ray.store.summary import parquet_bytes

COLUMNS = ("Runs", "Mean", "SD", "Min", "Max", "Nodes", "Time", "Cost", "Against the first")
VERDICTS = {True: "beyond noise", False: "within noise", None: "noise unknown"}


def find_runs(paths: Sequence[Path]) -> list[RunFolder]:
    """Return the runs at these paths, each a run or a sweep's folder. A run named twice counts once."""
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
    tables = tables_of(runs)
    for folder in runs:
        if not folder.report.exists():
            with suppress(InputError):  # a folder that cannot be written to
                write_report(folder)
    rows = [group.row for groups in tables for group in groups]
    save(destination / "comparison.parquet", parquet_bytes(pa.Table.from_pylist(rows)))
    sections = [_section(groups, tables) for groups in tables]
    page = write_html(
        destination / "comparison.html",
        "comparison.html",
        ["charts.js", "comparison.js"],
        runs=len(runs),
        columns=COLUMNS,
        sections=sections,
        link=lambda run: quote(
            os.fsencode(os.path.relpath(run.path.resolve() / "report.html", destination.resolve()))
        ),
        data={"index": pack([[_plotted(group) for group in groups] for groups in tables])},
    )
    for section in sections:
        _print(section)
    return page


def _section(groups: list[RunGroup], tables: list[list[RunGroup]]) -> dict[str, Any]:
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
            f"These runs ({label_of(runs[0], [runs[0], *same_data])}) are not ranked with the others on this data, "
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
    """Format a row, in the order of COLUMNS."""
    deviation = row["score_sd"] and float(f"{row['score_sd']:.2g}")
    scores = [row["score_mean"], deviation, row["score_min"], row["score_max"]]
    against = "-"
    if row["difference"] is not None:
        against = f"{text.change(row['difference'])}, {VERDICTS[row['beyond_noise']]}"
    return [
        str(row["runs"]) if row["scored_runs"] == row["runs"] else f"{row['scored_runs']} of {row['runs']}",
        *("-" if value is None else text.score(value) for value in scores),
        text.amount(row["nodes_mean"]),
        text.duration(row["seconds_mean"]),
        text.cost(row["cost_usd_mean"], row["unpriced_tokens_mean"]),
        against,
    ]


def _plotted(group: RunGroup) -> Row:
    runs = [
        {"seed": run.settings["seed"], "score": run.score, "curve": run.curve, "seconds": run.summary.seconds}
        for run in group.runs
        if run.curve
    ]
    return {"label": group.label, "mean": group.row["score_mean"], "sd": group.row["score_sd"], "runs": runs}


def _print(section: dict[str, Any]) -> None:
    """Print a table. The settings come last, so that long ones do not push the numbers out of line."""
    rows = [[*COLUMNS, "Settings"], *([*cells, text.one_line(g.label)] for g, cells in section["rows"])]
    widths = [max(len(row[column]) for row in rows) for column in range(len(COLUMNS))]
    screen = Screen()
    screen.say(text.one_line(section["title"]), "bold")
    for row in rows:
        screen.say("  ".join([*map(str.rjust, row, widths), row[-1]]), "dim" if row is rows[0] else "")
    screen.say(" ".join(section["notes"]) + "\n")
