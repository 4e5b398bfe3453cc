"""Streams whole, broken and refused, through the real litellm and loopback servers."""

import asyncio
import json
import threading
import time
from dataclasses import replace

import pytest
from model_server import Answer, ModelServer, chat_events
from providers import CALL, COMPATIBLE, STREAMED, ask, body, call, error, preset, said, wire

from mars_ray.llm.model import Reply, Usage, load_model, ping


@pytest.mark.parametrize("indent", [None, 1])
@pytest.mark.parametrize("name", STREAMED + COMPATIBLE)
def test_a_server_that_ignores_stream_gives_the_same_reply_and_is_paid_twice_at_most_once(name, indent):
    streamed, [sent, *_] = call(name, wire(name), said(""))
    assert sent.body.get("stream") or sent.path.endswith(":streamGenerateContent?alt=sse")
    assert (streamed.text, streamed.usage.input_tokens, streamed.usage.output_tokens) == ("hello", 1000, 50)
    with ModelServer(lambda *_: Answer(body=json.dumps(body(name), indent=indent))) as server:
        assert ask(preset(name, api_base=server.url), *[said("")] * 3) == [streamed] * 3
    assert len(server.requests) <= (3 if name in ("openai", "azure", "local", "gemini") else 4)


@pytest.mark.parametrize("name", STREAMED + COMPATIBLE)
@pytest.mark.parametrize("ending", ["dropped", "closed", "done", "error"])
def test_half_a_stream_is_never_a_reply(name, ending):
    whole = wire(name, "halfrest")
    half = whole.events[: 1 + next(n for n, event in enumerate(whole.events) if "half" in str(event))]
    line = "{}\n" if name.startswith("ollama") else "data: {}\n\n"
    failure = json.dumps({"type": "error", "error": {"message": "The context window broke", "code": 400}})
    more = {"done": ["data: [DONE]\n\n"], "error": [line.format(failure), *whole.events[len(half) :]]}
    events = half + more.get(ending, [])
    fault, sent = call(
        name, replace(whole, events=events, drop_after=len(half) if ending == "dropped" else None)
    )
    assert (fault.kind, fault.maybe_billed, fault.usage, len(sent)) == ("transient", True, None, 1)


@pytest.mark.parametrize("name", STREAMED + COMPATIBLE)
def test_an_empty_stream_is_no_reply(name):
    fault, sent = call(name, Answer(events=[]))
    assert (fault.kind, fault.maybe_billed, len(sent)) == ("transient", True, 1)


def test_a_reply_may_repeat_itself():
    events = wire("local", "0.0,0.0,").events
    reply, _ = call("local", Answer(events=[events[0], *[events[1]] * 200, *events[3:]]))
    assert reply == Reply("0.0," * 200, Usage(1000, 800, 50))


def test_a_reply_that_loses_only_its_usage_is_kept():
    assert call("local", Answer("hello", drop_after=4))[0] == Reply("hello", Usage(8, 0, 2))


@pytest.mark.parametrize(
    ("name", "event", "kind"),
    [
        ("local", error(400, "the request exceeds the available context size").body, "too_long"),
        ("openai", error(429, "No.", code="insufficient_quota").body, "fatal"),
        ("openai", error(400, "No.", code="bio_policy").body, "refused"),
        ("anthropic", {"type": "error", "error": {"type": "overloaded_error"}}, "transient"),
        ("gemini", {"promptFeedback": {"blockReason": "OTHER"}, "usageMetadata": {}}, "refused"),
    ],
)
def test_a_request_can_be_rejected_inside_its_stream(name, event, kind):
    assert call(name, Answer(events=[event]))[0].kind == kind


def test_an_error_midway_from_openrouter_is_no_reply():
    events = wire("openrouter", end="error").events
    events[3] |= {"error": {"code": "server_error", "message": "Provider disconnected"}}
    fault, _ = call("openrouter", Answer(events=events))
    assert (fault.kind, fault.maybe_billed) == ("transient", True)


def test_events_may_be_split_anywhere_and_mixed_with_comments():
    text = "é\u2028\n" * 3
    events = chat_events(body("local", text))[:-1]
    stream = "".join(
        f": wait\r\n\r\ndata:{json.dumps(event, ensure_ascii=False)}\r\n\r\n" for event in events
    )
    reply, _ = call("local", Answer(events=stream, headers={"Content-Type": "text/plain"}))
    assert (reply.text, reply.usage.input_tokens) == (text, 1000)


@pytest.mark.parametrize(
    "refusal",
    [
        error(400, "Your organization must be verified to stream this model.", param="stream"),
        error(422, "Extra inputs are not permitted: stream_options"),
    ],
)
def test_a_server_that_refuses_to_stream_is_asked_plainly_from_then_on(refusal):
    with ModelServer(lambda *_: refusal if server.requests[-1].body.get("stream") else "hello") as server:
        replies = ask(preset("openai", api_base=server.url), CALL, CALL)
    assert [reply.text for reply in replies] == ["hello"] * 2
    assert ["stream_options" in sent.body for sent in server.requests] == [True, False, False]


def test_a_gemini_proxy_with_no_path_for_streams_is_asked_plainly():
    answers = [Answer(body=body("gemini")), Answer("Not found", 404)]
    reply, [_, sent] = call("gemini", lambda *_: answers.pop())
    assert (reply.text, sent.path.endswith(":generateContent")) == ("hello", True)


@pytest.mark.parametrize("name", ["responses", "ollama", "mistral"])
def test_a_model_that_litellm_cannot_stream_is_asked_plainly(name):
    reply, [sent] = call(name, Answer(body=body(name)), said(""))
    assert (reply.text, bool(sent.body.get("stream"))) == ("hello", False)


def test_a_search_is_not_streamed_and_is_paid_for():
    grounded, searched = body("gemini"), body("anthropic")
    grounded["candidates"][0]["groundingMetadata"] = {"webSearchQueries": ["q"]}
    searched["usage"]["server_tool_use"] = {"web_search_requests": 1}
    for name, whole in [("gemini", grounded), ("anthropic", searched)]:
        reply, [sent] = call(name, Answer(body=whole), replace(CALL, web_search=True), web_search=True)
        assert not sent.body.get("stream") and "stream" not in sent.path
        assert reply.usage.usd > call(name, wire(name))[0].usage.usd + 0.005


def test_an_error_that_only_mentions_streams_does_not_end_streaming():
    answers = iter([error(400, "No stream of this kind")] * 2 + ["hello"])
    with ModelServer(lambda *_: next(answers)) as server:
        fault, _ = ask(preset("local", api_base=server.url), CALL, CALL)
    assert (fault.kind, server.requests[-1].body["stream"]) == ("unknown", True)


def trickle(name, hung_up):
    event = next(event for event in wire(name, "halfrest").events if "half" in str(event))
    try:
        while True:
            yield event
            time.sleep(0.01)
    finally:
        hung_up.set()


def test_the_timeout_bounds_a_stream_that_never_ends():
    fault, _ = call("local", Answer(events=trickle("local", threading.Event())), timeout=0.3)
    assert (fault.kind, fault.maybe_billed, "llm.timeout" in fault.message) == ("transient", True, True)


@pytest.mark.parametrize("delay", [0, 0.2])
@pytest.mark.parametrize("name", STREAMED)
def test_a_cancelled_call_hangs_up(name, delay):
    async def cancel(model):
        task = asyncio.create_task(model.complete(ping(preset(name).model)))
        while not server.requests:
            await asyncio.sleep(0.05)
        await asyncio.sleep(delay)
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
        assert await asyncio.to_thread(hung_up.wait, 5)

    hung_up = threading.Event()
    with ModelServer(lambda *_: Answer(events=trickle(name, hung_up))) as server:
        asyncio.run(cancel(load_model(preset(name, api_base=server.url))))
