"""The operator protocol: given parent nodes and tools, a proposed change."""

import importlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol, TypeVar, cast

from mars_ray.operators.context import Brief, Context, Failure, Repair
from mars_ray.prompts.request import Reader, Request
from mars_ray.search.lessons import Lesson, Pool
from mars_ray.settings import SearchSettings
from mars_ray.solution.files import Files

T = TypeVar("T")


@dataclass(frozen=True)
class Change:
    """A plan in prose, the lessons that it cites, and the solution as it leaves it."""

    plan: str
    cited: list[str]
    files: Files


class Tools(Protocol):
    """What an operator may know and do during one expansion."""

    context: Context
    settings: SearchSettings
    brief: Brief
    seed: int
    plan: str  # the expansion's, once it is announced
    failure: Failure | None  # the expansion's latest node, where that is buggy
    repairs: int  # made so far; search.n_d limits them

    async def ask(self, request: Request, read: Reader[T]) -> T:
        """Ask the model until `read` accepts a reply."""

    async def edit(
        self, request: Request, files: Files, lessons: Sequence[Lesson] = (), unfinished: str | None = None
    ) -> Change:
        """Ask the model for edits to `files` that make a solution which has not run before.

        Where search.turns allows, it may run commands first.
        With `unfinished`, they need only leave a file of that name.
        """

    async def check(self, files: Files, seconds: float, urgent: bool = False) -> Failure | None:
        """Run check.py among these files, in a slot. One that only runs out of time passes."""

    async def lessons(self, pool: Pool) -> list[Lesson]:
        """Return the lessons of a pool that a prompt should show now."""

    def learn(self, repair: Repair) -> None:
        """Have a lesson drawn from a repair that makes no node."""

    async def announce(self, plan: str) -> None:
        """Show this plan to siblings from now on."""

    async def pick_theme(self, themes: Sequence[str]) -> str:
        """Take the theme that the fewest siblings have. This refreshes `brief`."""

    async def refresh(self) -> None:
        """Bring `brief` up to date."""


class Operator(Protocol):
    """A way to make a solution: any module that has this function."""

    async def propose(self, tools: Tools) -> Change:
        """Return the solution to run next. The loop measures it, and has it debugged if it fails."""


def load_operator(name: str) -> Operator:
    """Return a module of this package, or any other by its dotted name."""
    return cast(Operator, importlib.import_module(name if "." in name else f"{__package__}.{name}"))
