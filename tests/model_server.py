"""A scripted OpenAI-compatible server on loopback.

with ModelServer(lambda system, user: "hello") as server:
    ...  # llm=local llm.api_base={server.url}
"""

import json
import sys
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@dataclass(frozen=True)
class Answer:
    text: str | None = ""  # the reply or, with a status other than 200, the error's message
    status: int = 200
    headers: dict = field(default_factory=dict)
    finish_reason: str = "stop"
    body: dict | str | bytes | None = None  # sent as it is, in place of the above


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
    disable_nagle_algorithm = True

    def do_POST(self):
        length = int(self.headers["Content-Length"])
        if len(sent := self.rfile.read(length)) < length:
            return
        body = json.loads(sent)
        headers = {name.lower(): value for name, value in self.headers.items()}
        request = Received(self.path, headers, body, _text(body, "system"), _text(body, "user"))
        self.server.requests.append(request)
        answer = self.server.answer(request.system, request.user)
        answer = Answer(answer) if isinstance(answer, str) else answer
        payload = _body(request, answer) if answer.body is None else answer.body
        payload = payload if isinstance(payload, str | bytes) else json.dumps(payload)
        payload = payload.encode() if isinstance(payload, str) else payload
        self.send_response(answer.status)
        usual = {"Content-Type": "application/json", "Content-Length": len(payload), "Connection": "close"}
        for name, value in (usual | answer.headers).items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(payload)

    def log_message(self, *_):
        pass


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
