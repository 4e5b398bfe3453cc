"""A prepared task. It holds the withheld labels, so it stays on the driver's machine."""

import io
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import numpy as np
import pyarrow as pa

from mars_ray.errors import InputError
from mars_ray.execution.sandbox import Sandbox
from mars_ray.problem.cache import digest
from mars_ray.problem.data.dataset import Dataset
from mars_ray.problem.data.read.cells import Array
from mars_ray.problem.data.saved import SavedTask
from mars_ray.problem.data.score.blend import halves, select_weights
from mars_ray.problem.data.score.final import FinalSubmission, check_rerun
from mars_ray.problem.data.score.interval import bootstrap_interval
from mars_ray.problem.data.score.predictions import from_parquet, to_parquet
from mars_ray.problem.data.score.submission import BadSubmission
from mars_ray.problem.data.scripts import Scorer, ScorerFailed
from mars_ray.problem.data.split import strata_of
from mars_ray.problem.data.views.arrange import TRIAL_ABOVE, mixed_rows, trial_rows
from mars_ray.problem.data.views.view import View, pack_rows
from mars_ray.problem.data.write_csv import to_csv
from mars_ray.problem.protocol import Blend, Scored

__all__ = ["BadSubmission", "Task"]


class Task:
    """Nothing changes once it is prepared, so any number of threads may call it."""

    def __init__(self, saved: SavedTask, dataset: Dataset, sandbox: Sandbox, scratch: Path) -> None:
        manifest, partition = saved.manifest, saved.partition
        self.facts, self._saved, self._dataset, self._form = manifest.facts, saved, dataset, manifest.form
        self._scorer = Scorer(manifest.scorer, sandbox, scratch) if manifest.scorer else None
        truth, scored = self._form.truth(dataset.answers), partition.folds >= 0
        self._truth, self._held = truth[scored], dataset.labelled[scored]
        self._units = None if partition.units is None else partition.units[scored]
        self._folds = partition.folds[scored] if manifest.by_fold else None
        self._rows = np.concatenate([self._held, dataset.test_rows])  # of Scored.predictions
        submitted = dataset.test_rows if dataset.test else self._held

        self.views, shuffle = [], dataset.schema.shuffle_ids
        for number in range(partition.count):
            # Salted with the labels, so that knowing the seed does not undo the shuffle.
            salt = int(manifest.labels, 16) + number
            test = mixed_rows(dataset, dataset.labelled[partition.folds == number], self.facts, salt)
            train = dataset.labelled[partition.training(number)]
            self.views.append(self._view(f"fold-{number}", train, test, shuffle))
        self.trial: View | None = None  # a few rows, for trial runs
        if len(dataset.labelled) > TRIAL_ABOVE:
            classes = strata_of(self._form, truth[partition.training(0)]) if self._form.classes else None
            train, test = trial_rows(
                dataset, self.views[0].train_rows, self.views[0].test_rows, classes, self.facts
            )
            if len(test) and len(train) <= 0.75 * partition.training(0).sum():
                self.trial = self._view("trial", train, test, shuffle)
        # Without test rows, the validation rows stand in, under their own ids, so that solutions still run.
        self.full = self._view("full", dataset.labelled, submitted, False)
        views = [*self.views, self.full, *filter(None, [self.trial])]
        self._ids = {view.name: dataset.ids.take(view.namesakes(dataset)[view.test_rows]) for view in views}
        self._submitted = slice(len(self._rows) - len(submitted), len(self._rows))  # among those rows
        self._places = [np.searchsorted(self._rows, view.test_rows) for view in self.views]
        self._final = FinalSubmission(dataset, self._form, submitted)

    def save(self, folder: Path) -> None:
        replace(self._saved, manifest=self._saved.manifest.model_copy(update={"facts": self.facts})).save(
            folder
        )

    @classmethod
    def load(cls, folder: Path, sandbox: Sandbox, scratch: Path) -> "Task":
        return cls.from_saved(SavedTask.load(folder), sandbox, scratch)

    @classmethod
    def from_saved(cls, saved: SavedTask, sandbox: Sandbox, scratch: Path) -> "Task":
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
        """The paths that every machine must be able to read itself."""
        data = self._dataset.files.data
        return [data] if self._dataset.has_files and not data.is_relative_to(self._saved.data) else []

    def changed_tables(self) -> list[str]:
        """Return the user's tables that are still there, but are no longer what the run read."""
        changed = []
        for name, fingerprint in self._saved.manifest.tables.items():
            with suppress(OSError, InputError):
                changed += [name] * (self._dataset.files.fingerprint([name]) != fingerprint)
        return changed

    def check(self, view: View, submission: bytes) -> None:
        self._form.read(submission, self._ids[view.name])

    def score(self, submissions: Sequence[bytes]) -> Scored:
        """Score a solution from its submission for each of `views`. Folds are merged on the test rows."""
        assert len(submissions) == len(self.views)
        held = len(self._held)
        values = np.empty((len(self._rows), len(self._form.outputs)), self._truth.dtype, order="F")

        def test_parts() -> Iterator[Array]:
            for view, places, submission in zip(self.views, self._places, submissions, strict=True):
                values[places] = self._form.read(submission, self._ids[view.name])
                yield values[held:].copy(order="F") if len(self.views) > 1 else values[held:]

        values[held:] = self._form.merge(test_parts(), [1] * len(self.views))
        score = self._measure(values[:held])
        predictions = to_parquet(self._form, self.prediction_ids, values, held)
        self._final.write(values[self._submitted], file := io.BytesIO())
        return Scored(score, predictions, file.getvalue())

    def rescore(self, predictions: Path) -> float:
        """The score of a stored predictions.parquet."""
        return self._measure(self._validation_values(predictions))

    @property
    def prediction_ids(self) -> pa.Array:
        """The user's id for each row of predictions.parquet."""
        return self._dataset.own_ids.take(self._rows)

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
        ours, theirs = map(self._validation_values, (new, old))
        return bootstrap_interval(self._form, self._truth, ours, theirs, self._units, self._folds)

    def blend(self, candidates: Mapping[int, Path], destination: Path) -> Blend | None:
        """Blend nodes' predictions.parquet, best first, and write the submission. None unless it beats the best."""
        if len(candidates) < 2 or len(self._held) < 20:
            return None
        nodes, members = list(candidates), list(map(self._validation_values, candidates.values()))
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
            held_out, rival = (self._measure(values[judging], judging) for values in (merged, members[0]))
            if sign * (held_out - rival) <= 1e-12 * abs(rival):
                return None
            score = held_out if self._scorer else self._measure(merged)
        except BadSubmission:
            return None
        chosen, rows = {nodes[index]: weight for index, weight in weights.items()}, self._submitted
        submitted = (from_parquet(self._form, candidates[node], rows.start, rows.stop) for node in chosen)
        merged = self._form.merge(submitted, list(chosen.values()))
        with open(destination, "wb") as file:
            self._final.write(merged, file)
        return Blend(chosen, score, held_out, rival)

    def finish(
        self, reruns: Mapping[int, Path], weights: Mapping[int, float], reference: Path, destination: Path
    ) -> None:
        """Write the user's submission from the reruns on the full view. `reference` is the search's own."""
        members = (self._form.read(reruns[node], self._ids[self.full.name]) for node in weights)
        values = self._form.merge(members, list(weights.values()))
        if not self.facts.has_test:  # the rerun trained on the rows that it predicts
            shutil.copyfile(reference, destination)
            return
        # A forecast from the latest rows rightly differs from one that was made without them.
        if not (self.facts.layout and self.facts.layout.series and self.facts.layout.series.horizon):
            rows, validated = self._final.sample(reference)
            check_rerun(self._form, values[rows], validated, self._truth)
        with open(destination, "wb") as file:
            self._final.write(values, file)

    def reproducer(self, weights: Mapping[int, float]) -> str:
        return self._final.reproducer(weights)

    def _view(self, name: str, train: Array, test: Array, shuffle_ids: bool) -> View:
        manifest, schema = self._saved.manifest, self._dataset.schema
        source = self._saved.data, digest(manifest.labels, manifest.tables, schema), manifest.fingerprint
        return View(name, *source, pack_rows(train), pack_rows(test), shuffle_ids, manifest.sample)

    def _measure(self, values: Array, rows: Array | None = None) -> float:
        try:
            score = self._raw_score(values, rows)
        except ScorerFailed as error:
            raise BadSubmission(f"the scorer could not score submission.csv ({error.safe})") from None
        if not np.isfinite(score):
            raise BadSubmission(f"{self.facts.metric} is not finite for these predictions")
        return score

    def _raw_score(self, values: Array, rows: Array | None) -> float:
        """Score values for `rows`, positions among the validation rows. A scorer script always gets them all."""
        if not self._scorer:
            # The order of sums, and so the last digit, follows the memory layout.
            values = np.ascontiguousarray(values)
            own = slice(None) if rows is None else rows
            folds = None if self._folds is None else self._folds[own]
            return float(self._form.measure(self._truth[own], values, folds=folds)[0])
        header = [self._form.id_column, *self._form.outputs]
        ids = self._dataset.own_ids.take(self._held)
        return self._scorer(self._answers, to_csv(header, [ids, *self._form.cells(values)]))

    @cached_property
    def _answers(self) -> bytes:
        dataset = self._dataset
        others = [
            *dataset.schema.train_only,
            *(c for c in dataset.paths if c in dataset.train.fields),
            *dataset.schema.features,
        ]
        names = [*dataset.targets, *others]
        columns = [
            cells.take(self._held)
            for cells in (*dataset.targets.values(), *map(dataset.train.column, others))
        ]
        return to_csv([self._form.id_column, *names], [dataset.own_ids.take(self._held), *columns])

    def _validation_values(self, predictions: bytes | Path) -> Array:
        return from_parquet(self._form, predictions, 0, len(self._held))
