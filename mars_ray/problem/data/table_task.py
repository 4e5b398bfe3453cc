"""A task in a built-in layout: the engine knows its rows, and writes each view from them."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mars_ray.errors import InputError
from mars_ray.execution.sandbox import Sandbox
from mars_ray.problem.cache import digest
from mars_ray.problem.data.dataset import Dataset
from mars_ray.problem.data.deploy.bundle import Bundle
from mars_ray.problem.data.deploy.table_bundle import table_bundle
from mars_ray.problem.data.layout.timeline import window_cuts
from mars_ray.problem.data.read.cells import Array
from mars_ray.problem.data.saved import SavedTask
from mars_ray.problem.data.score.baseline import baseline
from mars_ray.problem.data.score.final import FinalSubmission
from mars_ray.problem.data.score.scorer import Answers, Scorer
from mars_ray.problem.data.score.withheld import Withheld
from mars_ray.problem.data.scripted.parts import SCRIPT
from mars_ray.problem.data.split import strata_of
from mars_ray.problem.data.task import Task, View
from mars_ray.problem.data.views.arrange import TRIAL_ABOVE, first_unit, mixed_rows, row_order, trial_rows
from mars_ray.problem.data.views.links import link_all, linker
from mars_ray.problem.data.views.view import TableView, pack_rows
from mars_ray.problem.data.views.write import write_side

EXPLAINED_ROWS, EXPLAINED_CELLS, EXPLAINED_COLUMNS = 5000, 200_000, 300


class TableTask(Task):
    views: list[TableView]

    def __init__(self, saved: SavedTask, dataset: Dataset, sandbox: Sandbox, scratch: Path) -> None:
        manifest, partition = saved.manifest, saved.partition
        self.facts, self.saved, self.dataset, self.form = manifest.facts, saved, dataset, manifest.form
        self.sandbox, self.forward = sandbox, partition.forward
        self.is_supplied, self.predicts_apart = partition.is_supplied, partition.forward
        self._scorer = Scorer(manifest.scorer, sandbox, scratch) if manifest.scorer else None
        self.validation = self.withheld(partition.is_validation, manifest.by_fold)
        self.predicted_rows = np.concatenate([self.validation.rows, dataset.test_rows])
        self._series = self.facts.layout.series if self.facts.layout else None
        self.order = row_order(dataset, self.facts)
        self._ids: dict[str, pa.Array] = {}
        self.shuffled_columns = 0 if dataset.paths else len(dataset.schema.features) + len(self.owners())

        # Later rows may hold earlier labels, so by time each window, and the test rows, are predicted apart.
        beside = dataset.test_rows[:0] if self.forward else dataset.test_rows
        self.views = [
            self.fold_view(f"fold-{number}", number, number, beside) for number in range(partition.count)
        ]
        last = self.views[-1].train_rows
        self.ahead = self._view("test", last, dataset.test_rows) if self.forward and dataset.test else None
        self.alone = self._alone(self.views[-1])
        self.trial = None
        if len(dataset.labelled) > TRIAL_ABOVE:
            first, training = self.views[0], partition.training(0)
            classes = None
            if self.form.classes:
                classes = strata_of(self.form, self.form.truth(dataset.answers)[training])
            split = self.facts.split, self.facts.split_column, self._series
            train, test = trial_rows(dataset, first.train_rows, first.test_rows, classes, *split)
            if len(test) and len(train) <= 0.75 * training.sum():
                self.trial = self._view("trial", train, test, first.shuffle_ids, first.cuts)
        predicted = dataset.test_rows if dataset.test else self.validation.rows
        self.full = self._view("full", dataset.labelled, predicted)
        self.final = FinalSubmission.of_dataset(dataset, self.form, predicted)
        sealed, none = range(partition.count, partition.count + partition.sealed), dataset.test_rows[:0]
        self.refit_views = [self.fold_view(f"sealed-{n}", n, n, none) for n in sealed]
        self.search_views = [self.fold_view(f"sealed-late-{n}", partition.count - 1, n, none) for n in sealed]

    def withheld(self, chosen: Array, by_fold: bool) -> Withheld:
        """Return the labelled rows that `chosen` marks."""
        partition, rows = self.saved.partition, self.dataset.labelled[chosen]
        truth = self.form.truth([labels.filter(chosen) for labels in self.dataset.answers])
        units = None if partition.units is None else partition.units[chosen]
        scorer = self._scorer
        answers = Answers(scorer, lambda: self._answers(rows), self.form.id_columns) if scorer else None
        return Withheld(
            self.form, rows, truth, partition.folds[chosen], units, self.forward, by_fold, answers
        )

    def fold_view(self, name: str, trained: int, predicted: int, beside: Array) -> TableView:
        """Return a view with the training rows of one fold. It asks for the rows of another, mixed with `beside`."""
        dataset, partition = self.dataset, self.saved.partition
        held = dataset.labelled[partition.folds == predicted]
        # Salted with the labels, so that knowing the seed does not undo the shuffle.
        test = mixed_rows(dataset, held, beside, self.order, int(self.saved.manifest.labels, 16) + predicted)
        cuts = window_cuts(dataset, self.facts.split_column, held) if self.forward else {}
        return self._view(
            name, dataset.labelled[partition.training(trained)], test, dataset.schema.shuffle_ids, cuts
        )

    def _alone(self, view: TableView) -> TableView | None:
        """Return a view of a few of this one's rows, unless there are test rows or rows refer to each other."""
        dataset, schema = self.dataset, self.dataset.schema
        if dataset.test or schema.references or any(side.references[1:] for side in schema.sides.values()):
            return None
        rows = first_unit(dataset, view.test_rows, self.facts.split_column)
        if len(rows) == len(view.test_rows):
            return None
        return self._view("alone", view.train_rows[:1], rows, view.shuffle_ids, view.cuts)

    def save(self, folder: Path) -> None:
        (folder / SCRIPT).unlink(missing_ok=True)  # of a preparation that was cut short
        manifest = self.saved.manifest.model_copy(update={"facts": self.facts})
        replace(self.saved, manifest=manifest).save(folder)

    @classmethod
    def load(cls, folder: Path, sandbox: Sandbox, scratch: Path) -> "TableTask":
        return cls.from_saved(SavedTask.load(folder), sandbox, scratch)

    @classmethod
    def from_saved(cls, saved: SavedTask, sandbox: Sandbox, scratch: Path) -> "TableTask":
        """Open a saved task's data. Raises InputError if that has changed."""
        try:
            dataset = Dataset.load(saved.data, scratch)
        except (OSError, ValueError, KeyError) as error:
            raise InputError(f"the data in {saved.data} has changed since the run began: {error}") from None
        changed = f"the data in {dataset.files.data} has changed or moved since the run began"
        try:
            fingerprint = dataset.files.fingerprint(dataset.linked_files())
        except (OSError, InputError) as error:
            raise InputError(f"{changed}: {error}") from None
        if (fingerprint, dataset.digest()) != (saved.manifest.fingerprint, saved.manifest.labels):
            raise InputError(f"{changed}, so new scores could not be compared with the old")
        return cls(saved, dataset, sandbox, scratch)

    @property
    def data_paths(self) -> list[Path]:
        data = self.dataset.files.data
        return [data] if self.dataset.has_files and not data.is_relative_to(self.saved.data) else []

    def changed_tables(self) -> list[str]:
        changed = []
        for name, fingerprint in self.saved.manifest.tables.items():
            with suppress(OSError, InputError):
                if self.dataset.files.fingerprint([name]) != fingerprint:
                    changed.append(name)
        return changed

    def read(self, view: View, submission: bytes | Path) -> Array:
        assert isinstance(view, TableView)
        if view.name not in self._ids:
            self._ids[view.name] = self.dataset.ids.take(view.namesakes(self.dataset)[view.test_rows])
        return self.form.read(submission, self._ids[view.name])

    @property
    def prediction_ids(self) -> pa.Array:
        return self.dataset.own_ids.take(self.predicted_rows)

    def sealed_rows(self) -> Withheld:
        partition = self.saved.partition
        return self.withheld(partition.is_sealed, self.form.ranks_rows and partition.sealed > 1)

    def sealed_baseline(self, held: Withheld) -> tuple[str, Array]:
        return baseline(self.dataset, self.form, self.saved.partition, self._series)

    @cached_property
    def explained_views(self) -> list[tuple[View, Withheld]]:
        dataset, found = self.dataset, list[tuple[View, Withheld]]()
        most = min(EXPLAINED_ROWS, max(500, EXPLAINED_CELLS // max(1, len(dataset.schema.features))))
        for number, view in enumerate(self.views if self.shuffled_columns else ()):
            rows = view.test_rows[view.test_rows < dataset.train_size]
            if not self.forward:  # a forecast needs its whole window
                rows = rows[:most]
            chosen = np.isin(dataset.labelled, rows)
            own = self._view(
                f"explained-{number}", dataset.labelled[~chosen][:1], rows, view.shuffle_ids, view.cuts
            )
            found.append((own, self.withheld(chosen, by_fold=False)))
        return found

    def features(self, rows: Array) -> dict[str, pa.Array]:
        names = self.dataset.schema.features[:EXPLAINED_COLUMNS]
        pieces = [
            batch.take(rows[(rows >= own.start) & (rows < own.stop)] - own.start)
            for own, batch in (self.dataset.train.pieces(names) if names else ())
        ]
        return {
            name: pc.utf8_trim_whitespace(pa.concat_arrays([piece[name] for piece in pieces]))
            for name in names
        }

    def owners(self) -> dict[str, str]:
        return {name: side.owner for name, side in self.dataset.schema.sides.items() if side.owner}

    def bundle(self, encoding: str, kept: Path) -> Bundle:
        dataset, everyone = self.dataset, np.arange(len(self.dataset.ids))
        for name in (name for name, side in dataset.schema.sides.items() if side.is_lookup):
            write_side(dataset, name, kept, everyone, everyone, {})
        link_all(dataset.schema.shared.items(), kept, linker(dataset.files))
        return table_bundle(dataset, self.saved.manifest, encoding, self.order)

    def _answers(self, rows: Array) -> pa.RecordBatch:
        """Return the answers.csv that a scorer script gets for these rows."""
        dataset, schema = self.dataset, self.dataset.schema
        files = [name for name in dataset.paths if name in dataset.train.fields]
        others = [*schema.train_only, *schema.excluded, *files, *schema.features]
        columns = (dataset.own_ids, *dataset.targets.values(), *map(dataset.train.column, others))
        return pa.record_batch(
            [cells.take(rows) for cells in columns], [schema.id_column, *dataset.targets, *others]
        )

    def _view(
        self,
        name: str,
        train: Array,
        test: Array,
        shuffle_ids: bool = False,
        cuts: Mapping[str, float] | None = None,
    ) -> TableView:
        manifest, schema = self.saved.manifest, self.dataset.schema
        owned = [table for table, side in schema.sides.items() if side.owner]
        source = self.saved.data, digest(manifest.labels, manifest.tables, schema), manifest.fingerprint
        return TableView(
            name, *source, pack_rows(train), pack_rows(test), shuffle_ids, manifest.sample, cuts or {}, owned
        )
