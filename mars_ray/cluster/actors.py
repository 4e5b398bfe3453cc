"""The tree actor and the LLM actors, as the loop reaches them.

All live on the driver's machine, which has the run folder and the keys. Ray restarts one that dies.
"""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable, Generator
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from queue import SimpleQueue
from threading import Thread
from typing import Any, Concatenate, Generic, ParamSpec, TypeVar

import ray
from ray.exceptions import RayActorError

from mars_ray.cluster.connection import on_machine, restore_home, this_machine
from mars_ray.errors import Stop
from mars_ray.llm.model import Call, Fault, Price, Reply, load_model
from mars_ray.settings import LlmSettings

A = TypeVar("A")
P = ParamSpec("P")
T = TypeVar("T")

CALLS_PER_ACTOR = 64  # each holds a copy of litellm, and reads all its streams on one core


def _start(kind: type, *args: object, retries: int) -> Any:
    remote: Any = ray.remote(kind)
    here = on_machine(this_machine())
    return remote.options(
        num_cpus=0, max_restarts=-1, max_task_retries=retries, scheduling_strategy=here
    ).remote(*args)


class OrderedActor(Generic[A]):
    """A typed handle on an actor whose calls run in order, across restarts.

    Ray repeats the calls that a restart cut off, but in any order, so a thread sends them one at a time.
    """

    def __init__(self, kind: type[A], *args: object) -> None:
        self._actor = _start(kind, *args, retries=-1)
        self._calls: SimpleQueue[tuple[Callable[[], Any], _Answer] | None] = SimpleQueue()
        self._last: _Answer | None = None
        self._closed = False
        self._sender = Thread(target=self._send_in_turn, daemon=True)
        self._sender.start()

    def __call__(
        self, method: Callable[Concatenate[A, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> Awaitable[T]:
        """Queue a call. It runs even if nobody awaits it, or the wait is cancelled."""
        self._last = _Answer()
        self._calls.put((partial(getattr(self._actor, method.__name__).remote, *args, **kwargs), self._last))
        return self._last

    def close(self) -> None:
        """Wait a second at most for the calls that were sent, then kill the actor."""
        with suppress(TimeoutError):
            if self._last:
                self._last.exception(1)
        self._closed = True
        self._calls.put(None)
        ray.kill(self._actor)
        self._sender.join(1)  # it must be out of Ray when Ray shuts down

    def _send_in_turn(self) -> None:
        while (call := self._calls.get()) and not self._closed:
            send, answer = call
            try:
                answer.set_result(ray.get(send()))
            except Exception as error:
                answer.set_exception(error)


class _Answer(Future[Any]):
    """A future that a thread completes and a coroutine can await."""

    def __init__(self) -> None:
        super().__init__()
        self.set_running_or_notify_cancel()  # from here on it cannot be cancelled

    def __await__(self) -> Generator[Any, None, Any]:
        return asyncio.wrap_future(self).__await__()


class LlmActor:
    """Makes model calls in a process of its own. It is stateless, so a restart loses only the calls in flight."""

    def __init__(self, settings: LlmSettings) -> None:
        restore_home()
        self._model = load_model(settings)

    async def price(self, name: str) -> Price | None:
        return await self._model.price(name)

    async def complete(self, call: Call) -> Reply | Fault:
        return await self._model.complete(call)


class ActorModel:
    """A model behind LLM actors. It starts them as calls need them."""

    def __init__(self, settings: LlmSettings) -> None:
        self._settings = settings
        self._calls: Counter[Any] = Counter()  # in flight, by actor
        self._restarting = asyncio.Lock()

    async def price(self, name: str) -> Price | None:
        return await self._price(self._least_busy(), name)

    async def complete(self, call: Call) -> Reply | Fault:
        async with self._restarting:  # a call that failed meanwhile would be counted as perhaps billed
            actor = self._least_busy()
        self._calls[actor] += 1
        try:
            reply: Reply | Fault = await actor.complete.remote(call)
        except RayActorError:
            async with self._restarting:
                await self._price(actor, call.model)
            return Fault("transient", "The LLM actor died, and was restarted.", maybe_billed=True)
        finally:
            self._calls[actor] -= 1
        return reply

    def _least_busy(self) -> Any:
        if min(self._calls.values(), default=CALLS_PER_ACTOR) >= CALLS_PER_ACTOR:
            self._calls[_start(LlmActor, self._settings, retries=0)] = 0
        return min(self._calls, key=self._calls.__getitem__)

    async def _price(self, actor: Any, name: str) -> Price | None:
        """Ask for a price until the actor is up."""
        for _ in range(30):
            try:
                price: Price | None = await actor.price.remote(name)
                return price
            except RayActorError as error:
                reason = str(error)
                await asyncio.sleep(1)
        raise Stop("error", f"The LLM actor does not start: {reason}")
