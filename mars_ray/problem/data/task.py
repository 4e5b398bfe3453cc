"""A prepared task. It holds the withheld labels, so it stays on the driver's machine."""

import io
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from mars_ray.errors import InputError
from mars_ray.execution.sandbox import Sandbox
from mars_ray.problem.cache import digest
from mars_ray.problem.data.dataset import Dataset
from mars_ray.problem.data.layout.timeline import window_cuts
from mars_ray.problem.data.read.cells import Array
from mars_ray.problem.data.saved import SavedTask
from mars_ray.problem.data.score.blend import halves, select_weights
from mars_ray.problem.data.score.final import FinalSubmission, check_rerun
from mars_ray.problem.data.score.predictions import from_parquet, to_parquet
from mars_ray.problem.data.score.submission import BadSubmission
from mars_ray.problem.data.score.withheld import Withheld
from mars_ray.problem.data.scripts import Scorer
from mars_ray.problem.data.split import strata_of
from mars_ray.problem.data.views.arrange import TRIAL_ABOVE, mixed_rows, trial_rows
from mars_ray.problem.data.views.view import View, pack_rows
from mars_ray.problem.protocol import Blend, Scored

__all__ = ["BadSubmission", "Task"]


MIN_PERFECT_ROWS = 1000  # on fewer, a perfect score may be luck


class Task:
    """Nothing changes once it is prepared, so any number of threads may call it."""

    def __init__(self, saved: SavedTask, dataset: Dataset, sandbox: Sandbox, scratch: Path) -> None:
        manifest, partition = saved.manifest, saved.partition
        self.facts, self.saved, self.dataset, self.form = manifest.facts, saved, dataset, manifest.form
        self.sandbox, self.forward = sandbox, partition.forward
        self._scorer = Scorer(manifest.scorer, sandbox, scratch) if manifest.scorer else None
        self.validation = self.withheld(partition.is_validation, manifest.by_fold)
        self._rows = np.concatenate([self.validation.rows, dataset.test_rows])  # of Scored.predictions
        self._submitted = slice(len(self.validation.rows), len(self._rows))  # among those rows
        self._ids: dict[str, pa.Array] = {}

        # Later rows may hold earlier labels, so by time each window, and the test rows, are predicted apart.
        beside = dataset.test_rows[: 0 if self.forward else None]
        self.views = [
            self.fold_view(f"fold-{number}", number, number, beside) for number in range(partition.count)
        ]
        last = self.views[-1].train_rows
        self.ahead = self._view("test", last, dataset.test_rows) if self.forward and dataset.test else None
        self.trial: View | None = None  # a few rows, for trial runs
        if len(dataset.labelled) > TRIAL_ABOVE:
            first, training = self.views[0], partition.training(0)
            classes = (
                strata_of(self.form, self.form.truth(dataset.answers)[training])
                if self.form.classes
                else None
            )
            train, test = trial_rows(dataset, first.train_rows, first.test_rows, classes, self.facts)
            if len(test) and len(train) <= 0.75 * training.sum():
                self.trial = self._view("trial", train, test, first.shuffle_ids, first.cuts)
        # Without test rows, some labelled ones stand in, to show that the answer can predict.
        predicted = dataset.test_rows if dataset.test else self.validation.rows
        self.full = self._view("full", dataset.labelled, predicted)
        self.final = FinalSubmission(dataset, self.form, predicted)

    def withheld(self, chosen: Array, by_fold: bool) -> Withheld:
        return Withheld(self.dataset, self.form, self.saved.partition, chosen, by_fold, self._scorer)

    def fold_view(self, name: str, trained: int, predicted: int, beside: Array) -> View:
        """Return a view with the training rows of one fold. It asks for the rows of another, mixed with `beside`."""
        dataset, partition = self.dataset, self.saved.partition
        held = dataset.labelled[partition.folds == predicted]
        # Salted with the labels, so that knowing the seed does not undo the shuffle.
        test = mixed_rows(dataset, held, beside, self.facts, int(self.saved.manifest.labels, 16) + predicted)
        cuts = window_cuts(dataset, self.facts.split_column, held) if self.forward else {}
        return self._view(
            name, dataset.labelled[partition.training(trained)], test, dataset.schema.shuffle_ids, cuts
        )

    def save(self, folder: Path) -> None:
        replace(self.saved, manifest=self.saved.manifest.model_copy(update={"facts": self.facts})).save(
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
        data = self.dataset.files.data
        return [data] if self.dataset.has_files and not data.is_relative_to(self.saved.data) else []

    def changed_tables(self) -> list[str]:
        """Return the user's tables that are still there, but are no longer what the run read."""
        changed = []
        for name, fingerprint in self.saved.manifest.tables.items():
            with suppress(OSError, InputError):
                changed += [name] * (self.dataset.files.fingerprint([name]) != fingerprint)
        return changed

    def read(self, view: View, submission: bytes | Path) -> Array:
        """Check a submission for a view, and return its values in the order of the view's rows."""
        if view.name not in self._ids:
            self._ids[view.name] = self.dataset.ids.take(view.namesakes(self.dataset)[view.test_rows])
        return self.form.read(submission, self._ids[view.name])

    def score(self, submissions: Sequence[bytes]) -> Scored:
        """Score a solution from its submission for each of `views`, then `ahead`. Folds are merged on the test rows."""
        views, held = [*self.views, *filter(None, [self.ahead])], len(self.validation.rows)
        values = np.empty((len(self._rows), len(self.form.outputs)), self.validation.truth.dtype, order="F")

        def test_parts() -> Iterator[Array]:
            for view, submission in zip(views, submissions, strict=True):
                values[np.searchsorted(self._rows, view.test_rows)] = self.read(view, submission)
                if view is views[-1] or not self.forward:
                    yield values[held:] if view is views[-1] else values[held:].copy(order="F")

        values[held:] = self.form.merge(test_parts(), [1] * (1 if self.forward else len(views)))
        score = self.validation.score(values[:held])
        predictions = to_parquet(self.form, self.prediction_ids, values, held)
        if not self.dataset.test:
            return Scored(score, predictions)
        self.final.write(values[held:], file := io.BytesIO())
        return Scored(score, predictions, file.getvalue())

    def rescore(self, predictions: Path) -> float:
        """The score of a stored predictions.parquet."""
        return self.validation.score(self.validation_values(predictions))

    @property
    def prediction_ids(self) -> pa.Array:
        """The user's id for each row of predictions.parquet."""
        return self.dataset.own_ids.take(self._rows)

    def extremes(self) -> tuple[float, float]:
        """The scores of the true answers and of the constant prediction. A scorer may raise ScorerFailed."""
        cells = [pa.repeat(value, len(self.validation.rows)) for value in self.saved.manifest.sample.values()]
        return self.validation.perfect, self.validation.raw_score(self.form.values(cells))

    def is_perfect(self, score: float | None) -> bool:
        """Whether nothing can beat it, on enough rows to be sure. A scorer script's best score is not known."""
        return (
            not self._scorer
            and len(self.validation.rows) >= MIN_PERFECT_ROWS
            and score == self.validation.perfect
        )

    def interval(self, new: bytes, old: bytes) -> tuple[float, float] | None:
        if self._scorer:
            return None
        ours, theirs = map(self.validation_values, (new, old))
        if (half := self.validation.half_width(ours, theirs)) is None:
            return None
        gain = self.validation.raw_score(ours) - self.validation.raw_score(theirs)
        return gain - half, gain + half

    def blend(self, candidates: Mapping[int, Path], destination: Path) -> Blend | None:
        """Blend nodes' predictions.parquet, best first, and write the submission. None unless it beats the best."""
        held = self.validation
        if len(candidates) < 2 or len(held.rows) < 20:
            return None
        nodes, members = list(candidates), list(map(self.validation_values, candidates.values()))
        sign = 1 if self.facts.higher_is_better else -1
        # A process per score is too slow to search with: equal weights, then, judged on all rows.
        if self._scorer:
            weights, judging = dict.fromkeys(range(len(nodes)), 1 / len(nodes)), np.arange(len(held.rows))
        else:
            choosing, judging = halves(held.units, len(held.rows))
            parts = [member[choosing] for member in members]
            weights = select_weights(self.form, parts, lambda values: sign * held.raw_score(values, choosing))
        if len(weights) < 2:
            return None
        merged = self.form.merge([members[index] for index in weights], list(weights.values()))
        try:
            held_out, rival = (held.score(values[judging], judging) for values in (merged, members[0]))
            if sign * (held_out - rival) <= 1e-12 * abs(rival):
                return None
            score = held_out if self._scorer else held.score(merged)
        except BadSubmission:
            return None
        chosen, rows = {nodes[index]: weight for index, weight in weights.items()}, self._submitted
        if self.dataset.test:
            submitted = (from_parquet(self.form, candidates[node], rows.start, rows.stop) for node in chosen)
            merged = self.form.merge(submitted, list(chosen.values()))
            with open(destination, "wb") as file:
                self.final.write(merged, file)
        return Blend(chosen, score, held_out, rival)

    def finish(
        self, reruns: Mapping[int, Path], weights: Mapping[int, float], reference: Path, destination: Path
    ) -> None:
        """Check the reruns on the full view, and write the user's submission. `reference` is the search's own."""
        values = self.form.merge(
            (self.read(self.full, reruns[node]) for node in weights), list(weights.values())
        )
        if self.dataset.test:
            rows, validated = self.final.sample(reference)
            check_rerun(self.form, values[rows], validated, self.validation.truth, self.forward)
            with open(destination, "wb") as file:
                self.final.write(values, file)

    def validation_values(self, predictions: bytes | Path) -> Array:
        return from_parquet(self.form, predictions, 0, len(self.validation.rows))

    def _view(
        self,
        name: str,
        train: Array,
        test: Array,
        shuffle_ids: bool = False,
        cuts: Mapping[str, float] | None = None,
    ) -> View:
        manifest, schema = self.saved.manifest, self.dataset.schema
        owned = [table for table, side in schema.sides.items() if side.owner]
        source = self.saved.data, digest(manifest.labels, manifest.tables, schema), manifest.fingerprint
        return View(
            name, *source, pack_rows(train), pack_rows(test), shuffle_ids, manifest.sample, cuts or {}, owned
        )
