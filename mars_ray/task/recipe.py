"""Recognising a layout: which files hold which rows, and which columns are ids and targets."""

from collections import Counter
from collections.abc import Sequence

import pyarrow.compute as pc
from pydantic import BaseModel, ConfigDict

from mars_ray.errors import InputError
from mars_ray.task.combine import canonical
from mars_ray.task.dialect import MISSING, all_match, present
from mars_ray.task.files import MADE, PART_WORDS, Files, Part, part_of, words
from mars_ray.task.formats import SUFFIX
from mars_ray.task.tables import Table, find, fold

LABEL_WORDS = {"label", "labels", "target", "targets", "y", "answers", "solution", "truth"}
FOLD_NAMES = {"fold", "folds", "kfold", "cvfold", "foldid"}
PART_NAMES = {"split", "set", "subset", "partition", "part", "usage"}
FLAG_NAMES = {"isvalid", "isval", "isvalidation", "validation"}
TEST_FOLDER = "the test folder"
MAX_TABLES_IN_FOLDER = 30  # more than this are one file per row, not tables


class UnknownLayout(Exception):
    """The data may be fine, but no built-in layout fits it."""


class NoTarget(InputError):
    """No table holds the answers. Other files, such as masks, may."""


class Sources(BaseModel):
    """The tables that hold the rows. With no training table, folders name the classes."""

    model_config = ConfigDict(frozen=True)

    train: str | None = None
    labels: str | None = None
    validation: str | None = None
    test: str | None = None
    sample: str | None = None
    others: list[str] = []


class Side(BaseModel):
    """Another table that solutions get."""

    model_config = ConfigDict(frozen=True)

    sources: list[str]
    columns: list[str]
    by_id: bool
    withheld: list[str] = []


class Recipe(BaseModel):
    """All that was inferred about the files. It is saved, so a later release reads the same rows."""

    model_config = ConfigDict(frozen=True)

    sources: Sources
    id_column: str  # made up where the data has none
    keys: list[str]  # the columns that name a row in the user's submission
    targets: list[str]
    per_class: dict[str, str] = {}  # class -> its column in the submission
    fold_column: str | None = None
    row_numbers: list[str] = []  # columns that only count rows, which would mark the validation rows
    fresh_ids: bool = False  # the training rows' own ids cannot be shown
    file_columns: dict[str, str] = {}  # column of paths in a view -> the column that names the files
    sides: dict[str, Side] = {}  # by name in a view
    shared: list[str] = []  # files that every view gets


def stem(name: str) -> str:
    return SUFFIX.sub("", name.rpartition("/")[2])


def listed(names: Sequence[str], limit: int = 12) -> str:
    more = f" and {len(names) - limit:,} more" if len(names) > limit else ""
    return ", ".join(repr(name[:60]) for name in names[:limit]) + more


def find_sources(files: Files) -> Sources:
    tables = [name for name in files.names if SUFFIX.search(name)]
    if files.made:
        tables = [name for name in tables if name.rpartition("/")[0] == MADE]
    crowd = Counter(name.rpartition("/")[0] for name in tables)
    tables = [name for name in tables if crowd[name.rpartition("/")[0]] <= MAX_TABLES_IN_FOLDER]
    if len(tables) > 10 * MAX_TABLES_IN_FOLDER:
        tables = [name for name in tables if "/" not in name]
    tables.sort(key=lambda name: (name.count("/"), not name.lower().endswith(".csv"), name))

    samples = [name for name in tables if "submission" in stem(name).lower()]
    samples.sort(key=lambda name: "sample" not in stem(name).lower())
    labels = [name for name in tables if LABEL_WORDS & set(words(stem(name))) and name not in samples]
    rest = [name for name in tables if name not in samples and name not in labels]

    def pick(part: Part, names: list[str]) -> str | None:
        names = [name for name in names if part_of(name) == part]
        plain = {*PART_WORDS, "x", "data", "features", "set", "values"}
        names = [name for name in names if set(words(stem(name))) <= plain] or names
        if len({stem(name).lower() for name in names}) > 1:
            raise UnknownLayout(f"several tables could hold the {part} rows: {listed(names)}")
        return next(iter(names), None)

    train, validation, test = pick("train", rest), pick("validation", rest), pick("test", rest)
    label_table = pick("train", labels) or next((name for name in labels if not part_of(name)), None)
    unnamed = [name for name in rest if not part_of(name)]
    unnamed = [name for name in unnamed if not name.lower().endswith(".json")] or unnamed
    if not train and len(unnamed) == 1:
        train = unnamed[0]
    if not train and len(tables) == 1 and not samples:
        train, validation, test, label_table = tables[0], None, None, None
    if not train:
        train, label_table = label_table, None
    used = {stem(name).lower() for name in (train, validation, test, label_table) if name}
    return Sources(
        train=train,
        labels=label_table,
        validation=validation,
        test=test,
        sample=next(iter(samples), None),
        others=[name for name in rest if stem(name).lower() not in used],
    )


def find_fold_column(train: Table, test: Table | None) -> str | None:
    for column in train.columns:
        name = fold(column)
        if name not in FOLD_NAMES | PART_NAMES | FLAG_NAMES:
            continue
        values = {value.lower() for value in pc.unique(train.column(column)).to_pylist()}
        if name in PART_NAMES and values <= set(PART_WORDS):
            return column
        if test and column in test.columns:
            continue
        if name in FOLD_NAMES and 2 <= len(values) <= 21:
            return column
        if name in FLAG_NAMES and set(map(canonical, values)) == {"0", "1"}:
            return column
    return None


def find_columns(
    train: Table, test: Table | None, sample: Table | None, target: str | list[str] | None, sources: Sources
) -> Recipe:
    fold_column = find_fold_column(train, test)
    names = [target] if isinstance(target, str) else target or []
    asked = list(dict.fromkeys(_required(name, train) for name in names))
    known = filled_columns(train, test) if test else set()
    per_class: dict[str, str] = {}
    if sample:
        keys = _keys(sample, train, test, asked)
        outputs = [column for column in sample.columns if column not in keys]
        spare = [c for c in train.columns if c not in known and c not in keys and c != fold_column]
        targets, per_class = _targets_for(outputs, asked, spare, train, sample, test)
        own = [key for key in keys if len(keys) == 1 or _is_unique(key, train, test)] or _own_id(
            train, test, targets
        )
    else:
        spare = [column for column in train.columns if column not in known and column != fold_column]
        targets = asked or _only_target(spare, train, has_test=test is not None)
        own = keys = _own_id(train, test, targets)
    made_up = next(name for name in ("id", "row_id", "row_number", "mars_id") if not train.find(name))
    id_column = own[0] if own else made_up
    if lacking := [key for key in keys if key != id_column and key not in train.columns]:
        raise UnknownLayout(f"the submission is keyed by {listed(lacking)}, which {train.name} lacks")
    return Recipe(
        sources=sources,
        id_column=id_column,
        row_numbers=[
            c for c in train.columns if c not in (id_column, *keys, *targets) and _counts_rows(train, c)
        ],
        keys=keys,
        targets=targets,
        per_class=per_class,
        fold_column=None if fold_column in targets else fold_column,
    )


def filled_columns(train: Table, test: Table) -> set[str]:
    """A test table may carry the target, or what is known only afterwards, as an empty column."""

    def is_blanked(column: str) -> bool:
        if test.head[column][0].as_py().strip() not in MISSING or column not in train.columns:
            return False
        return len(present(train.head[column])) > len(train.head) / 2 and not len(
            present(test.column(column))
        )

    return {column for column in test.columns if not is_blanked(column)}


def _counts_rows(table: Table, column: str) -> bool:
    if not words(column) or not set(words(column)) <= {
        "unnamed",
        "index",
        "row",
        "id",
        "number",
        "no",
        "level",
    }:
        return False
    cells = table.head[column]
    return all_match(cells, r"^\d+$") and pc.count_distinct(cells).as_py() == len(cells)


def _is_unique(column: str, *tables: Table | None) -> bool:
    having = [table for table in tables if table and column in table.columns]
    return all(pc.count_distinct(table.column(column)).as_py() == table.rows for table in having)


def _required(name: str, train: Table) -> str:
    if not (column := train.find(name)):
        raise InputError(f"task.target: {train.name} has no column {name!r}. It has {listed(train.columns)}")
    return column


def _keys(sample: Table, train: Table, test: Table | None, asked: list[str]) -> list[str]:
    columns = sample.columns
    if len(columns) == 1:
        return []
    if test and (shared := [c for c in columns if c in test.columns and c not in asked]):
        shared = [column for column in shared if len(present(test.head[column]))]
        if shared:
            return shared if len(shared) < len(columns) else shared[:1]
    first = columns[0]
    is_output = first in asked or pc.count_distinct(sample.head[first]).as_py() == 1 < sample.rows
    is_output |= bool(test) and first in train.columns and not _is_unique(first, train)
    return [] if is_output else [first]


def _targets_for(
    outputs: list[str], asked: list[str], spare: list[str], train: Table, sample: Table, test: Table | None
) -> tuple[list[str], dict[str, str]]:
    if all(column in train.columns for column in outputs) and set(asked) in (set(), set(outputs)):
        return outputs, {}
    if len(outputs) > 1:
        for column in asked or spare[:50]:
            classes = pc.unique(present(train.column(column)))
            if len(classes) <= len(outputs) and (matched := _match_classes(classes.to_pylist(), outputs)):
                return [column], matched
    if asked and len(asked) == len(outputs) and not set(outputs) & set(train.columns):
        return asked, {}
    if asked:
        raise InputError(f"task.target is {listed(asked)}, but {sample.name} asks for {listed(outputs)}")
    if not spare:
        raise NoTarget(f"{train.name} has no target column: {sample.name} asks for {listed(outputs)}")
    if len(outputs) == 1 and (test or len(spare) == 1):
        return _only_target(spare, train, has_test=True), {}
    raise UnknownLayout(f"{train.name} has no column for {listed(outputs)} of {sample.name}")


def _match_classes(classes: list[str], outputs: list[str]) -> dict[str, str]:
    """Columns are named for their class, perhaps after one prefix such as `class_`."""
    first = outputs[0]
    for cut in range(len(first)):
        if not all(output.startswith(first[:cut]) for output in outputs):
            break
        named = {fold(canonical(output[cut:])): output for output in outputs}
        by_output = {named.get(fold(canonical(name))): name for name in classes}
        if None not in by_output and len(by_output) == len(classes):
            return {by_output.get(output, output[cut:]): output for output in outputs}
    return {}


def _only_target(spare: list[str], train: Table, has_test: bool) -> list[str]:
    if has_test and len(spare) == 1:
        return spare
    if (
        len(named := [column for column in spare or train.columns if fold(column) in ("target", "label")])
        == 1
    ):
        return named
    which = (
        f"could be any of {listed(spare)}" if spare else "is not clear, since the test table has every column"
    )
    raise InputError(f"the target in {train.name} {which}: set task.target=COLUMN")


def _own_id(train: Table, test: Table | None, targets: list[str]) -> list[str]:
    columns = [column for column in (test or train).columns if column not in targets]
    if column := find("id", columns):
        return [column]
    named = [c for c in columns[:1] if c == "Unnamed: 0" or words(c)[-1:] in (["id"], ["index"], ["key"])]
    # A table that lists files may have no other column.
    named = named or (columns if test and len(columns) == 1 and test.name == TEST_FOLDER else [])
    return [column for column in named if _is_unique(column, train, test)]
