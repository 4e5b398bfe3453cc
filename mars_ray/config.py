"""From Hydra overrides to validated settings."""

import difflib
import json
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import yaml
from hydra import compose, initialize_config_dir
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException, MissingConfigException, OverrideParseException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from mars_ray.errors import InputError
from mars_ray.settings import GROUPS, JOB, Settings, validate

PACKAGE = Path(__file__).parent
CONF = PACKAGE / "conf" if (PACKAGE / "conf").is_dir() else PACKAGE.parent / "conf"  # a wheel, or a checkout
FREE_TEXT = ("task.goal", "task.evaluate")
# Under a Ray job these must be absolute, since its working folder is deleted.
PATHS = ("run_dir", "start_from", "task.data", "task.repo", "task.scorer", "execution.scratch")
# Paths and column names, which `as_typed` quotes so that they stay text.
NAMES = (
    *PATHS,
    "execution.python",
    "execution.read",
    "task.protect",
    "task.target",
    "task.split_column",
    "task.series",
    "task.exclude",
    "task.positive_class",
    "task.missing_labels",
)

OmegaConf.register_new_resolver("mars_ray", lambda name: str(PACKAGE / name), replace=True)


def settings_from(overrides: Sequence[str]) -> Settings:
    return checked(composed(overrides), overrides)


def composed(overrides: Sequence[str]) -> dict[str, Any]:
    """Return the config that these overrides give, before it is validated."""
    with explained(), initialize_config_dir(str(CONF), version_base="1.3"):
        config = compose("config", [as_typed(override) for override in overrides])
        if any(override.startswith("experiment=") for override in overrides):
            raise InputError("An experiment is a sweep of several runs: use `mars-ray run -m`.")
        return dict(resolved(config))


def resolved(config: DictConfig) -> Any:
    with explained():
        return OmegaConf.to_container(config, resolve=True, throw_on_missing=True)


def checked(config: dict[str, Any], overrides: Sequence[str]) -> Settings:
    """Validate a config, and note which of its settings the user wrote."""
    typed = {key_of(each): each.lstrip("+") if key_of(each) in GROUPS else key_of(each) for each in overrides}
    settings = validate(config | {"typed": list(typed.values())})
    for name, given in (("roles", settings.llm.roles), ("efforts", settings.llm.efforts or {})):
        if unknown := given.keys() - roles():
            raise InputError(f"llm.{name}.{min(unknown)}: no such setting")
    check_job({key: flat(config).get(key) for key in PATHS}, settings.llm.key_variable)
    return settings


def flat(config: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Return each setting under the dotted name that sets it."""
    found: dict[str, Any] = {}
    for name, value in config.items():
        is_section = isinstance(value, dict) and (not prefix or prefix + name == "llm.roles")
        found |= flat(value, f"{prefix}{name}.") if is_section else {prefix + name: value}
    return found


def key_of(override: str) -> str:
    return override.partition("=")[0].lstrip("+~")


def roles() -> set[str]:
    """Return the names of the roles. Each has a template, ROLE.j2."""
    return {template.stem for template in PACKAGE.rglob("[!_]*.j2")}


def check_job(paths: Mapping[str, object], key_variable: str | None = None) -> None:
    """Refuse what a Ray job would lose or show. `paths` are as they were typed."""
    if JOB not in os.environ:
        return
    for name in json.loads(os.environ[JOB]).get("runtime_env", {}).get("env_vars", {}):
        if name == key_variable or name.endswith("_API_KEY"):
            raise InputError(
                f"{name} is in this job's env_vars, which `ray job list` shows. Replace that key, and set "
                "the new one in the environment that starts Ray on the head."
            )
    for key, path in paths.items():
        if path is not None and not Path(str(path)).expanduser().is_absolute():
            raise InputError(
                f"Ray deletes a job's working folder, so under a job {key} must be an absolute path."
            )


def as_typed(override: str) -> str:
    """Quote what Hydra's grammar would refuse or misread.

    A goal has commas, a command has `$`, a path has `~` or brackets, and 2024_01 or 1.50 would become a number.
    """
    typed_key, equals, value = override.partition("=")
    key = typed_key.lstrip("+")
    if key in PATHS and equals and not value:  # an unset shell variable must not mean the working folder
        raise InputError(f"{key} is empty. Give it a value, or leave it out.")
    if not equals or key not in FREE_TEXT + NAMES or re.fullmatch(r"'[^']*'|\"[^\"]*\"", value):
        return override
    if key in FREE_TEXT:  # `${` is no interpolation here
        value = _quoted(re.sub(r"(\\*)\$\{", r"\1\1\\${", value))
    elif "," not in value and not re.fullmatch(r"\[.*\]", value):
        value = _quoted(value)
    elif not re.search(r"""['"\\]|\$\{|^\w+\(.*\)$""", value):
        # A list or a sweep that uses no more of the grammar: quote each item.
        value = re.sub(r"[^][,\s]([^][,]*[^][,\s])?", lambda item: _quoted(item[0]), value)
    return f"{typed_key}={value}"


def _quoted(text: str) -> str:
    return text if text == "null" else QuotedString(text, Quote.single).with_quotes()


@contextmanager
def explained() -> Iterator[None]:
    """Turn Hydra's errors into InputError. Their own wording would repeat a value, and that could be a key."""
    try:
        yield
    except OverrideParseException as error:
        key = error.override.partition("=")[0][:60]
        raise InputError(f"Cannot read the setting {key}: write key=value, and quote unusual text.") from None
    except MissingConfigException as error:
        group, _, name = str(error.missing_cfg_file).partition("/")
        raise InputError(
            f"There is no {group}={name}. Choose from: {', '.join(error.options or ())}."
        ) from None
    except (HydraException, OmegaConfBaseException, ValueError) as error:
        if unknown := re.match(r"Could not override '([^'=]*)'", str(error)):
            known = flat(yaml.safe_load((CONF / "config.yaml").read_text()))
            closest = difflib.get_close_matches(unknown[1], known, n=1)
            hint = f" Did you mean {closest[0]}?" if closest else ""
            raise InputError(f"There is no setting {unknown[1]}.{hint}") from None
        if several := re.match(r"Ambiguous value for argument '([^=]*)", str(error)):
            raise InputError(
                f"{several[1]} has several values: add -m for a sweep, or write [a,b] for a list, "
                "or \"'a,b'\" for one value."
            ) from None
        if twice := re.match(r"Multiple values for (\w+)\.", str(error)):
            raise InputError(f"Write {twice[1]}=NAME once, with no +.") from None
        if str(error).startswith("Config group override must be"):
            raise InputError("A preset is chosen by its name, as in llm=gemini, or left out.") from None
        if not isinstance(error, HydraException | OmegaConfBaseException):
            raise
        raise InputError(str(error).split("\n")[0]) from None
