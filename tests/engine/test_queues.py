"""Waiting for slots, for an actor, and for money."""

import asyncio
import os
import random
import signal

import pytest

from mars_ray.engine.cluster import Actor, connected
from mars_ray.engine.control import Unaffordable
from mars_ray.engine.purse import Purse
from mars_ray.engine.slots import Slots
from mars_ray.llm.model import Price, Reply
from mars_ray.settings import BudgetSettings, ResourceSettings
from mars_ray.store.spending import Spending


def test_repairs_go_first_and_a_cancelled_waiter_takes_no_slot():
    async def main():
        slots, order = Slots(), []

        async def use(name):
            async with slots.hold(urgent=name == "repair") as slot:
                order.append((name, slot))
                await asyncio.sleep(0)

        tasks = [asyncio.create_task(use(name)) for name in ("cancelled", "first", "second", "repair")]
        await asyncio.sleep(0)
        tasks[0].cancel()
        slots.resize(1)
        await asyncio.wait(tasks)
        return order

    assert asyncio.run(main()) == [("repair", 0), ("first", 0), ("second", 0)]


@pytest.mark.slow
def test_calls_keep_their_order_when_the_actor_is_killed(tmp_path):
    class Scribe:
        def write(self, number):
            with (tmp_path / "written").open("a") as file:
                print(number, file=file)
            if number == 20 and not (tmp_path / "killed").exists():
                (tmp_path / "killed").touch()
                os.kill(os.getpid(), signal.SIGKILL)

    async def main(scribe):
        waits = [asyncio.ensure_future(scribe(Scribe.write, number)) for number in range(200)]
        await asyncio.sleep(0)
        waits[100].cancel()  # its call still runs
        await waits[-1]

    with connected(ResourceSettings(), f"test-{os.getpid()}"):
        asyncio.run(main(scribe := Actor(Scribe, repeat_calls=True)))
        scribe.kill()
    assert list(map(int, (tmp_path / "written").read_text().split())) == [*range(21), *range(20, 200)]


@pytest.mark.parametrize("seed", range(20))
def test_concurrent_calls_never_pass_the_money_budget(seed):
    generator, price = random.Random(seed), Price(2e-6, 10e-6, 32_000)
    budget = BudgetSettings(usd=generator.choice([0.1, 1, 10]))
    purse, costs = Purse(budget, Spending()), []

    async def call_until_refused():
        with pytest.raises(Unaffordable):
            while True:
                async with purse.hold(price, tokens := generator.randint(100, 9000)) as hold:
                    await asyncio.sleep(0)
                    written = min(hold.max_tokens or 32_000, int(generator.lognormvariate(6, 1.2)))
                    costs.append(tokens * 2e-6 + written * 10e-6)
                    hold.settle(reply := Reply("", input_tokens=tokens, output_tokens=written, usd=costs[-1]))
                    purse.observe(reply)

    async def main():
        await asyncio.gather(*(call_until_refused() for _ in range(16)))

    asyncio.run(main())
    assert 0.4 * budget.usd < sum(costs) <= budget.usd


def test_a_model_with_no_price_is_limited_by_tokens():
    async def main():
        purse, calls = Purse(BudgetSettings(tokens=20_000), Spending()), 0
        with pytest.raises(Unaffordable, match=r"budget\.tokens"):
            while True:
                async with purse.hold(None, 4000) as hold:
                    hold.settle(Reply("", input_tokens=4000, output_tokens=500))
                    calls += 1
        return calls

    assert asyncio.run(main()) == 4


def test_calls_wait_for_money_sooner_than_leave_no_room_for_reasoning():
    purse, caps = Purse(BudgetSettings(usd=1), Spending()), []

    async def ask():
        async with purse.hold(Price(4e-6, 20e-6, 32_000), 1000) as hold:
            caps.append(hold.max_tokens)
            await asyncio.sleep(0)
            hold.settle(Reply("", usd=0.01))

    async def main():
        await asyncio.gather(*(ask() for _ in range(16)))

    asyncio.run(main())
    assert min(caps) == 10_000
