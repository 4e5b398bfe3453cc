"""Laying new raw data out with the run's layout script."""

import os
import re
from pathlib import Path

import pyarrow as pa

from mars_ray.errors import InputError, ScriptRejected
from mars_ray.problem.data.deploy.bundle import ScriptBundle
from mars_ray.problem.data.read.archives import SUFFIXES
from mars_ray.problem.data.read.files import DataFiles, link_missing, link_or_copy
from mars_ray.problem.data.read.formats import read_batches
from mars_ray.problem.data.read.names import SUFFIX, is_document, listed
from mars_ray.problem.data.scripted.parts import RunScript, follow_sample, lay_out
from mars_ray.problem.data.scripted.plan import Plan, matching
from mars_ray.problem.data.views.links import link_all, linker
from mars_ray.problem.data.write_csv import to_csv

PACKED = re.compile(f"({'|'.join(map(re.escape, SUFFIXES))})(?=/|$)")


def lay_out_new_data(
    bundle: ScriptBundle, data: Path, out: Path, kept: Path, folder: Path, scratch: Path, run: RunScript
) -> pa.RecordBatch:
    """Fill `folder` with the input/ for new data, and return its sample submission. Raises InputError."""
    plan, files, given = bundle.plan, DataFiles(data, scratch, encoding=bundle.encoding), scratch / "data"
    shared = [str(path.relative_to(kept)) for path in kept.rglob("*") if path.is_file()]
    placed = _placed(files, plan, shared)
    sample = next(iter(_found(files.names, plan.sample)), None) if plan.sample else None
    if out.exists() and any(out.samefile(files.path(n)) for n in {*placed.values(), sample} if n):
        raise InputError(f"{out} is one of the files to predict from. Choose another name.")
    given.mkdir()
    for target, name in list(placed.items()):
        if name.endswith(".parquet") and target.endswith(".csv"):  # as a data frame arrives
            table = pa.Table.from_batches(read_batches(files.path(placed.pop(target)), name, files.encoding))
            (given / target).parent.mkdir(parents=True, exist_ok=True)
            (given / target).write_bytes(
                to_csv(table.column_names, [c.combine_chunks() for c in table.columns])
            )
    link_all(((name, target) for target, name in placed.items()), given, linker(files))
    link_missing(kept, given)
    try:
        part = lay_out(run, bundle.script, given, scratch / "part", "write_new")
        if sample:
            theirs = pa.Table.from_batches(read_batches(files.path(sample), sample, files.encoding))
            follow_sample(part, theirs, sample, bundle.form)
        part.assemble(folder, lambda name, target: link_or_copy(f"{given}/{name}", target))
        links = (
            (name, name) for name in {*shared, *matching(placed, plan.shared)} if not (folder / name).exists()
        )
        link_all(links, folder, lambda name, target: link_or_copy(f"{given}/{name}", target))
        return part.sample
    except ScriptRejected as error:
        raise InputError(f"{data} cannot be laid out. It should be {bundle.data_needed}\n{error}") from None


def _placed(files: DataFiles, plan: Plan, shared: list[str]) -> dict[str, str]:
    """Return the new files by the paths at which the script expects them."""
    names = [name for name in files.names if not is_document(name)]
    if not plan.test:
        return {name: name for name in names}
    found = {path: _found(names, path) for path in (*plan.test, *plan.shared)}
    placed = {target: name for own in found.values() for name, target in own.items()}
    lacking = [path for path in plan.test if not found[path] and not matching(shared, [path])]
    if (
        len(lacking) == 1 and not placed and names and "*" not in lacking[0]
    ):  # DATA is that very file or folder
        path = lacking[0].rstrip("/")
        if SUFFIX.search(PACKED.sub("", path)) and len(names) == 1:
            return {
                f"{path}/{PACKED.sub('', os.path.basename(path))}"
                if PACKED.search(path[-8:])
                else path: names[0]
            }
        inside = f"{files.data.name}/" * files.data.is_file()
        if not SUFFIX.search(PACKED.sub("", path)):
            return {f"{path}/{name.removeprefix(inside)}": name for name in names}
    if lacking or not placed:
        raise InputError(
            f"{files.data} lacks {listed(lacking or plan.test)}: lay it out as the run's test data was."
        )
    return placed


def _found(names: list[str], path: str) -> dict[str, str]:
    """Return the files at a path, each with the path that it has there. An archive and a folder count alike."""
    if (exact := matching(names, [path])) or "*" in path:
        return {name: name for name in exact}
    path, found = path.rstrip("/"), {}
    bare = PACKED.sub("", path).lower()
    for name in names:
        plain = PACKED.sub("", name)
        if plain.lower().startswith(f"{bare}/"):
            found[name] = path + plain[len(bare) :]
        elif bare == f"{plain}/{plain}".lower():  # test.csv for test.csv.zip/test.csv
            found[name] = path
    return found
