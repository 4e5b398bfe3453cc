"""The money budget. A call sets aside the most that it can cost before it is sent."""

import asyncio
import math
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass

from mars_ray.engine.control import Unaffordable
from mars_ray.llm.model import Price, Reply
from mars_ray.settings import BudgetSettings
from mars_ray.store.spending import Spending

USUAL_REPLY = 1000  # tokens, until replies show otherwise
REASONING_ROOM = 10_000  # tokens. Reasoning counts toward a reply's limit, and can use up a low one.


@dataclass
class Account:
    """Dollars, or tokens for models with no known price."""

    limit: float
    spent: float
    held: float = 0.0
    calls: int = 0


@dataclass
class Hold:
    max_tokens: int | None  # of the reply
    usd: float  # what the call is expected to cost; `settle` replaces it with what it did
    tokens: int

    def settle(self, reply: Reply | None) -> None:
        """None: it was not billed."""
        self.usd = (reply.usd or 0) if reply else 0
        self.tokens = reply.input_tokens + reply.output_tokens if reply else 0


class Purse:
    def __init__(self, budget: BudgetSettings, spending: Spending) -> None:
        unanswered_tokens = sum(call.tokens for call in spending.unanswered.values())
        self._usd = Account(budget.usd, spending.usd)
        self._tokens = Account(budget.tokens, spending.unpriced_tokens + unanswered_tokens)
        self._longest_reply = USUAL_REPLY
        self._released = asyncio.Event()

    def observe(self, reply: Reply) -> None:
        self._longest_reply = max(self._longest_reply, reply.output_tokens)

    @asynccontextmanager
    async def hold(self, price: Price | None, input_tokens: int) -> AsyncIterator[Hold]:
        account = self._usd if price else self._tokens
        per_input, per_output = (price.usd_per_input_token, price.usd_per_output_token) if price else (1, 1)
        most = price.max_output_tokens if price else 2 * self._longest_reply
        for_prompt = input_tokens * per_input * (price.cache_write_factor if price else 1)
        while True:
            free = account.limit - account.spent - account.held - for_prompt
            affordable = free / per_output if per_output else math.inf
            needed = min(most, 2 * self._longest_reply)
            wanted = min(most, max(needed, REASONING_ROOM))
            if free >= 0 and affordable >= (wanted if account.calls else needed):
                break
            if not account.calls:
                left = account.limit - account.spent
                if price:
                    raise Unaffordable(
                        "usd", f"The ${left:.2f} left of budget.usd will not pay for another call."
                    )
                raise Unaffordable(
                    "tokens", f"The {left:,.0f} left of budget.tokens will not cover another call."
                )
            self._released.clear()
            await self._released.wait()
        # As money runs short, replies get a lower limit, so that calls can still overlap.
        allowed = int(min(most, affordable, max(wanted, affordable / 4)))
        amount, usual = for_prompt + allowed * per_output, min(allowed, USUAL_REPLY)
        hold = Hold(
            max_tokens=allowed if price and allowed < most else None,
            usd=input_tokens * per_input + usual * per_output if price else 0,
            tokens=0 if price else input_tokens + usual,
        )
        account.held, account.calls = account.held + amount, account.calls + 1
        try:
            yield hold
        finally:
            account.held, account.calls = account.held - amount, account.calls - 1
            account.spent += hold.usd if price else hold.tokens
            self._released.set()
