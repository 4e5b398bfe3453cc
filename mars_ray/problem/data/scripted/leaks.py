"""Checks that no answer is in a view. Each raises ScriptRejected with a message for the script's author."""

import filecmp
import re
from collections.abc import Iterator
from os.path import getsize

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mars_ray.errors import ScriptRejected
from mars_ray.problem.data.layout.leaks import follow_labels, spells_out
from mars_ray.problem.data.read.cells import codes, numbers, positions, texts
from mars_ray.problem.data.read.kinds import kinds_of
from mars_ray.problem.data.score.submission import SubmissionFormat
from mars_ray.problem.data.scripted.checks import Paths
from mars_ray.problem.data.scripted.parts import SAMPLE, UNIT, Part
from mars_ray.problem.data.scripted.records import Tables
from mars_ray.problem.data.scripted.units import Units

READ_BYTES, MAX_COLUMNS = 2**22, 200  # that are searched, of one file
FEWEST_ROWS = 20  # that must agree. Fewer could by chance.
ADVICE = (
    "If it says nothing of any answer, put it in SHARED; otherwise give each part its own units' share of it"
)


def check_subsets(train: Part, withheld: Part, test: Part) -> None:
    """Check that the training part depends on its units. `withheld` is one of the test part's units."""
    if not train.links and not train.made:
        raise ScriptRejected("write_train wrote nothing")
    sources = set(train.links.values())
    for other, what in ((withheld, "write_train"), (test, "write_test")):
        if common := sorted(sources.intersection(other.links.values())):
            raise ScriptRejected(
                f"write_train links {common[0]}, and so does {what} for other units. {ADVICE}"
            )
    same = [
        name
        for name in train.made.keys() & withheld.made.keys()
        if filecmp.cmp(train.made[name], withheld.made[name], shallow=False) and _has_rows(train.made[name])
    ]
    if same:
        raise ScriptRejected(f"write_train writes the same {min(same)} whichever units it is given. {ADVICE}")


def _has_rows(path: str) -> bool:
    """Whether a file is more than a header or an empty list."""
    with open(path, "rb") as file:
        start = file.read(2000)
    return (start.strip().count(b"\n") > 1 and b"\0" not in start) or getsize(path) >= 2000


def check_tables(tables: Tables, answers: pa.RecordBatch, form: SubmissionFormat) -> None:
    """Refuse a table in a view that has the answers, beside a column that names their rows or their units."""
    ids = [form.ids_of(answers), answers[UNIT]] if form.id_columns else [answers[UNIT]]
    outputs = [answers[name] for name in form.outputs[:20]]
    for name, whole in tables.items():
        width = whole.num_columns
        table = whole.select([n for n in range(width) if min(n, width - n) < MAX_COLUMNS / 2])  # both ends
        for own, rows in _joins(table, ids, len(answers)):
            for column, cells in zip(table.schema.names, table.columns, strict=True):
                if any(_are_answers(cells.take(own), truth.take(rows)) for truth in outputs):
                    raise ScriptRejected(f"column {column!r} of {name} gives solutions the withheld answers")


def _joins(table: pa.RecordBatch, ids: list[pa.Array], count: int) -> Iterator[tuple[pa.Array, pa.Array]]:
    """Yield rows of a table with the rows of the answers that they may be about: by any column, or by position."""
    for cells in table.columns:
        for known in ids:
            rows = positions(known, cells)  # of a row that repeats, the first
            own = np.unique(rows, return_index=True)[1]
            own = own[rows[own] >= 0]
            if len(own) >= FEWEST_ROWS:
                yield pa.array(rows[own]), pa.array(own)
    if len(table) == count >= FEWEST_ROWS:
        yield pa.array(np.arange(count)), pa.array(np.arange(count))


def _are_answers(cells: pa.Array, truth: pa.Array) -> bool:
    same = pc.equal(cells, truth).to_numpy(zero_copy_only=False)
    if same.mean() < 0.99:
        same = same | (numbers(cells) == numbers(truth))
    commonest = pc.max(pc.value_counts(truth).field("counts")).as_py()
    return bool(same.mean() >= 0.99 and len(truth) - commonest >= 5 + (~same).sum() * 10)


def check_shared(shared: Paths, units: Units, real: Paths, real_ids: pa.Array) -> None:
    """Refuse shared files that name labelled units and no test example: that is known only with the answer."""
    if own := sorted(set(units.paths).intersection(shared)):
        raise ScriptRejected(f"SHARED holds {own[0]}, which is a unit's own file")
    # Short numbers name too many other things.
    labelled = {name for name in units.ids.to_pylist() if not re.fullmatch(r"[\d.-]{0,5}|.{0,3}", name)}
    tested = _tokens(" ".join([*real, *real_ids.to_pylist()])) - labelled
    lengths = set(map(len, labelled))
    tested = {token for token in tested if len(token) in lengths}
    for name, *others in kinds_of(shared).values():
        with open(shared[name], "rb") as file:
            head = file.read(READ_BYTES)
            file.seek(max(len(head), getsize(shared[name]) - READ_BYTES))
            text = (head + file.read()).decode(errors="replace")
        found = _tokens(" ".join([text, name, *others]))
        if len(named := found & labelled) >= 3 and not found & tested:
            raise ScriptRejected(
                f"SHARED holds {name}, which is about labelled units such as {min(named)!r} and about no test "
                "example. Let write_train give each part its own units' share of it"
            )


def _tokens(text: str) -> set[str]:
    """Return the words of a text, each also without its suffix and in its parts between underscores."""
    words = set(re.findall(r"[\w.-]+", text))
    return {part for word in words for part in (word, word.rpartition(".")[0], *word.split("_"))}


def check_names(test: Part, answers: pa.RecordBatch, form: SubmissionFormat, units: Units) -> None:
    """Refuse withheld units whose ids or file names give their labels away."""
    if not units.has("label"):
        return
    labels, own = units.labels, positions(answers[UNIT], units.ids)
    rows = np.unique(units.groups[own], return_index=True)[1]  # one of each group
    held, placed = labels.take(own[rows]), {source: target for target, source in test.links.items()}
    if len(rows) < 8 or pc.count_distinct(held).as_py() < 2:
        return
    changes = np.count_nonzero(np.diff(codes(labels.take(own[np.sort(rows)]))))
    counts = pc.value_counts(held).field("counts")
    if changes < len(counts) and pc.min(counts).as_py() >= 6:
        raise ScriptRejected(f"write_test's {SAMPLE} is sorted by label: keep the order of `ids`")
    firsts = np.unique(units.groups, return_index=True)[1]
    names = texts(placed.get(units.paths[unit], "") for unit in own[rows])
    ids = form.ids_of(answers).take(rows)
    pairs = zip(answers[UNIT].take(rows).to_pylist(), ids.to_pylist(), strict=True)
    # Where a row's id holds its unit's, all the units are evidence. A few new ids could follow by chance.
    is_kept = all(unit in row for unit, row in pairs)
    follows = follow_labels(units.ids.take(firsts), [labels.take(firsts)])
    follows = follows and (is_kept or (len(rows) >= 60 and follow_labels(ids, [held])))
    if follows or spells_out(names, held):
        raise ScriptRejected(
            f"the names of withheld units, such as {names[0].as_py() or ids[0].as_py()!r}, give their labels away. "
            "In write_test, give them new names in the order of `ids`, in the style of the real test data"
        )
