"""Some labelled rows that solutions do not see, and scores on them."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from mars_ray.problem.data.dataset import Dataset
from mars_ray.problem.data.partition import Partition
from mars_ray.problem.data.read.cells import Array
from mars_ray.problem.data.score.interval import around, batches, jackknife
from mars_ray.problem.data.score.submission import BadSubmission, SubmissionFormat
from mars_ray.problem.data.scripts import Scorer, ScorerFailed
from mars_ray.problem.data.write_csv import to_csv
from mars_ray.problem.noise import Interval

BATCHES, SCORER_BATCHES = 40, 10  # a scorer takes a process for each
FEW_UNITS = 10
MAX_CELLS = 200_000  # in a jackknife; above this it takes some of the rows
ZERO_TO_ONE = ("roc_auc", "average_precision")


class Withheld:
    """The validation rows, or the sealed ones. Values have a row for each, in the dataset's order."""

    def __init__(
        self,
        dataset: Dataset,
        form: SubmissionFormat,
        partition: Partition,
        chosen: Array,
        by_fold: bool,
        scorer: Scorer | None,
    ) -> None:
        """`chosen` marks them among the labelled rows. `by_fold` averages the folds' scores, and does not pool."""
        self._dataset, self._form, self._scorer, self._by_fold = dataset, form, scorer, by_fold
        self.rows, self.folds = dataset.labelled[chosen], partition.folds[chosen]
        self.truth = form.truth([labels.filter(chosen) for labels in dataset.answers])
        self.units = None if partition.units is None else partition.units[chosen]
        # How many windows, groups or rows vary as new data will.
        self.draws = len(
            np.unique(self.folds if partition.forward else self.rows if self.units is None else self.units)
        )

    def score(self, values: Array, places: Array | None = None) -> float:
        """Score the values of all the rows, or of those at these places. Raises BadSubmission."""
        try:
            score = self.raw_score(values, places)
        except ScorerFailed as error:
            raise BadSubmission(f"the scorer could not score submission.csv ({error.safe})") from None
        if not np.isfinite(score):
            raise BadSubmission(f"{self._form.metric} is not finite for these predictions")
        return score

    def raw_score(self, values: Array, places: Array | None = None) -> float:
        """Like `score`, but it may give NaN or raise ScorerFailed."""
        own = slice(None) if places is None else places
        if not self._scorer:
            # The order of sums, and so the last digit, follows the memory layout.
            folds = self.folds[own] if self._by_fold else None
            return float(self._form.measure(self.truth[own], np.ascontiguousarray(values), folds=folds)[0])
        ids = self._dataset.own_ids.take(self.rows[own])
        answers = self._all_answers if places is None else self._answers(self.rows[own])
        return self._scorer(
            answers, to_csv([self._form.id_column, *self._form.outputs], [ids, *self._form.cells(values)])
        )

    @cached_property
    def perfect(self) -> float:
        return self.raw_score(self.truth)

    def half_width(self, values: Array, rival: Array | None = None) -> float | None:
        """Return half of the 95% interval of a score or, with `rival`, of its difference from that one's."""
        half = self._half_width(values, rival, self.units)
        if half is not None and self.units is not None and len(np.unique(self.units)) < FEW_UNITS:
            # A few units may agree by chance, but cannot be surer than their rows would be alone.
            return max(half, self._half_width(values, rival, None) or 0)
        return half

    def _half_width(self, values: Array, rival: Array | None, units: Array | None) -> float | None:
        step = 1 if self._scorer else values.size // MAX_CELLS + 1
        batch = batches(units, len(values), SCORER_BATCHES if self._scorer else BATCHES)
        places = np.argsort(batch, kind="stable")[::step] if step > 1 else np.arange(len(values))

        def scores(own: Array, kept: Array) -> Array:
            if not self._scorer:
                folds = self.folds[places] if self._by_fold else None
                return self._form.measure(self.truth[places], own[places], kept.astype(float), folds)
            return np.array([self._or_nan(own, np.flatnonzero(mask)) for mask in kept])

        half = jackknife(
            lambda kept: scores(values, kept) - (0 if rival is None else scores(rival, kept)), batch[places]
        )
        # Fewer independent rows spread wider by a known factor. Within large units, it errs on the wide side.
        return half and half / (step**0.5 if units is None or self.draws > len(values) / 2 else 1)

    def interval(self, score: float, half: float, baseline: float | None) -> Interval:
        """Return a score's interval, inside the range of the metric."""
        ends = [score] if score == self.perfect else [*around(score, half, self.perfect)]
        if baseline is not None and (score == self.perfect or self._form.kind != "number"):
            # A kind of row that is never got right may be absent from n rows, yet be 3.7 in n of all.
            ends.append(score + 2 * (baseline - self.perfect) * min(0.5, 3.7 / len(self.rows)))
        low, high = min(ends), max(ends)
        metric = self._form.built_in
        if metric and (
            metric.name in ZERO_TO_ONE
            or (metric.needs == "label" and "kappa" not in metric.name and metric.name != "mcc")
        ):
            if score < 0.5:  # the nearer end of the range shapes it
                low, high = around(score, half, 0) if score else (0, min(1, 3.7 / len(self.rows)))
            return max(0, low), min(1, high)
        return low, high

    def _or_nan(self, values: Array, places: Array) -> float:
        try:
            return self.raw_score(values[places], places)
        except ScorerFailed:
            return np.nan

    @cached_property
    def _all_answers(self) -> bytes:
        return self._answers(self.rows)

    def _answers(self, rows: Array) -> bytes:
        dataset, schema = self._dataset, self._dataset.schema
        files = [name for name in dataset.paths if name in dataset.train.fields]
        others: Sequence[str] = [*schema.train_only, *schema.excluded, *files, *schema.features]
        columns = (dataset.own_ids, *dataset.targets.values(), *map(dataset.train.column, others))
        return to_csv(
            [self._form.id_column, *dataset.targets, *others], [cells.take(rows) for cells in columns]
        )
