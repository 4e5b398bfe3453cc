"""The labelled units that a layout script lists, and their partition."""

import os
from dataclasses import replace
from itertools import product

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mars_ray.errors import InputError, ScriptRejected
from mars_ray.problem.data.copies import find_copies
from mars_ray.problem.data.dataset import Dataset, Schema
from mars_ray.problem.data.layout.assemble import require_unique
from mars_ray.problem.data.layout.file_index import FileIndex
from mars_ray.problem.data.layout.leaks import follow_labels
from mars_ray.problem.data.partition import NEVER, SEALED_SHARE, Partition
from mars_ray.problem.data.read.cells import Array, codes, texts, to_numpy
from mars_ray.problem.data.read.files import DataFiles
from mars_ray.problem.data.read.names import listed
from mars_ray.problem.data.read.tables import cached_table
from mars_ray.problem.data.score.submission import SubmissionFormat
from mars_ray.problem.data.split import MAX_SEALED_ROWS, choose_rows
from mars_ray.problem.facts import Decisions
from mars_ray.settings import Split, TaskSettings

FEWEST_TO_SEAL = 6  # groups. A unit may hold many rows, so a few say more than a few rows would.


class Units:
    """A dataset with a row for each unit, so that the rules for withholding rows hold for units."""

    def __init__(self, listing: pa.RecordBatch, files: DataFiles, key: object) -> None:
        """`key` names the listing. Raises ScriptRejected."""
        self.ids, self._listing, self._files = listing["id"], listing, files
        self.paths: list[str] = listing["file"].to_pylist()
        folders = self._check()
        contents = pc.if_else(pc.equal(listing["content"], ""), self.ids, listing["content"])
        self.contents, self.labels = contents, listing["label"]
        columns = dict(zip(listing.schema.names, listing.columns, strict=True)) | {"content": contents}
        schema = Schema(id_column="id", keys=[], targets=["label"], features=["content"], folders=folders)
        table = cached_table(files.scratch / "tables", "units", key, lambda: iter([pa.record_batch(columns)]))
        dataset = Dataset(files, schema, table, None, self.ids, self.ids, {"label": listing["label"]})
        self.dataset = replace(dataset, paths={"file": self.paths})
        copies = [find_copies(dataset, ())] if self.has("content") else []
        if self.has("file"):
            copies.append(find_copies(self.dataset, ()))
        named = pc.if_else(pc.equal(listing["group"], ""), None, listing["group"]).dictionary_encode().indices
        given = to_numpy(pc.coalesce(named.cast(pa.int64()), np.arange(len(listing)) + len(listing)))
        self.groups = _joined([given, *(own for own in copies if own is not None)])
        labels = codes(listing["label"])
        self.classes = labels if 0 < labels.max() < len(labels) / 2 else None

    def has(self, field: str) -> bool:
        return bool(pc.max(self._listing[field]).as_py())

    def _check(self) -> list[str]:
        """Check the listing, and return those of the units' files that are folders."""
        listing, paths = self._listing, list(filter(None, self.paths))
        if len(listing) < 2 or pc.equal(self.ids, "").true_count:
            raise ScriptRejected("units must give at least two units, each with an id")
        if odd := set(pc.unique(listing["split"]).to_pylist()) - {"", "train", "validation"}:
            raise ScriptRejected(f"a unit's split is train, validation or nothing, and not {min(odd)!r}")
        index = FileIndex(self._files, ())
        if lost := [path for path in paths if path not in index.known and path not in index.folders]:
            raise ScriptRejected(f"units names files that are not in the data: {listed(lost, 3)}")
        try:
            require_unique(self.ids, "units", "id")
        except InputError as error:
            raise ScriptRejected(str(error)) from None
        if len(set(paths)) < len(paths):
            raise ScriptRejected(
                "several units name one file. Make them one unit, or give a group and no file"
            )
        return sorted(index.folders.intersection(paths))

    @property
    def file_times_follow_labels(self) -> bool:
        """Whether a link would give the label away, by its times or its inode, as where files were saved by class."""
        rows = np.flatnonzero(self.paths)
        if not self.has("label") or len(rows) < 20:
            return False
        stats = [os.stat(self._files.path(self.paths[row])) for row in rows]
        labels = [self._listing["label"].take(rows)]
        stamps = ([each.st_mtime_ns for each in stats], [each.st_ino for each in stats])
        return any(len(set(own)) > 1 and follow_labels(texts(map(str, own)), labels) for own in stamps)

    def kind_of_split(self, settings: TaskSettings) -> Split:
        split: Split
        if settings.split:
            split = settings.split
        elif settings.horizon or self.has("time"):
            split = "time"
        elif self.has("group"):
            split = "group"
        else:
            split = "random" if self.classes is None else "stratified"
        if settings.split_column and split not in ("time", "group"):
            raise ScriptRejected(
                f"each unit needs its group or time, from the column {settings.split_column!r}"
            )
        if split in ("time", "group") and not self.has(split):
            raise ScriptRejected(f"the user asks for a split by {split}, so each unit needs its {split}")
        return split

    def partition(self, settings: TaskSettings, horizon: int | None, known: Array | None = None) -> Partition:
        """Withhold units as rows are withheld. Raises ScriptRejected."""
        split, marks = self.kind_of_split(settings), to_numpy(self._listing["split"])
        is_supplied = bool((marks == "validation").any()) and not (settings.split or settings.split_column)
        groups = self.groups
        if self.has("group") and split not in ("group", "time") and not is_supplied:
            groups = np.arange(
                len(self.ids)
            )  # the user has asked for a split that ignores the script's groups
        if is_supplied and self.has("group"):
            named = to_numpy(self._listing["group"])
            if both := set(named[marks == "validation"]) & set(named[marks != "validation"]) - {""}:
                raise ScriptRejected(f"the group {min(both)!r} has units for validation and for training")
        is_free = np.full(len(marks), True)
        if not is_supplied and "validation" not in marks:
            is_free = ~np.isin(groups, groups[marks == "train"])
        if is_free.sum() < 2:
            raise ScriptRejected("fewer than two units may be withheld: give `split` only where it is needed")
        parts = texts(np.where(marks == "validation", "validation", "train").tolist())
        labels = texts(np.zeros(len(marks), int) if self.classes is None else self.classes)
        dataset = replace(
            self.dataset.amended(fold_column="split" if is_supplied else None),
            train=self.dataset.train.with_columns({"group": texts(groups), "split": parts}, split),
            targets={"label": pc.if_else(is_free, labels, None)},
        )
        known = None if known is None else known[is_free]
        own = _choose(settings, dataset, split, horizon, codes(pa.array(groups[is_free])), is_supplied, known)
        folds, units = np.full(len(marks), NEVER), groups.copy()
        folds[is_free], eras = own.folds, None
        if own.eras is not None:
            eras = np.full(len(marks), NEVER)
            eras[is_free], units[is_free] = own.eras, own.units
        return replace(own, folds=folds, units=units, eras=eras)


def _choose(
    settings: TaskSettings,
    dataset: Dataset,
    split: Split,
    horizon: int | None,
    groups: Array,
    is_supplied: bool,
    known: Array | None,
) -> Partition:
    """Try for the fullest partition first: with sealed units, and with both of two classes on every side."""
    column = split if split in ("time", "group") else None
    decisions = Decisions(metric="", higher_is_better=True, split=split, split_column=column, horizon=horizon)
    classes = pc.unique(dataset.answers[0]).to_pylist()
    forms = [SubmissionFormat(kind="label", id_column="id", outputs=["label"], classes=classes)]
    if len(classes) == 2:
        forms.insert(0, forms[0].model_copy(update={"kind": "probability", "metric": "roc_auc"}))
    shares, count = [settings.sealed_share], int(groups.max()) + 1
    if settings.sealed_share is None and split != "time" and not is_supplied:
        shares = [min(SEALED_SHARE, MAX_SEALED_ROWS / count), 0] if count >= FEWEST_TO_SEAL else [0]
    copies = groups if count < len(groups) else None
    for share, form in product(shares, forms):
        own = settings.model_copy(update={"sealed_share": share})
        try:
            return choose_rows(own, dataset, decisions, form, copies=copies, known=known)
        except ValueError as error:
            fault = error
    raise ScriptRejected(f"these units cannot be split: {fault}")


def _joined(groupings: list[Array]) -> Array:
    """Number the units so that any two that share a number in one of the groupings share one here."""
    if not groupings[1:]:
        return codes(pa.array(groupings[0]))
    from scipy.sparse import coo_array, csgraph  # late: it takes 0.2 s

    count = len(groupings[0])
    firsts = [np.unique(own, return_index=True, return_inverse=True)[1:] for own in groupings]
    ends = np.concatenate([first[inverse] for first, inverse in firsts])
    edges = coo_array((np.ones(len(ends), bool), (np.arange(len(ends)) % count, ends)), (count, count))
    return np.asarray(csgraph.connected_components(edges, directed=False)[1])
