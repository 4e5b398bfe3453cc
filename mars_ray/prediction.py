"""Predicting new data with a run's answer. It is apart from api.py so that it starts without Ray."""

import secrets
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

import pyarrow as pa
import pyarrow.parquet as pq

from mars_ray.errors import InputError
from mars_ray.execution.workspace import Workspace
from mars_ray.problem import sources
from mars_ray.problem.protocol import Predicted
from mars_ray.settings import ExecutionSettings, LlmSettings, Settings, TaskSettings
from mars_ray.store.folder import Follower, RunFolder
from mars_ray.system import require_linux

if TYPE_CHECKING:
    import pandas as pd


def predict(run_or_best: Path, data: Path, out: Path) -> Predicted:
    """Write predictions for a table or a folder. A run's best/ uses its interpreter; a copy uses the engine's."""
    require_linux()
    path = run_or_best.expanduser().resolve()
    if not path.is_dir():
        raise InputError(f"There is no run or best/ folder at {path}.")
    run = next((folder for folder in map(RunFolder, (path, path.parent)) if folder.journal.is_file()), None)
    execution = Follower(run).state.settings.execution if run else ExecutionSettings()
    settings = Settings(
        task=TaskSettings(), llm=LlmSettings(model=""), execution=execution, run_dir=run.path if run else path
    )
    best = run.best if run and run.path == path else path
    return sources.predict(
        Workspace(secrets.token_hex(6), settings), best, data.expanduser(), out.expanduser()
    )


def write_frame(frame: "pd.DataFrame", path: Path) -> None:
    """Write a data frame as Parquet. Its index is a column only if it has a name."""
    try:
        pq.write_table(pa.Table.from_pandas(frame, preserve_index=any(frame.index.names)), path)
    except (pa.ArrowException, TypeError, ValueError, AttributeError) as error:
        raise InputError(f"The rows are not a data frame with one type in each column: {error}") from None


def predict_frame(run: Path, data: "str | Path | pd.DataFrame") -> "pd.DataFrame":
    import pandas as pd

    with TemporaryDirectory() as folder:
        out, source = Path(folder, "predictions.csv"), Path(folder, "rows.parquet")
        if isinstance(data, str | Path):
            source = Path(data)
        else:
            write_frame(data, source)
        predicted = predict(run, source, out)
        found = pd.read_csv(out, dtype=str, keep_default_na=False, skip_blank_lines=False)
    outputs = [name for name, key in zip(found.columns, predicted.keys, strict=True) if not key]
    for name in outputs:
        as_numbers = pd.to_numeric(found[name], errors="coerce")
        if predicted.is_numeric:
            found[name] = found[name].astype(float)
        elif (as_numbers.astype(str) == found[name]).all():  # the class 1, but not 01
            found[name] = as_numbers
    if isinstance(data, pd.DataFrame):
        found.index = data.index
        found = found.assign(**{name: data[name] for name in found if name in data and name not in outputs})
    return found
