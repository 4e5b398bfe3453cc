"""Some labelled rows that solutions do not see, and scores on them."""

import zlib
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from mars_ray.problem.cache import digest
from mars_ray.problem.data.read.cells import Array
from mars_ray.problem.data.score.interval import around, batches, jackknife
from mars_ray.problem.data.score.scorer import Answers, ScorerFailed
from mars_ray.problem.data.score.submission import BadSubmission, SubmissionFormat
from mars_ray.problem.noise import Interval

BATCHES, SCORER_BATCHES = 40, 10  # a scorer takes a process for each
SCORERS = 2  # at once
FEW_UNITS = 10
MAX_CELLS = 200_000  # in a jackknife; above this it takes some of the rows
ZERO_TO_ONE = ("roc_auc", "average_precision")


@dataclass(frozen=True, eq=False)
class Withheld:
    """The validation rows, or the sealed ones. Each array has an entry for each row, as values do."""

    form: SubmissionFormat
    rows: Array  # their numbers in the task, ascending
    truth: Array
    folds: Array
    units: Array | None  # rows of one unit are not independent
    forward: bool  # each fold is a window of time
    by_fold: bool  # the folds' scores are averaged, and their rows are not pooled
    answers: Answers | None  # for a metric that is not built in

    @cached_property
    def draws(self) -> int:
        """The number of independent observations: windows of time, or else groups, or else rows."""
        if self.forward:
            return len(np.unique(self.folds))
        return len(np.unique(self.rows if self.units is None else self.units))

    def key(self) -> str:
        """Return a digest of these rows and of how they are scored."""
        scorer = self.answers and self.answers.scorer.source
        arrays = self.rows - self.rows[0], self.folds - self.folds.min(), self.truth
        contents = [own.tolist() if own.dtype == object else zlib.crc32(own.tobytes()) for own in arrays]
        return digest(contents, self.by_fold, self.form.metric, self.form.positive, scorer)

    def replicates(self, values: Array) -> list[float]:
        """Return the score without each batch of rows in turn. A scorer script is too slow for that."""
        if self.answers:
            return []
        places, batch, _ = self._batches(values, self.units)
        found = self._scores(values, places, batch != np.arange(batch.max() + 1)[:, None])
        return found.tolist() if np.isfinite(found).all() else []

    def subset(self, places: Array) -> "Withheld":
        """Return the rows at these places, for a built-in metric."""
        units = None if self.units is None else self.units[places]
        return replace(
            self, rows=self.rows[places], truth=self.truth[places], folds=self.folds[places], units=units
        )

    def score(self, values: Array, places: Array | None = None) -> float:
        """Score the values of all the rows, or of those at these places. Raises BadSubmission."""
        try:
            score = self.raw_score(values, places)
        except ScorerFailed as error:
            raise BadSubmission(f"the scorer could not score submission.csv ({error.safe})") from None
        if not np.isfinite(score):
            raise BadSubmission(f"{self.form.metric} is not finite for these predictions")
        return score

    def raw_score(self, values: Array, places: Array | None = None) -> float:
        """Like `score`, but it may give NaN or raise ScorerFailed."""
        own = slice(None) if places is None else places
        if not self.answers:
            # The order of sums, and so the last digit, follows the memory layout.
            folds = self.folds[own] if self.by_fold else None
            return float(self.form.measure(self.truth[own], np.ascontiguousarray(values), folds=folds)[0])
        if self.by_fold and len(numbers := np.unique(self.folds[own])) > 1:
            parts, rows = [self.folds[own] == number for number in numbers], np.arange(len(self.rows))[own]
            scores = [self.raw_score(values[part], rows[part]) for part in parts]
            return float(np.average(scores, weights=[part.sum() for part in parts]))
        return self.answers.score(dict(zip(self.form.outputs, self.form.cells(values), strict=True)), places)

    @cached_property
    def perfect(self) -> float | None:
        """The score of the true answers. None where a scorer does not take those as a submission."""
        try:
            return self.raw_score(self.truth)
        except ScorerFailed as error:
            if error.is_refusal:
                return None
            raise

    def half_width(self, values: Array, rival: Array | None = None) -> float | None:
        """Return half of the 95% interval of a score or, with `rival`, of its difference from that one's."""
        half = self._half_width(values, rival, self.units)
        if half is not None and self.units is not None and len(np.unique(self.units)) < FEW_UNITS:
            # A few units may agree by chance, but cannot be surer than their rows would be alone.
            return max(half, self._half_width(values, rival, None) or 0)
        return half

    def _batches(self, values: Array, units: Array | None) -> tuple[Array, Array, int]:
        """Return the places of the rows that a jackknife takes, their batches, and how many rows each stands for."""
        step = 1 if self.answers else values.size // MAX_CELLS + 1
        batch = batches(units, len(values), SCORER_BATCHES if self.answers else BATCHES)
        places = np.argsort(batch, kind="stable")[::step] if step > 1 else np.arange(len(values))
        return places, batch[places], step

    def _scores(self, values: Array, places: Array, kept: Array) -> Array:
        if not self.answers:
            folds = self.folds[places] if self.by_fold else None
            return self.form.measure(self.truth[places], values[places], kept.astype(float), folds)
        with ThreadPoolExecutor(SCORERS) as pool:
            return np.array(list(pool.map(lambda mask: self._or_nan(values, np.flatnonzero(mask)), kept)))

    def _half_width(self, values: Array, rival: Array | None, units: Array | None) -> float | None:
        places, batch, step = self._batches(values, units)

        def difference(kept: Array) -> Array:
            scores = self._scores(values, places, kept)
            return scores if rival is None else scores - self._scores(rival, places, kept)

        half = jackknife(difference, batch)
        # Fewer independent rows spread wider by a known factor. Within large units, it errs on the wide side.
        return half and half / (step**0.5 if units is None or self.draws > len(values) / 2 else 1)

    def interval(self, score: float, half: float, baseline: float | None) -> Interval:
        """Return a score's interval, inside the range of the metric."""
        if self.perfect is None:
            return score - half, score + half
        ends = [score] if score == self.perfect else [*around(score, half, self.perfect)]
        if baseline is not None and (score == self.perfect or self.form.kind != "number"):
            # A kind of row that is never got right may be absent from n rows, yet be 3.7 in n of all.
            ends.append(score + 2 * (baseline - self.perfect) * min(0.5, 3.7 / len(self.rows)))
        low, high = min(ends), max(ends)
        metric = self.form.built_in
        is_share = metric and metric.needs == "label" and "kappa" not in metric.name and metric.name != "mcc"
        if is_share or self.form.metric in ZERO_TO_ONE:
            if score < 0.5:  # the nearer end of the range shapes it
                low, high = around(score, half, 0) if score else (0, min(1, 3.7 / len(self.rows)))
            return max(0, low), min(1, high)
        return low, high

    def _or_nan(self, values: Array, places: Array) -> float:
        try:
            return self.raw_score(values[places], places)
        except ScorerFailed:
            return np.nan
