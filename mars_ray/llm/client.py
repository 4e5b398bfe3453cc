"""Any model that litellm can call."""

import asyncio
import functools
import hashlib
import logging
import os
import re
import warnings
from typing import Any

from mars_ray.llm.faults import classify
from mars_ray.llm.model import CHARACTERS_PER_TOKEN, Fault, Price, Prompt, Reply
from mars_ray.llm.requests import Request
from mars_ray.llm.routes import NO_KEY, Route, route
from mars_ray.settings import LlmSettings
from mars_ray.store.redaction import Redactor

# Room for long reasoning and a file. Some models allow a million, which no budget could set aside per call.
OUTPUT_TOKENS = 32_000
PING_TOKENS = 256  # for a model with no cap of its own, which could ramble. Reasoning needs some room.
CLAUDE_HOSTS = ("bedrock", "vertex_ai", "azure_ai", "openrouter")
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
        self._keys = {way.key for way in self._routes.values() if way.key and way.key != NO_KEY}
        self._redact = Redactor(settings.key_variable)  # also the credentials that litellm finds by itself
        self._imported = False

    def price(self, name: str) -> Price | None:
        listed = _listed(self._routes[name])
        rates = self._own_rates(name) or (
            listed.get("input_cost_per_token"),
            listed.get("output_cost_per_token"),
        )
        if rates[0] is None or rates[1] is None:
            return None
        return Price(rates[0], rates[1], self._max_tokens(listed) or OUTPUT_TOKENS)

    async def complete(self, request: Request, prompt: Prompt) -> Reply | Fault:
        search = self._settings.web_search and request.role == "families"
        return await self._call(self._settings.model_for(request.role), prompt, search=search)

    async def ping(self, name: str) -> Reply | Fault:
        return await self._call(name, Prompt("", "Reply with OK."), cap=PING_TOKENS)

    async def _call(
        self, name: str, prompt: Prompt, search: bool = False, cap: int | None = None
    ) -> Reply | Fault:
        if not self._imported:
            await asyncio.to_thread(_litellm)
            self._imported = True
        settings, way = self._settings, self._routes[name]
        options: dict[str, Any] = {
            "api_base": way.api_base,
            "api_key": way.key,
            "max_tokens": prompt.max_tokens or self._max_tokens(_listed(way)) or cap,
            "temperature": settings.temperature,
            "reasoning_effort": settings.reasoning_effort,
            "web_search_options": {"search_context_size": "medium"} if search else None,
        }
        api = ""
        if way.provider == "openai" and not _listed(way):
            options["allowed_openai_params"] = ["reasoning_effort"]  # the server decides, not litellm
        elif way.provider == "openai" and search:
            api = "responses/"  # only there can OpenAI's general models search
            options["allowed_openai_params"] = ["web_search_options"]
        try:
            # litellm's timeout is per read, so a server that trickles would never meet it.
            async with asyncio.timeout(settings.timeout):
                response = await _litellm().acompletion(
                    model=f"{way.provider}/{api}{way.model}",
                    timeout=settings.timeout,
                    num_retries=0,
                    max_retries=0,
                    **_messages(way, prompt),
                    **{option: value for option, value in options.items() if value is not None},
                )
        except TimeoutError:
            message = f"{name} gave no reply within llm.timeout ({settings.timeout:g} s)."
            return Fault("transient", message, maybe_billed=True)
        except Exception as error:
            return classify(error, self._without_keys(f"{name}: {error}"))
        return self._reply(name, prompt, response)

    def _reply(self, name: str, prompt: Prompt, response: Any) -> Reply | Fault:
        if not response.choices:
            return Fault("transient", f"{name} sent a response with no reply in it.", maybe_billed=True)
        choice, usage = response.choices[0], response.usage
        if choice.finish_reason == "content_filter" or getattr(choice.message, "refusal", None):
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
            # Local servers take words such as `test` as keys. Those are no secret, and code needs them.
            text=self._without_keys(text.lstrip("\n"), shortest=8),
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

    def _without_keys(self, text: str, shortest: int = 1) -> str:
        text = self._redact(text)
        for key in self._keys:
            if len(key) >= shortest:
                text = text.replace(key, "[redacted]")
        return text


def _listed(way: Route) -> dict[str, Any]:
    """The model's entry in litellm's bundled price list. `get_model_info` would ask some servers."""
    prices: dict[str, dict[str, Any]] = _litellm().model_cost
    entry = prices.get(f"{way.provider}/{way.model}") or prices.get(way.model, {})
    return entry if entry.get("litellm_provider", "").startswith(way.provider) else {}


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
    if way.provider == "anthropic" or ("claude" in way.model and way.provider in CLAUDE_HOSTS):
        system = [block | {"cache_control": {"type": "ephemeral"}}]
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
