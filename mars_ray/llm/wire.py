"""What litellm is asked to send to each provider, and what its price list knows of a model."""

import functools
import hashlib
import logging
import os
import sys
import threading
import warnings
from typing import Any

from mars_ray.llm.model import Call
from mars_ray.llm.routes import KEY_VARIABLES, NO_KEY, SERVERS, Route
from mars_ray.settings import LlmSettings

# Room for long reasoning and a file. Some models allow a million, which no budget could set aside per call.
OUTPUT_TOKENS = 32_000
LARGEST_THINKING_BUDGET = 16_384  # that litellm makes of a reasoning effort
CLAUDE_HOSTS = ("bedrock", "vertex_ai", "azure_ai", "openrouter")
HOUR_WRITE = "cache_creation_input_token_cost_above_1hr"  # listed for the models that can cache for an hour
# In a stream, litellm cannot tell a whole reply from a broken one for every provider. It makes up a "stop"
# for Ollama's /api/generate, and turns Mistral's "error" into one.
STREAMING = {*KEY_VARIABLES, *SERVERS, "azure"} - {"ollama", "mistral"}
_IMPORTING = threading.Lock()


def load_litellm() -> Any:
    """Import litellm and set it up, once. The first call takes seconds."""
    with _IMPORTING:
        return _load_litellm()


@functools.cache
def _load_litellm() -> Any:
    # Without these, the import fetches files and loads any .env.
    os.environ["LITELLM_LOCAL_MODEL_COST_MAP"] = "True"
    os.environ["LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS"] = "True"
    os.environ["LITELLM_MODE"] = "PRODUCTION"
    # Nothing is sent while a model reasons, and some networks drop a connection that is idle for minutes.
    os.environ["AIOHTTP_SO_KEEPALIVE"] = "True"
    warnings.filterwarnings("ignore", "Item.* on TypedDict class .* `ReadOnly` qualifier")
    import litellm

    litellm.suppress_debug_info = True
    litellm.disable_hf_tokenizer_download = True
    litellm.disable_token_counter = True  # or it guesses the counts that a stream lacks
    # Code can repeat a token a hundred times, which litellm would take for an error.
    litellm.REPEATED_STREAMING_CHUNK_LIMIT = sys.maxsize  # type: ignore[attr-defined]
    logging.getLogger("LiteLLM").disabled = True  # its errors quote the server, which may quote the key
    return litellm


def listing(route: Route) -> dict[str, Any]:
    """The model's entry in litellm's bundled price list. `get_model_info` would ask some servers."""
    prices: dict[str, dict[str, Any]] = load_litellm().model_cost
    entry = prices.get(f"{route.provider}/{route.model}") or prices.get(route.model, {})
    return entry if entry.get("litellm_provider", "").startswith(route.provider) else {}


def reply_limit(settings: LlmSettings, listed: dict[str, Any]) -> int | None:
    """Return the most tokens that a reply may have: llm.max_tokens, or else a limit from the price list."""
    if settings.max_tokens or not listed.get("max_output_tokens"):
        return settings.max_tokens
    # The list often gives the whole window as the output limit, which would leave no room for a prompt.
    share = (listed.get("max_input_tokens") or 4 * OUTPUT_TOKENS) // 4
    return int(min(OUTPUT_TOKENS, listed["max_output_tokens"], share))


def can_stream(route: Route, arguments: dict[str, Any]) -> bool:
    """Return whether litellm streams a call properly.

    It prices a search from the whole response, and loses the errors in a stream of OpenAI's Responses API.
    """
    plain_only = "web_search_options" in arguments or listing(route).get("mode") == "responses"
    return route.provider in STREAMING and not plain_only


def arguments(settings: LlmSettings, route: Route, call: Call) -> dict[str, Any]:
    """Return the arguments of litellm's `acompletion` for a call."""
    listed, search = listing(route), settings.web_search and call.web_search
    cap = min(filter(None, (call.max_tokens, reply_limit(settings, listed))), default=None)
    options: dict[str, Any] = {
        "model": f"{route.provider}/{route.model}",
        "api_base": route.api_base,
        "api_key": route.key,
        "max_tokens": cap,
        "temperature": settings.temperature,
        "reasoning_effort": call.effort or settings.reasoning_effort,
        "web_search_options": {"search_context_size": "medium"} if search else None,
    }
    if route.provider in ("openai", "azure"):
        # For a model that litellm does not know, the server decides.
        options["allowed_openai_params"] = [] if listed else ["reasoning_effort"]
    if route.provider == "openai":
        options["allowed_openai_params"].append("web_search_options")
    at_openai = route.provider == "openai" and (listed or not route.api_base)
    if at_openai or route.provider == "azure":
        # OpenAI's reasoning models reject max_tokens, which litellm renames only for those that it knows.
        options["max_completion_tokens"] = options.pop("max_tokens")
    if at_openai and search:  # only in the Responses API, which keeps prompts unless told not to
        options |= {"model": f"openai/responses/{route.model}", "store": False}
    if route.provider.startswith("ollama"):
        # litellm asks the server about a model that its list lacks, and blocks the event loop meanwhile.
        load_litellm().model_cost.setdefault(options["model"], {})
    fixed_thinking = listed and _is_claude(route) and not listed.get("supports_adaptive_thinking")
    if fixed_thinking and call.max_tokens and cap and cap <= LARGEST_THINKING_BUDGET:
        del options["reasoning_effort"]  # a thinking budget that reaches max_tokens is rejected
    return {option: value for option, value in options.items() if value is not None} | _messages(route, call)


def _is_claude(route: Route) -> bool:
    return route.provider == "anthropic" or ("claude" in route.model and route.provider in CLAUDE_HOSTS)


def _messages(route: Route, call: Call) -> dict[str, Any]:
    """Return the messages, with what later calls repeat marked where the provider caches only what is marked.

    Gemini caches prefixes by itself. A mark would make litellm create a cache that is billed by the hour.
    """
    stable = "\n\n".join(message.text for message in call.messages if message.role == "system")
    system_mark: dict[str, Any] = {}
    mark, options = system_mark, {}
    if _is_claude(route):
        # The default lifetime, five minutes, often ends while a solution runs. Turns follow each other sooner.
        lifetime = {"ttl": "1h"} if HOUR_WRITE in listing(route) else {}
        system_mark = {"cache_control": {"type": "ephemeral", **lifetime}}
        mark = {"cache_control": {"type": "ephemeral"}}
    elif (
        stable
        and route.provider == "openai"
        and route.key != NO_KEY
        and listing(route).get("supports_prompt_cache_breakpoint")
    ):
        # Left alone, these models cache the whole prompt, charge for the write and never find it again.
        system_mark = mark = {"prompt_cache_breakpoint": {"mode": "explicit"}}
        options = {
            "prompt_cache_key": hashlib.sha256(stable.encode(errors="replace")).hexdigest()[:32],
            "prompt_cache_options": {"mode": "explicit"},
        }

    def message(role: str, text: str, mark: dict[str, Any]) -> dict[str, Any]:
        return {"role": role, "content": [{"type": "text", "text": text, **mark}] if mark else text}

    turns = [
        message(turn.role, turn.text, mark if turn.is_marked else {})
        for turn in call.messages
        if turn.role != "system"
    ]
    return {"messages": [message("system", stable, system_mark), *turns] if stable else turns, **options}
