"""Any model that litellm can call."""

import asyncio
import contextlib
import math
import re
from dataclasses import replace
from typing import Any

import httpx

from mars_ray.llm import billing, routes, wire
from mars_ray.llm.completion import Completion, NotStreamedError
from mars_ray.llm.faults import CROWDED, classify, refuses_streaming
from mars_ray.llm.model import Call, Fault, Price, Reply, Usage
from mars_ray.llm.routes import NO_KEY
from mars_ray.redaction import Redactor
from mars_ray.settings import LlmSettings

CONNECT_SECONDS = 30
# Shorter keys are not redacted from replies: local servers take words such as `test`, which code needs.
SHORTEST_KEY = 8
# Finish reasons of a reply that broke off. litellm calls them a normal end or a refusal; another try can work.
BROKEN_OFF = {"RECITATION", "OTHER", "MALFORMED_RESPONSE", "abort", "error"}
# Some chat templates put the opening tag in the prompt. A reply cut off while reasoning has no closing tag.
REASONING = re.compile(
    r"\s*<(think|thinking)>.*?(</\1>|\Z)\s*|(?:(?!<think>|<<<<<).)*?^</think>\s*", re.S | re.M
)


class LiteLlmModel:
    def __init__(self, settings: LlmSettings) -> None:
        self._settings = settings
        names = settings.models
        self._routes = {name: routes.route(settings, name) for name in names}
        keys = {route.key for route in self._routes.values() if route.key and route.key != NO_KEY}
        self._redact_error = Redactor(settings.key_variable, keys)
        self._redact_reply = Redactor(settings.key_variable, (k for k in keys if len(k) >= SHORTEST_KEY))
        self._one_at_a_time: dict[str, asyncio.Lock] = {}  # by model, once calls have crowded its server
        self._unstreamed: set[str] = set()  # the models whose server answers only without a stream
        self._read_whole = dict.fromkeys(names, 0)  # the longest prompt that Ollama is known not to cut
        self._cut_from = dict.fromkeys(names, math.inf)  # the shortest that it is known to cut
        self._litellm: Any = None

    async def price(self, name: str) -> Price | None:
        await self._import()
        return billing.price(self._settings, name, self._routes[name])

    async def complete(self, call: Call) -> Reply | Fault:
        try:
            await self._import()
            async with self._one_at_a_time.get(call.model) or contextlib.nullcontext():
                return await self._complete(call)
        except Exception as error:
            return Fault("unknown", self._redact_error(f"{call.model}: {type(error).__name__}: {error}"))

    async def _import(self) -> None:
        self._litellm = self._litellm or await asyncio.to_thread(wire.load_litellm)

    async def _complete(self, call: Call) -> Reply | Fault:
        name, usage = call.model, None
        if call.characters < self._cut_from[name]:
            completion = await self._send(call)
            if isinstance(completion, Fault):
                if CROWDED in completion.message:
                    self._one_at_a_time.setdefault(name, asyncio.Lock())
                return completion
            usage = billing.usage(self._settings, self._routes[name], call, completion)
            if not await self._was_cut(call, completion):
                return self._reply(name, completion, usage)
            self._cut_from[name] = min(self._cut_from[name], call.characters)
        message = (
            f"{name} reads only part of a prompt of {self._cut_from[name]:,} characters or more. "
            "Start Ollama with a larger OLLAMA_CONTEXT_LENGTH."
        )
        return Fault("too_long", message, usage=usage)

    async def _send(self, call: Call) -> Completion | Fault:
        name, timeout, route = call.model, self._settings.timeout, self._routes[call.model]
        completion = Completion()
        try:
            # litellm's timeout is per read, so a server that trickles would never meet it.
            async with asyncio.timeout(timeout):
                await self._request(call, completion)
        except TimeoutError:
            message = f"{name} gave no whole reply within llm.timeout ({timeout:g} s)."
            return Fault("transient", message, maybe_billed=True)
        except Exception as error:
            where = f"{name} at {route.api_base}" if route.api_base else name
            said = str(error) or getattr(error, "message", repr(error))
            return classify(error, completion, self._redact_error(f"{where}: {said}"))
        return completion

    async def _request(self, call: Call, completion: Completion) -> None:
        """Fill in the completion. A server that answers only without a stream is not asked for one again."""
        name, timeout, route = call.model, self._settings.timeout, self._routes[call.model]
        arguments = wire.arguments(self._settings, route, call) | {
            # A host that never accepts must fail before llm.timeout does, which would count as billed.
            "timeout": httpx.Timeout(timeout, connect=min(CONNECT_SECONDS, timeout / 2)),
            "num_retries": 0,
            "max_retries": 0,
        }
        streaming = name not in self._unstreamed and wire.can_stream(route, arguments)
        if streaming:
            try:
                options = {"stream": True, "stream_options": {"include_usage": True}}
                async with await self._litellm.acompletion(**arguments, **options) as stream:
                    await completion.read(stream)
                return
            except NotStreamedError:
                completion.opened = False
            except Exception as error:
                if completion.opened or not refuses_streaming(error, route.provider):
                    raise
        completion.add(await self._litellm.acompletion(**arguments))
        if streaming:
            self._unstreamed.add(name)

    async def _was_cut(self, call: Call, completion: Completion) -> bool:
        """Find out whether Ollama dropped the start of the prompt, which it does without a word.

        It counts only the tokens that it kept, so a longer prompt then counts the same. Whole turns go
        first, oldest first, so the oldest turn is the one to lengthen.
        """
        name = call.model
        ollama = self._routes[name].provider.startswith("ollama") or completion.fingerprint == "fp_ollama"
        if not ollama or not completion.prompt_tokens or call.characters <= self._read_whole[name]:
            return False
        messages = list(call.messages)
        oldest = next((n for n, message in enumerate(messages) if message.role != "system"), 0)
        messages[oldest] = replace(messages[oldest], text=messages[oldest].text + " and more" * 4)
        longer = await self._send(Call(name, messages, max_tokens=1))
        if isinstance(longer, Fault):
            return False
        if longer.prompt_tokens == completion.prompt_tokens:
            return True
        self._read_whole[name] = max(self._read_whole[name], call.characters)
        return False

    def _reply(self, name: str, completion: Completion, usage: Usage) -> Reply | Fault:
        billed = usage if completion.prompt_tokens else None
        if not completion.finish_reason:
            message = f"{name} sent a response with no reply in it."
            return Fault("transient", message, maybe_billed=True, usage=billed)
        end = completion.native_finish_reason
        if end == "PUP_LIMITED_DISABLED":
            message = f"{name}: the provider has limited this account under its use policy."
            return Fault("fatal", message, usage=billed)
        if completion.refused or (completion.finish_reason == "content_filter" and end not in BROKEN_OFF):
            message = f"{name} declined the request under its content policy."
            return Fault("refused", message, maybe_billed=True, usage=billed)
        text = "" if end in BROKEN_OFF else completion.text
        if reasoning := REASONING.match(text):
            text = text[reasoning.end() :]
        return Reply(self._redact_reply(text.lstrip("\n")), usage, completion.finish_reason == "length")
