"""A prepared task. It holds the withheld labels, so it stays on the driver's machine."""

import inspect
import io
import pprint
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from mars_ray.errors import InputError
from mars_ray.task import arrange, combine, compare
from mars_ray.task.dataset import Dataset
from mars_ray.task.files import Files
from mars_ray.task.form import BadSubmission, to_csv
from mars_ray.task.metrics import ranks
from mars_ray.task.plan import Plan
from mars_ray.task.recipe import UnknownLayout
from mars_ray.task.scripts import Executor, Scorer, ScorerFailed
from mars_ray.task.settle import strata_of, truth_of
from mars_ray.task.tables import Array, mask
from mars_ray.task.view import View, pack, unpack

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
    """Nothing changes after construction, so any number of threads may call it."""

    def __init__(self, plan: Plan, dataset: Dataset, sandbox: Executor, scratch: Path) -> None:
        record, partition = plan.record, plan.partition
        self.facts, self._plan, self._dataset, self._form = record.facts, plan, dataset, record.form
        self._scorer = Scorer(record.scorer, sandbox, scratch) if record.scorer else None
        self.has_scorer = self._scorer is not None
        truth, scored = truth_of(dataset, self._form), partition.folds >= 0
        self._truth, self._held = truth[scored], dataset.labelled[scored]
        self._units = None if partition.units is None else partition.units[scored]
        real = np.arange(dataset.test_size) + dataset.size
        self._rows = np.concatenate([self._held, real])  # of .predictions
        self._submitted = real if len(real) else self._held

        split, column = self.facts.split, self.facts.split_column
        self.views = []
        for number in range(partition.count):
            # Salted with the labels, so that knowing the seed does not undo the shuffle.
            salt = int(record.labels, 16) + number
            test = arrange.test_order(
                dataset, dataset.labelled[partition.folds == number], split, column, salt
            )
            train = dataset.labelled[partition.training(number)]
            self.views.append(self._view(f"fold-{number}", train, test, record.renumber))
        self.sample: View | None = None
        if len(dataset.labelled) > arrange.SAMPLE_ABOVE:
            classes = strata_of(self._form, truth[partition.training(0)]) if self._form.classes else None
            train = arrange.sample_rows(dataset, unpack(self.views[0].train), classes, split, column)
            test = unpack(self.views[0].test)[: arrange.SAMPLE_TEST]
            self.sample = self._view("sample", train, test, record.renumber)
        # Without test rows, the validation rows stand in, under their own ids, so that solutions still run.
        self.full = self._view("full", dataset.labelled, self._submitted, False)
        views = [*self.views, self.full, *filter(None, [self.sample])]
        self._ids = {view.name: view.ids(dataset)[1] for view in views}
        self._places = [np.searchsorted(self._rows, unpack(view.test)) for view in self.views]
        self._spec, self._keys = self._user_form()

    def save(self, folder: Path) -> None:
        replace(self._plan, record=self._plan.record.model_copy(update={"facts": self.facts})).save(folder)

    @classmethod
    def load(cls, folder: Path, sandbox: Executor, scratch: Path) -> "Task":
        plan = Plan.load(folder)
        record = plan.record
        changed = f"the data in {record.data} has changed or moved since the run began"
        try:
            files = Files(record.data, scratch, plan.made)
            dataset = Dataset(files, record.recipe)
            found = files.fingerprint(dataset.used_files()), dataset.digest()
        except (OSError, InputError, UnknownLayout, KeyError) as error:
            raise InputError(f"{changed}: {error}") from None
        if found != (record.fingerprint, record.labels):
            raise InputError(f"{changed}, so new scores could not be compared with the old")
        return cls(plan, dataset, sandbox, scratch)

    def check(self, view: View, submission: bytes) -> None:
        self._form.read(submission, self._ids[view.name])

    def score(self, submissions: Sequence[bytes]) -> Scored:
        held, tests = len(self._held), []
        parts = [self._form.read(s, self._ids[v.name]) for v, s in zip(self.views, submissions, strict=True)]
        values = np.empty((len(self._rows), parts[0].shape[1]), parts[0].dtype)
        for places, part in zip(self._places, parts, strict=True):
            values[places] = part
            tests.append(values[held:].copy())
        values[held:] = self._form.merge(tests, [1] * len(tests))
        return Scored(self._measure(values[:held]), self._to_parquet(values), self._submission(values))

    def extremes(self) -> tuple[float, float]:
        """The scores of the true answers and of the constant prediction. A scorer may raise ScorerFailed."""
        constant = self._form.values(
            [pa.repeat(v, len(self._held)) for v in self._plan.record.sample.values()]
        )
        return self._raw_score(self._truth, None), self._raw_score(constant, None)

    def interval(self, new: bytes, old: bytes) -> tuple[float, float] | None:
        if self._scorer:
            return None
        ours, theirs = (self._from_parquet(predictions)[: len(self._held)] for predictions in (new, old))
        return compare.interval(self._form, self._truth, ours, theirs, self._units)

    def blend(self, candidates: Mapping[int, bytes]) -> Blend | None:
        if len(candidates) < 2 or len(self._held) < 20:
            return None
        nodes, members = list(candidates), [self._from_parquet(data) for data in candidates.values()]
        sign = 1 if self.facts.higher_is_better else -1
        if (
            self._scorer
        ):  # a process per score is too slow to search with, so equal weights, judged on all rows
            weights, judging = dict.fromkeys(range(len(nodes)), 1 / len(nodes)), np.arange(len(self._held))
        else:
            choosing, judging = compare.halves(self._units, len(self._held))
            parts = [member[choosing] for member in members]
            weights = compare.select(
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
            {nodes[i]: weight for i, weight in weights.items()}, score, single, self._submission(merged)
        )

    def finish(self, reruns: Mapping[int, bytes], weights: Mapping[int, float], reference: bytes) -> bytes:
        for node in weights:
            self.check(self.full, reruns[node])
        if not self.facts.has_test:
            return reference  # the rerun trained on the rows that it predicts
        test = {name: cells.to_pylist() for name, cells in self._keys.items()}
        try:
            final = combine.combine(
                self._spec, test, [reruns[node] for node in weights], list(weights.values())
            )
        except (ValueError, LookupError) as error:
            raise BadSubmission(f"submission.csv cannot be read: {error!r}") from None
        self._compare(self._read_own(final), self._read_own(reference))
        return final

    def reproducer(self, weights: Mapping[int, float]) -> str:
        folders = {f"members/{node}" if len(weights) > 1 else ".": float(w) for node, w in weights.items()}
        return (
            f"{inspect.getsource(combine)}\n\nSPEC: Spec = {pprint.pformat(self._spec, sort_dicts=False)}\n"
            f"WEIGHTS = {folders!r}\n\n"
            'if __name__ == "__main__":\n    reproduce(Path(__file__).resolve().parent, SPEC, WEIGHTS)\n'
        )

    def _view(self, name: str, train: Array, test: Array, renumber: bool) -> View:
        record = self._plan.record
        source = record.data, self._plan.made, record.recipe, record.fingerprint
        return View(name, *source, pack(train), pack(test), renumber, record.sample)

    def _user_form(self) -> tuple[combine.Spec, dict[str, pa.Array]]:
        """The user's own header, and the columns of their submission that are not predictions."""
        dataset, form = self._dataset, self._form
        keys = dataset.recipe.keys
        if dataset.sample:
            outputs = iter(form.outputs)
            sources = [column if column in keys else next(outputs) for column in dataset.sample.columns]
            header = dataset.sample_header()
        else:
            header = sources = [form.id_column, *form.outputs]
        columns = {
            name: dataset.test_column(name) for name in keys if name in sources and name != form.id_column
        }
        columns[form.id_column] = dataset.own_ids.take(self._submitted)
        classes = form.classes if form.kind == "label" else []
        spec = combine.Spec(
            id_column=form.id_column,
            outputs=form.outputs,
            header=header,
            sources=sources,
            numeric=form.numeric,
            classes=classes,
        )
        return spec, columns

    def _submission(self, values: Array) -> bytes:
        cells = self._form.cells(values[-len(self._submitted) :])
        columns = self._keys | dict(zip(self._form.outputs, cells, strict=True))
        return to_csv(self._spec["header"], [columns[name] for name in self._spec["sources"]])

    def _read_own(self, submission: bytes) -> Array:
        columns = dict(zip(self._spec["sources"], combine.read_columns(submission).values(), strict=True))
        return self._form.values([pa.array(columns[name]) for name in self._form.outputs])

    def _compare(self, new: Array, old: Array) -> None:
        """A little more training data should not change the predictions beyond recognition."""
        if len(new) < 20 or (old == old[0]).all():
            return
        if (new == new[0]).all():
            raise BadSubmission("the rerun predicts the same for every row")
        if not self._form.numeric:
            # Chance agreement is high where one class dominates.
            chance = np.mean(new == old[np.random.default_rng(0).permutation(len(old))])
            wrong = self._form.kind == "label" and np.mean(new == old) < chance + 0.1 * (1 - chance)
        else:
            varies = (np.ptp(old, axis=0) > 0) & (np.ptp(new, axis=0) > 0)
            pairs = zip(new.T[varies], old.T[varies], strict=True)
            agreement = [np.corrcoef(ranks(ours), ranks(theirs))[0, 1] for ours, theirs in pairs]
            scale = np.maximum(old.std(0), self._truth.std(0))
            is_shifted = (abs(new - old).mean(0) > scale)[scale > 0].any()
            wrong = is_shifted or not agreement or np.mean(agreement) < 0.3
        if wrong:
            raise BadSubmission("the rerun's predictions disagree grossly with those that were validated")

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
        return np.column_stack(list(map(mask, columns))) if self._form.numeric else self._form.values(columns)
