"""The money and token budgets. A call sets aside the most that it can cost before it is sent."""

import asyncio
import math
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

from mars_ray.errors import NoMoreCalls
from mars_ray.llm.tariff import Cost, Tariff
from mars_ray.settings import BudgetSettings

USUAL_REPLY = 1000  # tokens, until replies show otherwise
REASONING_ROOM = 10_000  # tokens. Reasoning counts toward a reply's limit, and can use up a low one.
FASTEST = 500  # tokens a second that a model is taken to write at most


@dataclass
class Reservation:
    tariff: Tariff
    input_tokens: int
    allowed: int  # tokens of reply for which money is set aside
    usual: int  # tokens of the longest reply so far
    cost: Cost = field(init=False)  # an estimate, which stands unless the caller replaces it

    def __post_init__(self) -> None:
        self.cut_off(0)

    @property
    def max_tokens(self) -> int | None:
        """The limit to put on the reply, where the budget allows less than the model does."""
        price = self.tariff.price
        return self.allowed if price and self.allowed < price.max_output_tokens else None

    def cut_off(self, seconds: float) -> None:
        """Charge the call for all that the model can have written, unseen reasoning included, in this time."""
        written = min(self.allowed, max(self.usual, seconds * FASTEST))
        self.cost = self.tariff.cost(self.input_tokens, int(written))


class Budget:
    def __init__(self, limits: BudgetSettings, spent: Cost) -> None:
        self._limit = Cost(limits.usd, limits.token_limit)
        self._left = self._limit - spent
        self._reserved, self._in_flight = Cost(), 0
        self._longest_reply = USUAL_REPLY
        self._released = asyncio.Event()

    def share(self, cost: Cost) -> float:
        """Return a cost as a share of the limit that it strains most."""
        return max(cost.usd / self._limit.usd, cost.tokens / self._limit.tokens)

    @property
    def share_left(self) -> float:
        return 1 - self.share(self._limit - self._left)

    def observe(self, output_tokens: int) -> None:
        self._longest_reply = max(self._longest_reply, output_tokens)

    def longest_allowed(self, tariff: Tariff) -> int:
        """Return the tokens of the longest reply that a call must allow for."""
        return tariff.price.max_output_tokens if tariff.price else 2 * self._longest_reply

    @asynccontextmanager
    async def reserve(self, tariff: Tariff, input_tokens: int) -> AsyncIterator[Reservation]:
        """Wait until a call can be paid for, and book its cost afterwards. Raises NoMoreCalls if it cannot."""
        while True:
            most = self.longest_allowed(tariff)
            by_usd, by_tokens = tariff.affordable(self._left - self._reserved, input_tokens)
            affordable, needed = min(by_usd, by_tokens), min(most, 2 * self._longest_reply)
            wanted = min(most, max(needed, REASONING_ROOM))
            # A call waits for room to reason only while others are in flight, and may free some.
            if affordable >= (wanted if self._in_flight else needed):
                break
            if not self._in_flight:
                raise self._refusal(by_usd <= by_tokens)
            self._released.clear()
            await self._released.wait()
        # As money runs short, replies get a lower limit, so that calls can still overlap.
        allowed = math.floor(min(most, affordable, max(wanted, affordable / 4)))
        reservation = Reservation(tariff, input_tokens, allowed, self._longest_reply)
        set_aside = tariff.cost(input_tokens, allowed)
        self._reserved, self._in_flight = self._reserved + set_aside, self._in_flight + 1
        try:
            yield reservation
        finally:
            self._reserved, self._in_flight = self._reserved - set_aside, self._in_flight - 1
            self._left -= reservation.cost
            self._released.set()

    def _refusal(self, by_usd: bool) -> NoMoreCalls:
        usd, tokens = max(0, self._left.usd), max(0, self._left.tokens)
        if by_usd:
            return NoMoreCalls("usd", f"The ${usd:.2f} left of budget.usd will not pay for another call.")
        return NoMoreCalls("tokens", f"The {tokens:,} left of budget.tokens will not cover another call.")
