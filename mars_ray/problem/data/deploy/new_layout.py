"""Laying new raw data out with the run's layout script."""

import codecs
import csv
import sys
from os.path import basename, splitext
from pathlib import Path

import pyarrow as pa

from mars_ray.errors import InputError, ScriptRejected
from mars_ray.problem.data.deploy.bundle import Expected, ScriptBundle, TextTable
from mars_ray.problem.data.layout.sources import is_submission
from mars_ray.problem.data.read.archives import unpacked
from mars_ray.problem.data.read.codes import spelled
from mars_ray.problem.data.read.files import DataFiles, link_missing, link_or_copy
from mars_ray.problem.data.read.formats import read_batches, separator_of
from mars_ray.problem.data.read.names import SUFFIX, is_document, listed, part_of
from mars_ray.problem.data.scripted.parts import RunScript, follow_sample, lay_out
from mars_ray.problem.data.scripted.plan import matching
from mars_ray.problem.data.views.links import link_all, linker


def lay_out_new_data(
    bundle: ScriptBundle, data: Path, out: Path, kept: Path, folder: Path, scratch: Path, run: RunScript
) -> pa.RecordBatch:
    """Fill `folder` with the input/ for new data, and return its sample submission. Raises InputError."""
    files, given = DataFiles(data, scratch, encoding=bundle.encoding), scratch / "data"
    names = [name for name in files.names if not is_document(name)]
    samples = [n for n in names if SUFFIX.search(n) and is_submission(n) and "sample" in basename(n).lower()]
    samples = [n for n in names if bundle.sample and basename(n) == basename(bundle.sample)] or samples
    placed = _placed(names, samples, bundle, data)
    used = {*placed.values(), *samples[:1]}
    if out.exists() and any(out.samefile(files.path(name)) for name in used):
        raise InputError(f"{out} is one of the files to predict from. Choose another name.")
    if unused := [name for name in names if name not in used and part_of(name) != "train"]:
        print(f"Not used: {listed(unused, 5)}.", file=sys.stderr)
    tables = {path: table for each in bundle.expected for path, table in each.tables.items()}
    given.mkdir()
    links = [(name, target) for target, name in placed.items() if target not in tables]
    link_all(links, given, linker(files))
    for target in tables.keys() & placed.keys():
        _write_table(files, placed[target], given / target, tables[target])
    link_missing(kept, given)
    shared = matching(placed, [each.path for each in bundle.expected if each.is_shared])
    try:
        part = lay_out(run, bundle.script, given, scratch / "part", "write_new")
        for name in samples[:1]:
            theirs = pa.Table.from_batches(read_batches(files.path(name), name, files.encoding))
            follow_sample(part, theirs, name, bundle.form)
        sample = part.sample
    except ScriptRejected as error:
        raise InputError(f"The new data does not fit the run's layout script. {error}") from None

    def link(name: str, target: str) -> None:
        link_or_copy(f"{given}/{name}", target)

    link_all(zip(shared, shared, strict=True), folder, link)
    part.assemble(folder, link)
    link_missing(kept, folder)
    return sample


def _placed(names: list[str], samples: list[str], bundle: ScriptBundle, data: Path) -> dict[str, str]:
    """Return the new files by the paths at which the script expects them."""
    needed, paths = [each for each in bundle.expected if not each.is_shared], {name: name for name in names}
    while True:  # from the top, down through each folder or archive that holds all the files
        found = {each.path: _found(paths, each) for each in bundle.expected}
        placed = {target: name for own in found.values() for target, name in own.items()}
        lacking = [each for each in needed if not found[each.path]]
        if not lacking and placed:
            break
        tops = {path.partition("/")[:2] for path in paths}
        if len(tops) > 1 or not any(slash for _, slash in tops):
            break
        paths = {path.partition("/")[2]: name for path, name in paths.items()}
    rest = [name for name in names if name not in (*samples, *placed.values())] if len(lacking) == 1 else []
    if rest and len(needed) == 1 and (own := _under_another_name(rest, lacking[0])):
        placed, lacking = placed | own, []
    for each in needed:
        depths = {target.count("/") - each.path.count("/") for target in found[each.path]}
        is_misplaced = each.depths and depths - set(each.depths)
        if each not in lacking and (is_misplaced or each.tables.keys() - placed.keys()):
            lacking.append(each)
    if lacking or not placed:
        wanted = listed([name for each in lacking or bundle.expected for name in each.examples])
        raise InputError(f"{data} must have files like {wanted}, at that depth, as the run's test data had.")
    return placed


def _found(paths: dict[str, str], wanted: Expected) -> dict[str, str]:
    """Return the files of one expected path. Archives count as folders, and letter case does not count."""
    if "*" in wanted.path:
        return {path: paths[path] for path in matching(paths, [wanted.path])}
    root, found = unpacked(wanted.path).lower(), {}
    for path, name in paths.items():
        plain = unpacked(path)
        is_same_table = SUFFIX.sub("", plain.lower()) == SUFFIX.sub("", root)  # in any format
        if wanted.is_table and is_same_table:
            found[wanted.path] = name
        elif f"{plain.lower()}/".startswith(f"{root}/"):
            found[wanted.path + plain[len(root) :]] = name
    return found


def _under_another_name(names: list[str], wanted: Expected) -> dict[str, str]:
    """Take these files for the one expected table or folder, if they are shaped like it."""
    if wanted.depths == [0]:
        is_like = (
            SUFFIX.search(names[0]) if wanted.is_table else splitext(names[0])[1] == splitext(wanted.path)[1]
        )
        return {wanted.path: names[0]} if is_like and not names[1:] else {}
    parts = [name.split("/") for name in names]
    above = max(map(len, parts)) - max(wanted.depths, default=10**6)  # the folders that hold them all
    fits = above >= 0 and len({tuple(each[:above]) for each in parts}) == 1
    if not fits or any(len(each) - above not in wanted.depths for each in parts):
        return {}
    return {"/".join([wanted.path, *each[above:]]): name for each, name in zip(parts, names, strict=True)}


def _write_table(files: DataFiles, name: str, target: Path, table: TextTable) -> None:
    """Give the script a table as text, with the run's separator and leading zeros, and no byte-order mark."""
    target.parent.mkdir(parents=True, exist_ok=True)
    with open(path := files.path(name), "rb") as source:
        is_marked = source.read(3) == codecs.BOM_UTF8
    is_alike = separator_of(path, name, files.encoding) == table.separator and name[-4:] == target.suffix
    if is_alike and not is_marked and not table.codes:
        link_or_copy(path, str(target))
        return
    with open(target, "w", encoding=files.encoding, newline="") as file:
        writer = csv.writer(file, delimiter=table.separator, lineterminator="\n")
        try:
            for number, batch in enumerate(read_batches(path, name, files.encoding)):
                if number == 0:
                    writer.writerow(batch.schema.names)
                columns = (
                    spelled(cells, table.codes[column]) if column in table.codes else cells
                    for column, cells in zip(batch.schema.names, batch.columns, strict=True)
                )
                writer.writerows(zip(*(cells.to_pylist() for cells in columns), strict=True))
        except UnicodeEncodeError:
            raise InputError(
                f"{name} has text that the run's encoding, {files.encoding}, cannot hold."
            ) from None
