"""The explanation of an answer, from its members' predictions and one member's trained model."""

from collections.abc import Callable, Mapping

import numpy as np

from mars_ray.errors import GaveUp
from mars_ray.problem.data.explain import errors
from mars_ray.problem.data.explain.importance import importances
from mars_ray.problem.data.read.cells import random_keys
from mars_ray.problem.data.task import Task, View
from mars_ray.problem.explanation import Explanation
from mars_ray.problem.protocol import Invalid, Member, RunJob
from mars_ray.threads import in_thread

MOST_ROWS = 20_000  # for slices
SECONDS_PER_COLUMN = 0.15  # for one fork, beyond the predictions themselves


def wanted_seconds(task: Task, member: Member) -> float:
    """Estimate what shuffling each column once takes."""
    if not (member.numbers and task.shuffled_columns):
        return 0
    columns = task.shuffled_columns
    return member.numbers["predict_seconds"] * (1 + columns / 10) + SECONDS_PER_COLUMN * columns


async def explain(
    task: Task,
    members: Mapping[int, Member],
    inputs: Callable[[View], list[str]],
    run: RunJob,
    seconds: float,
) -> Explanation:
    explanation, features = await in_thread(_errors, task, members)
    if not task.shuffled_columns:
        return explanation
    usable = {node: each for node, each in members.items() if each.numbers and each.trained.is_dir()}
    try:
        if not usable:
            raise Invalid("It needs a predict.py, and the model that the search trained.")
        node = max(usable, key=lambda node: usable[node].weight)
        found = await importances(task, usable[node], features, inputs, run, seconds)
    except (Invalid, GaveUp) as error:
        return explanation.model_copy(update={"no_importances": str(error)})
    return explanation.model_copy(update={"importances": found, "node": node})


def _errors(task: Task, members: Mapping[int, Member]) -> tuple[Explanation, list[str]]:
    """Return the error analysis, which needs no job, and the features in order of their likely influence."""
    form, held = task.form, task.validation
    predictions = (task.validation_values(each.predictions) for each in members.values())
    values = form.merge(predictions, [each.weight for each in members.values()])
    places = np.sort(np.argsort(random_keys(len(values), 0))[:MOST_ROWS])
    features = {name: errors.binned(cells) for name, cells in task.features(held.rows[places]).items()}
    truth, units = held.truth[places], None if held.units is None else held.units[places]
    slices = errors.slices(form, truth, values[places], features, units) if features else None
    plots = errors.plots(form, held.truth, values)
    target = "" if form.exclusive or len(form.outputs) == 1 else form.outputs[0]
    explanation = Explanation(rows=len(values), target=target, slices=slices, **plots)
    return explanation, errors.by_influence(features, values[places])
