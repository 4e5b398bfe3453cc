"""From Hydra overrides to validated settings."""

import difflib
import json
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from hydra import compose, initialize_config_dir
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException, MissingConfigException, OverrideParseException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from mars_ray.errors import InputError
from mars_ray.settings import JOB, Settings, validate

PACKAGE = Path(__file__).parent
CONF = PACKAGE / "conf" if (PACKAGE / "conf").is_dir() else PACKAGE.parent / "conf"  # a wheel, or a checkout
FREE_TEXT = ("task.goal", "task.evaluate")
NAMES = ("task.data", "task.repo", "task.target", "task.split_column", "task.protect", "run_dir")
PATHS = ("run_dir", "task.data", "task.repo", "task.scorer", "execution.scratch")  # that must outlive a job

OmegaConf.register_new_resolver("mars_ray", lambda name: str(PACKAGE / name), replace=True)


def settings_from(overrides: Sequence[str]) -> Settings:
    with explained(), initialize_config_dir(str(CONF), version_base="1.3"):
        config = compose("config", [as_typed(override) for override in overrides])
        if any(re.match(r"\+*experiment=(?!null$)", override) for override in overrides):
            raise InputError("An experiment is a sweep of several runs: use `mars-ray run -m`.")
        return settings_of(config)


def settings_of(config: DictConfig) -> Settings:
    with explained():
        settings = validate(OmegaConf.to_container(config, resolve=True))
    check_job({key: OmegaConf.select(config, key) for key in PATHS}, settings.llm.key_variable)
    return settings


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
    """Quote text that Hydra's grammar would refuse or misread: a goal has commas, a command has `$`."""
    key, _, value = override.partition("=")
    already_quoted = (
        len(value) > 1 and value[0] == value[-1] and value[0] in "'\"" and value[0] not in value[1:-1]
    )
    unusual_name = (
        key in NAMES and not re.search(r"[,\[$]", value) and not re.fullmatch(r"[\w/.*-]*", value, re.ASCII)
    )
    if value == "null" or already_quoted or not (key in FREE_TEXT or unusual_name):
        return override
    return f"{key}={QuotedString(value.replace('${', chr(92) + '${'), Quote.single).with_quotes()}"


@contextmanager
def explained() -> Iterator[None]:
    """Hydra's errors as one message. Its own wording would repeat a value, and that could be a key."""
    try:
        yield
    except OverrideParseException as error:
        key = error.override.partition("=")[0][:60]
        raise InputError(f"Cannot read the setting {key}: write key=value, and quote unusual text.") from None
    except MissingConfigException as error:
        group, _, name = str(error.missing_cfg_file).rpartition("/")
        raise InputError(
            f"There is no {group}={name}. Choose from: {', '.join(error.options or ())}."
        ) from None
    except (HydraException, OmegaConfBaseException) as error:
        if unknown := re.match(r"Could not override '([^'=]*)'", str(error)):
            known = list(_keys(OmegaConf.load(CONF / "config.yaml")))
            hint = "".join(
                f" Did you mean {key}?" for key in difflib.get_close_matches(unknown[1], known, n=1)
            )
            raise InputError(f"There is no setting {unknown[1]}.{hint}") from None
        if several := re.match(r"Ambiguous value for argument '([^=]*)", str(error)):
            raise InputError(
                f"{several[1]} has several values: add -m for a sweep, or write [a,b]."
            ) from None
        raise InputError(str(error).split("\n")[0]) from None


def _keys(config: object, prefix: str = "") -> Iterator[str]:
    if isinstance(config, Mapping):
        for key, value in (
            config.items_ex(resolve=False) if isinstance(config, DictConfig) else config.items()
        ):
            yield f"{prefix}{key!s}"
            yield from _keys(value, f"{prefix}{key!s}.")
