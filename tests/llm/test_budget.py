"""The money and token budgets, and the tariffs that they count by."""

import asyncio
import random

import pytest

from mars_ray.errors import InputError, NoMoreCalls
from mars_ray.llm.budget import Budget
from mars_ray.llm.model import Price, Usage
from mars_ray.llm.tariff import Cost, Tariff, choose_tariff
from mars_ray.settings import BudgetSettings, Settings

PRICED = Tariff(Price(2e-6, 10e-6, 32_000, cache_write_factor=2), counts_tokens=False)


@pytest.mark.parametrize("seed", range(20))
def test_concurrent_calls_never_pass_the_money_budget(seed):
    generator = random.Random(seed)
    limits = BudgetSettings(usd=generator.choice([0.2, 1, 10]))
    budget, costs = Budget(limits, Cost()), []

    async def call_until_refused():
        with pytest.raises(NoMoreCalls, match=r"budget\.usd"):
            while True:
                async with budget.reserve(PRICED, tokens := generator.randint(100, 9000)) as reservation:
                    await asyncio.sleep(0)
                    written = min(reservation.max_tokens or 32_000, int(generator.lognormvariate(6, 1.2)))
                    costs.append(tokens * 4e-6 + written * 10e-6)  # all of the prompt goes to the cache
                    reservation.cost = Cost(costs[-1])
                    budget.observe(written)

    async def main():
        await asyncio.gather(*(call_until_refused() for _ in range(16)))

    asyncio.run(main())
    assert 0.4 * limits.usd < sum(costs) <= limits.usd


def test_a_model_with_no_price_is_limited_by_tokens():
    async def main():
        budget, calls = Budget(BudgetSettings(tokens=20_000), Cost()), 0
        with pytest.raises(NoMoreCalls, match=r"budget\.tokens"):
            while True:
                async with budget.reserve(Tariff(None, counts_tokens=True), 4000) as reservation:
                    reservation.cost = Cost(tokens=4500)
                    calls += 1
        return calls

    assert asyncio.run(main()) == 4


def test_calls_wait_for_money_sooner_than_leave_no_room_for_reasoning():
    budget, caps = Budget(BudgetSettings(usd=1), Cost()), []

    async def ask():
        async with budget.reserve(Tariff(Price(4e-6, 20e-6, 32_000), False), 1000) as reservation:
            caps.append(reservation.max_tokens)
            await asyncio.sleep(0)
            reservation.cost = Cost(0.01)

    async def main():
        await asyncio.gather(*(ask() for _ in range(16)))

    asyncio.run(main())
    assert min(caps) == 10_000


def tariff(model, sample=None, tokens=None, **llm):
    settings = Settings(task={}, llm={"model": model, **llm}, budget={"tokens": tokens}, run_dir="/run")
    return choose_tariff(settings, model, None, sample)


def test_a_hosted_model_with_no_price_needs_a_token_budget():
    with pytest.raises(InputError, match=r"usd_per_million_input.*budget\.tokens"):
        tariff("azure/mine", Usage(10, 0, 2))
    assert tariff("azure/mine", tokens=1000) == Tariff(None, counts_tokens=True)
    assert tariff("local", api_base="http://127.0.0.1:1/v1") == Tariff(None, counts_tokens=True)


@pytest.mark.parametrize("seed", range(20))
def test_one_reported_cost_bounds_the_cost_of_any_call(seed):
    generator = random.Random(seed)
    per_input, per_output = sorted(generator.uniform(0, 1e-4) for _ in range(2))
    read, written, later_read, later_written = (generator.randint(1, 5000) for _ in range(4))
    bound = tariff("openrouter/a/b", Usage(read, 0, written, read * per_input + written * per_output))
    assert bound.cost(later_read, later_written).usd >= later_read * per_input + later_written * per_output
    assert not bound.counts_tokens


def test_a_token_budget_still_holds_where_costs_are_reported():
    both = tariff("openrouter/a/b", Usage(10, 0, 2, 1e-5), tokens=1000)
    assert both.billed(Usage(100, 0, 50, 0.25)) == Cost(0.25, 150)


def test_a_price_rises_to_what_calls_turn_out_to_cost():
    dearer = Usage(1000, 0, 1000, 1.5 * PRICED.cost(1000, 1000).usd)
    assert PRICED.corrected(dearer).cost(1000, 1000).usd == pytest.approx(dearer.usd)
    assert PRICED.corrected(Usage(1000, 0, 1000, 0.001)) == PRICED
