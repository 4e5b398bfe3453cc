"""A model's output, collected from litellm's stream or from its plain response."""

import contextlib
import re
from dataclasses import dataclass
from typing import Any

from mars_ray.llm import wire

STREAM_TYPE = re.compile("event-stream|ndjson")


class NotStreamedError(Exception):
    """The server ignored `stream`, and litellm gives no way to read the body that it sent."""


@dataclass
class Completion:
    opened: bool = False  # the server accepted the request and began a stream
    text: str = ""
    characters: int = 0  # of the text and the reasoning together
    finish_reason: str | None = None
    native_finish_reason: str | None = None  # as the provider names it
    refused: bool = False
    fingerprint: str | None = None
    usage: Any = None  # litellm's totals
    reported_usage: Any = None  # as the server sent it, with any cost of its own
    litellm_usd: float | None = None

    @property
    def prompt_tokens(self) -> int:
        """The server's count, or 0 if it gave none."""
        return getattr(self.usage, "prompt_tokens", 0) or 0

    def add(self, response: Any) -> None:
        """Take in a chunk of a stream, or a whole response."""
        for choice in response.choices:
            part = getattr(choice, "delta", None) or choice.message
            self.text += part.content or ""
            self.characters += len(part.content or "") + len(getattr(part, "reasoning_content", None) or "")
            self.refused |= bool(getattr(part, "refusal", None))
            if choice.finish_reason:
                fields = getattr(choice, "provider_specific_fields", None) or {}
                self.finish_reason = choice.finish_reason
                self.native_finish_reason = fields.get("native_finish_reason")
        self.fingerprint = response.system_fingerprint or self.fingerprint
        if usage := getattr(response, "usage", None):
            self.usage = self.reported_usage = usage
            self.litellm_usd = response.hidden_params.get("response_cost")

    async def read(self, stream: Any) -> None:
        """Take in a whole stream. One that ends before the server gives a finish reason raises an error."""
        await stream.fetch_stream()  # Gemini's request is only sent now
        self.opened = True
        if response := await _plain_response(stream):
            self.add(response)
            return
        try:
            async for chunk in stream:
                before = self.characters
                self.add(chunk)
                if self.characters > before:
                    del stream.chunks[1:-1]  # litellm keeps them all, but no usage is in the middle
        except Exception:
            if not self.finish_reason:  # otherwise the text is whole, and at most its usage is lost
                raise
        if not stream.received_finish_reasons:  # the last chunk's "stop" may be litellm's own
            raise EOFError("the stream ended before the reply did")
        # In the totals, litellm has put its own cost in place of the server's.
        usages = (getattr(chunk, "usage", None) for chunk in reversed(stream.chunks))
        self.reported_usage = next(filter(None, usages), None)


async def _plain_response(stream: Any) -> Any:
    """Return the response of a server that ignored `stream`, or None if the server is streaming."""
    headers = stream.hidden_params["additional_headers"]
    if not headers or STREAM_TYPE.search(headers.get("llm_provider-content-type", "")):
        return None
    if not (http := getattr(stream.completion_stream, "response", None)):  # only OpenAI's SDK has it
        raise NotStreamedError
    await http.aread()
    with contextlib.suppress(ValueError):  # not every server labels its streams
        litellm = wire.load_litellm()
        response = litellm.utils.convert_to_model_response_object(http.json(), litellm.ModelResponse())
        response.hidden_params["response_cost"] = stream.logging_obj.response_cost_calculator(response)
        return response
    return None
