"""A part: one subset of the data, as the layout script laid it out. On disk it is a folder.

made/         the files that the script wrote
links.json    each other file's path in the part -> its name in the user's data
answers.csv   of a part that withholds them
"""

import csv
import inspect
import json
import os
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import pyarrow as pa
import pyarrow.csv

from mars_ray.errors import ScriptRejected
from mars_ray.problem.data.read.cells import texts
from mars_ray.problem.data.read.files import link_missing
from mars_ray.problem.data.read.names import column_names, listed
from mars_ray.problem.data.score.submission import MAX_ROW, SubmissionFormat
from mars_ray.problem.data.scripted import helpers
from mars_ray.problem.data.views.links import Link, link_all
from mars_ray.problem.data.write_csv import to_csv

SCRIPT, SAMPLE, ANSWERS = "layout.py", "sample_submission.csv", "answers.csv"
UNIT = "_unit"  # the column of answers.csv that names each row's unit
INDEX = "Unnamed: 0"
COMMAND = ("python", "helpers.py")

# Runs COMMAND in a new folder that has these files, and the data as data/. Raises ScriptRejected.
RunScript = Callable[[Mapping[str, str], Path, Path], None]


@dataclass(frozen=True)
class Part:
    folder: Path

    @classmethod
    def of_links(cls, folder: Path, links: Mapping[str, str]) -> "Part":
        (folder / "made").mkdir(parents=True, exist_ok=True)
        (folder / "links.json").write_text(json.dumps(links, sort_keys=True))
        return cls(folder)

    @cached_property
    def links(self) -> dict[str, str]:
        return dict(json.loads((self.folder / "links.json").read_bytes()))

    @cached_property
    def made(self) -> dict[str, str]:
        """Where each file that the script wrote is, by its path in the part."""
        return {name: entry.path for name, entry in _entries(str(self.folder / "made"))}

    def paths(self, locate: Callable[[str], str]) -> dict[str, str]:
        """Return where each of its files is, given a way to find the user's."""
        return {target: locate(name) for target, name in self.links.items()} | self.made

    @property
    def sample(self) -> pa.RecordBatch:
        return read_csv(self.folder / "made" / SAMPLE)

    @property
    def answers(self) -> pa.RecordBatch:
        return read_csv(self.folder / ANSWERS)

    def rewrite(self, sample: pa.RecordBatch, answers: pa.RecordBatch | None = None) -> None:
        for path, table in ((self.folder / "made" / SAMPLE, sample), (self.folder / ANSWERS, answers)):
            if table is not None:
                path.write_bytes(to_csv(table.schema.names, table.columns))

    def assemble(self, destination: Path, link: Link) -> None:
        """Add its files to a folder. One that is there already stays."""
        links = ((name, target) for target, name in self.links.items())
        if destination.exists():
            links = (pair for pair in links if not os.path.lexists(f"{destination}/{pair[1]}"))
        link_all(links, destination, link)
        if (made := self.folder / "made").exists():  # a copy on another machine has no empty folders
            link_missing(made, destination)
        destination.mkdir(exist_ok=True)


def call(run: RunScript, script: str, data: Path, folder: Path, function: str, **arguments: object) -> None:
    """Call one of the script's functions, in `folder`."""
    request = json.dumps({"call": function, **arguments})
    try:
        run({SCRIPT: script, "helpers.py": inspect.getsource(helpers), "request.json": request}, data, folder)
    except ScriptRejected as error:
        raise ScriptRejected(f"{function} failed: {error}") from None


def lay_out(
    run: RunScript, script: str, data: Path, folder: Path, function: str, ids: Sequence[str] = ()
) -> Part:
    """Have the script write a part. `data` holds plain files alone. folder/job is left for the caller to remove."""
    job = folder / "job"
    call(run, script, data, job, function, ids=ids)
    root, out, links = f"{data.resolve()}/", job / "out", {}
    if out.is_symlink() or not out.is_dir():
        raise ScriptRejected(f"{function} must leave out/ as a plain folder")
    (folder / "made").mkdir()
    for name, entry in list(_entries(str(out))):
        if not name.isprintable():
            raise ScriptRejected(f"{function} wrote {name!r}, which is no printable name")
        if entry.is_symlink():
            source = os.path.normpath(os.readlink(entry))
            if not source.startswith(root) or not os.path.isfile(source):
                raise ScriptRejected(f"in {function}, {name} is a link to no file of the data: use link()")
            links[name] = source.removeprefix(root)
        else:
            _take(Path(entry), folder / "made" / name, function)
    if function != "write_train":
        if source := links.pop(SAMPLE, ""):
            (folder / "made" / SAMPLE).write_bytes((data / source).read_bytes())
        if not (folder / "made" / SAMPLE).is_file():
            raise ScriptRejected(f"{function} wrote no {SAMPLE} in out")
    if function == "write_test":
        _take(job / ANSWERS, folder / ANSWERS, function)
    return Part.of_links(folder, links)


def _take(source: Path, target: Path, function: str) -> None:
    if source.is_symlink() or not source.is_file():
        raise ScriptRejected(f"{function} did not write {source.name} as a plain file")
    target.parent.mkdir(parents=True, exist_ok=True)
    source.rename(target)


def _entries(folder: str, prefix: str = "") -> Iterator[tuple[str, os.DirEntry[str]]]:
    """Yield every entry below a folder that is not itself a folder. No link is followed."""
    for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
        if entry.is_dir(follow_symlinks=False):
            yield from _entries(entry.path, f"{prefix}{entry.name}/")
        else:
            yield prefix + entry.name, entry


def read_csv(path: Path) -> pa.RecordBatch:
    """Read a table that the script wrote, as text and with no clean-up. Raises ScriptRejected."""
    try:
        with open(path, encoding="utf-8-sig", newline="") as file:
            names = next(csv.reader(file), [])
        table = pyarrow.csv.read_csv(
            path,
            pyarrow.csv.ReadOptions(use_threads=False, block_size=MAX_ROW),
            pyarrow.csv.ParseOptions(newlines_in_values=True),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
        )
    except (OSError, ValueError, csv.Error) as error:
        raise ScriptRejected(f"{path.name} is no UTF-8 CSV file: {str(error)[:300]}") from None
    if not len(table) or len(set(names)) < len(names):
        raise ScriptRejected(f"{path.name} needs rows, and distinct names for its columns: {listed(names)}")
    return pa.record_batch([cells.combine_chunks() for cells in table.columns], names)


def follow_sample(part: Part, theirs: pa.Table, name: str, form: SubmissionFormat) -> bool:
    """Put the user's sample submission in the place of the script's. Returns whether the order of rows changed."""
    ours = part.sample
    header = dict(zip(column_names(ours.schema.names, SAMPLE), ours.schema.names, strict=True))
    columns = {
        name: cells.combine_chunks() for name, cells in zip(theirs.column_names, theirs.columns, strict=True)
    }
    if "" not in form.id_columns:  # a data frame's index is on either side by chance
        counter = columns.pop(INDEX, texts(range(len(theirs))))
        if INDEX in header:
            columns[INDEX] = counter
    if header.keys() != columns.keys():
        raise ScriptRejected(
            f"{name} has the columns {listed(theirs.column_names)}, and not {listed([*header])}"
        )
    sample = pa.record_batch({own: columns[known] for known, own in header.items()})
    wanted, given = form.ids_of(sample), form.ids_of(ours)
    if not wanted.sort().equals(given.sort()):
        asked, made = Counter(wanted.to_pylist()), Counter(given.to_pylist())
        raise ScriptRejected(
            f"{name} has {len(wanted):,} rows, and the test input makes {len(given):,}. Only the first has "
            f"{listed([*asked - made], 3) or 'none'}; only the second has {listed([*made - asked], 3) or 'none'}"
        )
    part.rewrite(sample)
    return not wanted.equals(given)
