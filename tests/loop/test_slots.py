import asyncio

from mars_ray.loop.slots import Slots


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
