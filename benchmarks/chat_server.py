"""A loopback server that speaks the OpenAI chat protocol, with replies from a function. The tests use it too."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread
from typing import Any


@dataclass
class Request:
    headers: dict[str, str]
    body: dict[str, Any]

    @property
    def text(self) -> str:
        """The text to classify, which the last message quotes as a JSON string."""
        return json.loads(self.body["messages"][-1]["content"])


@dataclass
class Response:
    body: Any
    status: int = 200
    headers: dict[str, str] = field(default_factory=dict)


@dataclass
class ChatServer:
    base_url: str
    requests: list[Request]


def build_completion(content: str | None, finish_reason: str = "stop") -> Response:
    """A successful response. Its token counts are constants."""
    choice = {"index": 0, "message": {"role": "assistant", "content": content}, "finish_reason": finish_reason}
    usage = {"prompt_tokens": 100, "completion_tokens": 7, "total_tokens": 107}
    return Response({"object": "chat.completion", "choices": [choice], "usage": usage})


def build_answer(label: str | None) -> Response:
    return build_completion(json.dumps({"label": label}))


@contextmanager
def serve_chat(respond: Callable[[Request], Response]) -> Iterator[ChatServer]:
    """Serve `respond` on a free port of 127.0.0.1, and record the requests."""
    requests: list[Request] = []

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def do_POST(self) -> None:
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            request = Request({name.lower(): value for name, value in self.headers.items()}, body)
            requests.append(request)
            response = respond(request)
            content = json.dumps(response.body).encode()
            headers = {"Content-Type": "application/json", "Content-Length": str(len(content))} | response.headers
            # The client may have timed out.
            with suppress(ConnectionError):
                self.send_response(response.status)
                for name, value in headers.items():
                    self.send_header(name, value)
                self.end_headers()
                self.wfile.write(content)

        def log_message(self, format: str, *args: Any) -> None:
            pass

    class Server(ThreadingHTTPServer):
        request_queue_size = 64

    with Server(("127.0.0.1", 0), Handler) as server:
        Thread(target=server.serve_forever, kwargs={"poll_interval": 0.01}, daemon=True).start()
        try:
            yield ChatServer(f"http://127.0.0.1:{server.server_port}/v1", requests)
        finally:
            server.shutdown()
