"""The base of everything that is asked of a model."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar, Protocol, TypeVar

T = TypeVar("T")
Reader = Callable[[str], T]  # raises ValueError with the reason that is sent back to the model


@dataclass(frozen=True, kw_only=True)
class Request:
    """All that the model may know for one reply. The fields are the variables of its two templates."""

    role: ClassVar[str]  # names the template of the user message, and the key in llm.roles
    system: ClassVar[str]  # names the template of the system message
    web_search: ClassVar[bool] = False
    seed: int = 0  # differs between expansions, and between tries at one request


@dataclass(frozen=True)
class Attempt:
    """Something tried before, or being tried now."""

    plan: str
    outcome: str  # "scored 0.81, from 0.79", "failed" or "in progress"


class Ask(Protocol):
    async def __call__(self, request: Request, read: Reader[T]) -> T:
        """Ask until `read` accepts a reply, or raise NoReply."""
