"""The model protocol: messages in, a reply or a fault out. `llm.client` names the class that implements it."""

import pkgutil
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, Protocol

from mars_ray.errors import InputError
from mars_ray.settings import LlmSettings

CHARACTERS_PER_TOKEN = 3  # low, so that an estimate errs toward too many tokens


@dataclass(frozen=True)
class Message:
    role: Literal["system", "user", "assistant"]
    text: str
    is_marked: bool = False  # for the provider's cache: later calls repeat the prompt up to here


@dataclass(frozen=True)
class Call:
    model: str  # llm.model, or a role's own
    messages: Sequence[Message]  # a system message comes first, and is marked for the provider's cache
    max_tokens: int | None = None  # the longest reply that the budget has set money aside for
    web_search: bool = False  # whether a search would help; llm.web_search says whether one is allowed
    request: object = None  # what the messages were rendered from, for authors that work by rule
    effort: str | None = None  # a role's own, in place of llm.reasoning_effort

    @property
    def characters(self) -> int:
        return sum(len(message.text) for message in self.messages)

    @property
    def stable_characters(self) -> int:
        """The part that a provider can have cached: the system message, or a conversation's previous prompt."""
        ends = [end for end, each in enumerate(self.messages, 1) if each.is_marked or each.role == "system"]
        return sum(len(each.text) for each in self.messages[: max(ends[:-1] or ends, default=0)])


@dataclass(frozen=True)
class Usage:
    """What one call was billed for."""

    input_tokens: int = 0
    cached_tokens: int = 0  # the part of input_tokens that the provider read from its cache
    output_tokens: int = 0
    usd: float | None = None  # None where the provider reports no cost and no price is known


@dataclass(frozen=True)
class Reply:
    text: str
    usage: Usage = Usage()
    truncated: bool = False


@dataclass(frozen=True)
class Fault:
    """A call that gave no reply. It is returned, not raised: providers' errors do not survive pickling."""

    kind: Literal[
        "transient",  # the server is busy, or a quota will reset: try again later
        "unreachable",  # no connection could be made: an outage, or a wrong address
        "too_long",  # try a shorter prompt
        "refused",  # this request will not be answered, but others may
        "unknown",  # an error that is not recognised, which may concern this request or all
        "fatal",  # no request will be answered: the key is dead, or the credit is spent
    ]
    message: str  # holds no key
    retry_after: float | None = None  # seconds
    maybe_billed: bool = False  # it was cut off after it was sent, so the provider may have done the work
    usage: Usage | None = None  # where the provider said what it billed


@dataclass(frozen=True)
class Price:
    usd_per_input_token: float
    usd_per_output_token: float
    max_output_tokens: int
    cache_write_factor: float = 1  # input that the provider writes to its cache costs this much more


class Model(Protocol):
    async def price(self, name: str) -> Price | None:
        """Return the price of one of the configured models, or None where it is not known."""

    async def complete(self, call: Call) -> Reply | Fault:
        """Make one try at a call. Retries belong to the caller, which also keeps the budget."""


def ping(name: str) -> Call:
    """Return the smallest call that shows whether a model answers. Reasoning needs some room."""
    return Call(name, [Message("user", "Reply with OK.")], max_tokens=256)


def load_model(settings: LlmSettings) -> Model:
    """Make the client, with no use of the network. A missing key raises InputError."""
    try:
        kind = pkgutil.resolve_name(settings.client)
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(f"llm.client: cannot load {settings.client}: {error}") from None
    model: Model = kind(settings)
    return model
