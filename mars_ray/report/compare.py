"""Several runs side by side, grouped by the settings that differ."""

from collections.abc import Sequence
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from mars_ray.errors import InputError
from mars_ray.report import lines
from mars_ray.store.folder import RunFolder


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
    rows = [{"run": str(run.path), "best": lines.headline(run.load())} for run in runs]
    pq.write_table(pa.Table.from_pylist(rows), destination / "comparison.parquet")
    print(*rows, sep="\n")
    return destination / "comparison.parquet"
