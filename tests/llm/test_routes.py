import subprocess
import sys

import pytest

from mars_ray.errors import InputError
from mars_ray.llm.client import LiteLlmModel
from mars_ray.llm.routes import KEY_VARIABLES, NO_KEY, Route, is_hosted, route
from mars_ray.settings import LlmSettings

BASE = "http://127.0.0.1:1/v1"
GEMINI = {"model": "gemini/g", "key_variable": "GEMINI_API_KEY"}
LOCAL = {"model": "local", "api_base": BASE}


@pytest.fixture(autouse=True)
def keys(monkeypatch):
    for provider, variable in KEY_VARIABLES.items():
        monkeypatch.setenv(variable, f"{provider}-key")
    monkeypatch.setenv("MINE", " my-key\n")


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        (GEMINI, Route("gemini", "g", None, "gemini-key")),
        (GEMINI | {"api_base": BASE}, Route("gemini", "g", BASE, "gemini-key")),
        (GEMINI | {"model": "gemini-9"}, Route("gemini", "gemini-9", None, "gemini-key")),
        (GEMINI | {"model": "claude-9"}, Route("anthropic", "claude-9", None, "anthropic-key")),
        (GEMINI | {"model": "openrouter/a/b"}, Route("openrouter", "a/b", None, "openrouter-key")),
        (GEMINI | {"model": "cerebras/x"}, Route("cerebras", "x", None, None)),
        (GEMINI | {"model": "openai/x", "api_base": BASE}, Route("openai", "x", BASE, NO_KEY)),
        (GEMINI | {"model": "azure/x", "api_base": BASE}, Route("azure", "x", BASE, None)),
        (GEMINI | {"key_variable": None}, Route("gemini", "g", None, None)),
        (LOCAL, Route("openai", "local", BASE, NO_KEY)),
        (LOCAL | {"model": "claude-9"}, Route("openai", "claude-9", BASE, NO_KEY)),
        (LOCAL | {"model": "Qwen/Qwen3"}, Route("openai", "Qwen/Qwen3", BASE, NO_KEY)),
        (LOCAL | {"key_variable": "MINE"}, Route("openai", "local", BASE, "my-key")),
    ],
)
def test_a_key_goes_only_where_it_was_meant_to(settings, expected):
    assert route(LlmSettings(**settings), settings["model"]) == expected


def test_a_role_of_another_provider_gets_neither_the_key_nor_the_server():
    settings = LlmSettings(**LOCAL, key_variable="MINE")
    assert route(settings, "gemini/g") == Route("gemini", "g", None, "gemini-key")
    assert route(settings, "small") == Route("openai", "small", BASE, "my-key")


@pytest.mark.parametrize(
    ("settings", "variable"),
    [
        (GEMINI, "GEMINI_API_KEY"),
        (GEMINI | {"model": "openai/x"}, "OPENAI_API_KEY"),
        (LOCAL | {"roles": {"review": "anthropic/x", "idea": None}}, "ANTHROPIC_API_KEY"),
    ],
)
def test_a_missing_key_is_named_with_the_way_around_it(monkeypatch, settings, variable):
    monkeypatch.setenv(variable, " ")
    with pytest.raises(InputError, match=f"{variable}.*llm=offline"):
        LiteLlmModel(LlmSettings(**settings))


def test_a_damaged_key_is_refused_without_being_shown(monkeypatch):
    monkeypatch.setenv("GEMINI_API_KEY", "first\nsecond")
    with pytest.raises(InputError, match="Copy the key again") as raised:
        LiteLlmModel(LlmSettings(**GEMINI))
    assert "first" not in str(raised.value)


def test_a_name_without_provider_or_server_is_refused():
    with pytest.raises(InputError, match="provider/model"):
        LiteLlmModel(LlmSettings(model="qwen3"))


@pytest.mark.parametrize(
    ("settings", "hosted"),
    [
        (GEMINI, True),
        ({"model": "gpt-9"}, True),
        ({"model": "cerebras/x"}, True),
        ({"model": "ollama_chat/x"}, False),
        ({"model": "the offline rule-based author"}, False),
        *[(LOCAL | {"model": f"{name}/x"}, True) for name in ("azure", "openrouter", "anthropic", "gemini")],
        (LOCAL | {"model": "openai/x"}, False),
        (LOCAL | {"model": "Qwen/Qwen3"}, False),
        (LOCAL | {"key_variable": "MINE"}, False),
        (LOCAL | {"key_variable": "OPENAI_API_KEY"}, True),
        (LOCAL | {"key_variable": "OPENROUTER_API_KEY"}, True),
        (GEMINI | LOCAL, False),  # the preset's key is not sent
        ({"model": "ollama_chat/x", "api_base": "https://example.com"}, True),
    ],
)
def test_which_models_may_cost_money(monkeypatch, settings, hosted):
    monkeypatch.delenv("GEMINI_API_KEY")
    assert is_hosted(LlmSettings(**settings), settings["model"]) is hosted


def test_a_server_is_hosted_if_its_address_is_public():
    own = [
        "localhost",
        "[::1]",
        "0.0.0.0",
        "10.1.2.3",
        "192.168.0.9",
        "100.64.0.1",
        "gpu",
        "GPU.local.",
        "a.b.internal",
    ]
    public = ["example.com", "local.example.com", "8.8.8.8", "[2001:4860::1]"]
    settings = {host: LlmSettings(model="m", api_base=f"http://{host}:80/v1") for host in own + public}
    assert [host for host in settings if is_hosted(settings[host], "m")] == public


def test_a_role_is_hosted_or_not_by_itself():
    assert is_hosted(LlmSettings(**LOCAL), "gemini/g")
    assert is_hosted(LlmSettings(model="no provider"), "gemini/g")
    assert not is_hosted(LlmSettings(**LOCAL), "small")


def test_making_the_client_does_not_import_litellm():
    code = (
        "import sys; from mars_ray.llm.model import load_model, LlmSettings;"
        f"load_model(LlmSettings(**{LOCAL})); assert 'litellm' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
