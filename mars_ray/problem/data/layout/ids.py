"""The ids that solutions see. They are the user's own, unless those would collide or give labels away."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mars_ray.problem.data.dataset import Dataset
from mars_ray.problem.data.layout.leaks import follow_labels, judged
from mars_ray.problem.data.read.cells import (
    Array,
    all_match,
    are_distinct,
    has_fractions,
    is_missing,
    numbers,
    positions,
    present,
    texts,
)
from mars_ray.problem.data.read.names import listed, words

REFERRING = {"id", "key", "ref", "parent", "child", "mother", "father", "manager", "referrer", "by", "of"}
REFERRING |= {"node", "source", "src", "target", "dst", "from", "to", "prev", "previous", "next"}
MAX_COLUMNS = 1000


def numbers_after(taken: pa.Array, count: int) -> pa.Array:
    """Return new ids that continue the numbers among these."""
    values = numbers(taken)
    fresh = texts(np.arange(count) + int(values[values < 10**15].max(initial=0)) + 1)
    is_padded = len(taken) and all_match(taken, r"^\d+$")
    return pc.utf8_lpad(fresh, pc.min(pc.utf8_length(taken)).as_py(), "0") if is_padded else fresh


def distinct_ids(train: pa.Array, test: pa.Array, name_files: bool) -> pa.Array:
    """Return an id for every row. Training rows get new ones where theirs collide, or are names like cat.1.jpg."""
    both = pa.concat_arrays([train, test])
    is_fine = not is_missing(train).any() and are_distinct(both)
    if is_fine and name_files and not all_match(train, r"^[0-9a-fA-F-]+(\.\w+)?$"):
        shapes = pc.replace_substring_regex(train, r"\d+", "", max_replacements=1)
        is_fine = pc.count_distinct(shapes).as_py() == 1
    return both if is_fine else pa.concat_arrays([numbers_after(both, len(train)), test])


def with_safe_ids(dataset: Dataset, split_column: str | None) -> tuple[Dataset, list[str]]:
    """Decide whether ids are shuffled. Wherever one changes, so does every cell that refers to it."""
    schema, train, test = dataset.schema, dataset.train, dataset.test
    is_made_up = schema.id_column not in train.fields
    shuffle = split_column != schema.id_column and bool(
        is_made_up or dataset.paths or follow_labels(dataset.ids.take(dataset.labelled), dataset.answers)
    )
    if is_made_up or (not shuffle and dataset.ids.equals(dataset.own_ids)):
        return dataset.amended(shuffle_ids=shuffle), []
    references = [c for c in schema.features[:MAX_COLUMNS] if holds_ids(dataset, c, train.sample[c])]
    cells = {c: as_view_ids(dataset, dataset.column(c), dataset.train_size) for c in references}
    key = dataset.digest()
    dataset = replace(
        dataset.amended(shuffle_ids=shuffle, references=references),
        train=train.with_columns(cells, key),
        test=test and test.with_columns({c: own[dataset.train_size :] for c, own in cells.items()}, key),
    )
    why = (
        "follow the labels, so the rows to predict swap theirs"
        if shuffle
        else "collide, so training rows get new ones"
    )
    named = [*references, *(column for side in schema.sides.values() for column in side.references)]
    note = f"The ids {why} in the search"
    note += f", also in {listed(list(dict.fromkeys(named)))}." if named else "."
    doubtful = [
        c
        for c in schema.features[:MAX_COLUMNS]
        if c not in references and holds_ids(dataset, c, train.sample[c], by_any_name=True)
    ]
    if doubtful:
        note += f" If {listed(doubtful, 5)} holds ids of other rows, end its name in _id."
    return dataset, [note] if named or doubtful else []


def rows_named(dataset: Dataset, cells: pa.Array, test_from: int) -> Array:
    """Return the row whose own id each cell holds, or -1. Cells from `test_from` on came with the test data."""
    ids, size = dataset.own_ids, dataset.train_size
    found = positions(cells, ids)
    if (found < 0).sum() > is_missing(cells).sum():  # a data frame writes 7 or 7.0 for 007
        ids, cells = (pc.replace_substring_regex(c, r"^0*(\d+)(\.0+)?$", r"\1") for c in (ids, cells))
        found = positions(cells, ids)
    if test_from < len(cells):
        test = positions(cells[test_from:], ids[size:])
        found = np.concatenate([found[:test_from], np.where(test < 0, found[test_from:], test + size)])
    return np.where(is_missing(cells), -1, found)


def as_view_ids(dataset: Dataset, cells: pa.Array, test_from: int) -> pa.Array:
    """Replace each of the user's ids in a column with the id that solutions see."""
    rows = rows_named(dataset, cells, test_from)
    return pc.coalesce(dataset.ids.take(pa.array(rows, mask=rows < 0)), cells)


def holds_ids(dataset: Dataset, name: str, column: pa.Array, by_any_name: bool = False) -> bool:
    """Whether a column refers to rows. Small numbers are ids by chance too, so then its name must say so."""
    cells = pc.unique(present(column[judged(len(column))]))
    cells = cells.filter(pc.invert(pc.is_in(cells, pa.array(["-1", "0", "-1.0", "0.0"]))))
    if len(cells) < 3 or dataset.schema.id_column not in dataset.train.fields:
        return False
    values, ids = numbers(cells), numbers(dataset.own_ids[judged(len(dataset.ids))])
    is_named, is_number = bool(REFERRING & set(words(name))), np.isfinite(values).all()
    if is_number != np.isfinite(ids).all():
        return False
    if is_number:
        is_unlikely = values.min() >= max(1000, len(dataset.ids)) and not has_fractions(values)
        is_wide = np.ptp(values) > np.ptp(ids) / 4  # the shops 1 to 10 are not the customers 1 to 10
        if not is_wide or not (is_named or is_unlikely or by_any_name):
            return False
    is_id = rows_named(dataset, cells, len(cells)) >= 0
    return bool(is_id.mean() > 0.9 or (is_named and is_id.sum() > min(len(dataset.ids), len(cells)) / 2))
