"""How providers' errors are classified, through the real litellm and loopback servers."""

import socket
import threading
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from email.utils import format_datetime

import pytest
from model_server import Answer, ModelServer
from providers import CALL, PROVIDERS, STREAMED, ask, call, error, preset, said, wire


def gemini_quota(quota):
    details = [{"violations": [{"quotaId": quota}]}, {"retryDelay": "33s"}]
    message = "You exceeded your current quota, please check your plan and billing details."
    return error(429, message, code=429, status="RESOURCE_EXHAUSTED", details=details)


@pytest.mark.parametrize("provider", PROVIDERS)
@pytest.mark.parametrize(
    ("status", "kind"),
    [
        *[(status, "transient") for status in (408, 429, 500, 502, 503, 529)],
        *[(status, "fatal") for status in (401, 402)],
        *[(status, "unknown") for status in (400, 403, 404, 422)],
        (413, "too_long"),
    ],
)
def test_statuses_are_classified_after_one_try(provider, status, kind):
    fault, sent = call(provider, error(status, "no"))
    also_unstreamed = (provider, status) == ("gemini", 404)
    assert (fault.kind, len(sent)) == (kind, 1 + also_unstreamed)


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
        (
            "gemini",
            error(403, "Consumer has been suspended.", details=[{"reason": "CONSUMER_SUSPENDED"}]),
            "fatal",
        ),
        ("gemini", error(429, "Quota exceeded, limit: 0", details=[{"retryDelay": "3s"}]), "fatal"),
        ("anthropic", error(400, "This organization has been disabled."), "fatal"),
        ("openai", error(400, "This content was flagged.", code="bio_policy"), "refused"),
        ("openrouter", error(402, "Insufficient credits.", code=402), "fatal"),
        ("openrouter", error(403, "Key limit exceeded (total limit).", code=403), "fatal"),
        (
            "openrouter",
            error(402, "Insufficient credits.", metadata={"reason": "in_flight_budget_exhausted"}),
            "transient",
        ),
        ("bedrock", Answer(status=424, body={"message": "The model failed."}), "transient"),
        ("bedrock", Answer(status=503, body={"message": "Busy."}), "transient"),
        ("bedrock", Answer(status=400, body={"message": "Odd."}), "unknown"),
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
        *[
            (name, error(200, "The maximum context length is 4096 tokens.", code=400), "too_long")
            for name in ("openrouter", "local")
        ],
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


@pytest.mark.parametrize("period", ["Minute", "Day"])
def test_a_quota_of_gemini_is_waited_out(period):
    fault, _ = call("gemini", gemini_quota(f"GenerateRequestsPer{period}PerProjectPerModel"))
    assert (fault.kind, fault.retry_after) == ("transient", 33)


def test_a_limit_that_names_its_reset_is_waited_out():
    reset = datetime.now(UTC) + timedelta(hours=5)
    header = {"X-RateLimit-Reset": str(int(reset.timestamp() * 1000))}
    daily = "Rate limit exceeded: free-models-per-day"
    regain = (
        f"You have reached your specified API usage limits. You will regain access on {reset:%F at %R} UTC."
    )
    for name, answer in [
        ("openrouter", error(429, daily, metadata={"headers": header})),
        ("openrouter", Answer(daily, 429, header)),
        ("anthropic", error(400, regain)),
        ("openai", error(429, "Limit reached on requests per day. Please try again in 4h59m59.5s.")),
        ("openai", error(429, "No.", type="usage_limit_reached", resets_at=int(reset.timestamp()))),
    ]:
        fault, _ = call(name, answer)
        assert (fault.kind, fault.retry_after) == ("transient", pytest.approx(5 * 3600, abs=120))
    assert call("openrouter", Answer("Busy", 503, header))[0].retry_after is None


def test_a_parameter_that_litellm_rejects_is_unknown():
    fault, sent = call("anthropic", wire("anthropic"), temperature=0.3)
    assert (fault.kind, sent) == ("unknown", [])
    assert "temperature" in fault.message


def test_any_other_exception_is_unknown():
    assert call("local", "hello", replace(CALL, model="not configured"))[0].kind == "unknown"
    assert call("local", "hello", said("half a pair: \ud800"))[0].kind == "unknown"


@pytest.mark.parametrize("name", [*STREAMED, "responses", "ollama", "bedrock"])
def test_a_dropped_call_may_be_billed_and_one_that_never_connected_is_not(name):
    fault, sent = call(name, Answer(drop_after=0))
    assert (fault.kind, fault.maybe_billed, len(sent)) == ("transient", True, 1)
    with ModelServer(None) as closed:
        settings = preset(name, api_base=closed.url)
    [fault] = ask(settings, CALL)
    assert (fault.kind, fault.maybe_billed) == ("unreachable", False)


@pytest.mark.parametrize("name", ["local", "anthropic", "gemini", "openrouter"])
def test_a_failed_or_unanswered_handshake_is_unreachable(name):
    with ModelServer(None) as plain, socket.create_server(("127.0.0.1", 0)) as deaf:
        for port in (plain.server_port, deaf.getsockname()[1]):
            [fault] = ask(preset(name, api_base=f"https://127.0.0.1:{port}/v1", timeout=1), CALL)
            assert (fault.kind, fault.maybe_billed) == ("unreachable", False)


def test_a_name_that_does_not_resolve_is_unreachable(monkeypatch):
    def unknown(*_, **__):
        raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")

    monkeypatch.setattr(socket, "getaddrinfo", unknown)
    assert ask(preset("local", api_base="http://localhost:1/v1"), CALL)[0].kind == "unreachable"


@pytest.mark.parametrize("provider", PROVIDERS)
def test_a_silent_server_is_transient(provider):
    release = threading.Event()
    fault, _ = call(provider, lambda *_: release.wait() and "late", timeout=0.3)
    release.set()
    assert (fault.kind, fault.maybe_billed) == ("transient", True)
