"""Each provider's wire format, streamed and plain, and a way to call a loopback server that speaks it."""

import asyncio
import json
from dataclasses import replace
from pathlib import Path

from model_server import Answer, ModelServer, chat_events, halves
from omegaconf import OmegaConf

from mars_ray.llm.model import Call, Message, load_model
from mars_ray.settings import LlmSettings

PROVIDERS = ["openai", "anthropic", "gemini"]
STREAMED = [*PROVIDERS, "openrouter", "azure", "ollama_chat", "local"]
COMPATIBLE = ["deepseek", "groq", "xai", "hosted_vllm", "lm_studio", "litellm_proxy"]
WITHOUT_PRESET = {
    **{name: {"model": f"{name}/m"} for name in COMPATIBLE},
    "responses": {"model": "openai/gpt-5.3-codex", "key_variable": "OPENAI_API_KEY"},  # has no other API
    "mistral": {"model": "mistral/m"},
    "openrouter": {"model": "openrouter/some/model", "key_variable": "OPENROUTER_API_KEY"},
    "azure": {"model": "azure/our-deployment", "key_variable": "CLOUD_KEY"},
    "bedrock": {"model": "bedrock/amazon.nova-pro-v1:0", "key_variable": "CLOUD_KEY"},
    "ollama_chat": {"model": "ollama_chat/m"},
    "ollama": {"model": "ollama/m"},
}
CALL = Call("", [Message("system", "the stable part"), Message("user", "the request")])


def said(text, max_tokens=None):
    return Call("", [Message("user", text)], max_tokens)


def preset(name, **overrides):
    path = Path(__file__).parents[1] / "conf/llm" / f"{name}.yaml"
    return LlmSettings(
        **(WITHOUT_PRESET.get(name) or OmegaConf.to_container(OmegaConf.load(path))) | overrides
    )


def ask(settings, *calls):
    """Make the calls in turn with one client. One that names no model goes to llm.model."""

    async def in_turn(model):
        return [await model.complete(replace(call, model=call.model or settings.model)) for call in calls]

    return asyncio.run(in_turn(load_model(settings)))


def call(name, answer, sent=CALL, **overrides):
    """Return the result of one call, and the requests that it made."""
    with ModelServer(answer if callable(answer) else lambda *_: answer) as server:
        [result] = ask(preset(name, api_base=server.url, **overrides), sent)
    return result, server.requests


def error(status, message, /, **more):
    return Answer(status=status, body={"error": {"message": message, **more}})


def body(name, text="hello", end="stop"):
    """Return a plain reply that read 1000 tokens, 800 of them cached, and wrote 50, 30 of them reasoning."""
    if name == "anthropic":
        return {
            "id": "m",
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
    if name == "gemini":
        content = {"role": "model", "parts": [{"text": "hm", "thought": True}, {"text": text}]}
        reason = {"stop": "STOP", "length": "MAX_TOKENS", "content_filter": "SAFETY"}.get(end, end)
        counts = {"prompt": 1000, "cachedContent": 800, "candidates": 20, "thoughts": 30, "total": 1050}
        return {
            "candidates": [{"content": content, "finishReason": reason}],
            "usageMetadata": {f"{kind}TokenCount": count for kind, count in counts.items()},
        }
    if name == "responses":
        search = {"type": "web_search_call", "id": "w", "action": {"type": "search", "query": "q"}}
        content = [{"type": "output_text", "text": text, "annotations": []}]
        message = {"type": "message", "id": "m", "role": "assistant", "content": content}
        output = [item | {"status": "completed"} for item in (search, message)]
        usage = {"input_tokens": 1000, "output_tokens": 50, "total_tokens": 1050}
        return {"id": "r", "created_at": 0, "status": "completed", "output": output, "usage": usage}
    if name.startswith("ollama"):
        counts = {"prompt_eval_count": 1000, "eval_count": 50}
        return _ollama_text(name, text) | {"done": True, "done_reason": end} | counts
    return {
        "id": "c",
        "created": 1,
        "model": "m",
        "choices": [{"index": 0, "message": {"role": "assistant", "content": text}, "finish_reason": end}],
        "usage": {
            "prompt_tokens": 1000,
            "completion_tokens": 50,
            "prompt_tokens_details": {"cached_tokens": 800},
        },
    }


def wire(name, text="hello", end="stop", usage=None, **more):
    """Return that reply as a stream, with `usage` added to its usage and `more` to its body."""
    whole = body(name, text, end) | more
    if usage:
        whole["usage"] |= usage
    if name == "anthropic":
        return Answer(events=_anthropic_events(whole, text))
    if name == "gemini":
        parts = [{"text": "hm", "thought": True}, *({"text": half} for half in halves(text))]
        candidates = [{"content": {"role": "model", "parts": [part]}} for part in parts]
        early = [
            {"candidates": [one], "usageMetadata": {"promptTokenCount": 1000}} for one in candidates[:-1]
        ]
        return Answer(events=[*early, whole | {"candidates": [whole["candidates"][0] | candidates[-1]]}])
    if name.startswith("ollama"):
        events = [*(_ollama_text(name, half) | {"done": False} for half in halves(text))]
        lines = [json.dumps(event) + "\n" for event in [*events, whole | _ollama_text(name, "")]]
        return Answer(events=lines, headers={"Content-Type": "application/x-ndjson"})
    return Answer(events=chat_events(whole))


def _ollama_text(name, text):
    written = {"response": text} if name == "ollama" else {"message": {"role": "assistant", "content": text}}
    return {"model": "m"} | written


def _anthropic_events(whole, text):
    end = {name: whole.pop(name, None) for name in ("stop_reason", "stop_details")}
    start = whole | {"content": [], "stop_reason": None, "usage": whole["usage"] | {"output_tokens": 1}}
    events = [{"type": "message_start", "message": start}, {"type": "ping"}]
    for index, (kind, pieces) in enumerate([("thinking", ["hm"]), ("text", halves(text))]):
        deltas = [{"type": f"{kind}_delta", kind: piece} for piece in pieces]
        events += [
            {"type": "content_block_start", "index": index, "content_block": {"type": kind, kind: ""}},
            *({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas),
            {"type": "content_block_stop", "index": index},
        ]
    usage = {"output_tokens": 50}
    return [*events, {"type": "message_delta", "delta": end, "usage": usage}, {"type": "message_stop"}]
