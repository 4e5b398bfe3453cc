"""New solutions, filled in from the templates. An idea starts by naming its models, for later requests."""

import re
from collections.abc import Iterable, Sequence
from importlib.resources import files
from itertools import combinations
from string import Template

from mars_ray.loop.prompts import Explore, FamilyList, ListFamilies
from mars_ray.offline.reflection import Advice
from mars_ray.operators.context import Context
from mars_ray.operators.draft import (
    Decompose,
    Decomposition,
    Draft,
    ModulePlan,
    ProposeIdea,
    WriteCheck,
    WriteMain,
    WriteModule,
)
from mars_ray.problem.facts import TaskFacts
from mars_ray.solution.blocks import Write, render

# Each family, and each other module, is a template whose docstring says what it is.
TABLE_FAMILIES = ("linear", "boosting", "kernel", "forest", "network")
TEXT_FAMILIES = ("linear", "boosting", "margin", "kernel")
FAMILIES = tuple(dict.fromkeys((*TABLE_FAMILIES, *TEXT_FAMILIES, "seasonal")))
SHARED = ("data", "columns", "features", "training")
CLASS_BALANCE = {"accuracy": 0.0, "weighted_f1": 0.0, "precision": 0.0, "balanced_accuracy": 1.0}
OWN_IMPORT = re.compile(rf"^from ({'|'.join(SHARED + FAMILIES)}) import .*\n", re.MULTILINE)


def families_for(context: Context) -> tuple[str, ...]:
    """Return the model families that suit the data, in the order in which to try them."""
    if re.search(r"^[1-9]\d* text columns", context.analysis, re.MULTILINE):
        return TEXT_FAMILIES
    layout = context.task.layout
    if not (layout and layout.series and layout.prediction == "number"):
        return TABLE_FAMILIES
    if layout.series.horizon:
        return ("seasonal", "boosting", "linear")
    # The forecaster ignores other columns, which matter where the user's own test rows give some.
    return (*TABLE_FAMILIES[:2], "seasonal", *TABLE_FAMILIES[2:])


def explore(request: Explore) -> str:
    return render(Write("explore.py", _joined(request.context.task, ["data", "columns", "explore"])))


def list_families(request: ListFamilies) -> FamilyList:
    return FamilyList(families=[f"{name}: {_purpose(name)[:-1]}" for name in families_for(request.context)])


def draft(request: Draft) -> str:
    """An idea and all its files, in one reply."""
    context, seed, tried = request.context, request.seed, list(request.digest.attempts)
    idea = propose_idea(
        ProposeIdea(context, request.family, tried, request.lessons, request.is_first, seed=seed)
    )
    names = [*SHARED, *_models(idea)] if request.modular else []
    files = {f"{name}.py": source(context.task, name, seed=seed) for name in names}
    modules = "".join(render(Write(path, text)) for path, text in files.items())
    return idea + modules + write_main(WriteMain(context, idea, files, [], seed=seed))


def propose_idea(request: ProposeIdea) -> str:
    """Propose a family alone as a baseline, and later averaged with those that the lessons favour."""
    known, advice = families_for(request.context), Advice(request.lessons)
    family = next(
        (name for name in FAMILIES if request.family.startswith(name)), known[request.seed % len(known)]
    )
    others = sorted((name for name in known if name != family), key=lambda name: -advice.on(f"add {name}"))
    sizes = (0, 1, 2) if request.baseline else (1, 0, 2)
    ideas = [[family, *more] for size in sizes for more in combinations(others, size)]
    tried = [set(_models(attempt.plan)) for attempt in request.tried]
    models = min(ideas, key=lambda idea: tried.count(set(idea)))
    cited = advice.cite(f"add {name}" for name in (known if len(models) > 1 else models))
    return (
        f"Models: {' + '.join(models)}. {' '.join(map(_purpose, models))} "
        "Columns are encoded by kind: number, category, date or text. "
        f"The target is prepared for {request.context.task.metric}.\n{cited}"
    )


def decompose(request: Decompose) -> Decomposition:
    names = [*SHARED, *_models(request.idea)]
    return Decomposition(modules=[ModulePlan(path=f"{name}.py", purpose=_purpose(name)) for name in names])


def write_module(request: WriteModule) -> str:
    path = request.module.path
    if (name := path.removesuffix(".py")) not in SHARED + FAMILIES:
        return f"The offline model has no template for {path}."
    return render(Write(path, source(request.context.task, name, seed=request.seed)))


def write_check(request: WriteCheck) -> str:
    models = [name for name in FAMILIES if f"{name}.py" in request.files]
    return render(Write("check.py", source(request.context.task, "check", models)))


def write_main(request: WriteMain) -> str:
    task, models = request.context.task, _models(request.idea)
    if request.files:
        text = source(task, "main", models)
    else:
        text = _joined(task, [*SHARED, *models, "main"], models, request.seed)
    return render(Write("main.py", text)) + render(Write("predict.py", source(task, "predict")))


def source(task: TaskFacts, name: str, models: Sequence[str] = (), seed: int = 0) -> str:
    """Return a template's code, filled in for this task."""
    assert task.layout is not None
    layout, series = task.layout, task.layout.series
    metric, rows = task.metric.lower(), layout.train_rows
    sides = {name: joins for name, joins in layout.sides.items() if joins}
    facts = layout.model_dump() | {
        "sides": sides,
        "as_text": [
            layout.id_column,
            *layout.targets,
            *(key for joins in sides.values() for key in joins.values()),
        ],
        "by_time": task.split == "time",
        "time": series and series.time,
        "time_format": series and series.time_format,
        "window": series.window if series else 1,
        "series_columns": series.columns if series else [],
        "max_rows": 1_000_000 if series and series.horizon else 200_000,
        "seed": seed % 2**31,
        "log_target": metric in ("rmsle", "mape", "smape"),
        "balance": CLASS_BALANCE.get(metric, 0.5),
        "leaves": 8 if rows < 5000 else 16 if rows < 20_000 else 31,
    }
    parts = [name]
    if name == "data" and sides:
        parts.append("sides")
    if name == "data" and facts["time_format"]:
        parts.append("times")
    return Template("\n\n".join(map(_template, parts))).substitute(
        {key: repr(value) for key, value in facts.items()},
        imports="\n".join(f"from {model} import {model}" for model in models),
        models=", ".join(models),
    )


def _joined(task: TaskFacts, names: Iterable[str], models: Sequence[str] = (), seed: int = 0) -> str:
    return "\n\n".join(OWN_IMPORT.sub("", source(task, name, models, seed)) for name in names)


def _template(name: str) -> str:
    return (files(__package__) / "templates" / f"{name}.txt").read_text(encoding="utf-8")


def _purpose(name: str) -> str:
    return _template(name).split('"""')[1]


def _models(idea: str) -> list[str]:
    named = re.search(r"(?:Models|Not written yet): ([a-z +]+)[.:]", idea)
    return [name for name in (named[1].split() if named else []) if name in FAMILIES]
