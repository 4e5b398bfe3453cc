"""Which tables hold the training, validation and test rows, the labels and the sample submission."""

import os
from collections import Counter
from dataclasses import dataclass

from mars_ray.errors import UnknownLayout
from mars_ray.problem.data.goal import named_target
from mars_ray.problem.data.read.files import MADE, DataFiles
from mars_ray.problem.data.read.formats import NotATable
from mars_ray.problem.data.read.names import PART_WORDS, SUFFIX, Part, listed, name_key, part_of, stem, words
from mars_ray.problem.data.read.tables import Table, open_table

LABEL_WORDS = {"label", "labels", "target", "targets", "y", "answers", "solution", "truth"}
PLAIN_WORDS = {*PART_WORDS, "x", "data", "features", "set", "values"}  # a name of these says what a table is
MAX_TABLES_IN_FOLDER = 30  # more than this are one file per row, not tables


@dataclass(frozen=True)
class Sources:
    """The user's tables, by role. With no training table, folders name the classes."""

    train: Table | None
    labels: Table | None
    validation: Table | None
    test: Table | None
    sample: Table | None
    others: list[str]

    @property
    def main(self) -> dict[str, Table]:
        return {role: table for role, table in vars(self).items() if isinstance(table, Table)}


def is_submission(name: str) -> bool:
    return "submission" in stem(name).lower()


def find_sources(files: DataFiles, targets: list[str], goal: str) -> Sources:
    """Give each table its role: by its name where that is plain, such as train.csv, or else by its columns."""
    names = table_names(files)

    def table(name: str) -> Table:
        try:
            return open_table(files, name)
        except NotATable as error:
            raise UnknownLayout(str(error)) from None

    def columns(name: str) -> set[str]:
        try:
            return set(map(name_key, open_table(files, name).columns))
        except NotATable:
            return set()

    def one(part: Part, among: list[str]) -> str | None:
        among = [name for name in among if name.count("/") == among[0].count("/")]
        if len({(stem(name).lower(), os.path.getsize(files.path(name))) for name in among}) > 1:
            raise UnknownLayout(
                f"several tables could hold the {part} rows: {listed(among)}. Name the one {part}.csv"
            )
        return next(iter(among), None)

    def plain(part: Part) -> list[str]:
        return [name for name in rest if part_of(name) == part and set(words(stem(name))) <= PLAIN_WORDS]

    samples = sorted((name for name in names if is_submission(name)), key=lambda n: "sample" not in n.lower())
    # submissions.csv may be a log of events.
    samples = [name for name in samples if "submissions" not in name.lower() or "sample" in name.lower()]
    labels = [name for name in names if LABEL_WORDS & set(words(stem(name))) and name not in samples]
    rest = [name for name in names if name not in samples and name not in labels]
    label_table = one("train", [n for n in labels if part_of(n) == "train"])
    label_table = label_table or next((name for name in labels if not part_of(name)), None)
    unnamed = [name for name in rest if not part_of(name)]
    unnamed = [name for name in unnamed if not name.lower().endswith(".json")] or unnamed
    if len(names) == 1 and not samples:
        return Sources(table(names[0]), None, None, None, None, [])

    asked = targets or (table(samples[0]).columns[1:] if samples else [])
    if not (train := one("train", plain("train"))):
        candidates = [name for name in rest if name not in plain("test") + plain("validation")]
        if not asked and len(candidates) > 1:
            known = dict.fromkeys(c for name in candidates if columns(name) for c in table(name).columns)
            asked = list(filter(None, [named_target(goal, list(known))]))
        having = [name for name in candidates if asked and set(map(name_key, asked)) <= columns(name)]
        for choice in (having, [] if having else candidates):
            train = train or one("train", [name for name in choice if part_of(name) == "train"])
        having = [name for name in having if not part_of(name)] or having
        keyed = [name for name in having if _has_unique_key(table(name))]
        train = train or one("train", keyed or having) or (unnamed[0] if len(unnamed) == 1 else None)
    if train and label_table:
        shared = [c for c in table(label_table).columns if name_key(c) in columns(train)]
        if asked and set(map(name_key, asked)) <= columns(train) - set(map(name_key, shared)):
            rest, label_table = [*rest, label_table], None  # such as record labels, or sales targets
        elif shared and not part_of(train) and not _has_unique_key(table(train), shared[0]):
            train = None  # it is a log of the labelled entities' events
    if not train:
        train, label_table = label_table, None
    if not train and len(unnamed) > 1 and not any("/" in name for name in files.names):
        raise UnknownLayout(f"any of {listed(unnamed)} could hold the examples: set task.target")

    def like_train(part: Part | None) -> list[str]:
        """The tables of a part whose columns are the training table's, but for a few."""
        own = columns(train) if train else set()
        others = [name for name in rest if part_of(name) == part and name != train]
        if part is None:  # new_customers.csv
            lacking = set(map(name_key, asked))
            return [name for name in others if lacking and lacking < own and columns(name) == own - lacking]
        return [name for name in others if not own or len(own & columns(name)) > len(columns(name)) / 2]

    validation = one("validation", plain("validation") or like_train("validation"))
    test = one("test", plain("test") or like_train("test") or like_train(None)[:2])
    sample = samples[0] if samples else None
    roles = {"train": train, "labels": label_table, "validation": validation, "test": test, "sample": sample}
    used = {stem(name).lower() for name in roles.values() if name}
    tables = {role: table(name) if name else None for role, name in roles.items()}
    return Sources(**tables, others=[name for name in rest if stem(name).lower() not in used])


def table_names(files: DataFiles) -> list[str]:
    """List the tables, nearest the top first. Of one table in several formats, CSV is taken."""
    names = [name for name in files.names if SUFFIX.search(name)]
    if files.made:
        names = [name for name in names if name.rpartition("/")[0] == MADE]
    crowd = Counter(name.rpartition("/")[0] for name in names)
    names = [name for name in names if crowd[name.rpartition("/")[0]] <= MAX_TABLES_IN_FOLDER]
    if len(names) > 10 * MAX_TABLES_IN_FOLDER:
        names = [name for name in names if "/" not in name]
    names.sort(key=lambda name: (name.count("/"), not name.lower().endswith(".csv"), name))
    first = {SUFFIX.sub("", name): name for name in reversed(names)}
    return [name for name in names if first[SUFFIX.sub("", name)] == name]


def _has_unique_key(table: Table, column: str | None = None) -> bool:
    return table.is_unique(table.find(column or table.columns[0]) or "")
