"""A prepared task. It holds the withheld labels, so it stays on the driver's machine."""

import io
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from mars_ray.errors import InputError
from mars_ray.execution.sandbox import Sandbox
from mars_ray.problem.data.layout.dataset import Dataset
from mars_ray.problem.data.layout.recipe import UnknownLayout
from mars_ray.problem.data.read.cells import Array, to_numpy
from mars_ray.problem.data.read.files import DataFiles
from mars_ray.problem.data.saved import SavedTask
from mars_ray.problem.data.score.blend import halves, select_weights
from mars_ray.problem.data.score.final import FinalForm, check_rerun
from mars_ray.problem.data.score.form import BadSubmission
from mars_ray.problem.data.score.interval import bootstrap_interval
from mars_ray.problem.data.scripts import Scorer, ScorerFailed
from mars_ray.problem.data.split import strata_of
from mars_ray.problem.data.views.arrange import TRIAL_ABOVE, TRIAL_TEST, mixed_rows, trial_rows
from mars_ray.problem.data.views.view import View, pack_rows
from mars_ray.problem.data.write_csv import to_csv

__all__ = ["BadSubmission", "Blend", "Scored", "Task"]


@dataclass(frozen=True)
class Scored:
    score: float
    predictions: bytes  # Parquet: the validation rows, then the test rows
    submission: bytes  # for the user


@dataclass(frozen=True)
class Blend:
    weights: dict[int, float]
    score: float  # on rows that did not choose the weights
    single_score: float  # of the best node, on the same rows
    submission: bytes


class Task:
    """Nothing changes once it is prepared, so any number of threads may call it."""

    def __init__(self, saved: SavedTask, dataset: Dataset, sandbox: Sandbox, scratch: Path) -> None:
        manifest, partition = saved.manifest, saved.partition
        self.facts, self._saved, self._dataset, self._form = manifest.facts, saved, dataset, manifest.form
        self._scorer = Scorer(manifest.scorer, sandbox, scratch) if manifest.scorer else None
        truth, scored = self._form.truth(dataset.answers()), partition.folds >= 0
        self._truth, self._held = truth[scored], dataset.labelled[scored]
        self._units = None if partition.units is None else partition.units[scored]
        self._rows = np.concatenate([self._held, dataset.test_rows])  # of Scored.predictions
        submitted = dataset.test_rows if dataset.test_size else self._held

        split, column = self.facts.split, self.facts.split_column
        self.views = []
        for number in range(partition.count):
            # Salted with the labels, so that knowing the seed does not undo the shuffle.
            salt = int(manifest.labels, 16) + number
            test = mixed_rows(dataset, dataset.labelled[partition.folds == number], split, column, salt)
            train = dataset.labelled[partition.training(number)]
            self.views.append(self._view(f"fold-{number}", train, test, manifest.renumber))
        self.trial: View | None = None  # a few rows, for trial runs
        if len(dataset.labelled) > TRIAL_ABOVE:
            classes = strata_of(self._form, truth[partition.training(0)]) if self._form.classes else None
            train = trial_rows(dataset, self.views[0].train_rows, classes, split, column)
            test = self.views[0].test_rows[:TRIAL_TEST]
            self.trial = self._view("trial", train, test, manifest.renumber)
        # Without test rows, the validation rows stand in, under their own ids, so that solutions still run.
        self.full = self._view("full", dataset.labelled, submitted, False)
        views = [*self.views, self.full, *filter(None, [self.trial])]
        self._ids = {view.name: view.ids(dataset)[1] for view in views}
        self._places = [np.searchsorted(self._rows, view.test_rows) for view in self.views]
        self._final = FinalForm(dataset, self._form, submitted)

    def save(self, folder: Path) -> None:
        replace(self._saved, manifest=self._saved.manifest.model_copy(update={"facts": self.facts})).save(
            folder
        )

    @classmethod
    def load(cls, folder: Path, sandbox: Sandbox, scratch: Path) -> "Task":
        saved = SavedTask.load(folder)
        manifest = saved.manifest
        changed = f"the data in {manifest.data} has changed or moved since the run began"
        try:
            files = DataFiles(manifest.data, scratch, saved.made)
            dataset = Dataset(files, manifest.recipe)
            found = files.fingerprint(dataset.used_files()), dataset.digest()
        except (OSError, InputError, UnknownLayout, KeyError) as error:
            raise InputError(f"{changed}: {error}") from None
        if found != (manifest.fingerprint, manifest.labels):
            raise InputError(f"{changed}, so new scores could not be compared with the old")
        return cls(saved, dataset, sandbox, scratch)

    def check(self, view: View, submission: bytes) -> None:
        self._form.read(submission, self._ids[view.name])

    def score(self, submissions: Sequence[bytes]) -> Scored:
        """One submission for each of `views`."""
        held, tests = len(self._held), []
        parts = [self._form.read(s, self._ids[v.name]) for v, s in zip(self.views, submissions, strict=True)]
        values = np.empty((len(self._rows), parts[0].shape[1]), parts[0].dtype)
        for places, part in zip(self._places, parts, strict=True):
            values[places] = part
            tests.append(values[held:].copy())
        values[held:] = self._form.merge(tests, [1] * len(tests))
        return Scored(self._measure(values[:held]), self._to_parquet(values), self._final.write(values))

    def extremes(self) -> tuple[float, float]:
        """The scores of the true answers and of the constant prediction. A scorer may raise ScorerFailed."""
        constant = self._form.values(
            [pa.repeat(v, len(self._held)) for v in self._saved.manifest.sample.values()]
        )
        return self._true_score, self._raw_score(constant, None)

    def is_perfect(self, score: float | None) -> bool:
        """Whether nothing can beat it. A scorer script's best score is not known."""
        return not self._scorer and score == self._true_score

    @cached_property
    def _true_score(self) -> float:
        return self._raw_score(self._truth, None)

    def interval(self, new: bytes, old: bytes) -> tuple[float, float] | None:
        if self._scorer:
            return None
        ours, theirs = (self._from_parquet(predictions)[: len(self._held)] for predictions in (new, old))
        return bootstrap_interval(self._form, self._truth, ours, theirs, self._units)

    def blend(self, candidates: Mapping[int, bytes]) -> Blend | None:
        """From each node's predictions, the best node's first. None unless a blend beats that node."""
        if len(candidates) < 2 or len(self._held) < 20:
            return None
        nodes, members = list(candidates), [self._from_parquet(data) for data in candidates.values()]
        sign = 1 if self.facts.higher_is_better else -1
        # A process per score is too slow to search with: equal weights, then, judged on all rows.
        if self._scorer:
            weights, judging = dict.fromkeys(range(len(nodes)), 1 / len(nodes)), np.arange(len(self._held))
        else:
            choosing, judging = halves(self._units, len(self._held))
            parts = [member[choosing] for member in members]
            weights = select_weights(
                self._form, parts, lambda values: sign * self._raw_score(values, choosing)
            )
        if len(weights) < 2:
            return None
        merged = self._form.merge([members[index] for index in weights], list(weights.values()))
        try:
            score, single = (self._measure(values[judging], judging) for values in (merged, members[0]))
        except BadSubmission:
            return None
        if sign * (score - single) <= 1e-12 * abs(single):
            return None
        return Blend(
            {nodes[i]: weight for i, weight in weights.items()}, score, single, self._final.write(merged)
        )

    def finish(self, reruns: Mapping[int, bytes], weights: Mapping[int, float], reference: bytes) -> bytes:
        """The user's submission from the reruns on the full view. `reference` is the search's own."""
        for node in weights:
            self.check(self.full, reruns[node])
        if not self.facts.has_test:
            return reference  # the rerun trained on the rows that it predicts
        final = self._final.merge([reruns[node] for node in weights], list(weights.values()))
        check_rerun(self._form, self._final.read(final), self._final.read(reference), self._truth)
        return final

    def reproducer(self, weights: Mapping[int, float]) -> str:
        return self._final.reproducer(weights)

    def _view(self, name: str, train: Array, test: Array, renumber: bool) -> View:
        manifest = self._saved.manifest
        source = manifest.data, self._saved.made, manifest.recipe, manifest.fingerprint
        return View(name, *source, pack_rows(train), pack_rows(test), renumber, manifest.sample)

    def _measure(self, values: Array, rows: Array | None = None) -> float:
        try:
            score = self._raw_score(values, rows)
        except ScorerFailed as error:
            raise BadSubmission(f"the scorer could not score submission.csv ({error.safe})") from None
        if not np.isfinite(score):
            raise BadSubmission(f"{self.facts.metric} is not finite for these predictions")
        return score

    def _raw_score(self, values: Array, rows: Array | None) -> float:
        """`rows` are positions among the validation rows. A scorer script is always given all of them."""
        if not self._scorer:
            return float(self._form.measure(self._truth if rows is None else self._truth[rows], values)[0])
        header = [self._form.id_column, *self._form.outputs]
        ids = self._dataset.own_ids.take(self._held)
        return self._scorer(self._answers, to_csv(header, [ids, *self._form.cells(values)]))

    @cached_property
    def _answers(self) -> bytes:
        dataset = self._dataset
        names = [*dataset.targets, *dataset.train_only, *dataset.features]
        columns = [dataset.train.column(name).take(self._held) for name in names]
        return to_csv([self._form.id_column, *names], [dataset.own_ids.take(self._held), *columns])

    def _to_parquet(self, values: Array) -> bytes:
        cells = list(np.ascontiguousarray(values.T)) if self._form.numeric else self._form.cells(values)
        is_validation = np.arange(len(values)) < len(self._held)
        columns = [is_validation, self._dataset.own_ids.take(self._rows), *cells]
        file = io.BytesIO()
        names = ["is_validation_row", self._form.id_column, *self._form.outputs]
        pq.write_table(pa.table(columns, names), file, compression="zstd")
        return file.getvalue()

    def _from_parquet(self, predictions: bytes) -> Array:
        table = pq.ParquetFile(pa.BufferReader(predictions)).read(use_threads=False)
        columns = [column.combine_chunks() for column in table.columns[2:]]
        return (
            np.column_stack(list(map(to_numpy, columns)))
            if self._form.numeric
            else self._form.values(columns)
        )
