"""The submission that the user gets: under their own header and ids, and in their order."""

import inspect
import pprint
from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa

from mars_ray.problem.data import reproduce
from mars_ray.problem.data.layout.dataset import Dataset
from mars_ray.problem.data.metrics import ranks
from mars_ray.problem.data.read.cells import Array
from mars_ray.problem.data.score.form import BadSubmission, Form
from mars_ray.problem.data.write_csv import to_csv


class FinalForm:
    def __init__(self, dataset: Dataset, form: Form, rows: Array) -> None:
        self._form, self._count = form, len(rows)
        keys = dataset.recipe.keys
        if dataset.sample:
            outputs = iter(form.outputs)
            sources = [column if column in keys else next(outputs) for column in dataset.sample.columns]
            header = dataset.sample_header()
        else:
            header = sources = [form.id_column, *form.outputs]
        self._keys = {name: dataset.test_column(name) for name in keys if name in sources}
        self._keys[form.id_column] = dataset.own_ids.take(rows)
        self._spec = reproduce.Spec(
            id_column=form.id_column,
            outputs=form.outputs,
            header=header,
            sources=sources,
            numeric=form.numeric,
            classes=form.classes if form.kind == "label" else [],
        )

    def write(self, values: Array) -> bytes:
        """From predictions that end with the submission's rows."""
        cells = self._form.cells(values[-self._count :])
        columns = self._keys | dict(zip(self._form.outputs, cells, strict=True))
        return to_csv(self._spec["header"], [columns[name] for name in self._spec["sources"]])

    def read(self, submission: bytes) -> Array:
        columns = dict(zip(self._spec["sources"], reproduce.read_columns(submission).values(), strict=True))
        return self._form.values([pa.array(columns[name]) for name in self._form.outputs])

    def merge(self, submissions: Sequence[bytes], weights: Sequence[float]) -> bytes:
        """From submissions for the full view, by the code of reproduce.py, so that both give the same bytes."""
        test = {name: cells.to_pylist() for name, cells in self._keys.items()}
        try:
            return reproduce.combine(self._spec, test, submissions, weights)
        except (ValueError, LookupError) as error:
            raise BadSubmission(f"submission.csv cannot be read: {error!r}") from None

    def reproducer(self, weights: Mapping[int, float]) -> str:
        """The text of best/reproduce.py."""
        folders = {f"members/{node}" if len(weights) > 1 else ".": float(w) for node, w in weights.items()}
        return (
            f"{inspect.getsource(reproduce)}\n\nSPEC: Spec = {pprint.pformat(self._spec, sort_dicts=False)}\n"
            f"WEIGHTS = {folders!r}\n\n"
            'if __name__ == "__main__":\n    reproduce(Path(__file__).resolve().parent, SPEC, WEIGHTS)\n'
        )


def check_rerun(form: Form, new: Array, old: Array, truth: Array) -> None:
    """A little more training data should not change the predictions beyond recognition."""
    if len(new) < 20 or (old == old[0]).all():
        return
    if (new == new[0]).all():
        raise BadSubmission("the rerun predicts the same for every row")
    if not form.numeric:
        # Chance agreement is high where one class dominates.
        chance = np.mean(new == old[np.random.default_rng(0).permutation(len(old))])
        wrong = form.kind == "label" and np.mean(new == old) < chance + 0.1 * (1 - chance)
    else:
        varies = (np.ptp(old, axis=0) > 0) & (np.ptp(new, axis=0) > 0)
        pairs = zip(new.T[varies], old.T[varies], strict=True)
        agreement = [np.corrcoef(ranks(ours), ranks(theirs))[0, 1] for ours, theirs in pairs]
        scale = np.maximum(old.std(0), truth.std(0))
        is_shifted = (abs(new - old).mean(0) > scale)[scale > 0].any()
        wrong = is_shifted or not agreement or np.mean(agreement) < 0.3
    if wrong:
        raise BadSubmission("the rerun's predictions disagree grossly with those that were validated")
