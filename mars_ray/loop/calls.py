"""Calling a model inside the budget, with every call in the journal and outages waited out."""

import asyncio
import itertools
import math
import random
from collections import defaultdict
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from typing import Literal

from mars_ray.errors import NoMoreCalls
from mars_ray.llm.budget import Budget
from mars_ray.llm.model import CHARACTERS_PER_TOKEN, Call, Fault, Model, Reply, Usage, ping
from mars_ray.llm.routes import is_hosted
from mars_ray.llm.tariff import Cost, Tariff, choose_tariff
from mars_ray.loop.control import now
from mars_ray.store import events as e
from mars_ray.store.state import State

PING = "ping"  # stands for a role in the journal
LONGEST_PAUSE = 60
# Seconds of failed calls for a model that has never answered in this run, where its address may be wrong.
FIRST_ANSWER_WITHIN = {"unreachable": 90, "transient": 1800}


def backoff(failures: int) -> float:
    """Return the seconds to wait after this many earlier failures: about 1, 2, 4, and so on."""
    return float(min(LONGEST_PAUSE, 2 ** min(failures, 10)) * random.uniform(0.5, 1))


@dataclass
class Health:
    """How one model has been doing."""

    has_answered: bool = False
    dead: str | None = None  # why it will not answer again in this run
    not_before: float = -math.inf  # Retry-After binds every call, not just one
    next_costly_try: float = -math.inf  # retries that may be billed even if they fail go one at a time
    down_since: float | None = None
    mentioned: float = -math.inf  # when the user was last told of the outage


@dataclass(frozen=True)
class Received:
    """A reply, and the function that records whether it could be used."""

    reply: Reply
    close: Callable[[bool], Awaitable[None]]


class Caller:
    def __init__(
        self, model: Model, state: State, record: Callable[[e.AnyEvent], Awaitable[None]], deadline: float
    ) -> None:
        self._model, self._settings, self._record, self._deadline = model, state.settings, record, deadline
        self.budget = Budget(state.settings.budget, state.spending.cost)
        self.tariffs: dict[str, Tariff] = {}
        self.spent: dict[int | None, Cost] = defaultdict(Cost)  # by expansion
        self.health: dict[str, Health] = defaultdict(Health)
        for name in state.spending.answering:
            self.health[name].has_answered = True

    async def start(self) -> None:
        """Learn each model's tariff, and try the roles' own models now, not hours in."""
        llm = self._settings.llm
        for name in llm.models:
            price, sample = await self._model.price(name), None
            self.tariffs[name] = Tariff(price, counts_tokens=False)  # for the ping
            # The first call tries llm.model. A provider may give the cost that the price list lacks.
            if name != llm.model or (price is None and is_hosted(llm, name)):
                received = await self.call(PING, ping(name), None)
                if isinstance(received, Received):
                    sample = received.reply.usage
                    await received.close(True)
            self.tariffs[name] = choose_tariff(self._settings, name, price, sample)
            if self.tariffs[name].price is None:
                await self._notice(
                    f"No price is known for {name}, so budget.tokens limits it, unless it reports its costs."
                )

    async def call(self, role: str, call: Call, expansion: int | None) -> Received | Fault:
        """Try until the model answers, or refuses this call. Raises NoMoreCalls if it will answer none."""
        health = self.health[call.model]
        for failures in itertools.count():
            while not health.dead and (pause := health.not_before - now()) > 0:
                await asyncio.sleep(pause)
            if health.dead:
                raise NoMoreCalls("model", health.dead)
            began = now()
            outcome = await self._try(role, call, expansion)
            if isinstance(outcome, Received):
                if outcome.reply.text.strip():
                    health.has_answered = True
                if health.down_since is not None and began >= health.down_since:
                    was_mentioned, health.down_since = health.mentioned >= health.down_since, None
                    if was_mentioned:
                        await self._notice(f"{call.model} is answering again.")
                break
            if not health.dead and (reason := self._fatal_reason(call.model, outcome)):
                health.dead = reason
                await self._notice(f"{call.model} gets no more calls in this run. {reason}")
            elif outcome.kind in FIRST_ANSWER_WITHIN:
                await self._note_outage(health, outcome)
                await asyncio.sleep(backoff(failures))
                if outcome.maybe_billed:
                    await self._wait_to_retry(health, failures)
            elif not health.dead:
                break
        return outcome

    async def _try(self, role: str, call: Call, expansion: int | None) -> Received | Fault:
        """Make one try. A call with no recorded end keeps its estimated cost."""
        tariff = self.tariffs[call.model]
        async with self.budget.reserve(tariff, call.characters // CHARACTERS_PER_TOKEN) as reservation:
            started = e.CallStarted(
                role=role,
                model=call.model,
                expansion=expansion,
                stable_characters=call.stable_characters,
                characters=call.characters,
                usd=reservation.cost.usd,
                tokens=reservation.cost.tokens,
            )
            await self._record(started)
            limit = min(filter(None, [call.max_tokens, reservation.max_tokens]), default=None)
            began = now()
            try:
                reply = await self._model.complete(replace(call, max_tokens=limit))
            except Exception as error:
                reply = Fault("unknown", f"The model's client failed: {error!r}")
            is_cut_off = isinstance(reply, Fault) and reply.maybe_billed and not reply.usage
            usage = reply.usage or Usage()
            if usage.usd and tariff.price is None and role != PING:  # a gateway to a paid model
                tariff = choose_tariff(self._settings, call.model, None, usage)
            if not is_cut_off:
                reservation.cost = tariff.billed(usage)
            else:
                seconds = now() - began
                reservation.cut_off(math.inf if seconds >= self._settings.llm.timeout else seconds)
            cost = reservation.cost
            self.budget.observe(usage.output_tokens)
        self.spent[expansion] += cost
        if tariff.price:
            self.tariffs[call.model] = tariff.corrected(usage)

        def end(outcome: Literal["accepted", "rejected", "fault", "cut_off"]) -> Awaitable[None]:
            counts = vars(usage) | vars(cost)
            return self._record(e.CallEnded(call=started.key, outcome=outcome, **counts))

        if isinstance(reply, Reply):
            return Received(reply, lambda accepted: end("accepted" if accepted else "rejected"))
        await end("cut_off" if is_cut_off else "fault")
        return reply

    def _fatal_reason(self, name: str, fault: Fault) -> str | None:
        """Say why no later call to a model can work, if this fault shows that."""
        health = self.health[name]
        if fault.kind == "fatal" or (fault.kind == "unknown" and not health.has_answered):
            return fault.message
        if fault.retry_after and now() + fault.retry_after > self._deadline:
            return f"It asks for a wait of {fault.retry_after:,.0f} s, which is past the deadline. {fault.message}"
        if health.has_answered or health.down_since is None or fault.retry_after:
            return None
        if now() - health.down_since > FIRST_ANSWER_WITHIN.get(fault.kind, math.inf):
            return f"{name} has never answered in this run. {fault.message}"
        return None

    async def _wait_to_retry(self, health: Health, failures: int) -> None:
        """Space out the retries of all calls, or an outage would use up the budget in estimated costs."""
        while health.down_since is not None and now() < health.next_costly_try:
            await asyncio.sleep(min(1, health.next_costly_try - now()))
        health.next_costly_try = now() + backoff(failures)

    async def note_empty(self, name: str) -> None:
        """Say, at most once a minute, that a model sends empty replies."""
        if now() - self.health[name].mentioned >= 60:
            self.health[name].mentioned = now()
            await self._notice(f"{name} is sending empty replies: asking again.")

    async def _note_outage(self, health: Health, fault: Fault) -> None:
        health.not_before = max(health.not_before, now() + (fault.retry_after or 0))
        if health.down_since is None:
            health.down_since = now()
        if now() - health.mentioned >= 60:
            health.mentioned = now()
            wait = f"{now() - health.down_since:.0f} s so far"
            wait += f", and {fault.retry_after:,.0f} s more at its request" if fault.retry_after else ""
            await self._notice(f"Waiting for the model ({wait}): {fault.message}")

    def _notice(self, text: str) -> Awaitable[None]:
        return self._record(e.Notice(text=text))
