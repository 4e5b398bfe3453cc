"""Improvements and repairs: one change at a time, as a diff."""

import math
import random
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from mars_ray.offline import drafts
from mars_ray.offline.reflection import Advice, keys_in, models_in
from mars_ray.operators.context import Context
from mars_ray.operators.debug import Debug
from mars_ray.operators.improve import Improve
from mars_ray.operators.merge import Merge
from mars_ray.solution import constants, ranges
from mars_ray.solution.blocks import Edit, Replace, Write, render
from mars_ray.solution.constants import Constant
from mars_ray.solution.edits import apply
from mars_ray.solution.files import Files

# For each constant of the templates: its topic (a word to find in an angle) and the values that it may take.
STEPS: dict[str, tuple[str, Sequence[float]]] = {
    "MIN_CATEGORY_ROWS": ("feature", (2, 5, 15)),
    "PAIRED_NUMBERS": ("feature", (0, 5, 8)),
    "HINGES": ("feature", (0, 1, 3, 6)),
    "CLIP_DEVIATIONS": ("feature", (2.5, 4.0, 8.0)),
    "WORD_NGRAMS": ("feature", (1, 2, 3)),
    "CHAR_NGRAMS": ("feature", (3, 4, 5)),
    "TEXT_COMPONENTS": ("feature", (15, 40, 100)),
    "LOG_TARGET": ("training", (False, True)),
    "TREND_SHARE": ("training", (0.0, 0.5, 1.0)),
    "CLASS_BALANCE": ("training", (0.0, 0.25, 0.5, 0.75, 1.0)),
    "SEEDS": ("training", (1, 2, 4)),
    "LINEAR_PENALTY": ("model", (0.1, 0.3, 1.0, 3.0, 10.0)),
    "MARGIN_PENALTY": ("model", (0.1, 0.3, 1.0, 3.0, 10.0)),
    "BOOSTING_ROUNDS": ("model", (50, 100, 200, 400, 700, 1200)),
    "BOOSTING_RATE": ("model", (0.025, 0.04, 0.07, 0.12)),
    "BOOSTING_LEAVES": ("model", (4, 8, 16, 31, 63)),
    "BOOSTING_LEAF_ROWS": ("model", (3, 10, 30)),
    "BOOSTING_FEATURE_SHARE": ("model", (0.05, 0.2, 0.5)),
    "FOREST_TREES": ("model", (25, 60, 150, 300)),
    "FOREST_LEAF_ROWS": ("model", (1, 3, 8)),
    "FOREST_FEATURE_SHARE": ("model", (0.25, 0.5, 0.9)),
    "KERNEL_CENTRES": ("model", (100, 300, 800, 1500)),
    "KERNEL_SHARPNESS": ("model", (0.1, 0.3, 0.8, 2.0)),
    "KERNEL_PENALTY": ("model", (0.03, 0.1, 0.3, 1.0)),
    "SEASONAL_BACKTESTS": ("model", (1, 3, 6)),
    "SEASONAL_SHRINKAGE": ("model", (0.5, 2.0, 8.0)),
    "SEASONAL_KEPT": ("model", (1, 4, 10)),
    "NETWORK_WIDTH": ("model", (32, 64, 128)),
    "NETWORK_EPOCHS": ("model", (10, 20, 40, 80)),
    "NETWORK_PENALTY": ("model", (0.1, 0.3, 1.0, 3.0)),
}
# Raising these takes longer. The first few cost the least score to lower.
COSTLY = (
    "SEEDS", "FOREST_TREES", "BOOSTING_ROUNDS", "KERNEL_CENTRES", "NETWORK_EPOCHS",
    "CHAR_NGRAMS", "TEXT_COMPONENTS",
)  # fmt: skip
TEMPLATE_CONSTANTS = ("MAX_ROWS", "LOG_TARGET", "CLIP_DEVIATIONS")  # in every templated solution
TRAINING_IMPORT = "from training import fit"


@dataclass(frozen=True)
class Option:
    key: str
    plan: str
    edits: list[Edit]
    topic: str = "model"

    def reply(self, lessons: str) -> str:
        return f"Change: {self.plan}\n{lessons}{''.join(map(render, self.edits))}"


def improve(request: Improve) -> str | None:
    """Return one change, or None where no solution of this search will ever have anything to change."""
    is_templated = _is_templated(request.files, request.context)
    options = list(_template_changes(request) if is_templated else _variations(request))
    if not options and request.context.task.drafts_edit_given:
        return None
    taken = " ".join(attempt.plan for attempt in request.siblings)
    options = [change for change in options if f"Change: {change.plan}" not in taken]
    if not options:
        return "No numeric constant is left to vary in the files that may change."
    advice, chance = Advice(request.lessons), random.Random(f"{request.seed} {request.angle}")
    siblings = keys_in(taken)
    # Do not walk back along the path that led here.
    plans = [request.parent.plan, *(step.plan for step in request.parent.history)]
    undoing = {_opposite(key) for plan in plans for key in keys_in(plan)}

    def priority(change: Option) -> float:
        known = advice.on(change.key) or -advice.on(_opposite(change.key)) / 4
        return (
            chance.random()
            + 2 * known
            + 0.25 * change.key.startswith("add ")
            + 0.5 * (change.topic in (request.angle or "").lower())
            - 3 * (change.key in siblings)
            - 0.5 * (change.key in undoing and advice.on(_opposite(change.key)) >= 0)
        )

    change = _pick(sorted(options, key=priority, reverse=True), request.seed)
    avoided = [other.key for other in options if advice.on(other.key) < 0]
    return change.reply(advice.cite([change.key, _opposite(change.key), *avoided]))


def merge(request: Merge) -> str | None:
    """Take over the partner's models, and the constants that it alone has changed. With none, improve."""
    files, context, theirs = request.files, request.context, request.partner.files
    other, common = ({c.key: c.value for c in constants.find(each, ())} for each in (theirs, request.common))
    after, plans = files, list[str]()
    for constant in constants.find(files, context.task.protected)[::-1]:  # an edit moves what follows it
        if common.get(constant.key) == constant.value != other.get(constant.key, constant.value):
            option = _set(constant, other[constant.key], after)
            after, plans = apply(after, option.edits, ()), [option.plan, *plans]
    added = [name for name in _models(theirs) if name not in _models(files)]
    if added and _is_templated(files, context):
        after = apply(after, _with_models([*_models(files), *added], after, context), ())
        after = {**after, **{f"{name}.py": theirs[f"{name}.py"] for name in added if f"{name}.py" in theirs}}
        plans += [f"add {name} to the average." for name in added]
    if not plans or _takes_runner_up(request.seed):
        return improve(request)
    edits = [Write(path, text) for path, text in after.items() if text != files.get(path)]
    return "".join(f"Change: {plan} " for plan in plans) + f"\nLessons: none\n{''.join(map(render, edits))}"


def debug(request: Debug) -> str:
    diagnosis, options = _repairs(request)
    if not options:
        return f"{diagnosis} The offline model has no repair for it."
    advice = Advice(request.lessons)
    tried = [key for attempt in request.earlier for key in keys_in(attempt.plan)]
    options.sort(key=lambda change: (-advice.on(change.key), tried.count(change.key)))
    change = _pick(options, request.seed)
    avoided = [other.key for other in options if advice.on(other.key) < 0]
    return f"{diagnosis} {change.reply(advice.cite([change.key, *avoided]))}"


def _takes_runner_up(seed: int) -> bool:
    """True for one seed in three: a reply that has run before is refused, and the next try must differ."""
    return seed % 3 == 2


def _pick(ranked: list[Option], seed: int) -> Option:
    return ranked[1] if _takes_runner_up(seed) and len(ranked) > 1 else ranked[0]


def _template_changes(request: Improve) -> Iterator[Option]:
    files, context = request.files, request.context
    models = _models(files)
    has_time = request.parent.seconds < context.seconds / 2
    for constant in constants.find(files, context.task.protected):
        if constant.name in STEPS and _matters(constant.name, models, context):
            topic, steps = STEPS[constant.name]
            lower = [step for step in steps if step < constant.value][-1:]
            higher = [
                step for step in steps if step > constant.value and (has_time or constant.name not in COSTLY)
            ]
            yield from (_set(constant, value, files, topic) for value in lower + higher[:1])
    for name in drafts.families_for(context):
        if name not in models and has_time:
            edits = _with_models([*models, name], files, context)
            yield Option(f"add {name}", f"add {name} to the average.", edits, "training")


def _matters(name: str, models: list[str], context: Context) -> bool:
    """Whether a constant has any effect on this solution."""
    assert context.task.layout is not None
    prediction, text = context.task.layout.prediction, drafts.families_for(context) == drafts.TEXT_FAMILIES
    used, linear = set(models), {"linear", "margin"}
    unused = set(drafts.FAMILIES) - used
    return {
        "WORD_NGRAMS": text,
        "CHAR_NGRAMS": text,
        "TEXT_COMPONENTS": text and bool(used - linear),
        "MIN_CATEGORY_ROWS": "\n0 category columns" not in context.analysis and models != ["seasonal"],
        "PAIRED_NUMBERS": models != ["seasonal"],
        "HINGES": bool(used & linear),
        "CLIP_DEVIATIONS": bool(used - {"boosting", "forest", "seasonal"}),
        "SEEDS": bool(used - linear - {"seasonal"}),
        "LOG_TARGET": prediction == "number" and context.task.metric != "rmsle",
        "TREND_SHARE": prediction == "number" and context.task.split == "time" and "seasonal" not in models,
        "CLASS_BALANCE": prediction == "label",
    }.get(name, name.split("_")[0].lower() not in unused)  # any other may be named after its family


def _variations(request: Improve) -> Iterator[Option]:
    """Yield nearby values for the constants of code that is not from the templates, whose meaning is unknown."""
    found = constants.find(request.files, request.context.task.protected)
    spans = {each.constant: (each.low, each.high) for each in ranges.declared(request.files, found)[0]}
    found = list(filter(constants.may_vary, found))
    for constant in random.Random(request.seed).sample(found, min(len(found), 100)):
        low, high = spans.get(constant, (-math.inf, math.inf))
        values = {min(max(value, low), high) for value in _near(constant.value)} - {constant.value}
        yield from (_set(constant, value, request.files) for value in sorted(values))


def _near(old: float) -> set[float]:
    scaled = [old * factor for factor in (0.5, 0.8, 1.25, 2)] if old else [0.1, 1.0]
    if isinstance(old, int):
        return {old + 1, *(round(value) for value in scaled if abs(value) >= 1)}
    highest = (old + 1) / 2 if 0 < old < 1 else math.inf  # a share stays a share
    return {float(f"{min(value, highest):.3g}") for value in scaled}


def _repairs(request: Debug) -> tuple[str, list[Option]]:
    """Return a diagnosis, and the repairs that suit it."""
    files, context = request.files, request.context
    found = constants.find(files, context.task.protected)
    named, models = {constant.name: constant for constant in found}, _models(files)
    if not _is_templated(files, context) or not named.keys() >= {*TEMPLATE_CONSTANTS}:
        return "The new value is more than the code can take.", _halfway_back(request, found)
    assert context.task.layout is not None
    rows = min(named["MAX_ROWS"].value, context.task.layout.train_rows)
    fewer_rows = [_set(named["MAX_ROWS"], int(rows // 3), files)] if rows >= 300 else []
    fewer_models = []
    if len(models) > 1:
        edits = _with_models(models[:-1], files, context)
        fewer_models = [Option(f"drop {models[-1]}", f"drop {models[-1]} from the average.", edits)]
    lighter = [
        _set(named[name], max(lower), files)
        for name in COSTLY
        if name in named and _matters(name, models, context)
        if (lower := [step for step in STEPS[name][1] if step < named[name].value])
    ]
    problem, log = request.problem.lower(), request.log[-2000:]
    if "memory" in problem or "MemoryError" in log:
        return "It ran out of memory.", fewer_rows + fewer_models
    if "time limit" in problem:
        return "It ran out of time.", lighter[:1] + fewer_models + fewer_rows
    if re.search(r"finite|\bnan\b|\binf(inity)?\b|overflow|negative", f"{problem} {log.lower()}"):
        unlogged = [_set(named["LOG_TARGET"], False, files)] if named["LOG_TARGET"].value else []
        tighter = [_set(named["CLIP_DEVIATIONS"], 2.5, files)] if named["CLIP_DEVIATIONS"].value > 2.5 else []
        return "Extreme values overflowed.", unlogged + tighter + fewer_models
    # The innermost model in a traceback is the one that cannot fit this data.
    blamed = [name for name in re.findall(r", in (\w+)$", request.log, re.M) if name in models]
    unused = [name for name in drafts.families_for(context) if f"def {name}(" not in "".join(files.values())]
    others = [name for name in models if name not in blamed[-1:]] or unused[:1]
    if blamed and others:
        plan = f"drop {blamed[-1]}, and use {' + '.join(others)}."
        change = Option(f"drop {blamed[-1]}", plan, _with_models(others, files, context))
        return f"The {blamed[-1]} model cannot fit this data.", [change]
    return "The cause is not one that the rules know.", []


def _halfway_back(request: Debug, found: list[Constant]) -> list[Option]:
    """Move the changed constant halfway back to the value that worked. All the way would only repeat the parent."""
    last = re.search(r"Change: \w+ (\w+) from (\S+) to \S+ \((.+):(\d+)\)", request.plan)
    if not last or (worked := constants.parse(last[2])) is None:
        return []
    changes = []
    for constant in found:
        if (constant.name, constant.path, constant.line + 1) == (last[1], last[3], int(last[4])):
            middle = (constant.value + worked) / 2
            middle = round(middle) if isinstance(worked, int) else float(f"{middle:.3g}")
            if middle not in (worked, constant.value):
                changes.append(_set(constant, middle, request.files))
    return changes


def _set(constant: Constant, value: float, files: Files, topic: str = "model") -> Option:
    key = f"{'raise' if value > constant.value else 'lower'} {constant.name}"
    plan = f"{key} from {constant.value} to {value} ({constant.path}:{constant.line + 1})."
    return Option(key, plan, [constant.set_to(value, files)], topic)


def _with_models(models: list[str], files: Files, context: Context) -> list[Edit]:
    edits: list[Edit] = []
    before = ""
    for name in models:
        if any(f"\ndef {name}(" in text for text in files.values()):
            continue
        text = drafts.source(context.task, name)
        if "features.py" in files:
            edits.append(Write(f"{name}.py", text))
            edits.append(Replace("main.py", TRAINING_IMPORT, f"{TRAINING_IMPORT}\nfrom {name} import {name}"))
        else:
            before += drafts.OWN_IMPORT.sub("", text) + "\n\n"
    old, new = (f"MODELS = [{', '.join(names)}]" for names in (_models(files), models))
    return [*edits, Replace("main.py", old, before + new)]


def _models(files: Files) -> list[str]:
    return models_in(files.get("main.py", ""))


def _is_templated(files: Files, context: Context) -> bool:
    """Whether a solution was written from the templates."""
    if context.task.protected or not context.task.layout or "predict.py" not in files:
        return False
    text = "".join(files.values())
    return all(f"\n{name} = " in text for name in TEMPLATE_CONSTANTS)


def _opposite(key: str) -> str:
    verb, name = key.split()
    return {"raise": "lower", "lower": "raise", "add": "drop", "drop": "add"}[verb] + " " + name
