"""Where each model's calls go, and with which key. It needs no litellm, so it can run before Ray starts."""

import ipaddress
import os
import re
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from mars_ray.errors import InputError
from mars_ray.settings import LlmSettings

KEY_VARIABLES = {
    "gemini": "GEMINI_API_KEY",
    "openai": "OPENAI_API_KEY",
    "anthropic": "ANTHROPIC_API_KEY",
    "openrouter": "OPENROUTER_API_KEY",
    "deepseek": "DEEPSEEK_API_KEY",
    "mistral": "MISTRAL_API_KEY",
    "groq": "GROQ_API_KEY",
    "xai": "XAI_API_KEY",
}
# The providers that have a preset, by how their models' names start.
PRESETS = {"gemini": "gemini-", "openai": r"gpt-|o\d", "anthropic": "claude-"}
CLOUDS = {"azure", "azure_ai", "bedrock", "vertex_ai"}  # their credentials are made for an endpoint
SERVERS = {"ollama", "ollama_chat", "hosted_vllm", "lm_studio", "litellm_proxy"}
# The providers whose default address is on the user's machine. A litellm proxy has none, and fronts paid models.
LOCAL_SERVERS = (SERVERS - {"litellm_proxy"}) | {"llamafile", "docker_model_runner", "lemonade"}
PRIVATE_NAME = re.compile(
    r"[^.]*|.*\.(local|localhost|localdomain|internal|intranet|lan|home|corp|svc|home\.arpa)"
)
NO_KEY = "no-key"  # given no key at all, litellm would send the provider's own, such as OPENAI_API_KEY


@dataclass(frozen=True)
class Route:
    provider: str
    model: str  # as the provider names it
    api_base: str | None
    key: str | None = field(repr=False)  # None: litellm finds the credentials


def route(settings: LlmSettings, name: str) -> Route:
    """Return where a model's calls go, and the key to send. A missing key raises InputError."""
    provider, model = _split(settings, name)
    api_base, variable = _endpoint(settings, provider)
    if variable is None:
        return Route(provider, model, api_base, NO_KEY if api_base and provider not in CLOUDS else None)
    if not (key := os.environ.get(variable, "").strip()):
        raise InputError(
            f"{name} needs a key: set the environment variable {variable}. "
            "With no key, use llm=local for a server of your own, or llm=offline for the rule-based author."
        )
    if not re.fullmatch(r"[!-~]+", key):
        raise InputError(f"{variable} holds spaces or characters that no key has. Copy the key again.")
    return Route(provider, model, api_base, key)


def is_hosted(settings: LlmSettings, name: str) -> bool:
    """Return whether calls to a model may cost money. It goes by names alone, and needs no key."""
    try:
        provider, _ = _split(settings, name)
    except InputError:
        return False
    api_base, variable = _endpoint(settings, provider)
    if not api_base:
        return provider not in LOCAL_SERVERS
    # With llm.api_base, `openai` stands for any server that speaks its API.
    named = provider in {*KEY_VARIABLES, *CLOUDS} - {"openai"}
    return named or variable in KEY_VARIABLES.values() or _is_public(urlsplit(api_base).hostname or "")


def _is_public(host: str) -> bool:
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return not PRIVATE_NAME.fullmatch(host.rstrip("."))
    return (getattr(address, "ipv4_mapped", None) or address).is_global


def _endpoint(settings: LlmSettings, provider: str) -> tuple[str | None, str | None]:
    """Return a provider's address and key variable. Those in the settings hold for llm.model's provider only."""
    try:
        main = provider == _split(settings, settings.model)[0]
    except InputError:
        main = False
    api_base, variable = (settings.api_base, settings.key_variable) if main else (None, None)
    # `llm.model=` of another provider leaves the preset's variable behind in the settings.
    left_behind = any(variable == KEY_VARIABLES[other] for other in PRESETS if other != provider)
    if left_behind or not main:
        variable = None if api_base else KEY_VARIABLES.get(provider)
    return api_base, variable


def _split(settings: LlmSettings, name: str) -> tuple[str, str]:
    """Return a model's provider, and its name there."""
    prefix, slash, rest = name.partition("/")
    # A server's own names can hold a slash too: Qwen/Qwen3-32B.
    if slash and (not settings.api_base or prefix in {*KEY_VARIABLES, *CLOUDS, *SERVERS}):
        return prefix, rest
    if settings.api_base and name != settings.model:
        return _split(settings, settings.model)[0], name
    for provider, start in PRESETS.items():
        may_be_preset = not settings.api_base or settings.key_variable == KEY_VARIABLES[provider]
        if may_be_preset and re.match(start, name):
            return provider, name
    if settings.api_base:
        return "openai", name
    raise InputError(
        f"The model {name!r} names no provider. Write provider/model, as in openrouter/qwen/qwen3-coder, "
        "or give its server as llm.api_base."
    )
