"""Grouping runs for a comparison. Runs that differ only in their seed make one group, with a mean score."""

import json
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

from mars_ray.problem.facts import Assessment, TaskFacts
from mars_ray.report import overview, text
from mars_ray.report.difference import noise
from mars_ray.report.story import best_curve
from mars_ray.store.folder import RunFolder
from mars_ray.store.summary import Summary, summarise

PER_SEED = ("seed", "run_dir")
TASK = ("task.data", "task.repo", "task.evaluate")
FINISHED = ("time", "nodes", "usd", "tokens")
Row = dict[str, Any]


@dataclass(frozen=True)
class ComparedRun:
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
    def group_key(self) -> tuple[object, ...]:
        """The settings that the runs of one group share."""
        return tuple(value for key, value in self.settings.items() if key not in PER_SEED)

    @property
    def table_key(self) -> tuple[object, ...]:
        """What two runs must share for their scores to be ranked. Format 1 has no key, only a description."""
        assert self.task is not None
        key = self.task.final_key if self.is_final else self.task.validation_key
        own = [value for name, value in self.settings.items() if name.startswith("task.")]
        return self.task.metric, self.task.higher_is_better, self.is_final, key or (self.task.measured, *own)


@dataclass(frozen=True)
class RunGroup:
    label: str
    runs: list[ComparedRun]
    row: Row  # of comparison.parquet


def tables_of(folders: Sequence[RunFolder]) -> list[list[RunGroup]]:
    """Load runs, and return one table of groups for each way in which they were scored."""
    runs = [_load(folder) for folder in folders]
    _name_data_by_content(runs)
    differing = _differing(runs)
    return [_groups(alike, differing, number) for number, alike in enumerate(_measured_alike(runs), 1)]


def _load(folder: RunFolder) -> ComparedRun:
    state, status = overview.load(folder)
    # A list becomes text, so that a setting is one hashable value and one Parquet column.
    settings = {
        key: json.dumps(value) if isinstance(value, list | dict) else value
        for key, value in overview.flat_settings(state).items()
    }
    outcome = state.stopped.reason if state.stopped else status
    facts = summarise(state), state.task, state.final, best_curve(state)
    return ComparedRun(folder.path, settings, state.settings.typed, overview.models(state), outcome, *facts)


def _name_data_by_content(runs: list[ComparedRun]) -> None:
    """Give runs the same task.data if their data was the same, and a version number if a file had changed."""
    names, versions = dict[str, str](), Counter[str]()
    for run in runs:
        if run.task and (key := run.task.data_key):
            if key not in names:
                path = run.settings["task.data"]
                versions[path] += 1
                names[key] = path if versions[path] == 1 else f"{path} (version {versions[path]})"
            run.settings["task.data"] = names[key]


def _differing(runs: list[ComparedRun]) -> list[str]:
    keys = dict.fromkeys(key for run in runs for key in run.settings if key not in PER_SEED)
    return [key for key in keys if len({run.settings.get(key) for run in runs}) > 1]


def _measured_alike(runs: list[ComparedRun]) -> list[list[ComparedRun]]:
    """Divide the runs into tables. Scores that were measured differently never share a mean, a ranking or an axis."""
    unsealed = {run.data for run in runs if run.summary.best_score is not None and not run.final}
    runs = [replace(run, is_final=run.data not in unsealed) for run in runs]
    scored = [run for run in runs if run.score is not None]
    tables = defaultdict(list)
    for run in runs:
        # A run that failed counts against its own settings, or else beside the others on its data.
        peers = [run] if run in scored else [each for each in scored if each.group_key == run.group_key]
        peers += [each for each in scored if each.data == run.data]
        tables[peers[0].table_key if peers else run.data].append(run)
    return list(tables.values())


def _groups(runs: list[ComparedRun], differing: list[str], table: int) -> list[RunGroup]:
    """Group the runs of one table. Groups that failed least often come first, and then the best mean."""
    sign = -1 if any(run.summary.higher_is_better for run in runs) else 1
    by_settings, groups = defaultdict(list), []
    for run in runs:
        by_settings[run.group_key].append(run)
    for alike in by_settings.values():
        label = label_of(alike[0], runs)
        groups.append(RunGroup(label, alike, {"table": table, "settings": label} | _row(alike, differing)))

    def order(group: RunGroup) -> tuple[bool, float, float]:
        row = group.row
        return row["score_mean"] is None, row["failed_runs"] / row["runs"], sign * (row["score_mean"] or 0)

    groups.sort(key=order)
    for group in groups:
        group.row.update(_against(group, groups[0]))
    return groups


def label_of(run: ComparedRun, among: list[ComparedRun]) -> str:
    """Name what sets a run apart, as the user typed it: a preset by its name, and not by what it sets."""
    presets = [word for word in run.typed if "=" in word and any(word not in each.typed for each in among)]
    typed = {word for each in among for word in each.typed}
    keys = [key for key in _differing(among) if key in typed]
    told_apart = {
        (*(word for word in each.typed if "=" in word), *map(each.settings.get, keys)) for each in among
    }
    if len(told_apart) < len({each.group_key for each in among}) or not all(each.typed for each in among):
        keys = _differing(among)
    words = [*presets, *(f"{key}={text.setting(run.settings.get(key))}" for key in keys)]
    return " ".join(words) or ("the defaults" if _differing(among) else "the same settings")


def _against(group: RunGroup, first: RunGroup) -> Row:
    """Return a group's difference from the first, and whether that is beyond noise where the runs can show it."""
    if group is first or group.row["score_mean"] is None:
        return {"difference": None, "noise": None, "beyond_noise": None}
    ours, theirs = ([run for run in each.runs if run.score is not None] for each in (group, first))
    scores = [run.score or 0 for run in ours], [run.score or 0 for run in theirs]
    finals = [[run.final for run in own if run.is_final and run.final] for own in (ours, theirs)]
    difference = group.row["score_mean"] - first.row["score_mean"]
    half_width = noise(scores, (finals[0], finals[1]))
    is_clear = None if half_width is None else abs(difference) > half_width
    return {"difference": difference, "noise": half_width, "beyond_noise": is_clear}


def _row(runs: list[ComparedRun], differing: list[str]) -> Row:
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
