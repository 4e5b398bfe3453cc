"""Which columns are ids, targets and folds."""

import re

import pyarrow.compute as pc

from mars_ray.errors import InputError, UnknownLayout
from mars_ray.problem.data.dataset import Schema
from mars_ray.problem.data.goal import asks_for_forecast, named_target
from mars_ray.problem.data.read.cells import MISSING, all_match, present, row_codes
from mars_ray.problem.data.read.dates import time_columns
from mars_ray.problem.data.read.names import PART_WORDS, find_name, listed, name_key, words
from mars_ray.problem.data.read.tables import Table
from mars_ray.problem.data.reproduce import canonical
from mars_ray.settings import TaskSettings

FOLD_NAMES = {"fold", "folds", "kfold", "cvfold", "foldid"}
PART_NAMES = {"split", "set", "subset", "partition", "part", "usage"}
FLAG_NAMES = {"isvalid", "isval", "isvalidation", "validation"}
COUNTER_WORDS = {"unnamed", "index", "row", "id", "number", "no", "level", "serial"}
TEST_FOLDER = "the test folder"


def find_fold_column(train: Table, test: Table | None) -> str | None:
    for column in train.columns:
        name = name_key(column)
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
    train: Table, test: Table | None, sample: Table | None, settings: TaskSettings, goal: str
) -> Schema:
    fold_column = find_fold_column(train, test)
    asked = list(dict.fromkeys(require_column(train, name, "task.target") for name in settings.targets))
    filled = _filled_columns(test) if test else set()
    # A test table may carry the target as an empty column, but also a feature that is mostly empty.
    blank = [c for c in test.columns if c not in filled] if test else []
    known = filled | {c for c in blank if c in train.fields and _is_sparse(train, c)}
    candidates = [column for column in train.columns if column not in known and column != fold_column]
    per_class: dict[str, str] = {}
    if sample:
        keys = _keys(sample, train, test, asked)
        outputs = [column for column in sample.columns if column not in keys]
        candidates = [column for column in candidates if column not in keys]
        targets, per_class = _targets_for(outputs, asked, candidates, train, sample, test)
        own = [key for key in keys if len(keys) == 1 or _is_unique(key, train, test)]
        own = own or _own_id(train, test, targets)
        filled = filled if test else set(keys)
    else:
        targets = asked or _only_target(candidates, train, test is not None, goal, settings.horizon)
        own = keys = _own_id(train, test, targets)
    if own and (entity := _entity_keys(own[0], train, targets, settings)):
        own = []
        if not sample:
            keys = [key for key in entity if not test or key in test.fields]
    made_up = next(name for name in ("id", "row_id", "row_number", "mars_id") if not train.find(name))
    id_column = own[0] if own else made_up
    if lacking := [key for key in keys if key != id_column and key not in train.columns]:
        raise UnknownLayout(f"the submission is keyed by {listed(lacking)}, which {train.name} lacks")
    columns = [c for c in train.columns if c not in (id_column, fold_column, *targets)]
    columns = [c for c in columns if c in keys or not _counts_rows(train, c)]
    features = [c for c in columns if c in filled or c in keys or not (test or sample)]
    return Schema(
        id_column=id_column,
        keys=keys,
        targets=targets,
        per_class=per_class,
        fold_column=None if fold_column in targets else fold_column,
        features=features,
        train_only=[c for c in columns if c not in set(features)] if len(features) < len(columns) else [],
    )


def require_column(table: Table, name: str, setting: str) -> str:
    if not (column := table.find(name)):
        raise InputError(f"{setting}: {table.name} has no column {name!r}. It has {listed(table.columns)}")
    return column


def _entity_keys(column: str, train: Table, targets: list[str], settings: TaskSettings) -> list[str]:
    """Return the columns that name a row, where the id names a series or a group instead."""
    if column not in train.fields or pc.count_distinct(train.sample[column]).as_py() > len(train.sample) / 2:
        return []
    series = [require_column(train, name, "task.series") for name in settings.series or [column]]
    for time in time_columns(train.head, [c for c in train.columns if c not in (column, *targets)]):
        if row_codes(map(train.column, [*series, time]), train.rows).max() + 1 == train.rows:
            return [c for c in train.columns if c in (*series, time)]
    return [column] if settings.split_column and train.find(settings.split_column) == column else []


def _filled_columns(test: Table) -> set[str]:
    return {
        column
        for column in test.columns
        if test.head[column][0].as_py().strip() not in MISSING or len(present(test.column(column)))
    }


def _is_sparse(table: Table, column: str) -> bool:
    return len(present(table.head[column])) <= len(table.head) / 2


def _counts_rows(table: Table, column: str) -> bool:
    own = set(words(re.sub(r"(?i)^s[lr]?\W*(?=no\b)", "", column)))  # as in S.No and Sr. No.
    if not own or not own <= COUNTER_WORDS or not all_match(table.head[column], r"^\d+$"):
        return False
    return column == "Unnamed: 0" or pc.count_distinct(table.head[column]).as_py() == len(table.head)


def _is_unique(column: str, *tables: Table | None) -> bool:
    return all(table.is_unique(column) for table in tables if table and column in table.fields)


def _keys(sample: Table, train: Table, test: Table | None, asked: list[str]) -> list[str]:
    """Return the sample submission's columns that name a row."""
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
    outputs: list[str],
    asked: list[str],
    candidates: list[str],
    train: Table,
    sample: Table,
    test: Table | None,
) -> tuple[list[str], dict[str, str]]:
    """Return the targets behind the sample's output columns and, if those are classes, each class's column."""
    if all(column in train.columns for column in outputs) and set(asked) in (set(), set(outputs)):
        return outputs, {}
    if len(outputs) > 1:
        for column in asked or candidates[:50]:
            classes = pc.unique(present(train.column(column)))
            if len(classes) <= len(outputs) and (matched := _match_classes(classes.to_pylist(), outputs)):
                return [column], matched
    if asked and len(asked) == len(outputs) and not set(outputs) & set(train.columns):
        return asked, {}
    if asked:
        raise InputError(f"task.target is {listed(asked)}, but {sample.name} asks for {listed(outputs)}")
    if len(outputs) == 1 and candidates and (test or len(candidates) == 1):
        return _only_target(candidates, train, True, ""), {}
    raise UnknownLayout(f"{train.name} has no target column: {sample.name} asks for {listed(outputs)}")


def _match_classes(classes: list[str], outputs: list[str]) -> dict[str, str]:
    """Map each class to the output column that is named for it, perhaps after a prefix such as `class_`."""
    first = outputs[0]
    for cut in range(len(first)):
        if not all(output.startswith(first[:cut]) for output in outputs):
            break
        named = {name_key(canonical(output[cut:])): output for output in outputs}
        exact = {output[cut:]: output for output in outputs}
        by_output = {exact.get(name) or named.get(name_key(canonical(name))): name for name in classes}
        if None not in by_output and len(by_output) == len(classes):
            return {by_output.get(output, output[cut:]): output for output in outputs}
    return {}


def _only_target(
    candidates: list[str], train: Table, has_test: bool, goal: str, horizon: int | None = None
) -> list[str]:
    """Return the one column that the test rows lack, that the description asks for, or whose name says so."""
    keys = {*_own_id(train, None, []), *time_columns(train.head, candidates[:100])}
    rest = [column for column in candidates if column not in keys]
    named = [column for column in candidates or train.columns if name_key(column) in ("target", "label")]
    described = named_target(goal, rest if candidates else train.columns)
    told = [described] if described else []
    is_forecast = horizon or asks_for_forecast(goal)
    amounts = [c for c in rest if is_forecast and words(c)[-1:] != ["id"]]
    amounts = [c for c in amounts if all_match(present(train.head[c]), r"^\PL*$")]
    for found in (candidates if has_test else [], named, told, rest, amounts):
        if len(found) == 1:
            return found
    which = (
        f"could be any of {listed(candidates)}"
        if candidates
        else "is not clear, since the test table has every column"
    )
    fault = UnknownLayout if has_test else InputError  # of one table, only the user can say
    raise fault(f"the target in {train.name} {which}: set task.target=COLUMN")


def _own_id(train: Table, test: Table | None, targets: list[str]) -> list[str]:
    """Return the user's id column, in a list that is empty where there is none."""
    columns = [column for column in (test or train).columns if column not in targets]
    if column := find_name("id", columns):
        return [column]
    named = [c for c in columns[:1] if c == "Unnamed: 0" or words(c)[-1:] in (["id"], ["index"], ["key"])]
    # A table that lists files may have no other column.
    named = named or (columns if test and len(columns) == 1 and test.name == TEST_FOLDER else [])
    return [column for column in named if _is_unique(column, train, test)]
