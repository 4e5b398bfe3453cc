"""What is sent and what is read back, through the real litellm and loopback servers."""

import asyncio
import json
import socket
import threading
import time
from dataclasses import replace

import psutil
import pytest
from model_server import Answer, ModelServer, chat_events
from providers import CALL, COMPATIBLE, PROVIDERS, STREAMED, ask, body, call, error, preset, said, wire

from mars_ray.llm import wire as litellm_wire
from mars_ray.llm.model import Call, Message, Price, Reply, Usage, load_model, ping
from mars_ray.redaction import Redactor


def price_of(name, of=None, **overrides):
    model = load_model(settings := preset(name, **overrides))
    return asyncio.run(model.price(of or settings.model))


@pytest.mark.parametrize("provider", PROVIDERS)
def test_each_preset_answers_and_is_priced_with_its_cache_discount(provider):
    reply, [sent] = call(provider, wire(provider))
    assert reply == Reply("hello", Usage(1000, 800, 50, usd := reply.usage.usd))
    price = price_of(provider)
    output = 50 * price.usd_per_output_token
    assert output + 200 * price.usd_per_input_token < usd < output + 400 * price.usd_per_input_token
    assert f": {price.max_output_tokens}" in json.dumps(sent.body)
    assert [p for p in PROVIDERS if f"secret-of-{p}" in str(sent.headers)] == [provider]


def test_a_conversation_is_marked_and_a_role_has_its_own_effort():
    turns = [Message("user", "first", True), Message("assistant", "RUN"), Message("user", "output", True)]
    asked = replace(CALL, messages=[CALL.messages[0], *turns], effort="low")
    sent = {name: call(name, wire(name), asked, reasoning_effort="high")[1][0].body for name in PROVIDERS}
    assert json.dumps(sent["anthropic"]["messages"]).count("cache_control") == 2
    assert json.dumps(sent["openai"]["messages"]).count("prompt_cache_breakpoint") == 3
    assert "cache" not in json.dumps(sent["gemini"]) and sent["openai"]["reasoning_effort"] == "low"


def test_the_stable_part_goes_first_and_is_marked_only_where_that_pays():
    sent = {name: call(name, wire(name))[1][0].body for name in [*PROVIDERS, "local"]}
    block = {"type": "text", "text": "the stable part"}
    assert sent["anthropic"]["system"] == [block | {"cache_control": {"type": "ephemeral", "ttl": "1h"}}]
    assert sent["openai"]["messages"][0]["content"] == [
        block | {"prompt_cache_breakpoint": {"mode": "explicit"}}
    ]
    assert sent["openai"]["prompt_cache_options"] == {"mode": "explicit"}
    assert sent["gemini"]["system_instruction"] == {"parts": [{"text": "the stable part"}]}
    messages = [{"role": "system", "content": "the stable part"}, {"role": "user", "content": "the request"}]
    assert sent["local"] == {
        "model": "local",
        "messages": messages,
        "stream": True,
        "stream_options": {"include_usage": True},
    }


def test_a_local_server_gets_the_options_and_no_key():
    options = {"max_tokens": 99, "temperature": 0.0, "reasoning_effort": "low"}
    reply, [sent] = call(
        "local", "hello", replace(CALL, model="Org/small"), roles={"review": "Org/small"}, **options
    )
    assert (reply.text, reply.usage.usd) == ("hello", None)
    assert sent.body.items() >= (options | {"model": "Org/small"}).items()
    assert "secret" not in str(sent.headers)


@pytest.mark.parametrize("name", [*STREAMED, "responses", "ollama"])
def test_turns_are_sent_in_order(name):
    turns = [Message("user", "first"), Message("assistant", "second"), Message("user", "third")]
    _, [sent] = call(name, error(503, "busy"), Call("", [CALL.messages[0], *turns]))
    text = json.dumps(sent.body)
    assert text.index("first") < text.index("second") < text.index("third")


@pytest.mark.parametrize(("asked", "cap"), [(70, 70), (5000, 900), (None, 900)])
def test_a_call_can_lower_the_cap_on_a_reply_but_not_raise_it(asked, cap):
    assert call("local", "hello", said("hi", asked), max_tokens=900)[1][0].body["max_tokens"] == cap


def test_a_call_cannot_ask_for_more_than_the_model_writes():
    _, [sent] = call("anthropic", wire("anthropic"), said("hi", 10**7))
    assert sent.body["max_tokens"] == price_of("anthropic").max_output_tokens


def test_an_azure_deployment_with_a_name_of_its_own():
    reply, [sent] = call("azure", wire("azure"), max_tokens=70, reasoning_effort="low")
    assert reply == Reply("hello", Usage(1000, 800, 50, None))
    assert (sent.body["max_completion_tokens"], sent.body["reasoning_effort"]) == (70, "low")
    assert "max_tokens" not in sent.body


@pytest.mark.parametrize("streams", [True, False])
@pytest.mark.parametrize(
    ("reported", "usd"),
    [
        ({"cost": 0.5, "is_byok": False, "cost_details": {"upstream_inference_cost": 0.5}}, 0.5),
        ({"cost": 0.1, "is_byok": True, "cost_details": {"upstream_inference_cost": 2}}, 2.1),
        ({"cost": 0}, 1500e-6),
        ({}, 1500e-6),
    ],
)
def test_a_reported_cost_comes_before_any_price(reported, usd, streams):
    whole = body("openrouter")
    whole["usage"] |= reported
    answer = Answer(events=chat_events(whole)) if streams else Answer(body=whole)
    reply, [*_, sent] = call("openrouter", answer, usd_per_million_input=1, usd_per_million_output=10)
    assert reply.usage.usd == pytest.approx(usd)
    assert sent.body["usage"] == {"include": True}


def test_a_model_with_no_price_costs_what_is_reported():
    assert price_of("openrouter") is None
    assert call("openrouter", wire("openrouter", usage={"cost": 0.5}))[0].usage.usd == 0.5


def test_asking_for_a_price_leaves_the_loop_free(monkeypatch):
    async def meanwhile():
        return await asyncio.gather(load_model(preset("local")).price("local"), asyncio.to_thread(ran.set))

    ran, load = threading.Event(), litellm_wire.load_litellm
    monkeypatch.setattr(litellm_wire, "load_litellm", lambda: ran.wait(5) and load())
    assert asyncio.run(meanwhile()) == [None, None]


def test_own_prices_apply_to_estimated_tokens_when_the_server_reports_none():
    answer = Answer(events=chat_events(body("local", "x" * 300), usage=False))
    reply, _ = call("local", answer, usd_per_million_input=1, usd_per_million_output=10)
    assert reply.usage == Usage(8, 0, 100, pytest.approx(1008e-6))


def test_own_prices_leave_a_listed_model_of_a_role_alone():
    rates, small = {"usd_per_million_input": 7, "usd_per_million_output": 9}, "anthropic/claude-haiku-4-5"
    settings = {"roles": {"review": small}, "max_tokens": 500, **rates}
    assert price_of("anthropic", **settings) == Price(7e-6, 9e-6, 500)
    assert price_of("anthropic", small, **settings) == Price(1e-6, 5e-6, 500, cache_write_factor=2)


@pytest.mark.parametrize("provider", PROVIDERS)
def test_a_web_search_must_be_both_wanted_and_allowed(provider):
    for wanted, allowed in [(True, True), (True, False), (False, True)]:
        _, [sent] = call(provider, error(503, "busy"), replace(CALL, web_search=wanted), web_search=allowed)
        assert ("search" in json.dumps(sent.body.get("tools", [])).lower()) == (wanted and allowed)


def test_a_searching_reply_from_openai_is_read():
    reply, [sent] = call(
        "openai", Answer(body=body("responses")), replace(CALL, web_search=True), web_search=True
    )
    assert (sent.path, reply.text, reply.usage.input_tokens) == ("/v1/responses", "hello", 1000)
    assert (sent.body["store"], sent.body["max_output_tokens"]) == (False, 32_000)


def test_an_openai_model_newer_than_the_price_list(monkeypatch):
    with ModelServer(lambda *_: error(503, "busy")) as server:
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        ask(preset("openai", model="gpt-99", web_search=True), ping("gpt-99"), replace(CALL, web_search=True))
    plain, search = server.requests
    assert plain.body.keys() == {"model", "messages", "max_completion_tokens", "stream", "stream_options"}
    assert search.path == "/v1/responses"


@pytest.mark.parametrize(("cap", "thinks"), [(None, True), (3000, False)])
def test_a_thinking_budget_stays_under_the_cap_on_a_reply(cap, thinks):
    settings = {"model": "claude-haiku-4-5", "reasoning_effort": "high"}
    _, [sent] = call("anthropic", wire("anthropic"), said("hi", cap), **settings)
    assert ("thinking" in sent.body) == thinks


def test_a_cache_write_costs_what_the_price_says():
    usage = {
        "input_tokens": 0,
        "cache_read_input_tokens": 0,
        "cache_creation_input_tokens": 10_000,
        "cache_creation": {"ephemeral_5m_input_tokens": 0, "ephemeral_1h_input_tokens": 10_000},
    }
    reply, price = call("anthropic", wire("anthropic", usage=usage))[0], price_of("anthropic")
    written = 10_000 * price.usd_per_input_token * price.cache_write_factor
    assert reply.usage.usd == pytest.approx(written + 50 * price.usd_per_output_token)


@pytest.mark.parametrize("end", ["RECITATION", "OTHER", "MALFORMED_RESPONSE"])
def test_a_reply_that_gemini_broke_off_is_empty_and_paid_for(end):
    assert call("gemini", wire("gemini", end=end))[0] == Reply("", call("gemini", wire("gemini"))[0].usage)


@pytest.mark.parametrize(
    ("name", "end"), [("local", "error"), *((name, "abort") for name in ["local", "openrouter", *COMPATIBLE])]
)
def test_a_stream_that_a_server_broke_off_is_transient(name, end):
    fault, _ = call(name, Answer("half a pl", finish_reason=end))
    assert (fault.kind, fault.maybe_billed) == ("transient", True)


@pytest.mark.parametrize("name", ["local", "mistral"])
@pytest.mark.parametrize("end", ["abort", "error"])
def test_a_plain_reply_that_a_server_broke_off_is_empty(name, end):
    assert call(name, Answer(body=body(name, "half a pl", end)))[0].text == ""


def test_gemini_ends_with_no_output():
    def ending(end):
        return call("gemini", Answer(events=[body("gemini") | {"candidates": [{"finishReason": end}]}]))[0]

    usage, limited = call("gemini", wire("gemini"))[0].usage, ending("PUP_LIMITED_DISABLED")
    assert ending("MALFORMED_RESPONSE") == Reply("", usage)
    assert (limited.kind, limited.usage) == ("fatal", usage)


@pytest.mark.parametrize("name", ["local", "ollama_chat"])
def test_a_prompt_that_ollama_cuts_is_too_long_and_is_not_sent_again(name):
    def ollama(system, user):
        read = min(512, len(system + user) // 4)
        if name == "local":
            return wire(name, system_fingerprint="fp_ollama", usage={"prompt_tokens": read})
        return wire(name, prompt_eval_count=read)

    with ModelServer(ollama) as server:
        calls = [said("x" * size) for size in (1900, 1000, 2100, 2100, 3000, 1800)]
        fits, shorter, *cut, later = ask(preset(name, api_base=server.url), *calls)
    assert [reply.text for reply in (fits, shorter, later)] == ["hello"] * 3
    assert [(fault.kind, bool(fault.usage)) for fault in cut] == [
        ("too_long", paid) for paid in (True, False, False)
    ]
    assert all("OLLAMA_CONTEXT_LENGTH" in fault.message for fault in cut)
    sizes = [len(sent.user) for sent in server.requests]
    assert sizes == [1900, 1936, 1000, 2100, 2136, 1800]


def test_a_turn_that_ollama_drops_is_noticed():
    def ollama(*_):
        read = len(server.requests[-1].body["messages"][-1]["content"])
        return wire("local", system_fingerprint="fp_ollama", usage={"prompt_tokens": read})

    turns = [Message("user", "write"), Message("assistant", "this"), Message("user", "again")]
    with ModelServer(ollama) as server:
        assert ask(preset("local", api_base=server.url), Call("", turns))[0].kind == "too_long"


@pytest.mark.parametrize("written", [None, 0, 2])
def test_calls_that_crowd_llama_cpp_take_turns_from_then_on(written):
    window = threading.Lock()

    def llama(*_):
        if len(server.requests) == 1 or not window.acquire(blocking=False):
            crowded = error(500, "Context size has been exceeded.", type="server_error")
            return (
                crowded if written is None else Answer(events=[*wire("local").events[:written], crowded.body])
            )
        time.sleep(0.05)
        window.release()
        return "hello"

    async def together(model):
        assert (await model.complete(ping("local"))).kind == "transient"
        return await asyncio.gather(*(model.complete(ping("local")) for _ in range(3)))

    with ModelServer(llama) as server:
        replies = asyncio.run(together(load_model(preset("local", api_base=server.url))))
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
        ask(preset(name, api_base=server.url), CALL)
    assert kept == [True]


@pytest.mark.parametrize("provider", PROVIDERS)
def test_cut_off_and_filtered_replies(provider):
    assert call(provider, wire(provider, end="length"))[0].truncated
    fault, _ = call(provider, wire(provider, end="content_filter"))
    assert (fault.kind, fault.usage) == ("refused", call(provider, wire(provider))[0].usage)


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
def test_an_echoed_key_goes_no_further(provider, capfd, caplog):
    key = f"secret-of-{provider}"
    fault, _ = call(provider, error(401, f"Nobody has {key} here"))
    reply, _ = call(provider, wire(provider, f"You sent {key}"))
    label = {"type": "error"} if provider == "anthropic" else {}
    midway, _ = call(provider, Answer(events=[error(500, f"Nobody has {key} here").body | label]))
    assert "Nobody has" in fault.message and "Nobody has" in midway.message
    assert reply.text == "You sent [redacted]"
    assert key not in fault.message + midway.message + caplog.text + "".join(capfd.readouterr())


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


def test_128_calls_are_in_flight_at_once():
    everyone = threading.Barrier(128, timeout=30)

    async def together(model):
        return await asyncio.gather(
            *(model.complete(Call("local", [Message("user", str(n))])) for n in range(128))
        )

    with ModelServer(lambda _, user: (everyone.wait(), user)[1]) as server:
        replies = asyncio.run(together(load_model(preset("local", api_base=server.url))))
    assert [reply.text for reply in replies] == [str(n) for n in range(128)]
