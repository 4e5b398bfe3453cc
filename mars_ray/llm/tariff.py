"""How one model's calls count against the budgets: in dollars, in tokens, or in both."""

import math
from dataclasses import dataclass, replace

from mars_ray.errors import InputError
from mars_ray.llm.model import Price, Usage
from mars_ray.llm.routes import is_hosted
from mars_ray.llm.wire import OUTPUT_TOKENS
from mars_ray.settings import Settings


@dataclass(frozen=True)
class Cost:
    usd: float = 0.0
    tokens: int = 0  # those that count toward budget.tokens

    def __add__(self, other: "Cost") -> "Cost":
        return Cost(self.usd + other.usd, self.tokens + other.tokens)

    def __sub__(self, other: "Cost") -> "Cost":
        return Cost(self.usd - other.usd, self.tokens - other.tokens)


@dataclass(frozen=True)
class Tariff:
    price: Price | None
    counts_tokens: bool

    def cost(self, input_tokens: int, output_tokens: int) -> Cost:
        """Return the most that a call of this size can cost: all of its prompt is written to the cache."""
        usd = 0.0
        if price := self.price:
            usd = input_tokens * price.usd_per_input_token * price.cache_write_factor
            usd += output_tokens * price.usd_per_output_token
        return Cost(usd, input_tokens + output_tokens if self.counts_tokens else 0)

    def billed(self, usage: Usage) -> Cost:
        """Return what a call did cost. The client's own figure comes first."""
        cost = self.cost(usage.input_tokens, usage.output_tokens)
        return cost if usage.usd is None else replace(cost, usd=usage.usd)

    def affordable(self, free: Cost, input_tokens: int) -> tuple[float, float]:
        """Return the longest reply that the free dollars pay for, and the longest that the free tokens do."""

        def reply_tokens(free: float, prompt: float, each: float) -> float:
            if prompt and prompt > free:
                return -1
            return (free - prompt) / each if each else math.inf

        prompt, each = self.cost(input_tokens, 0), self.cost(0, 1)
        return (
            reply_tokens(free.usd, prompt.usd, each.usd),
            reply_tokens(free.tokens, prompt.tokens, each.tokens),
        )

    def corrected(self, usage: Usage) -> "Tariff":
        """Raise the price where a call cost more than it allows for, as when a router changes provider."""
        expected = self.cost(usage.input_tokens, usage.output_tokens).usd
        if not self.price or not expected or (factor := (usage.usd or 0) / expected) <= 1:
            return self
        factor = min(factor, 2)  # a fee, such as a web search's, says nothing of the rates
        price = replace(
            self.price,
            usd_per_input_token=self.price.usd_per_input_token * factor,
            usd_per_output_token=self.price.usd_per_output_token * factor,
        )
        return replace(self, price=price)


def choose_tariff(settings: Settings, name: str, price: Price | None, sample: Usage | None) -> Tariff:
    """Return a model's tariff, from its known price or else from the cost reported for a `sample` call.

    Raises InputError for a hosted model that nothing would limit.
    """
    if price:
        return Tariff(price, counts_tokens=False)
    if sample and sample.usd is not None:
        # One total does not give two rates. These bound both, since input never costs more than output.
        per_input = sample.usd / max(1, sample.input_tokens + sample.output_tokens)
        per_output = sample.usd / max(1, sample.output_tokens)
        bound = Price(per_input, per_output, settings.llm.max_tokens or OUTPUT_TOKENS)
        return Tariff(bound, counts_tokens=settings.budget.tokens is not None)
    if settings.budget.tokens is None and is_hosted(settings.llm, name):
        raise InputError(
            f"No price is known for {name}, so budget.usd could not limit it. Set llm.usd_per_million_input "
            "and llm.usd_per_million_output, or limit it with budget.tokens."
        )
    return Tariff(None, counts_tokens=True)
