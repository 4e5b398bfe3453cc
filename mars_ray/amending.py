"""Deriving settings from an earlier run's: for its resume, and for a new run that starts from it."""

import re
import shlex
from collections.abc import Sequence
from typing import Any

from hydra.core.override_parser.types import Quote, QuotedString

from mars_ray.config import checked, composed, flat, key_of
from mars_ray.errors import InputError
from mars_ray.settings import GROUPS, Settings, validate

RESUMABLE = ("budget", "llm", "resources", "execution")  # sections whose change leaves the scores comparable
FIXED = ("run_dir", "start_from", "typed")  # never changed, nor passed on to another run
OUTLAST_PRESETS = ("resources.address", "resources.slots")  # kept when a resume chooses another preset


def amended(settings: Settings, overrides: Sequence[str], is_prepared: bool) -> Settings:
    """Return a run's settings with a resume's overrides. Once its task is prepared, only some may change."""
    if not overrides:
        return settings
    keys = list(map(key_of, overrides))
    groups = {key for key in keys if key in GROUPS}
    presets = {group: f"{group}={name}" for group, name in settings.presets.items()}
    kept = [preset for group, preset in presets.items() if group not in groups]
    before, after = flat(composed(list(presets.values()))), flat(composed([*kept, *overrides]))
    for key in keys:
        if key in FIXED:
            raise InputError(f"A resume cannot change {key}.")
        if is_prepared and key.partition(".")[0] not in RESUMABLE:
            raise InputError(
                f"A resume cannot change {key}, since the run's scores and choices would no longer stand. "
                f"Start a new run from this one: {start_from_command(settings, overrides)}"
            )

    def is_replaced(key: str) -> bool:
        """Whether a newly chosen preset resets this setting."""
        return key.partition(".")[0] in groups and key not in OUTLAST_PRESETS

    config = settings.model_dump(mode="json")
    for key, value in after.items():
        # A preset may set other sections too, as llm=offline does.
        follows_preset = value != before.get(key) and key not in (*settings.typed, *FIXED)
        is_overridden = any(_overlap(key, each) for each in set(keys) - groups)
        if is_replaced(key) or follows_preset or is_overridden:
            _put(config, key, value)
    return checked(config, [*(word for word in settings.typed if not is_replaced(key_of(word))), *overrides])


def with_task_of(earlier: Settings, settings: Settings) -> Settings:
    """Give a new run the task settings of the one that it starts from, except those that the user gave."""
    own = settings.task.model_dump(mode="json", exclude_defaults=True)
    typed = {key.split(".")[1] for key in settings.typed if key.startswith("task.")}
    if (earlier.task.evaluate and "data" in own) or (earlier.task.data and "evaluate" in own):
        raise InputError("start_from: one of the two runs has task.data and the other task.evaluate.")
    task = earlier.task.model_dump(mode="json", exclude=typed) | own
    return validate(settings.model_dump(mode="json") | {"task": task})


def start_from_command(settings: Settings, overrides: Sequence[str] = ()) -> str:
    """Return the command for a new run that starts from this one, with its settings and these changes."""
    changed = list(map(key_of, overrides))
    presets = [f"{group}={name}" for group, name in settings.presets.items() if group != "task"]
    usual = flat(validate(composed(presets)).model_dump(mode="json"))
    usual["budget.node_time"] = settings.budget.time / 6
    own = [
        f"{key}={_in_hydra_syntax(value)}"
        for key, value in flat(settings.model_dump(mode="json")).items()
        if value != usual.get(key) and key.partition(".")[0] not in ("task", *FIXED)
    ]
    words = [word for word in presets if key_of(word) not in changed]
    words += [word for word in own if not any(_overlap(key_of(word), key) for key in changed)]
    return shlex.join(["mars-ray", "run", f"start_from={settings.run_dir}", *words, *overrides])


def _overlap(key: str, other: str) -> bool:
    """Whether one setting is the other, or a part of it."""
    return f"{key}.".startswith(f"{other}.") or f"{other}.".startswith(f"{key}.")


def _put(config: dict[str, Any], key: str, value: object) -> None:
    *sections, name = key.split(".")
    for section in sections:
        config = config.setdefault(section, {})
    config[name] = value


def _in_hydra_syntax(value: object) -> str:
    if isinstance(value, dict):
        return "{" + ",".join(f"{name}:{_in_hydra_syntax(each)}" for name, each in value.items()) + "}"
    if isinstance(value, list):
        return f"[{','.join(map(_in_hydra_syntax, value))}]"
    if isinstance(value, str):
        is_plain = re.fullmatch(r"(?!(?i:true|false|null|inf|nan)$)[A-Za-z/][\w./:@+-]*", value, re.ASCII)
        return value if is_plain else QuotedString(value, Quote.single).with_quotes()
    if isinstance(value, float):
        return f"{value:.12g}"
    return "null" if value is None else str(value).lower()
