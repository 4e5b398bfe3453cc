"""The loop's clock, and coroutines that run side by side."""

import asyncio
import contextlib
import errno
import shutil
from collections.abc import Awaitable
from pathlib import Path

LOW_DISK = 4 * 2**20


def now() -> float:
    """Return the event loop's time. It ignores jumps of the wall clock, and is virtual in a simulation."""
    return asyncio.get_running_loop().time()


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

    def wake(self) -> None:
        """End the present `wait`, or else the next."""
        self._changed.set()

    async def wait(self, seconds: float | None = None) -> None:
        """Wait until one of them ends, or `wake` is called, or the time passes."""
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
    """Whether an error came from a full disk. Git and pyarrow have their own errors, so look at the disk too."""
    number = getattr(getattr(error, "cause", error), "errno", None)
    return number in (errno.ENOSPC, errno.EDQUOT) or shutil.disk_usage(folder).free < LOW_DISK
