"""The queue for slots. It is kept here and not in the runner, so that repairs can go first."""

import asyncio
from bisect import insort
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from enum import IntEnum
from itertools import count
from typing import Any, TypeVar

T = TypeVar("T")


class Priority(IntEnum):
    URGENT = 0
    USUAL = 1
    FREE = 2  # only where no other solution waits
    SPARE = 3  # only where nothing else waits, and preempted when something does


class Slots:
    def __init__(self) -> None:
        self.count = 0
        self._held: set[int] = set()
        self._queue: list[tuple[Priority, int, asyncio.Future[int]]] = []
        self._arrivals = count()
        self._spare: list[asyncio.Future[Any]] = []  # work that may be preempted
        self._shared = 0  # slots whose cores are used by work that holds none

    @property
    def waiting(self) -> int:
        return sum(priority <= Priority.USUAL for priority, _, _ in self._queue)

    def resize(self, slots: int) -> None:
        self.count = slots
        self._admit()

    @asynccontextmanager
    async def hold(self, priority: Priority, place: int | None = None) -> AsyncIterator[int]:
        """Wait for a slot. `place` is an earlier arrival's number, to queue again where that stood."""
        ticket: asyncio.Future[int] = asyncio.get_running_loop().create_future()
        insort(self._queue, entry := (priority, self.arrive() if place is None else place, ticket))
        self._admit()
        try:
            yield await ticket
        finally:
            if not ticket.cancelled():
                self._held.remove(ticket.result())
            elif entry in self._queue:
                self._queue.remove(entry)
            self._admit()

    def arrive(self) -> int:
        return next(self._arrivals)

    async def when_spare(self, work: Callable[[int], Awaitable[T]], place: int) -> T:
        """Do work in a slot that nothing else wants. Whenever something does, it is cancelled, to start anew."""
        while True:
            async with self.hold(Priority.SPARE, place) as slot:
                self._spare.append(task := asyncio.ensure_future(work(slot)))
                self._admit()
                try:
                    await asyncio.wait([task])
                finally:
                    self._spare.remove(task)
                    task.cancel()
            if not task.cancelled():
                return task.result()

    @contextmanager
    def sharing(self) -> Iterator[None]:
        """Keep spare work off one slot's cores."""
        self._shared += 1
        self._admit()
        try:
            yield
        finally:
            self._shared -= 1
            self._admit()

    def _admit(self) -> None:
        """Give free slots to the front of the queue, and cancel spare work whose slots are wanted."""
        while self._queue:
            priority, _, ticket = self._queue[0]
            if len(self._held) + (self._shared if priority == Priority.SPARE else 0) >= self.count:
                break
            del self._queue[0]
            if not ticket.cancelled():
                slot = next(slot for slot in count() if slot not in self._held)
                self._held.add(slot)
                ticket.set_result(slot)
        if self._spare:
            wanted = self._shared + sum(priority != Priority.SPARE for priority, _, _ in self._queue)
            lacking = len(self._held) + wanted - self.count
            for task in self._spare[::-1][: max(0, lacking)]:  # the newest has least to lose
                task.cancel()
