"""A scripted OpenAI-compatible server on loopback, which streams when it is asked to.

with ModelServer(lambda system, user: "hello") as server:
    ...  # llm=local llm.api_base={server.url}
"""

import itertools
import json
import sys
import threading
from collections.abc import Iterable
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@dataclass(frozen=True)
class Answer:
    text: str | None = ""  # the reply or, with a status other than 200, the error's message
    status: int = 200
    headers: dict = field(default_factory=dict)
    finish_reason: str = "stop"
    body: dict | str | bytes | None = None  # sent as it is, in place of the above, and never streamed
    events: Iterable[dict | str] | None = None  # a stream, in place of the above. A str is sent as it is.
    drop_after: int | None = None  # the connection breaks after this many events; with 0, before any byte


@dataclass(frozen=True)
class Received:
    path: str
    headers: dict  # names in lower case
    body: dict
    system: str
    user: str


class ModelServer(ThreadingHTTPServer):
    """Calls `answer(system, user)` on a thread per call. It gives a str or an Answer, and may block."""

    request_queue_size = 512
    block_on_close = False

    def __init__(self, answer):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.answer = answer
        self.requests: list[Received] = []
        self.url = f"http://127.0.0.1:{self.server_port}/v1"

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def handle_error(self, request, client_address):
        if not isinstance(sys.exception(), ConnectionError):
            super().handle_error(request, client_address)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        self.close_connection = True
        length = int(self.headers["Content-Length"])
        if len(sent := self.rfile.read(length)) < length:
            return
        body = json.loads(sent)
        headers = {name.lower(): value for name, value in self.headers.items()}
        request = Received(self.path, headers, body, _text(body, "system"), _text(body, "user"))
        self.server.requests.append(request)
        answer = self.server.answer(request.system, request.user)
        answer = Answer(answer) if isinstance(answer, str) else answer
        if answer.drop_after == 0:
            return
        if answer.events is not None:
            self._stream(answer, answer.events)
        elif answer.body is not None:
            self._send(answer, answer.body)
        elif answer.status == 200 and body.get("stream"):
            usage = body.get("stream_options", {}).get("include_usage")
            self._stream(answer, chat_events(_body(request, answer), usage))
        else:
            self._send(answer, _body(request, answer))

    def _send(self, answer, payload):
        payload = payload if isinstance(payload, str | bytes) else json.dumps(payload)
        payload = payload.encode() if isinstance(payload, str) else payload
        self._start(answer, {"Content-Type": "application/json", "Content-Length": len(payload)})
        self.wfile.write(payload)

    def _stream(self, answer, events):
        self._start(answer, {"Content-Type": "text/event-stream", "Transfer-Encoding": "chunked"})
        for event in itertools.islice(events, answer.drop_after):
            data = (event if isinstance(event, str) else _frame(event)).encode()
            self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))
        if answer.drop_after is None:
            self.wfile.write(b"0\r\n\r\n")

    def _start(self, answer, usual):
        self.send_response(answer.status)
        for name, value in (usual | {"Connection": "close"} | answer.headers).items():
            self.send_header(name, str(value))
        self.end_headers()

    def log_message(self, *_):
        pass


def chat_events(body, usage=True):
    """Return the stream for a chat completion: the role, the text in two halves, the end and the usage."""
    [choice] = body["choices"]
    head = {name: value for name, value in body.items() if name not in ("choices", "usage")}
    head["object"] = "chat.completion.chunk"
    deltas = [{"role": "assistant"}, *({"content": half} for half in halves(choice["message"]["content"]))]
    parts = [*({"delta": delta} for delta in deltas), {"delta": {}, "finish_reason": choice["finish_reason"]}]
    events = [head | {"choices": [{"index": 0, "finish_reason": None} | part]} for part in parts]
    last = [head | {"choices": [], "usage": body["usage"]}] if usage and "usage" in body else []
    return [*events, *last, "data: [DONE]\n\n"]


def halves(text):
    return [text[: len(text) // 2], text[len(text) // 2 :]] if text else []


def _frame(event):
    name = f"event: {event['type']}\n" if "type" in event else ""
    return f"{name}data: {json.dumps(event)}\n\n"


def _text(body, role):
    contents = [message["content"] for message in body.get("messages", []) if message["role"] == role]
    return "\n".join(c if isinstance(c, str) else "".join(part["text"] for part in c) for c in contents)


def _body(request, answer):
    if answer.status != 200:
        return {"error": {"message": answer.text, "type": "error", "code": None}}
    read, written = len(request.system + request.user) // 4 + 1, len(answer.text or "") // 4 + 1
    message = {"role": "assistant", "content": answer.text}
    return {
        "id": "scripted",
        "object": "chat.completion",
        "created": 0,
        "model": request.body.get("model"),
        "choices": [{"index": 0, "message": message, "finish_reason": answer.finish_reason}],
        "usage": {"prompt_tokens": read, "completion_tokens": written, "total_tokens": read + written},
    }
