"""What litellm is asked to send to each provider, and what its price list knows of a model."""

import functools
import hashlib
import logging
import os
import warnings
from typing import Any

from mars_ray.llm.model import Prompt
from mars_ray.llm.routes import NO_KEY, Route
from mars_ray.settings import LlmSettings

# Room for long reasoning and a file. Some models allow a million, which no budget could set aside per call.
OUTPUT_TOKENS = 32_000
LARGEST_THINKING_BUDGET = 16_384  # that litellm makes of a reasoning effort
CLAUDE_HOSTS = ("bedrock", "vertex_ai", "azure_ai", "openrouter")
HOUR_WRITE = "cache_creation_input_token_cost_above_1hr"  # listed for the models that can cache for an hour


@functools.cache
def load_litellm() -> Any:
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


def listing(way: Route) -> dict[str, Any]:
    """The model's entry in litellm's bundled price list. `get_model_info` would ask some servers."""
    prices: dict[str, dict[str, Any]] = load_litellm().model_cost
    entry = prices.get(f"{way.provider}/{way.model}") or prices.get(way.model, {})
    return entry if entry.get("litellm_provider", "").startswith(way.provider) else {}


def reply_limit(settings: LlmSettings, listed: dict[str, Any]) -> int | None:
    if settings.max_tokens or not listed.get("max_output_tokens"):
        return settings.max_tokens
    # The list often gives the whole window as the output limit, which would leave no room for a prompt.
    share = (listed.get("max_input_tokens") or 4 * OUTPUT_TOKENS) // 4
    return int(min(OUTPUT_TOKENS, listed["max_output_tokens"], share))


def arguments(
    settings: LlmSettings, way: Route, prompt: Prompt, search: bool, cap: int | None
) -> dict[str, Any]:
    listed = listing(way)
    options: dict[str, Any] = {
        "model": f"{way.provider}/{way.model}",
        "api_base": way.api_base,
        "api_key": way.key,
        "max_tokens": prompt.max_tokens or reply_limit(settings, listed) or cap,
        "temperature": settings.temperature,
        "reasoning_effort": settings.reasoning_effort,
        "web_search_options": {"search_context_size": "medium"} if search else None,
    }
    if way.provider == "openai":
        # For a model that litellm does not know, the server decides.
        options["allowed_openai_params"] = ["web_search_options"] + ([] if listed else ["reasoning_effort"])
    if way.provider == "openai" and (listed or not way.api_base):
        # OpenAI's reasoning models reject max_tokens, which litellm renames only for those that it knows.
        options["max_completion_tokens"] = options.pop("max_tokens")
        if search:  # only in the Responses API, which keeps prompts unless told not to
            options |= {"model": f"openai/responses/{way.model}", "store": False}
    fixed_thinking = listed and _is_claude(way) and not listed.get("supports_adaptive_thinking")
    if fixed_thinking and prompt.max_tokens and prompt.max_tokens <= LARGEST_THINKING_BUDGET:
        del options["reasoning_effort"]  # a thinking budget that reaches max_tokens is rejected
    return {option: value for option, value in options.items() if value is not None} | _messages(way, prompt)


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
        lifetime = {"ttl": "1h"} if HOUR_WRITE in listing(way) else {}
        system = [block | {"cache_control": {"type": "ephemeral", **lifetime}}]
    elif (
        way.provider == "openai"
        and way.key != NO_KEY
        and listing(way).get("supports_prompt_cache_breakpoint")
    ):
        # Left alone, these models cache the whole prompt, charge for the write and never find it again.
        system = [block | {"prompt_cache_breakpoint": {"mode": "explicit"}}]
        options = {
            "prompt_cache_key": hashlib.sha256(prompt.stable.encode(errors="replace")).hexdigest()[:32],
            "prompt_cache_options": {"mode": "explicit"},
        }
    return {"messages": [{"role": "system", "content": system}, user], **options}
