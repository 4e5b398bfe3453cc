"""How work ends early, and how blocking work stays out of the driver's event loop."""

import asyncio
import contextlib
import errno
import shutil
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from pathlib import Path
from typing import ParamSpec, TypeVar

from mars_ray.store.events import StopReason

P = ParamSpec("P")
T = TypeVar("T")

LOW_DISK = 4 * 2**20


class Stop(Exception):
    """The run cannot go on."""

    def __init__(self, reason: StopReason, detail: str = "") -> None:
        super().__init__(reason, detail)
        self.reason, self.detail = reason, detail


class Unaffordable(Stop):
    """No more model calls. Code that is already paid for still runs."""


class GaveUp(Exception):
    """One piece of work cannot be done, through no fault of a solution. The run goes on without it."""


async def in_thread(function: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
    """Like asyncio.to_thread, but a run that must stop now does not wait for the thread."""
    future: Future[T] = Future()

    def work() -> None:
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(function(*args, **kwargs))
            except BaseException as error:
                future.set_exception(error)

    threading.Thread(target=work, daemon=True).start()
    return await asyncio.wrap_future(future)


class Group:
    """Coroutines that run side by side. Their first error comes out of `wait`, and leaving cancels the rest."""

    def __init__(self) -> None:
        self._tasks: set[asyncio.Future[object]] = set()
        self._error: BaseException | None = None
        self._changed = asyncio.Event()

    def __len__(self) -> int:
        return len(self._tasks)

    def start(self, work: Awaitable[object]) -> None:
        task = asyncio.ensure_future(work)
        self._tasks.add(task)
        task.add_done_callback(self._finish)

    def _finish(self, task: asyncio.Future[object]) -> None:
        self._tasks.discard(task)
        if not task.cancelled():
            error = task.exception()
            self._error = self._error or error
        self._changed.set()

    async def wait(self, seconds: float | None = None) -> None:
        """Until one ends, or the time passes."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self._changed.wait()
        self._changed.clear()
        if self._error:
            raise self._error

    async def join(self) -> None:
        while self._tasks or self._error:
            await self.wait()

    async def __aenter__(self) -> "Group":
        return self

    async def __aexit__(self, *_: object) -> None:
        for task in self._tasks:
            task.cancel()
        if self._tasks:
            await asyncio.wait(self._tasks, timeout=1)


def is_disk_full(error: BaseException | None, folder: Path) -> bool:
    """Git and pyarrow report a full disk in their own ways, so look at the disk as well."""
    number = getattr(getattr(error, "cause", error), "errno", None)
    return number in (errno.ENOSPC, errno.EDQUOT) or shutil.disk_usage(folder).free < LOW_DISK
