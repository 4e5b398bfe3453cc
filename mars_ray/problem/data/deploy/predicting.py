"""Predicts new rows with the trained model: python deploy DATA OUT.csv"""

import os
import shutil
import subprocess
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pyarrow as pa

from mars_ray.errors import InputError, ScriptRejected
from mars_ray.problem.data.deploy.bundle import DEPLOY, KEPT, Bundle, Model, ScriptBundle, TableBundle
from mars_ray.problem.data.deploy.new_data import read_new_data
from mars_ray.problem.data.deploy.new_layout import lay_out_new_data
from mars_ray.problem.data.read.cells import Array
from mars_ray.problem.data.read.files import link_missing
from mars_ray.problem.data.read.names import SUFFIX
from mars_ray.problem.data.score.final import FinalSubmission
from mars_ray.problem.data.score.submission import BadSubmission
from mars_ray.problem.data.scripted.parts import COMMAND, RunScript
from mars_ray.problem.data.views.links import linker
from mars_ray.problem.data.views.write import write_view

# Runs predict.py, given the node, its code, its model/ and input/, and returns its submission.csv.
RunPredict = Callable[[Model, dict[str, str], Path | None, Path], bytes]


def predict(
    best: Path, data: Path, out: Path, scratch: Path, run: RunPredict, run_script: RunScript
) -> FinalSubmission:
    """Write the answer's predictions for raw data, and return that file's layout. Raises InputError."""
    bundle, folder = Bundle.load(best), scratch / "input"
    if out.is_dir() or not out.absolute().parent.is_dir() or out.resolve() == data.resolve():
        raise InputError(f"{out} must be a new file, or an earlier output, in a folder that exists.")
    if SUFFIX.search(out.name) and out.suffix.lower() != ".csv":
        raise InputError(f"Predictions are written as CSV, so end the name of {out} in .csv.")
    if not data.exists():
        raise InputError(f"There is no table or folder at {data}.")
    form, kept = bundle.form, best / DEPLOY / KEPT
    folder.mkdir()
    if isinstance(bundle, ScriptBundle):
        sample = lay_out_new_data(bundle, data.absolute(), out, kept, folder, scratch, run_script)
        ids, final = form.ids_of(sample), FinalSubmission.of_sample(sample, form)
    else:
        ids, final = _write_tables(bundle, data.absolute(), out, folder, scratch)
        link_missing(kept, folder)

    def values(model: Model) -> Array:
        code = {name: (best / model.folder / name).read_bytes().decode() for name in model.code}
        submissions = (
            run(model, code, None if path is None else best / path, folder) for path in model.trained
        )
        return form.merge((form.read(each, ids) for each in submissions), [1] * len(model.trained))

    try:
        merged = form.merge(map(values, bundle.models), [model.weight for model in bundle.models])
    except BadSubmission as error:
        raise InputError(f"The model's predictions for these rows cannot be used: {error}.") from None
    with open(out, "wb") as file:
        final.write(merged, file)
    return final


def _write_tables(
    bundle: TableBundle, data: Path, out: Path, folder: Path, scratch: Path
) -> tuple[pa.Array, FinalSubmission]:
    """Write input/ for new rows. Returns their ids there, and the layout of their predictions."""
    dataset = read_new_data(bundle, data, scratch)
    rows, tables = dataset.test_rows, (dataset.train, *dataset.sides.values())
    if any(out.resolve() == Path(dataset.files.path(table.name)).resolve() for table in tables):
        raise InputError(f"{out} is one of the tables to predict from. Choose another name.")
    try:
        ordered = bundle.order.sort(dataset, rows, bundle.dates.get(bundle.order.time or ""))
    except ValueError as error:
        raise InputError(f"{dataset.train.name}: {error}.") from None
    write_view(
        dataset, folder, rows[:0], ordered, np.arange(len(rows)), bundle.constant, {}, linker(dataset.files)
    )
    (folder / "train.csv").unlink()
    return dataset.ids, FinalSubmission.of_dataset(dataset, bundle.form, rows)


def _run_script_here(files: Mapping[str, str], data: Path, folder: Path) -> None:
    folder.mkdir(parents=True)
    for name, text in files.items():
        (folder / name).write_text(text, "utf-8")
    (folder / "data").symlink_to(data)
    if status := subprocess.call([sys.executable, *COMMAND[1:]], cwd=folder):
        raise ScriptRejected(f"it exited with status {status}")


def _run_here(model: Model, code: dict[str, str], trained: Path | None, inputs: Path) -> bytes:
    with TemporaryDirectory() as temporary:
        folder = Path(temporary)
        if trained:
            shutil.copytree(trained, folder / "model", copy_function=os.symlink)
        for name, text in code.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).unlink(missing_ok=True)
            (folder / name).write_bytes(text.encode())
        (folder / "input").symlink_to(inputs)
        if status := subprocess.call([sys.executable, "predict.py"], cwd=folder):
            raise InputError(f"predict.py failed on these rows, with status {status}.")
        return (folder / "submission.csv").read_bytes()


def main(best: Path) -> None:
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    data, out = map(Path, sys.argv[1:])
    try:
        with TemporaryDirectory() as scratch:
            count = predict(best, data, out, Path(scratch), _run_here, _run_script_here).count
    except (InputError, OSError) as error:
        print(error, file=sys.stderr)
        sys.exit(2)
    print(f"Wrote {count:,} rows to {sys.argv[2]}.")
