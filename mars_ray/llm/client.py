"""Any model that litellm can call."""

import asyncio
import contextlib
import re
from typing import Any

from mars_ray.llm import wire
from mars_ray.llm.faults import CROWDED, classify
from mars_ray.llm.model import CHARACTERS_PER_TOKEN, Fault, Price, Prompt, Reply
from mars_ray.llm.requests import Request
from mars_ray.llm.routes import NO_KEY, route
from mars_ray.redaction import Redactor
from mars_ray.settings import LlmSettings

PING_TOKENS = 256  # for a model with no cap of its own, which could ramble. Reasoning needs some room.
SHORTEST_KEY = 8  # in a reply. Local servers take words such as `test` as keys, and code needs those words.
# Finish reasons of a reply that broke off. litellm calls them a normal end or a refusal; another try can work.
BROKEN_OFF = {"RECITATION", "OTHER", "MALFORMED_RESPONSE", "abort", "error"}
# Some chat templates put the opening tag in the prompt. A reply cut off while reasoning has no closing tag.
REASONING = re.compile(
    r"\s*<(think|thinking)>.*?(</\1>|\Z)\s*|(?:(?!<think>|<<<<<).)*?^</think>\s*", re.S | re.M
)


class LiteLlmModel:
    def __init__(self, settings: LlmSettings) -> None:
        self._settings = settings
        names = [settings.model, *filter(None, settings.roles.values())]
        self._routes = {name: route(settings, name) for name in names}
        keys = {way.key for way in self._routes.values() if way.key and way.key != NO_KEY}
        self._redact_error = Redactor(settings.key_variable, keys)
        self._redact_reply = Redactor(settings.key_variable, (k for k in keys if len(k) >= SHORTEST_KEY))
        self._one_at_a_time: dict[str, asyncio.Lock] = {}  # by model, once calls have crowded its server
        self._read_whole = dict.fromkeys(names, 0)  # the longest prompt that Ollama is known not to cut
        self._imported = False

    def price(self, name: str) -> Price | None:
        listed = wire.listing(self._routes[name])
        limit = wire.reply_limit(self._settings, listed) or wire.OUTPUT_TOKENS
        if rates := self._own_rates(name):
            return Price(*rates, limit)
        per_input, per_output = listed.get("input_cost_per_token"), listed.get("output_cost_per_token")
        if per_input is None or per_output is None:
            return None
        per_write = listed.get(wire.HOUR_WRITE) or listed.get("cache_creation_input_token_cost") or 0
        return Price(per_input, per_output, limit, max(1, per_write / per_input) if per_input else 1)

    async def complete(self, request: Request, prompt: Prompt) -> Reply | Fault:
        search = self._settings.web_search and request.role == "families"
        name = self._settings.model_for(request.role)
        async with self._one_at_a_time.get(name) or contextlib.nullcontext():
            response = await self._send(name, prompt, search=search)
            if isinstance(response, Fault):
                if CROWDED in response.message:
                    self._one_at_a_time.setdefault(name, asyncio.Lock())
                return response
            return await self._cut_prompt(name, prompt, response) or self._reply(name, prompt, response)

    async def ping(self, name: str) -> Reply | Fault:
        prompt = Prompt("", "Reply with OK.")
        response = await self._send(name, prompt, cap=PING_TOKENS)
        return response if isinstance(response, Fault) else self._reply(name, prompt, response)

    async def _send(self, name: str, prompt: Prompt, search: bool = False, cap: int | None = None) -> Any:
        """litellm's response, or a Fault."""
        if not self._imported:
            await asyncio.to_thread(wire.load_litellm)
            self._imported = True
        timeout, way = self._settings.timeout, self._routes[name]
        try:
            # litellm's timeout is per read, so a server that trickles would never meet it.
            async with asyncio.timeout(timeout):
                return await wire.load_litellm().acompletion(
                    timeout=timeout,
                    num_retries=0,
                    max_retries=0,
                    **wire.arguments(self._settings, way, prompt, search, cap),
                )
        except TimeoutError:
            message = f"{name} gave no reply within llm.timeout ({timeout:g} s)."
            return Fault("transient", message, maybe_billed=True)
        except Exception as error:
            where = f"{name} at {way.api_base}" if way.api_base else name
            return classify(error, self._redact_error(f"{where}: {error}"))

    async def _cut_prompt(self, name: str, prompt: Prompt, response: Any) -> Fault | None:
        """Ollama drops the start of a prompt that does not fit, and answers as if all were well.

        It counts only the tokens that it kept, so a longer prompt then counts the same.
        """
        characters, read = len(prompt.stable + prompt.request), response.usage.prompt_tokens
        provider = self._routes[name].provider
        ollama = response.system_fingerprint == "fp_ollama" or provider.startswith("ollama")
        if not ollama or not read or characters <= self._read_whole[name]:
            return None
        longer = await self._send(name, Prompt(prompt.stable, prompt.request + " and more" * 4, max_tokens=1))
        if isinstance(longer, Fault):
            return None
        if longer.usage.prompt_tokens != read:
            self._read_whole[name] = max(self._read_whole[name], characters)
            return None
        advice = "Start Ollama with a larger OLLAMA_CONTEXT_LENGTH."
        return Fault("too_long", f"{name} read only {read:,} tokens of the prompt. {advice}")

    def _reply(self, name: str, prompt: Prompt, response: Any) -> Reply | Fault:
        if not response.choices:
            return Fault("transient", f"{name} sent a response with no reply in it.", maybe_billed=True)
        choice, usage = response.choices[0], response.usage
        end = (getattr(choice, "provider_specific_fields", None) or {}).get("native_finish_reason")
        if end == "PUP_LIMITED_DISABLED":
            return Fault("fatal", f"{name}: the provider has limited this account under its use policy.")
        filtered = choice.finish_reason == "content_filter" and end not in BROKEN_OFF
        if filtered or getattr(choice.message, "refusal", None):
            return Fault(
                "refused", f"{name} declined the request under its content policy.", maybe_billed=True
            )
        text = choice.message.content or ""
        written = text + (getattr(choice.message, "reasoning_content", None) or "")
        input_tokens = usage.prompt_tokens or len(prompt.stable + prompt.request) // CHARACTERS_PER_TOKEN
        output_tokens = usage.completion_tokens or -(-len(written) // CHARACTERS_PER_TOKEN)
        usd = None
        if price := self.price(name):
            usd = input_tokens * price.usd_per_input_token + output_tokens * price.usd_per_output_token
            if usage.prompt_tokens and not self._own_rates(name):
                # litellm's figure includes cache reads and writes, long-prompt rates and searches.
                usd = response._hidden_params.get("response_cost") or usd
        if reasoning := REASONING.match(text):
            text = text[reasoning.end() :]
        return Reply(
            text="" if end in BROKEN_OFF else self._redact_reply(text.lstrip("\n")),
            truncated=choice.finish_reason == "length",
            input_tokens=input_tokens,
            cached_tokens=getattr(usage.prompt_tokens_details, "cached_tokens", None) or 0,
            output_tokens=output_tokens,
            usd=usd,
        )

    def _own_rates(self, name: str) -> tuple[float, float] | None:
        """The user's prices hold for llm.model, and for a role's model that the price list lacks."""
        per_input, per_output = self._settings.usd_per_million_input, self._settings.usd_per_million_output
        if per_input is None or per_output is None:
            return None
        if name != self._settings.model and wire.listing(self._routes[name]):
            return None
        return per_input / 1e6, per_output / 1e6
