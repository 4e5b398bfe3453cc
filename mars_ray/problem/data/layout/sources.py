"""Which tables hold the training, validation and test rows, the labels and the sample submission."""

import os
from collections import Counter

from mars_ray.problem.data.layout.recipe import Sources, UnknownLayout
from mars_ray.problem.data.read.files import MADE, DataFiles
from mars_ray.problem.data.read.names import PART_WORDS, SUFFIX, Part, listed, part_of, stem, words

LABEL_WORDS = {"label", "labels", "target", "targets", "y", "answers", "solution", "truth"}
MAX_TABLES_IN_FOLDER = 30  # more than this are one file per row, not tables


def is_submission(name: str) -> bool:
    return "submission" in stem(name).lower()


def find_sources(files: DataFiles) -> Sources:
    tables = [name for name in files.names if SUFFIX.search(name)]
    if files.made:
        tables = [name for name in tables if name.rpartition("/")[0] == MADE]
    crowd = Counter(name.rpartition("/")[0] for name in tables)
    tables = [name for name in tables if crowd[name.rpartition("/")[0]] <= MAX_TABLES_IN_FOLDER]
    if len(tables) > 10 * MAX_TABLES_IN_FOLDER:
        tables = [name for name in tables if "/" not in name]
    tables.sort(key=lambda name: (name.count("/"), not name.lower().endswith(".csv"), name))

    samples = [name for name in tables if is_submission(name)]
    samples.sort(key=lambda name: "sample" not in stem(name).lower())
    labels = [name for name in tables if LABEL_WORDS & set(words(stem(name))) and name not in samples]
    rest = [name for name in tables if name not in samples and name not in labels]

    def pick(part: Part, names: list[str]) -> str | None:
        names = [name for name in names if part_of(name) == part]
        plain = {*PART_WORDS, "x", "data", "features", "set", "values"}
        names = [name for name in names if set(words(stem(name))) <= plain] or names
        if len({stem(name).lower() for name in names}) > 1 or _are_rivals(files, names[:2]):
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


def _are_rivals(files: DataFiles, names: list[str]) -> bool:
    """Whether two different tables have one name and depth, such as 2023/train.csv and 2024/train.csv."""
    places = {(name.count("/"), os.path.basename(name)) for name in names}
    return len(places) == 1 and len({os.path.getsize(files.path(name)) for name in names}) > 1
