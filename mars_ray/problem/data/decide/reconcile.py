"""Checking decisions against the user's settings and the data."""

from mars_ray.errors import InputError
from mars_ray.problem.data.decide.horizon import panel_of
from mars_ray.problem.data.decide.structure import dataset_times
from mars_ray.problem.data.decide.targets import form_for
from mars_ray.problem.data.layout.discover import Found
from mars_ray.problem.data.metrics import Metric, find_metric
from mars_ray.problem.data.read.names import listed
from mars_ray.problem.data.split import choose_rows
from mars_ray.problem.facts import Decisions
from mars_ray.settings import Split, TaskSettings


def built_in(settings: TaskSettings, decisions: Decisions) -> Metric | None:
    return None if settings.scorer else find_metric(decisions.metric)


def reconcile(settings: TaskSettings, found: Found, goal: str, proposed: Decisions) -> Decisions:
    """Override proposed decisions with the user's settings. Raises ValueError where the result cannot work."""
    name, higher = settled_metric(settings, proposed.metric, proposed.higher_is_better)
    split, column = _split(settings, found, proposed)
    horizon = settings.horizon or proposed.horizon
    update = {"metric": name, "higher_is_better": higher, "split": split, "split_column": column}
    update |= {"horizon": horizon, "positive_class": settings.positive_class or proposed.positive_class}
    decisions = proposed.model_copy(update=update)
    if (horizon or settings.series is not None) and split != "time":
        raise ValueError(f"a forecast's horizon and task.series need a split by time, not task.split={split}")
    dataset = found.dataset
    if horizon and dataset.test:
        periods = 0
        if column and column in dataset.test.fields:
            periods = len(set(dataset.test.column(column).to_pylist()))
        if settings.horizon not in (None, periods):
            raise InputError(
                f"task.horizon={horizon}, but {dataset.test.name} asks for {periods} periods: drop one of them"
            )
        decisions = decisions.model_copy(update={"horizon": None})
    if decisions.horizon or settings.series is not None:
        panel_of(dataset, settings, column).check(decisions.horizon or 0)
    form = form_for(found, decisions, built_in(settings, decisions), goal)
    if settings.positive_class is not None and form.positive is None:
        raise InputError(
            f"task.positive_class has no use: {name} does not take {listed(form.outputs, 3)} as two classes"
        )
    # Rows are sealed by default only where that works, so it need not be tried here.
    trial = settings.model_copy(update={"sealed_share": settings.sealed_share or 0})
    choose_rows(trial, dataset, decisions, form)
    return decisions


def settled_metric(settings: TaskSettings, proposed: str, is_higher: bool) -> tuple[str, bool]:
    """Return the metric's name, and whether higher is better."""
    name = (settings.metric or proposed).strip()
    if not name:
        raise ValueError("the metric has no name")
    higher = is_higher if settings.higher_is_better is None else settings.higher_is_better
    if settings.scorer:
        if settings.higher_is_better is None and not (settings.metric and find_metric(name)):
            raise InputError("task.scorer needs task.higher_is_better=true or false")
        name = settings.metric or settings.scorer.stem
    if (metric := find_metric(name)) and not (settings.scorer and settings.higher_is_better is not None):
        if settings.higher_is_better not in (None, metric.higher_is_better):
            better = "higher" if metric.higher_is_better else "lower"
            raise InputError(f"task.higher_is_better contradicts {metric.name}, where {better} is better")
        return metric.name, metric.higher_is_better
    return name, higher


def _split(settings: TaskSettings, found: Found, proposed: Decisions) -> tuple[Split, str | None]:
    split = settings.split or ("time" if settings.horizon or settings.series is not None else proposed.split)
    column = settings.split_column or (proposed.split_column if split == proposed.split else None)
    if split in ("random", "stratified") and (settings.split or not settings.split_column):
        if settings.split_column:
            raise InputError(f"task.split_column has no use with task.split={split}")
        return split, None
    train, dated = found.dataset.train, dataset_times(found.dataset)
    if column is None:
        if split == "group" or len(dated) != 1:
            raise ValueError(f"a split by {split} needs its column: set task.split_column")
        return split, dated[0]
    if not (own := train.find(column)):
        what = "task.split_column" if settings.split_column else "split_column"
        raise ValueError(f"{what}: {train.name} has no {column!r}, only {listed(train.columns)}")
    if own in found.dataset.targets:
        raise ValueError(f"the split cannot follow the target, {own!r}")
    is_proposed = own == train.find(proposed.split_column or "") and split in ("group", "time")
    if not settings.split and not settings.horizon and not is_proposed:
        split = "time" if own in dated else "group"
    return split, own
