"""The queue for slots. It is kept here and not in the runner, so that repairs can go first."""

import asyncio
import heapq
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from itertools import count


class Slots:
    def __init__(self) -> None:
        self.count = 0
        self._held: set[int] = set()
        self._queue: list[tuple[bool, int, asyncio.Future[int]]] = []
        self._arrivals = count()

    @property
    def waiting(self) -> int:
        return len(self._queue)

    def resize(self, slots: int) -> None:
        self.count = slots
        self._admit()

    @asynccontextmanager
    async def hold(self, urgent: bool) -> AsyncIterator[int]:
        ticket: asyncio.Future[int] = asyncio.get_running_loop().create_future()
        heapq.heappush(self._queue, (not urgent, next(self._arrivals), ticket))
        self._admit()
        try:
            yield await ticket
        finally:
            if not ticket.cancelled():
                self._held.remove(ticket.result())
                self._admit()

    def _admit(self) -> None:
        while self._queue and len(self._held) < self.count:
            *_, ticket = heapq.heappop(self._queue)
            if not ticket.cancelled():
                slot = next(slot for slot in count() if slot not in self._held)
                self._held.add(slot)
                ticket.set_result(slot)
