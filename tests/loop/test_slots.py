import asyncio

from mars_ray.loop.slots import Priority, Slots


def test_repairs_go_first_and_a_cancelled_waiter_takes_no_slot():
    async def main():
        slots, order = Slots(), []

        async def use(name):
            async with slots.hold(Priority.URGENT if name == "repair" else Priority.USUAL) as slot:
                order.append((name, slot))
                await asyncio.sleep(0)

        tasks = [asyncio.create_task(use(name)) for name in ("cancelled", "first", "second", "repair")]
        await asyncio.sleep(0)
        tasks[0].cancel()
        slots.resize(1)
        await asyncio.wait(tasks)
        return order

    assert asyncio.run(main()) == [("repair", 0), ("first", 0), ("second", 0)]


def test_spare_work_gives_way_at_once_and_starts_anew():
    async def main():
        slots, log, may_end = Slots(), [], asyncio.Event()
        slots.resize(1)

        async def spare(slot):
            log.append("spare")
            await may_end.wait()
            return "done"

        async def settle():
            for _ in range(10):
                await asyncio.sleep(0)

        task = asyncio.create_task(slots.when_spare(spare, slots.arrive()))
        await settle()
        async with slots.hold(Priority.USUAL):
            await settle()
            log.append("solution")
            assert slots.waiting == 0
        await settle()
        with slots.sharing():
            await settle()
            log.append("command")
        may_end.set()
        return [await task, *log]

    assert asyncio.run(main()) == ["done", "spare", "solution", "spare", "command", "spare"]
