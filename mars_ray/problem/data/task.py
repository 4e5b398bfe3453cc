"""A prepared task. It holds the withheld labels, so it stays on the driver's machine."""

import io
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Protocol

import numpy as np
import pyarrow as pa

from mars_ray.errors import InputError, ScriptRejected
from mars_ray.execution.runner import Fetch
from mars_ray.execution.sandbox import Sandbox
from mars_ray.problem.data.deploy.bundle import Bundle
from mars_ray.problem.data.read.cells import Array
from mars_ray.problem.data.score.blend import choose_blend
from mars_ray.problem.data.score.final import FinalSubmission
from mars_ray.problem.data.score.predictions import from_parquet, to_parquet
from mars_ray.problem.data.score.rerun import check_fit, check_rerun
from mars_ray.problem.data.score.scorer import ScorerFailed
from mars_ray.problem.data.score.submission import ROUNDING, BadSubmission, SubmissionFormat
from mars_ray.problem.data.score.withheld import Withheld
from mars_ray.problem.facts import TaskFacts
from mars_ray.problem.noise import Interval
from mars_ray.problem.protocol import Blend, Fits, Lag, Scored

MIN_PERFECT_ROWS = 1000  # on fewer, a perfect score may be luck
MIN_PRUNING_ROWS = 100
BATCH_EFFECT = 0.05  # the change that rounding or sampling may explain, as a share of the predictions' spread
CLEARLY = 1.3  # the lag to prune at, in half-widths of a 95% interval; over 1 since each fold is a new test


class View(Protocol):
    """A small description from which any machine builds the input/ folder that a solution sees."""

    @property
    def name(self) -> str: ...

    @property
    def train_size(self) -> int:
        """The number of its labelled rows or units."""

    @property
    def test_rows(self) -> Array:
        """The numbers of the rows that it asks for, in the order of its sample submission."""

    def links(self, step: str | None, scratch: Path, fetch: Fetch) -> dict[str, Path]:
        """Build what the step "train" or "test" sees, or both, and return it by its names in a job's folder."""

    def export(self, destination: Path, scratch: Path) -> None:
        """Write the folder for the user to keep. Nothing in it points into scratch."""


class Task(ABC):
    """Scores, compares and blends submissions. Nothing changes once it is prepared, so any thread may call it."""

    facts: TaskFacts
    form: SubmissionFormat
    sandbox: Sandbox
    forward: bool  # the split is by time
    is_supplied: bool  # the user chose the validation rows
    predicts_apart: bool  # the test rows are in `ahead`, for the last fold alone, and not in every view
    views: Sequence[View]  # one for each fold
    ahead: View | None  # the test rows, where they are predicted apart
    alone: View | None = None  # a few of the last fold's rows, which must be predicted as they are among all
    trial: View | None  # a few rows, for trial runs
    full: View  # all the labelled data. With no test rows, some of it stands in for those.
    refit_views: Sequence[View]  # one for each sealed fold, trained on all the rows that it may be
    search_views: Sequence[View]  # the same folds, trained only on the rows of the search's last fold
    validation: Withheld
    predicted_rows: Array  # of predictions.parquet: the validation rows, then the test rows
    final: FinalSubmission
    shuffled_columns = 0  # how many features and side tables have an importance

    @abstractmethod
    def read(self, view: View, submission: bytes | Path) -> Array:
        """Check a submission for a view, and return its values in the order of the view's rows."""

    @property
    @abstractmethod
    def prediction_ids(self) -> pa.Array:
        """The id of each row of predictions.parquet."""

    @abstractmethod
    def sealed_rows(self) -> Withheld: ...

    @abstractmethod
    def sealed_baseline(self, held: Withheld) -> tuple[str, Array]:
        """Return the name of a baseline for the sealed rows, and its predictions."""

    @abstractmethod
    def bundle(self, encoding: str, kept: Path) -> Bundle:
        """Return what it takes to read new data, and put the files that hold for any data in `kept`."""

    @abstractmethod
    def save(self, folder: Path) -> None: ...

    @property
    @abstractmethod
    def data_paths(self) -> list[Path]:
        """The paths that every machine must be able to read itself."""

    def changed_tables(self) -> list[str]:
        """Return the user's tables that are still there, but are no longer what the run read."""
        return []

    def keys(self) -> dict[str, str]:
        """Return TaskFacts.validation_key and final_key."""
        found = {"validation_key": self.validation.key()}
        return found | ({"final_key": self.sealed_rows().key()} if self.refit_views else {})

    @cached_property
    def explained_views(self) -> Sequence[tuple[View, Withheld]]:
        """For each fold, a view that asks for some of its validation rows alone, and those rows."""
        return []

    def features(self, rows: Array) -> dict[str, pa.Array]:
        """Return each feature's cells in these rows, where the rows are a table's."""
        return {}

    def owners(self) -> dict[str, str]:
        """Return each side table whose entries belong to rows, with its column of their ids."""
        return {}

    def measure_baseline(self, sample_values: Array, is_users_scorer: bool) -> None:
        """Add the scores of the true answers and of the sample submission's values to the facts.

        A scorer is refused unless the first is the better. The user's own need not take answers as predictions.
        """
        held, higher = self.validation, self.facts.higher_is_better
        try:
            began, baseline = time.monotonic(), held.raw_score(sample_values)
            seconds, perfect = time.monotonic() - began, held.perfect
            if perfect is None and not is_users_scorer:
                held.raw_score(held.truth)  # for its reason
        except ScorerFailed as error:
            if is_users_scorer:
                raise InputError(f"task.scorer: {error}") from None
            raise ScriptRejected(f"score.py failed on the sample or on the true answers: {error}") from error
        is_ordered = perfect is None or (perfect > baseline if higher else perfect < baseline)
        if held.answers and not is_ordered:
            reason = (
                f"the true answers score {perfect:g} and the sample submission {baseline:g}, but "
                f"{'higher' if higher else 'lower'} should be better"
            )
            raise InputError(f"task.scorer: {reason}") if is_users_scorer else ScriptRejected(reason)
        found = {"baseline": baseline if np.isfinite(baseline) else None, "perfect": perfect}
        self.facts = self.facts.model_copy(
            update=found | {"scorer_seconds": seconds if held.answers else 0.0}
        )

    def score(self, submissions: Sequence[bytes]) -> Scored:
        """Score a solution from its submission for each of `views`, then `ahead`. Folds are merged on the test rows."""
        views, held = [*self.views, *filter(None, [self.ahead])], len(self.validation.rows)
        values = np.empty(
            (len(self.predicted_rows), len(self.form.outputs)), self.validation.truth.dtype, order="F"
        )

        def test_parts() -> Iterator[Array]:
            for view, submission in zip(views, submissions, strict=True):
                values[np.searchsorted(self.predicted_rows, view.test_rows)] = self.read(view, submission)
                if view is views[-1] or not self.predicts_apart:
                    yield values[held:] if view is views[-1] else values[held:].copy(order="F")

        values[held:] = self.form.merge(test_parts(), [1] * (1 if self.predicts_apart else len(views)))
        score = self.validation.score(values[:held])
        predictions = to_parquet(self.form, self.prediction_ids, values, held)
        if not self.facts.has_test:
            return Scored(score, predictions)
        file = io.BytesIO()
        self.final.write(values[held:], file)
        return Scored(score, predictions, file.getvalue())

    def check_alone(self, among_all: bytes, alone: bytes) -> None:
        """Raise BadSubmission if the rows of the view `alone` are predicted otherwise than in the last fold."""
        assert self.alone
        view, form = self.views[-1], self.form
        usual, own = self.read(view, among_all), self.read(self.alone, alone)
        same_rows = usual[np.isin(view.test_rows, self.alone.test_rows)]
        spread = abs(usual - usual.mean(0)).mean() if form.numeric else 1
        if form.kind != "other" and form.distances(own, same_rows).mean() > BATCH_EFFECT * spread + ROUNDING:
            raise BadSubmission(
                "its predictions for a few rows change when predict.py gets those alone, so the score would not "
                "hold on new data. Use nothing that is fitted on the batch, such as its categories, ranks, counts "
                "or means, and no later row"
            )

    def rescore(self, predictions: Path) -> float:
        """The score of a stored predictions.parquet."""
        return self.validation.score(self.validation_values(predictions))

    def is_perfect(self, score: float | None) -> bool:
        """Whether nothing can beat it, on enough rows to be sure. A scorer script's best score is not known."""
        return (
            not self.validation.answers
            and len(self.validation.rows) >= MIN_PERFECT_ROWS
            and score == self.validation.perfect
        )

    def interval(self, new: bytes | Path, old: bytes | Path) -> Interval | None:
        if self.validation.answers:
            return None
        ours, theirs = map(self.validation_values, (new, old))
        if (half := self.validation.half_width(ours, theirs)) is None:
            return None
        gain = self.validation.raw_score(ours) - self.validation.raw_score(theirs)
        return gain - half, gain + half

    def lag(self, submissions: Mapping[int, bytes], rival: Path) -> Lag | None:
        """Compare the submissions of some folds with a node's predictions. None unless they are clearly worse.

        One window of time is not enough, since the next may differ as a whole.
        """
        held, values, places = self.validation, np.empty_like(self.validation.truth), []
        if held.answers or len(submissions) < (2 if self.forward else 1):
            return None
        for fold, submission in submissions.items():
            own = np.searchsorted(self.predicted_rows, self.views[fold].test_rows)
            is_held = own < len(held.rows)
            places.append(own[is_held])
            values[places[-1]] = self.read(self.views[fold], submission)[is_held]
        if len(rows := np.sort(np.concatenate(places))) < MIN_PRUNING_ROWS:
            return None
        part, ours, theirs = held.subset(rows), values[rows], self.validation_values(rival)[rows]
        lag, half = Lag(part.score(ours), part.score(theirs)), part.half_width(ours, theirs)
        sign = 1 if self.facts.higher_is_better else -1
        return lag if half is not None and sign * lag.difference < -CLEARLY * half else None

    def blend(self, candidates: Mapping[int, Path], fits: Fits, destination: Path) -> Blend | None:
        """Blend some of these predictions.parquet, and write the submission. None unless it beats the first."""
        held = self.validation
        if len(candidates) < 2 or len(held.rows) < 20:
            return None
        nodes = list(candidates)
        try:
            found = choose_blend(
                held,
                self.facts,
                len(nodes),
                lambda index: self.validation_values(candidates[nodes[index]]),
                lambda indexes: fits([nodes[index] for index in indexes]),
            )
        except BadSubmission:
            return None
        if found is None:
            return None
        chosen = {nodes[index]: weight for index, weight in found.weights.items()}
        if self.facts.has_test:
            submitted = (
                from_parquet(self.form, candidates[node], len(held.rows), len(self.predicted_rows))
                for node in chosen
            )
            merged = self.form.merge(submitted, list(chosen.values()))
            with open(destination, "wb") as file:
                self.final.write(merged, file)
        return replace(found, weights=chosen)

    def finish(
        self,
        reruns: Mapping[int, Path],
        predictions: Mapping[int, Path],
        weights: Mapping[int, float],
        destination: Path,
    ) -> str | None:
        """Check the reruns against the nodes' predictions.parquet, and write the submission. Returns any warning."""
        form, held, shares = self.form, len(self.validation.rows), list(weights.values())
        values = form.merge((self.read(self.full, reruns[node]) for node in weights), shares)
        if self.forward and not self.facts.has_test:
            return None  # a forecaster need not predict its own past
        count, truth = len(self.predicted_rows), self.validation.truth
        searched = form.merge((from_parquet(form, predictions[node], 0, count) for node in weights), shares)
        if not self.facts.has_test:
            places = np.searchsorted(self.predicted_rows, self.full.test_rows)
            check_fit(form, values, searched[places], truth[places])
            return None
        doubt = check_rerun(form, values, searched[held:], searched[:held], truth, self.forward)
        with open(destination, "wb") as file:
            self.final.write(values, file)
        return doubt

    def validation_values(self, predictions: bytes | Path) -> Array:
        return from_parquet(self.form, predictions, 0, len(self.validation.rows))
