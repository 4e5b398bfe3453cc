"""The backend protocol: where the tree actor lives, where models are called, and where jobs run."""

from collections.abc import Awaitable, Callable
from contextlib import AbstractContextManager
from typing import Concatenate, ParamSpec, Protocol, TypeVar

from mars_ray.execution.runner import Runner
from mars_ray.execution.workspace import Workspace
from mars_ray.llm.model import Model
from mars_ray.loop.tree_actor import TreeActor
from mars_ray.settings import LlmSettings
from mars_ray.store.storage import Storage

P = ParamSpec("P")
T = TypeVar("T")


class TreeHandle(Protocol):
    def __call__(
        self, method: Callable[Concatenate[TreeActor, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> Awaitable[T]:
        """Call a method of the tree actor. Calls run in order, even if nobody awaits them."""

    def close(self) -> None:
        """Give the calls that were sent a moment to run, then end the actor."""


class Backend(Protocol):
    def connected(self, workspace: Workspace) -> AbstractContextManager[object]:
        """Return the context in which the other methods work."""

    def tree(self, open_storage: Callable[[], Storage], clock: Callable[[], float]) -> TreeHandle: ...

    def model(self, settings: LlmSettings) -> Model: ...

    def runner(self, workspace: Workspace) -> Runner: ...
