"""The validated form of the Hydra config. Defaults and their meanings are in conf/."""

import codecs
import re
from pathlib import Path
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ByteSize,
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    ValidationError,
    field_validator,
    model_validator,
)

from mars_ray.errors import InputError

JOB = "RAY_JOB_CONFIG_JSON_ENV_VAR"  # in the environment of a driver that `ray job submit` started
# The task.* settings that have a use with task.evaluate.
REPOSITORY = {
    "repo",
    "evaluate",
    "protect",
    "goal",
    "metric",
    "higher_is_better",
    "split_seed",
    "at_most",
    "at_least",
}
GROUPS = ("task", "search", "llm", "resources")  # the sections that have presets
COSTS = ("predict_seconds", "model_mb")  # what the engine measures of a model
# execution.env may not set these.
SANDBOX_VARIABLES = ("PATH", "HOME", "TMPDIR", "PYTHONPATH", "CUDA_VISIBLE_DEVICES")
UNITS = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86400}


def seconds(value: object) -> object:
    if not isinstance(value, str):
        return value
    if not (match := re.fullmatch(r"(-?\d+(?:\.\d+)?)\s*([smhd]?)", value.strip().lower())):
        raise ValueError("write a time such as 90s, 30m or 24h")
    return float(match[1]) * UNITS[match[2]]


Duration = Annotated[PositiveFloat, BeforeValidator(seconds)]
# Links stay unresolved: a virtual environment's python is one, and so are many mount points.
AbsolutePath = Annotated[Path, AfterValidator(lambda path: path.expanduser().absolute())]
OneOrMany = BeforeValidator(lambda value: [value] if isinstance(value, str) else value)
Split = Literal["random", "stratified", "group", "time"]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True)


class TaskSettings(Section):
    data: AbsolutePath | None = None
    goal: str | None = None
    metric: str | None = None
    higher_is_better: bool | None = None
    target: str | list[str] | None = None
    split: Split | None = None
    split_column: str | None = None
    horizon: PositiveInt | None = None
    series: Annotated[list[str] | None, OneOrMany] = None
    positive_class: str | None = None
    missing_labels: Annotated[list[str] | None, OneOrMany] = None
    encoding: str = "utf-8"
    decimal: Literal["point", "comma"] | None = None
    validation_share: float | None = Field(None, gt=0, le=0.5)
    folds: int | None = Field(None, ge=1, le=20)
    sealed_share: float | None = Field(None, ge=0, le=0.4)
    split_seed: NonNegativeInt = 0
    exclude: Annotated[list[str], OneOrMany] = []
    at_most: dict[str, float] | None = None
    at_least: dict[str, float] | None = None
    scorer: AbsolutePath | None = None
    repo: AbsolutePath | None = None
    evaluate: str | None = None
    protect: Annotated[list[str], OneOrMany] = []

    @model_validator(mode="after")
    def _is_complete(self) -> Self:
        if (self.evaluate or self.protect) and not self.repo:
            raise ValueError("task.evaluate and task.protect need task.repo=DIR")
        if self.evaluate and self.higher_is_better is None:
            raise ValueError("task.evaluate needs task.higher_is_better=true or false")
        if self.evaluate and self.data:
            raise ValueError(
                "task.evaluate does the scoring, so give its data as execution.read, not task.data"
            )
        unused = {name for name, value in self if value != type(self).model_fields[name].default} - REPOSITORY
        if self.evaluate and unused:
            raise ValueError(f"task.{min(unused)} is about task.data, and has no use with task.evaluate")
        unknown = {*(self.at_most or ()), *(self.at_least or ())} - set(COSTS)
        if unknown and not self.evaluate:
            raise ValueError(
                f"with task.data, the limits are on {' and '.join(COSTS)}, and not on {min(unknown)}"
            )
        return self

    @field_validator("encoding")
    @classmethod
    def _is_an_encoding(cls, value: str) -> str:
        try:
            "".encode(value)
        except LookupError:
            raise ValueError("write an encoding that Python knows, such as cp1252, utf-16 or gbk") from None
        return codecs.lookup(value).name.removesuffix("-sig")

    @property
    def brings_code(self) -> bool:
        return self.repo is not None

    @property
    def targets(self) -> list[str]:
        return [self.target] if isinstance(self.target, str) else self.target or []

    @property
    def paths(self) -> list[Path]:
        """The user's own files, which solutions must not read."""
        return [path for path in (self.data, self.repo) if path]


class LlmSettings(Section):
    client: str = "mars_ray.llm.client.LiteLlmModel"
    model: str
    roles: dict[str, str | None] = {}
    api_base: str | None = None
    key_variable: str | None = None
    max_tokens: PositiveInt | None = None
    temperature: NonNegativeFloat | None = None
    reasoning_effort: str | None = None
    efforts: dict[str, str] | None = None
    timeout: Duration = 900
    web_search: bool = False
    usd_per_million_input: NonNegativeFloat | None = None
    usd_per_million_output: NonNegativeFloat | None = None

    @field_validator("api_base")
    @classmethod
    def _holds_no_secret(cls, value: str | None) -> str | None:
        if value is not None:
            url = urlsplit(value)
            if url.scheme not in ("http", "https") or not url.hostname:
                raise ValueError("write a URL such as http://127.0.0.1:8000/v1")
            if url.username or url.query:
                raise ValueError("settings are saved, so keep keys out of the URL: use llm.key_variable")
        return value

    @field_validator("key_variable")
    @classmethod
    def _is_a_name(cls, value: str | None) -> str | None:
        if value is not None and not re.fullmatch(r"[A-Z_][A-Z0-9_]*", value):
            raise ValueError("give the name of the environment variable that holds the key, not the key")
        return value

    @model_validator(mode="after")
    def _prices_are_paired(self) -> Self:
        if (self.usd_per_million_input is None) != (self.usd_per_million_output is None):
            raise ValueError("set both llm.usd_per_million_input and llm.usd_per_million_output")
        return self

    @property
    def models(self) -> list[str]:
        """llm.model, then the roles' own."""
        return list(dict.fromkeys([self.model, *filter(None, self.roles.values())]))

    @property
    def is_offline(self) -> bool:
        return self.client == "mars_ray.offline.OfflineModel"

    def model_for(self, role: str) -> str:
        return self.roles.get(role) or self.model


class SearchSettings(Section):
    rule: Literal["uct", "ranked", "greedy"] = "uct"
    w: float = Field(-0.07, ge=-1, le=1)
    c: NonNegativeFloat = 0.25
    virtual_loss: float = Field(1, gt=0)
    n_i: PositiveInt = 2
    n_d: NonNegativeInt = 10
    n_s: PositiveInt = 5
    drafts_per_slot: PositiveInt = 1
    modular: bool = True
    max_in_flight: PositiveInt | None = None
    trial_above: Duration | None = 120
    turns: int = Field(1, ge=1, le=50)
    command_time: Annotated[NonNegativeFloat, BeforeValidator(seconds)] = 300
    merge_share: float = Field(0, ge=0, le=0.5)
    prune: bool = False
    parallel_folds: bool = False
    tune: bool = False
    guess_ranges: bool = False

    @property
    def runs_commands(self) -> bool:
        return self.turns > 1 and self.command_time > 0


class MemorySettings(Section):
    k_m: NonNegativeInt = 30
    comparative: bool = True
    revise: bool = False


class ResourceSettings(Section):
    gpus: NonNegativeFloat | None = None
    cpus: PositiveInt | None = None
    slots: PositiveInt | None = None
    address: str | None = None

    @field_validator("gpus")
    @classmethod
    def _whole_or_fraction(cls, value: float | None) -> float | None:
        if value is not None and value > 1 and value % 1:
            raise ValueError("use a fraction of one GPU or a whole number of them")
        return value


class BudgetSettings(Section):
    time: Duration = 86400
    node_time: Duration | None = None
    nodes: PositiveInt | None = None
    usd: PositiveFloat = 100
    tokens: PositiveInt | None = None

    @property
    def node_seconds(self) -> float:
        """L, the node time limit."""
        return self.node_time or self.time / 6

    @property
    def token_limit(self) -> int:
        """The limit on the tokens of models with no known price."""
        return self.tokens or 30_000_000


class ExecutionSettings(Section):
    sandbox: Literal["auto", "bubblewrap", "landlock", "none"] = "auto"
    python: AbsolutePath | None = None
    read: Annotated[list[AbsolutePath], OneOrMany] = []
    network: bool = False
    hub: bool = True
    install: bool = True
    packages: Annotated[list[str], OneOrMany] = []
    env: dict[str, str] | None = None
    memory: ByteSize | None = None
    disk: ByteSize = ByteSize(20 * 10**9)
    log: ByteSize = ByteSize(200_000)
    scratch: AbsolutePath | None = None

    @field_validator("packages")
    @classmethod
    def _are_names(cls, value: list[str]) -> list[str]:
        if not all(re.fullmatch(r"[A-Za-z0-9][\w.-]*", name) for name in value):
            raise ValueError("give the names of packages alone, as [a,b]")
        return value

    @field_validator("env")
    @classmethod
    def _are_free(cls, value: dict[str, str] | None) -> dict[str, str] | None:
        for name in value or ():
            if name in SANDBOX_VARIABLES or not re.fullmatch(r"[A-Za-z_]\w*", name):
                raise ValueError(f"{name[:50]} is no variable that can be set for solutions")
        return value


class EndingSettings(Section):
    blend: PositiveInt = 4
    rerun: bool = True
    explain: bool = True


class Settings(Section):
    task: TaskSettings
    llm: LlmSettings
    search: SearchSettings = SearchSettings()
    memory: MemorySettings = MemorySettings()
    resources: ResourceSettings = ResourceSettings()
    budget: BudgetSettings = BudgetSettings()
    execution: ExecutionSettings = ExecutionSettings()
    ending: EndingSettings = EndingSettings()
    run_dir: AbsolutePath
    start_from: AbsolutePath | None = None
    seed: NonNegativeInt = 0
    # What the user wrote: each preset as `search=mars`, and any other setting by its name.
    typed: list[str] = []

    @property
    def presets(self) -> dict[str, str]:
        return {group: name for group, _, name in (word.partition("=") for word in self.typed) if name}

    @property
    def is_rule_written(self) -> bool:
        """Whether every solution is the offline author's, which installs nothing and uses no GPU."""
        return self.llm.is_offline and not self.task.repo


def validate(config: Any) -> Settings:
    """Return the settings, or raise an InputError that names each bad one. It repeats no value, which may be a key."""
    try:
        return Settings.model_validate(config)
    except ValidationError as error:
        problems = []
        for problem in error.errors():
            text = "no such setting" if problem["type"] == "extra_forbidden" else problem["msg"]
            problems.append(f"{'.'.join(map(str, problem['loc']))}: {text}")
        raise InputError("; ".join(problems).replace("Value error, ", "")) from None
