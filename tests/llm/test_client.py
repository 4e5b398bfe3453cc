"""The real litellm against loopback servers that speak each provider's wire format."""

import asyncio
import json
import socket
import threading
import time
from datetime import UTC, datetime, timedelta
from email.utils import format_datetime
from pathlib import Path

import psutil
import pytest
from model_server import Answer, ModelServer
from omegaconf import OmegaConf

from mars_ray.engine.purse import Purse
from mars_ray.llm.client import LiteLlmModel
from mars_ray.llm.model import Price, Prompt, Reply, load_model
from mars_ray.llm.requests import ListFamilies, Review
from mars_ray.redaction import Redactor
from mars_ray.settings import BudgetSettings, LlmSettings
from mars_ray.store.spending import Spending

PROVIDERS = ["openai", "anthropic", "gemini"]
REVIEW = Review(None, [], [])  # the client reads only its role
PROMPT = Prompt("the stable part", "the request")


@pytest.fixture(autouse=True)
def keys(monkeypatch):
    for provider in PROVIDERS:
        monkeypatch.setenv(f"{provider.upper()}_API_KEY", f"secret-of-{provider}")


def preset(name, **overrides):
    path = Path(__file__).parents[2] / "conf/llm" / f"{name}.yaml"
    return LlmSettings(**OmegaConf.to_container(OmegaConf.load(path)) | overrides)


def call(name, answer, request=REVIEW, **overrides):
    """The result of one call, and the requests that it made."""
    with ModelServer(answer if callable(answer) else lambda *_: answer) as server:
        model = load_model(preset(name, api_base=server.url, **overrides))
        return asyncio.run(model.complete(request, PROMPT)), server.requests


def wire(provider, text="hello", end="stop"):
    """A reply that read 1000 tokens, 800 of them cached, and wrote 50, 30 of them reasoning."""
    if provider == "anthropic":
        body = {
            "type": "message",
            "role": "assistant",
            "model": "claude-opus-5-5",
            "content": [
                {"type": "thinking", "thinking": "hm", "signature": "s"},
                {"type": "text", "text": text},
            ],
            "stop_reason": {"stop": "end_turn", "length": "max_tokens", "content_filter": "refusal"}[end],
            "usage": {"input_tokens": 200, "cache_read_input_tokens": 800, "output_tokens": 50},
        }
    elif provider == "gemini":
        content = {"role": "model", "parts": [{"text": "hm", "thought": True}, {"text": text}]}
        reason = {"stop": "STOP", "length": "MAX_TOKENS", "content_filter": "SAFETY"}[end]
        counts = {"prompt": 1000, "cachedContent": 800, "candidates": 20, "thoughts": 30, "total": 1050}
        body = {
            "candidates": [{"content": content, "finishReason": reason}],
            "usageMetadata": {f"{name}TokenCount": count for name, count in counts.items()},
        }
    else:
        body = {
            "choices": [
                {"index": 0, "message": {"role": "assistant", "content": text}, "finish_reason": end}
            ],
            "usage": {
                "prompt_tokens": 1000,
                "completion_tokens": 50,
                "prompt_tokens_details": {"cached_tokens": 800},
            },
        }
    return Answer(body=body)


def error(status, message, /, **more):
    return Answer(status=status, body={"error": {"message": message, **more}})


def gemini_quota(quota):
    details = [{"violations": [{"quotaId": quota}]}, {"retryDelay": "33s"}]
    message = "You exceeded your current quota, please check your plan and billing details."
    return error(429, message, code=429, status="RESOURCE_EXHAUSTED", details=details)


@pytest.mark.parametrize("provider", PROVIDERS)
def test_each_preset_answers_and_is_priced_with_its_cache_discount(provider):
    reply, [sent] = call(provider, wire(provider))
    assert reply == Reply("hello", False, 1000, 800, 50, reply.usd)
    price = load_model(settings := preset(provider)).price(settings.model)
    output = 50 * price.usd_per_output_token
    assert output + 200 * price.usd_per_input_token < reply.usd < output + 400 * price.usd_per_input_token
    assert f": {price.max_output_tokens}" in json.dumps(sent.body)
    assert [p for p in PROVIDERS if f"secret-of-{p}" in str(sent.headers)] == [provider]


def test_the_stable_part_goes_first_and_is_marked_only_where_that_pays():
    sent = {name: call(name, wire(name))[1][0].body for name in [*PROVIDERS, "local"]}
    block = {"type": "text", "text": PROMPT.stable}
    assert sent["anthropic"]["system"] == [block | {"cache_control": {"type": "ephemeral", "ttl": "1h"}}]
    assert sent["openai"]["messages"][0]["content"] == [
        block | {"prompt_cache_breakpoint": {"mode": "explicit"}}
    ]
    assert sent["openai"]["prompt_cache_options"] == {"mode": "explicit"}
    assert sent["gemini"]["system_instruction"] == {"parts": [{"text": PROMPT.stable}]}
    messages = [{"role": "system", "content": PROMPT.stable}, {"role": "user", "content": PROMPT.request}]
    assert sent["local"] == {"model": "local", "messages": messages}


def test_a_local_server_gets_the_options_and_no_key():
    options = {"max_tokens": 99, "temperature": 0.0, "reasoning_effort": "low"}
    reply, [sent] = call("local", "hello", model="big", roles={"review": "Org/small"}, **options)
    assert (reply.text, reply.usd) == ("hello", None)
    assert sent.body.items() >= (options | {"model": "Org/small"}).items()
    assert "secret" not in str(sent.headers)


def test_the_budget_can_lower_the_cap_on_a_reply():
    with ModelServer(lambda *_: "hello") as server:
        model = load_model(preset("local", api_base=server.url, max_tokens=900))
        asyncio.run(model.complete(REVIEW, Prompt("", "hi", max_tokens=70)))
    assert server.requests[0].body["max_tokens"] == 70


def test_own_prices_apply_to_estimated_tokens_when_the_server_reports_none():
    body = {"choices": [{"message": {"role": "assistant", "content": "x" * 300}, "finish_reason": "stop"}]}
    reply, _ = call("local", Answer(body=body), usd_per_million_input=1, usd_per_million_output=10)
    assert (reply.input_tokens, reply.output_tokens) == (8, 100)
    assert reply.usd == pytest.approx(1008e-6)


def test_own_prices_leave_a_listed_model_of_a_role_alone():
    rates, small = {"usd_per_million_input": 7, "usd_per_million_output": 9}, "anthropic/claude-haiku-4-5"
    settings = preset("anthropic", roles={"review": small}, max_tokens=500, **rates)
    assert LiteLlmModel(settings).price(settings.model) == Price(7e-6, 9e-6, 500)
    assert LiteLlmModel(settings).price(small) == Price(1e-6, 5e-6, 500, cache_write_factor=2)


@pytest.mark.parametrize("provider", PROVIDERS)
def test_web_search_is_for_the_families_role_only(provider):
    for request in (ListFamilies(None), REVIEW):
        _, [sent] = call(provider, error(503, "busy"), request, web_search=True)
        assert ("search" in json.dumps(sent.body.get("tools", [])).lower()) == (request is not REVIEW)


def test_a_searching_reply_from_openai_is_read():
    message = {"type": "message", "id": "m", "role": "assistant", "status": "completed"}
    output = [
        {
            "type": "web_search_call",
            "id": "w",
            "status": "completed",
            "action": {"type": "search", "query": "q"},
        },
        message | {"content": [{"type": "output_text", "text": "hello", "annotations": []}]},
    ]
    usage = {"input_tokens": 9, "output_tokens": 5, "total_tokens": 14}
    body = {"id": "r", "created_at": 0, "status": "completed", "output": output, "usage": usage}
    reply, [sent] = call("openai", Answer(body=body), ListFamilies(None), web_search=True)
    assert (sent.path, reply.text, reply.input_tokens) == ("/v1/responses", "hello", 9)
    assert (sent.body["store"], sent.body["max_output_tokens"]) == (False, 32_000)


def test_an_openai_model_newer_than_the_price_list(monkeypatch):
    with ModelServer(lambda *_: error(503, "busy")) as server:
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        model = load_model(preset("openai", model="gpt-99", web_search=True))
        asyncio.run(model.ping("gpt-99"))
        asyncio.run(model.complete(ListFamilies(None), PROMPT))
    ping, search = server.requests
    assert ping.body.keys() == {"model", "messages", "max_completion_tokens"}
    assert search.path == "/v1/responses"


@pytest.mark.parametrize(("cap", "thinks"), [(None, True), (3000, False)])
def test_a_thinking_budget_stays_under_the_cap_on_a_reply(cap, thinks):
    with ModelServer(lambda *_: wire("anthropic")) as server:
        settings = preset("anthropic", model="claude-haiku-4-5", api_base=server.url, reasoning_effort="high")
        asyncio.run(load_model(settings).complete(REVIEW, Prompt("", "hi", max_tokens=cap)))
    assert ("thinking" in server.requests[0].body) == thinks


def test_the_budget_covers_a_prompt_that_is_written_to_the_cache():
    async def spend(model, price):
        async with Purse(BudgetSettings(usd=0.2), Spending()).hold(price, 10_000) as hold:
            answer.body["usage"] = {
                "input_tokens": 0,
                "cache_creation_input_tokens": 10_000,
                "cache_creation": {"ephemeral_5m_input_tokens": 0, "ephemeral_1h_input_tokens": 10_000},
                "output_tokens": hold.max_tokens,
            }
            return await model.complete(REVIEW, PROMPT)

    answer = wire("anthropic")
    with ModelServer(lambda *_: answer) as server:
        model = load_model(settings := preset("anthropic", api_base=server.url))
        assert 0.199 < asyncio.run(spend(model, model.price(settings.model))).usd <= 0.2 + 1e-9


@pytest.mark.parametrize("end", ["RECITATION", "OTHER", "MALFORMED_RESPONSE"])
def test_a_reply_that_gemini_broke_off_is_empty_and_paid_for(end):
    answer = wire("gemini")
    answer.body["candidates"][0]["finishReason"] = end
    assert call("gemini", answer)[0] == Reply("", False, 1000, 800, 50, call("gemini", wire("gemini"))[0].usd)


@pytest.mark.parametrize("end", ["abort", "error"])
def test_a_reply_that_a_server_broke_off_is_empty(end):
    assert call("local", Answer("half a pl", finish_reason=end))[0].text == ""


@pytest.mark.parametrize(
    ("end", "fault"),
    [("MALFORMED_RESPONSE", ("transient", True)), ("PUP_LIMITED_DISABLED", ("fatal", False))],
)
def test_gemini_ends_with_no_output(end, fault):
    found, _ = call("gemini", Answer(body=wire("gemini").body | {"candidates": [{"finishReason": end}]}))
    assert (found.kind, found.maybe_billed) == fault


def test_a_prompt_that_ollama_cuts_is_too_long():
    def ollama(system, user):
        usage = {"prompt_tokens": min(512, len(system + user) // 4), "completion_tokens": 1}
        return Answer(body=wire("local").body | {"system_fingerprint": "fp_ollama", "usage": usage})

    with ModelServer(ollama) as server:
        model = load_model(preset("local", api_base=server.url))
        fits, shorter, cut = (
            asyncio.run(model.complete(REVIEW, Prompt("", "x" * size))) for size in (1900, 1000, 2100)
        )
    assert (fits.text, shorter.text, cut.kind) == ("hello", "hello", "too_long")
    assert "OLLAMA_CONTEXT_LENGTH" in cut.message
    assert [sent.body.get("max_tokens") for sent in server.requests] == [None, 1, None, None, 1]


def test_calls_that_crowd_llama_cpp_take_turns_from_then_on():
    window = threading.Lock()

    def llama(*_):
        if len(server.requests) == 1 or not window.acquire(blocking=False):
            return error(500, "Context size has been exceeded.", type="server_error")
        time.sleep(0.05)
        window.release()
        return "hello"

    async def ask(model):
        assert (await model.complete(REVIEW, PROMPT)).kind == "transient"
        return await asyncio.gather(*(model.complete(REVIEW, PROMPT) for _ in range(3)))

    with ModelServer(llama) as server:
        replies = asyncio.run(ask(load_model(preset("local", api_base=server.url))))
    assert [reply.text for reply in replies] == ["hello"] * 3


@pytest.mark.parametrize("name", [*PROVIDERS, "local"])
def test_a_waiting_connection_is_kept_alive(name):
    def answer(*_):
        for connection in psutil.Process().net_connections("tcp"):
            if connection.raddr and connection.raddr.port == server.server_port:
                with socket.fromfd(connection.fd, socket.AF_INET, socket.SOCK_STREAM) as ours:
                    kept.append(bool(ours.getsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE)))
        return wire(name)

    kept = []
    with ModelServer(answer) as server:
        asyncio.run(load_model(preset(name, api_base=server.url)).complete(REVIEW, PROMPT))
    assert kept == [True]


@pytest.mark.parametrize("provider", PROVIDERS)
def test_cut_off_and_filtered_replies(provider):
    assert call(provider, wire(provider, end="length"))[0].truncated
    assert call(provider, wire(provider, end="content_filter"))[0].kind == "refused"


@pytest.mark.parametrize(
    ("written", "text"),
    [
        ("<think>\nhm\n</think>\n\nhello", "hello"),
        ("the template opened the tag\n</think>\nhello", "hello"),
        ("<think>cut off", ""),
        (None, ""),
        ("strip('<think>a</think>')", "strip('<think>a</think>')"),
        ("<<<<<<< FILE a.txt\n</think>\n>>>>>>> END", "<<<<<<< FILE a.txt\n</think>\n>>>>>>> END"),
    ],
)
def test_reasoning_is_not_part_of_the_reply(written, text):
    assert call("local", Answer(written))[0].text == text


@pytest.mark.parametrize("provider", PROVIDERS)
@pytest.mark.parametrize(
    ("status", "kind"),
    [
        *[(status, "transient") for status in (408, 429, 500, 502, 503, 529)],
        *[(status, "fatal") for status in (400, 401, 402, 403, 404)],
        (413, "too_long"),
    ],
)
def test_statuses_are_classified_after_one_try(provider, status, kind):
    fault, sent = call(provider, error(status, "no"))
    assert (fault.kind, len(sent)) == (kind, 1)


@pytest.mark.parametrize(
    ("name", "answer", "kind"),
    [
        ("openai", error(429, "You exceeded your current quota.", code="insufficient_quota"), "fatal"),
        ("openai", error(429, "No.", code="credit_balance_exhausted"), "fatal"),
        ("openai", error(429, "No.", code="organization_usage_limit_exceeded"), "fatal"),
        ("gemini", error(429, "You exceeded your spend-based rate limit."), "transient"),
        ("openai", error(429, "Rate limit reached on tokens per min (TPM): Limit 30000"), "transient"),
        ("openai", error(429, "Request too large for m on tokens per min (TPM)"), "too_long"),
        ("openai", error(400, "Too many tokens.", code="context_length_exceeded"), "too_long"),
        ("openai", error(400, "Your prompt was flagged.", code="invalid_prompt"), "refused"),
        ("anthropic", error(400, "Your credit balance is too low to access the Anthropic API."), "fatal"),
        ("anthropic", error(429, "You have reached your API usage limits."), "fatal"),
        ("anthropic", error(400, "prompt is too long: 210000 tokens > 200000 maximum"), "too_long"),
        ("anthropic", error(400, "Output blocked by content filtering policy"), "refused"),
        ("gemini", error(400, "API key not valid. Please pass a valid API key."), "fatal"),
        ("gemini", gemini_quota("GenerateRequestsPerDayPerProjectPerModel"), "fatal"),
        ("gemini", error(429, "Quota exceeded for metric: free_tier_requests, limit: 0, model: m"), "fatal"),
        (
            "gemini",
            error(400, "The input token count exceeds the maximum number of tokens allowed"),
            "too_long",
        ),
        ("gemini", Answer(body={"promptFeedback": {"blockReason": "OTHER"}, "usageMetadata": {}}), "refused"),
        ("local", error(400, "the request exceeds the available context size"), "too_long"),
        ("local", error(400, "Requested tokens (3000) exceed context window of 2048"), "too_long"),
        (
            "local",
            error(400, "The decoder prompt is longer than the maximum model length of 4096."),
            "too_long",
        ),
        ("local", error(503, "Loading model"), "transient"),
        ("local", Answer(body={"choices": []}), "transient"),
        *[(provider, Answer(body="<html>a proxy's page</html>"), "transient") for provider in PROVIDERS],
    ],
)
def test_wording_decides_where_the_status_cannot(name, answer, kind):
    assert call(name, answer)[0].kind == kind


@pytest.mark.parametrize("provider", PROVIDERS)
def test_retry_after_in_seconds_or_as_a_date(provider):
    def delay(header):
        return call(provider, Answer("slow down", 429, {"Retry-After": header}))[0].retry_after

    assert delay("7") == 7
    assert 3000 < delay(format_datetime(datetime.now(UTC) + timedelta(hours=1), usegmt=True)) <= 3600
    assert delay("soon") is None


def test_a_quota_per_minute_is_waited_out():
    fault, _ = call("gemini", gemini_quota("GenerateRequestsPerMinutePerProjectPerModel"))
    assert (fault.kind, fault.retry_after) == ("transient", 33)


def test_a_parameter_that_the_model_rejects_is_fatal():
    fault, sent = call("anthropic", wire("anthropic"), temperature=0.3)
    assert (fault.kind, sent) == ("fatal", [])
    assert "temperature" in fault.message


@pytest.mark.parametrize("provider", PROVIDERS)
def test_an_echoed_key_goes_no_further(provider, capfd, caplog):
    key = f"secret-of-{provider}"
    fault, _ = call(provider, error(401, f"Nobody has {key} here"))
    reply, _ = call(provider, wire(provider, f"You sent {key}"))
    assert "Nobody has" in fault.message
    assert reply.text == "You sent [redacted]"
    assert key not in fault.message + caplog.text + "".join(capfd.readouterr())


def test_a_placeholder_key_does_not_mangle_code(monkeypatch):
    monkeypatch.setenv("MINE", "test")
    assert call("local", "read('test.csv')", key_variable="MINE")[0].text == "read('test.csv')"


def test_a_short_key_is_hidden_too(monkeypatch):
    monkeypatch.setenv("MINE", "sk-1")
    assert "sk-1" not in call("local", error(401, "Not sk-1"), key_variable="MINE")[0].message
    monkeypatch.setenv("MINE", "sk-12345")
    assert call("local", "sk-12345", key_variable="MINE")[0].text == "[redacted]"


@pytest.mark.parametrize("value", ["a-key-from-a-file\r\n", "/base64+can+start+so"])
def test_a_key_is_hidden_everywhere_in_the_form_that_is_sent(monkeypatch, value):
    monkeypatch.setenv("MINE", value)
    _, [sent] = call("local", "hello", key_variable="MINE")
    assert Redactor("MINE")(sent.headers["authorization"]) == "Bearer [redacted]"


@pytest.mark.parametrize("provider", PROVIDERS)
def test_a_silent_or_absent_server_is_transient(provider):
    release = threading.Event()
    fault, _ = call(provider, lambda *_: release.wait() and "late", timeout=0.2)
    release.set()
    assert (fault.kind, fault.maybe_billed) == ("transient", True)
    with ModelServer(None) as closed:
        settings = preset(provider, api_base=closed.url)
    fault = asyncio.run(load_model(settings).ping(settings.model))
    assert (fault.kind, fault.maybe_billed) == ("transient", False)


def test_128_calls_are_in_flight_at_once():
    everyone = threading.Barrier(128, timeout=30)

    async def ask(model):
        return await asyncio.gather(*(model.complete(REVIEW, Prompt("", str(n))) for n in range(128)))

    with ModelServer(lambda _, user: (everyone.wait(), user)[1]) as server:
        replies = asyncio.run(ask(load_model(preset("local", api_base=server.url))))
    assert [reply.text for reply in replies] == [str(n) for n in range(128)]
