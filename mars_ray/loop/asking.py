"""Asking a model until its reply can be used."""

import asyncio
import itertools
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from typing import TypeVar

from mars_ray.errors import NoReply
from mars_ray.llm.model import Call, Fault, Message, Reply
from mars_ray.loop.calls import Caller, backoff
from mars_ray.loop.hints import Hints
from mars_ray.prompts.rendering import MAX_TRUNCATION, Dialogue, Rejection, render
from mars_ray.prompts.request import Reader, Request
from mars_ray.redaction import Redactor
from mars_ray.store.folder import RunFolder
from mars_ray.store.state import State

T = TypeVar("T")

TRIES = 3  # for a reply that can be used
EMPTY_TRIES = 8  # extra tries, over about two minutes, if a model that has answered before sends nothing


class Asker:
    def __init__(
        self,
        caller: Caller,
        state: State,
        folder: RunFolder,
        notice: Callable[[str], Awaitable[None]],
        hints: Hints,
    ) -> None:
        self._hints = hints
        self.caller, self._settings, self._folder, self._notice = caller, state.settings.llm, folder, notice
        self._redact = Redactor(self._settings.key_variable)
        self._numbers = itertools.count(sum(usage.calls for usage in state.spending.by_role.values()) + 1)
        self._truncated: set[str] = set()  # the roles whose truncation the user has been told of

    async def ask(
        self,
        request: Request,
        read: Reader[T],
        expansion: int | None = None,
        vet: Callable[[T], Awaitable[str | None]] | None = None,
        dialogue: Dialogue | None = None,
    ) -> T:
        """Return what `read` makes of a reply. When it or `vet` refuses one, the model is told why."""
        role, model = request.role, self._settings.model_for(request.role)
        rejection, tries, empties, truncation = None, 0, 0, 0
        while tries < TRIES:
            messages = render(request, truncation, rejection, dialogue, self._hints.texts)
            messages = [replace(message, text=self._redact(message.text)) for message in messages]
            seeded = replace(request, seed=request.seed + tries)
            effort = (self._settings.efforts or {}).get(role)
            call = Call(model, messages, web_search=request.web_search, request=seeded, effort=effort)
            received = await self.caller.call(role, call, expansion)
            if isinstance(received, Fault):
                if received.kind != "too_long" or truncation == MAX_TRUNCATION:
                    reason = f"The model did not take the {role} prompt: {received.message}"
                    raise NoReply(reason, outage=received.kind != "too_long")
                truncation += 1
                await self._mention_truncation(role, received)
                continue
            text, refusal = self._redact(received.reply.text.encode(errors="replace").decode()), None
            try:
                value = _read(received.reply, text, read)
                refusal = await vet(value) if vet else None
            except ValueError as error:
                refusal = str(error)
            finally:
                recorded = received.close(refusal is None)
            self._save(role, messages, text, refusal)
            await recorded
            if refusal is None:
                return value
            rejection = Rejection(text, refusal)
            is_empty = not (text.strip() or received.reply.truncated)
            is_outage = is_empty and self.caller.health[model].has_answered
            if is_outage and empties < EMPTY_TRIES:
                await self.caller.note_empty(model)
                await asyncio.sleep(backoff(empties))
                empties += 1
            else:
                tries += 1
        reason = f"The model gave no usable {role} reply in {tries + empties} tries. The last: {refusal}"
        raise NoReply(reason, is_outage)

    async def _mention_truncation(self, role: str, fault: Fault) -> None:
        if role not in self._truncated:
            self._truncated.add(role)
            await self._notice(f"A {role} prompt is too long for the model: shrinking it. {fault.message}")

    def _save(self, role: str, messages: Sequence[Message], reply: str, refusal: str | None) -> None:
        parts: list[tuple[str, str | None]] = [(each.role, each.text) for each in messages]
        parts += [("reply", reply), ("refused because", refusal)]
        text = "".join(f"===== {name} =====\n{part}\n\n" for name, part in parts if part is not None)
        self._folder.calls.mkdir(exist_ok=True)
        (self._folder.calls / f"{next(self._numbers):06}-{role}.txt").write_text(text, "utf-8", "replace")


def _read(reply: Reply, text: str, read: Reader[T]) -> T:
    if reply.truncated:
        raise ValueError("It was cut off at the limit on its length. Write less.")
    if not text.strip():
        raise ValueError("It was empty.")
    return read(text)
