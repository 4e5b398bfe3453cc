"""How long the loop waits for a model, in virtual time."""

import asyncio

import pytest
from simulator.clock import in_virtual_time
from simulator.parts import Author
from simulator.run import HOUR, Run, Setup
from simulator.world import World

from mars_ray.errors import NoMoreCalls, NoReply
from mars_ray.llm.model import Fault, Price, Reply, ping
from mars_ray.loop.calls import Caller
from mars_ray.loop.control import now
from mars_ray.store import events as e
from mars_ray.store.state import State

DROPPED = Fault("transient", "The connection dropped.", maybe_billed=True)


def spell(start, end):
    """A day's search on 4 slots, whose model gives nothing usable between these times."""
    tries = []

    class Unwell(Author):
        async def _call(self, seconds):
            if start <= now() < end:
                tries.append(now())
                await asyncio.sleep(0.1)
                raise NoReply("It was empty.", outage=False)
            await super()._call(seconds)

    return Run(Setup(World(), 4, author=Unwell), 0).finish(), tries


@pytest.mark.parametrize("seconds", [20, 50 * 60])
def test_a_bad_spell_costs_a_long_search_little_more_than_its_own_time(seconds):
    (well, _), (run, tries) = spell(0, 0), spell(5 * HOUR, 5 * HOUR + seconds)
    assert run.stop.reason == "time" and len(run.state.nodes) > 0.85 * len(well.state.nodes)
    assert len(tries) < 40 + seconds / 60


def test_a_spell_that_does_not_end_ends_the_search_after_an_hour():
    run, tries = spell(5 * HOUR, 24 * HOUR)
    assert run.stop.reason == "useless" and tries[-1] - tries[0] == pytest.approx(HOUR, abs=120)


def call(fault, until, has_answered=True, calls=1, seconds=0):
    """Returns when the calls end, whether with replies, and their cost. The deadline is at 24 hours."""

    class Model:
        async def price(self, name):
            return Price(0, 20e-6, 32_000)

        async def complete(self, call):
            await asyncio.sleep(seconds)
            return Reply("OK") if now() >= until else fault

    async def main():
        state = State(e.Started(settings={"task": {}, "llm": {"model": "m"}, "run_dir": "/run"}))
        state.spending.answering = {"m"} if has_answered else set()
        await (caller := Caller(Model(), state, lambda event: asyncio.sleep(0), 24 * HOUR)).start()
        made = (caller.call("idea", ping("m"), None) for _ in range(calls))
        ends = await asyncio.gather(*made, return_exceptions=True)
        return now(), not any(isinstance(end, NoMoreCalls) for end in ends), caller.spent[None].usd

    return in_virtual_time(main())


@pytest.mark.parametrize(("seconds", "tokens"), [(0.1, 1000), (10, 5000), (900, 32_000)])
def test_a_call_that_is_cut_off_is_charged_for_all_that_it_can_have_written(seconds, tokens):
    *_, usd = call(DROPPED, until=1.5 * seconds, seconds=seconds)
    assert usd == pytest.approx(tokens * 20e-6, rel=1e-3)


def test_an_hour_of_dropped_connections_does_not_use_the_budget_up():
    ended, answered, usd = call(DROPPED, HOUR, calls=32)
    assert answered and ended < HOUR + 120 and 1 < usd < 10


@pytest.mark.parametrize(
    ("fault", "until", "has_answered", "seconds", "answers"),
    [
        (Fault("transient", "Overloaded."), 5 * HOUR, True, 5 * HOUR, True),
        (Fault("unreachable", "No route."), 5 * HOUR, True, 5 * HOUR, True),
        (Fault("transient", "Overloaded."), 600, False, 600, True),
        (Fault("transient", "Bad gateway."), 5 * HOUR, False, 1800, False),
        (Fault("unreachable", "Refused."), 5 * HOUR, False, 90, False),
        (Fault("transient", "Daily quota.", 9 * HOUR), 9 * HOUR, False, 9 * HOUR, True),
        (Fault("transient", "Monthly quota.", 25 * HOUR), 25 * HOUR, True, 0, False),
    ],
)
def test_how_long_a_call_waits(fault, until, has_answered, seconds, answers):
    ended, answered, _ = call(fault, until, has_answered)
    assert seconds <= ended <= seconds + 60 and answered == answers
