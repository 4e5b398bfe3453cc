"""The model protocol. `llm.client` names the class that implements it."""

import pkgutil
from dataclasses import dataclass
from typing import Literal, Protocol

from mars_ray.errors import InputError
from mars_ray.llm.requests import Request
from mars_ray.settings import LlmSettings

CHARACTERS_PER_TOKEN = 3  # low, so that an estimate errs toward too many tokens


@dataclass(frozen=True)
class Prompt:
    stable: str  # the same for many calls: sent first, and marked for the provider's cache
    request: str
    max_tokens: int | None = None  # the longest reply that the budget has set money aside for


@dataclass(frozen=True)
class Reply:
    text: str
    truncated: bool = False
    input_tokens: int = 0
    cached_tokens: int = 0  # the part of input_tokens that the provider read from its cache
    output_tokens: int = 0
    usd: float | None = None  # None where the price is not known


@dataclass(frozen=True)
class Fault:
    """A call that gave no reply. It is returned, not raised: providers' errors do not survive pickling."""

    # transient: try again later. too_long: try a shorter prompt.
    # refused: this request will not be answered, but others may. fatal: none will.
    kind: Literal["transient", "too_long", "refused", "fatal"]
    message: str  # holds no key
    retry_after: float | None = None
    maybe_billed: bool = False  # a timeout: the provider may have done the work


@dataclass(frozen=True)
class Price:
    usd_per_input_token: float
    usd_per_output_token: float
    max_output_tokens: int
    cache_write_factor: float = 1  # input that the provider writes to its cache costs this much more


class Model(Protocol):
    def __init__(self, settings: LlmSettings) -> None:
        """Cheap, with no network. Raises InputError for a missing key."""

    def price(self, name: str) -> Price | None:
        """For one of the configured models; None where it is not known."""

    async def complete(self, request: Request, prompt: Prompt) -> Reply | Fault:
        """Make one try. Retries belong to the caller, which also keeps the budget."""

    async def ping(self, name: str) -> Reply | Fault:
        """The smallest call that shows whether this model answers."""


def load_model(settings: LlmSettings) -> Model:
    try:
        kind = pkgutil.resolve_name(settings.client)
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(f"llm.client: cannot load {settings.client}: {error}") from None
    model: Model = kind(settings)
    return model
