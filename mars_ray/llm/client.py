"""Any model that litellm can call."""

import asyncio
import contextlib
import functools
import hashlib
import logging
import os
import re
import warnings
from typing import Any

from mars_ray.llm.faults import CROWDED, classify
from mars_ray.llm.model import CHARACTERS_PER_TOKEN, Fault, Price, Prompt, Reply
from mars_ray.llm.requests import Request
from mars_ray.llm.routes import NO_KEY, Route, route
from mars_ray.settings import LlmSettings
from mars_ray.store.redaction import Redactor

# Room for long reasoning and a file. Some models allow a million, which no budget could set aside per call.
OUTPUT_TOKENS = 32_000
PING_TOKENS = 256  # for a model with no cap of its own, which could ramble. Reasoning needs some room.
SHORTEST_KEY = 8  # in a reply. Local servers take words such as `test` as keys, and code needs those words.
LARGEST_THINKING_BUDGET = 16_384  # that litellm makes of a reasoning effort
# Finish reasons of a reply that broke off. litellm calls them a normal end or a refusal; another try can work.
BROKEN_OFF = {"RECITATION", "OTHER", "MALFORMED_RESPONSE", "abort", "error"}
CLAUDE_HOSTS = ("bedrock", "vertex_ai", "azure_ai", "openrouter")
HOUR_WRITE = "cache_creation_input_token_cost_above_1hr"  # listed for the models that can cache for an hour
# Some chat templates put the opening tag in the prompt. A reply cut off while reasoning has no closing tag.
REASONING = re.compile(
    r"\s*<(think|thinking)>.*?(</\1>|\Z)\s*|(?:(?!<think>|<<<<<).)*?^</think>\s*", re.S | re.M
)


@functools.cache
def _litellm() -> Any:
    """Importing takes seconds and, without these variables, fetches files and loads any .env."""
    os.environ["LITELLM_LOCAL_MODEL_COST_MAP"] = "True"
    os.environ["LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS"] = "True"
    os.environ["LITELLM_MODE"] = "PRODUCTION"
    # Nothing is sent while the model writes, and some networks drop a connection that is idle for minutes.
    os.environ["AIOHTTP_SO_KEEPALIVE"] = "True"
    warnings.filterwarnings("ignore", "Item.* on TypedDict class .* `ReadOnly` qualifier")
    import litellm

    litellm.suppress_debug_info = True
    litellm.disable_hf_tokenizer_download = True
    logging.getLogger("LiteLLM").disabled = True  # its errors quote the server, which may quote the key
    return litellm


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
        listed = _listed(self._routes[name])
        limit = self._max_tokens(listed) or OUTPUT_TOKENS
        if rates := self._own_rates(name):
            return Price(*rates, limit)
        per_input, per_output = listed.get("input_cost_per_token"), listed.get("output_cost_per_token")
        if per_input is None or per_output is None:
            return None
        per_write = listed.get(HOUR_WRITE) or listed.get("cache_creation_input_token_cost") or 0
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
            await asyncio.to_thread(_litellm)
            self._imported = True
        timeout, way = self._settings.timeout, self._routes[name]
        try:
            # litellm's timeout is per read, so a server that trickles would never meet it.
            async with asyncio.timeout(timeout):
                return await _litellm().acompletion(
                    timeout=timeout,
                    num_retries=0,
                    max_retries=0,
                    **_messages(way, prompt),
                    **self._options(way, prompt, search, cap),
                )
        except TimeoutError:
            message = f"{name} gave no reply within llm.timeout ({timeout:g} s)."
            return Fault("transient", message, maybe_billed=True)
        except Exception as error:
            return classify(error, self._redact_error(f"{name}: {error}"))

    def _options(self, way: Route, prompt: Prompt, search: bool, cap: int | None) -> dict[str, Any]:
        listed = _listed(way)
        options: dict[str, Any] = {
            "model": f"{way.provider}/{way.model}",
            "api_base": way.api_base,
            "api_key": way.key,
            "max_tokens": prompt.max_tokens or self._max_tokens(listed) or cap,
            "temperature": self._settings.temperature,
            "reasoning_effort": self._settings.reasoning_effort,
            "web_search_options": {"search_context_size": "medium"} if search else None,
        }
        if way.provider == "openai":
            # For a model that litellm does not know, the server decides.
            options["allowed_openai_params"] = [
                "web_search_options",
                *([] if listed else ["reasoning_effort"]),
            ]
        if way.provider == "openai" and (listed or not way.api_base):
            # OpenAI's reasoning models reject max_tokens, which litellm renames only for those that it knows.
            options["max_completion_tokens"] = options.pop("max_tokens")
            if search:  # only in the Responses API, which keeps prompts unless told not to
                options |= {"model": f"openai/responses/{way.model}", "store": False}
        fixed_thinking = listed and _is_claude(way) and not listed.get("supports_adaptive_thinking")
        if fixed_thinking and prompt.max_tokens and prompt.max_tokens <= LARGEST_THINKING_BUDGET:
            del options["reasoning_effort"]  # a thinking budget that reaches max_tokens is rejected
        return {option: value for option, value in options.items() if value is not None}

    async def _cut_prompt(self, name: str, prompt: Prompt, response: Any) -> Fault | None:
        """Ollama drops the start of a prompt that does not fit, and answers as if all were well.

        It counts only the tokens that it kept, so a longer prompt then counts no more.
        """
        characters, read = len(prompt.stable + prompt.request), response.usage.prompt_tokens
        ollama = response.system_fingerprint == "fp_ollama" or self._routes[name].provider.startswith(
            "ollama"
        )
        if not ollama or not read or characters <= self._read_whole[name]:
            return None
        longer = await self._send(name, Prompt(prompt.stable, prompt.request + " and more" * 4, max_tokens=1))
        if isinstance(longer, Fault):
            return None
        if longer.usage.prompt_tokens > read:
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
        if name != self._settings.model and _listed(self._routes[name]):
            return None
        return per_input / 1e6, per_output / 1e6

    def _max_tokens(self, listed: dict[str, Any]) -> int | None:
        if self._settings.max_tokens or not listed.get("max_output_tokens"):
            return self._settings.max_tokens
        # The list often gives the whole window as the output limit, which would leave no room for a prompt.
        share = (listed.get("max_input_tokens") or 4 * OUTPUT_TOKENS) // 4
        return int(min(OUTPUT_TOKENS, listed["max_output_tokens"], share))


def _listed(way: Route) -> dict[str, Any]:
    """The model's entry in litellm's bundled price list. `get_model_info` would ask some servers."""
    prices: dict[str, dict[str, Any]] = _litellm().model_cost
    entry = prices.get(f"{way.provider}/{way.model}") or prices.get(way.model, {})
    return entry if entry.get("litellm_provider", "").startswith(way.provider) else {}


def _is_claude(way: Route) -> bool:
    return way.provider == "anthropic" or ("claude" in way.model and way.provider in CLAUDE_HOSTS)


def _messages(way: Route, prompt: Prompt) -> dict[str, Any]:
    """The messages, with the stable part marked where the provider caches only what is marked.

    Gemini caches prefixes by itself. A mark would make litellm create a cache that is billed by the hour.
    """
    user = {"role": "user", "content": prompt.request}
    if not prompt.stable:
        return {"messages": [user]}
    block = {"type": "text", "text": prompt.stable}
    system: Any = prompt.stable
    options = {}
    if _is_claude(way):
        # The default lifetime, five minutes, often ends while a solution runs.
        lifetime = {"ttl": "1h"} if HOUR_WRITE in _listed(way) else {}
        system = [block | {"cache_control": {"type": "ephemeral", **lifetime}}]
    elif (
        way.provider == "openai"
        and way.key != NO_KEY
        and _listed(way).get("supports_prompt_cache_breakpoint")
    ):
        # Left alone, these models cache the whole prompt, charge for the write and never find it again.
        system = [block | {"prompt_cache_breakpoint": {"mode": "explicit"}}]
        options = {
            "prompt_cache_key": hashlib.sha256(prompt.stable.encode(errors="replace")).hexdigest()[:32],
            "prompt_cache_options": {"mode": "explicit"},
        }
    return {"messages": [{"role": "system", "content": system}, user], **options}
