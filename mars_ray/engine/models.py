"""Asking the model: through the LLM actors, inside the budget, until a reply can be used."""

import asyncio
import itertools
import math
import random
import time
from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import TypeVar

from ray.exceptions import RayActorError

from mars_ray.agents.prompting import MAX_BREVITY, Rejection, render
from mars_ray.agents.reading import Reader
from mars_ray.engine.cluster import Actor, restore_home
from mars_ray.engine.control import GaveUp, Stop
from mars_ray.engine.purse import Purse
from mars_ray.llm.model import CHARACTERS_PER_TOKEN, Fault, Price, Prompt, Reply, load_model
from mars_ray.llm.requests import Request
from mars_ray.redaction import Redactor
from mars_ray.settings import ROLES, LlmSettings, Role
from mars_ray.store import events as e
from mars_ray.store.folder import RunFolder
from mars_ray.store.state import State

T = TypeVar("T")

TRIES = 3  # for a reply that can be used
SLOTS_PER_ACTOR = 32  # each holds a copy of litellm, and can await far more calls than these slots make
LONGEST_PAUSE = 60
FIRST_ANSWER_WITHIN = 90  # seconds of failed calls, for a model that has never answered: a wrong address


class LlmActor:
    """Stateless, so a restarted one is as good as the first."""

    def __init__(self, settings: LlmSettings) -> None:
        restore_home()
        self._model = load_model(settings)

    async def price(self, name: str) -> Price | None:
        return self._model.price(name)

    async def call(self, name: str, request: Request | None, prompt: Prompt) -> Reply | Fault:
        return await (self._model.complete(request, prompt) if request else self._model.ping(name))


class Models:
    def __init__(
        self, state: State, folder: RunFolder, record: Callable[[e.AnyEvent], Awaitable[None]]
    ) -> None:
        self._settings, self._folder, self._record = state.settings.llm, folder, record
        self._redact = Redactor(self._settings.key_variable)
        self._purse = Purse(state.settings.budget, state.spending)
        self._actors = [Actor(LlmActor, self._settings, repeat_calls=False)]
        self._turn = itertools.count()
        self._restarting = asyncio.Lock()
        answered = {role: usage.calls for role, usage in state.spending.by_role.items()}
        self._numbers = itertools.count(sum(answered.values()) + 1)
        self._proven = {self._settings.model_for(role) for role, calls in answered.items() if calls}
        self._prices: dict[str, Price | None] = {}
        self._brevity: dict[Role, int] = dict.fromkeys(ROLES, 0)
        self._not_before: dict[str, float] = {}  # by model: Retry-After binds every call, not just one
        self._outage: dict[str, tuple[float, float]] = {}  # by model: when it began, and was last mentioned

    async def start(self) -> None:
        """Learn the prices, and try each role's own model now, not hours in. The first call tries llm.model."""
        for role in ROLES:
            if (name := self._settings.model_for(role)) in self._prices:
                continue
            self._prices[name] = await self._price(name, self._actors[0])
            if self._prices[name] is None:
                text = f"No price is known for {name}, so budget.tokens limits it in place of budget.usd."
                await self._record(e.Notice(text=text))
            if name != self._settings.model:
                call, reply = await self._call(role, None, Prompt("", ""), None)
                if isinstance(reply, Reply):
                    await self._record(_ended(call, reply, accepted=True))

    def serve(self, slots: int) -> None:
        while len(self._actors) < math.ceil(slots / SLOTS_PER_ACTOR):
            self._actors.append(Actor(LlmActor, self._settings, repeat_calls=False))

    async def ask(
        self,
        request: Request,
        read: Reader[T],
        expansion: int | None = None,
        vet: Callable[[T], Awaitable[str | None]] | None = None,
    ) -> T:
        """`read` and `vet` can refuse a reply; the model is then told why, and tries again."""
        role, rejection, tries = request.role, None, 0
        brevity = self._brevity[role]
        while tries < TRIES:
            prompt = render(request, brevity, rejection)
            prompt = Prompt(self._redact(prompt.stable), self._redact(prompt.request))
            call, reply = await self._call(
                role, replace(request, seed=request.seed + tries), prompt, expansion
            )
            if isinstance(reply, Fault):
                if reply.kind != "too_long" or brevity == MAX_BREVITY:
                    raise GaveUp(f"The model did not take the {role} prompt: {reply.message}")
                brevity += 1
                if not rejection and brevity > self._brevity[role]:
                    self._brevity[role] = brevity
                    text = f"The {role} prompt is too long for the model: shrinking it. {reply.message}"
                    await self._record(e.Notice(text=text))
                continue
            text, reason = self._redact(reply.text.encode(errors="replace").decode()), None
            try:
                value = _read(reply, text, read)
                reason = await vet(value) if vet else None
            except ValueError as error:
                reason = str(error)
            finally:
                recorded = self._record(_ended(call, reply, accepted=reason is None))
            self._save(role, prompt, text, reason)
            await recorded
            if reason is None:
                return value
            rejection, tries = Rejection(text, reason), tries + 1
        raise GaveUp(f"The model gave no usable {role} reply in {TRIES} tries. The last: {reason}")

    async def _call(
        self, role: Role, request: Request | None, prompt: Prompt, expansion: int | None
    ) -> tuple[e.CallStarted, Reply | Fault]:
        """Waits out faults that will pass. A call with no recorded end keeps its estimated cost."""
        name, characters = self._settings.model_for(role), len(prompt.stable) + len(prompt.request)
        for failures in itertools.count():
            while (pause := self._not_before.get(name, 0) - time.monotonic()) > 0:
                await asyncio.sleep(pause)
            async with self._restarting:
                pass
            async with self._purse.hold(self._prices[name], characters // CHARACTERS_PER_TOKEN) as hold:
                call = e.CallStarted(
                    role=role,
                    model=name,
                    expansion=expansion,
                    stable_characters=len(prompt.stable),
                    characters=characters,
                    usd=hold.usd,
                    tokens=hold.tokens,
                )
                await self._record(call)
                reply = await self._send(name, request, replace(prompt, max_tokens=hold.max_tokens))
                if isinstance(reply, Reply):
                    hold.settle(reply)
                    self._purse.observe(reply)
                    self._note_answer(name)
                    return call, reply
                if not reply.maybe_billed:
                    hold.settle(None)
                    await self._record(e.CallEnded(call=call.key, outcome="fault"))
            if reply.kind == "fatal":
                raise Stop("model", reply.message)
            if reply.kind != "transient":
                break
            self._note_fault(name, reply)
            await asyncio.sleep(min(LONGEST_PAUSE, 2 ** min(failures, 10)) * random.uniform(0.5, 1))
        return call, reply

    async def _send(self, name: str, request: Request | None, prompt: Prompt) -> Reply | Fault:
        actor = self._actors[next(self._turn) % len(self._actors)]
        try:
            return await actor(LlmActor.call, name, request, prompt)
        except RayActorError:
            # Other calls wait too: each one that failed meanwhile would be counted as perhaps billed.
            async with self._restarting:
                await self._price(name, actor)
            return Fault("transient", "The LLM actor died, and was restarted.", maybe_billed=True)

    async def _price(self, name: str, actor: Actor[LlmActor]) -> Price | None:
        for _ in range(30):
            try:
                return await actor(LlmActor.price, name)
            except RayActorError as error:
                reason = str(error)
                await asyncio.sleep(1)
        raise Stop("error", f"The LLM actor does not start: {reason}")

    def _note_fault(self, name: str, fault: Fault) -> None:
        now = time.monotonic()
        self._not_before[name] = max(self._not_before.get(name, 0), now + (fault.retry_after or 0))
        began, mentioned = self._outage.get(name, (now, -math.inf))
        if name not in self._proven and now - began > FIRST_ANSWER_WITHIN:
            raise Stop("model", f"{name} has never answered in this run. {fault.message}")
        if now - mentioned >= 60:
            mentioned = now
            self._record(
                e.Notice(text=f"Waiting for the model ({now - began:.0f} s so far): {fault.message}")
            )
        self._outage[name] = began, mentioned

    def _note_answer(self, name: str) -> None:
        self._proven.add(name)
        if self._outage.pop(name, None):
            self._record(e.Notice(text=f"{name} is answering again."))

    def _save(self, role: Role, prompt: Prompt, reply: str, reason: str | None) -> None:
        parts = {"system": prompt.stable, "user": prompt.request, "reply": reply, "refused because": reason}
        text = "".join(f"===== {name} =====\n{part}\n\n" for name, part in parts.items() if part is not None)
        self._folder.calls.mkdir(exist_ok=True)
        (self._folder.calls / f"{next(self._numbers):06}-{role}.txt").write_text(text, "utf-8", "replace")


def _read(reply: Reply, text: str, read: Reader[T]) -> T:
    if reply.truncated:
        raise ValueError("It was cut off at the limit on its length. Write less.")
    if not text.strip():
        raise ValueError("It was empty.")
    return read(text)


def _ended(call: e.CallStarted, reply: Reply, accepted: bool) -> e.CallEnded:
    return e.CallEnded(
        call=call.key,
        outcome="accepted" if accepted else "rejected",
        input_tokens=reply.input_tokens,
        cached_tokens=reply.cached_tokens,
        output_tokens=reply.output_tokens,
        usd=reply.usd,
    )
