"""HTTP plumbing: requests, responses, and a loopback server that hands one to a function for the other."""

import io
import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from email.message import Message
from typing import Any, BinaryIO
from urllib.parse import parse_qsl, urlsplit

from loopback import LoopbackServer, QuietHandler


@dataclass
class Request:
    method: str
    path: str
    query: dict[str, str]
    headers: Message
    stream: BinaryIO
    length: int
    unread: int
    call: str = "unknown"

    @property
    def token(self) -> str:
        return self.headers.get("Authorization", "").removeprefix("Bearer ")

    def put_back(self, body: bytes) -> None:
        """Lets a body that has been read be read again, even after the client has gone."""
        self.stream, self.unread = io.BytesIO(body), len(body)

    def chunks(self) -> Iterator[bytes]:
        while self.unread:
            chunk = self.stream.read(min(self.unread, 1 << 20))
            if not chunk:
                raise ConnectionError("the client went away")
            self.unread -= len(chunk)
            yield chunk

    def json(self) -> Any:
        require("json" in self.headers.get("Content-Type", ""), "the body must be declared as JSON", 415)
        return json.loads(b"".join(self.chunks()))


@dataclass
class Response:
    body: Any = None
    status: int = 200
    headers: dict[str, str] = field(default_factory=dict)


class Refusal(Exception):
    def __init__(self, status: int, message: str, code: str = "") -> None:
        self.response = Response({"error": message}, status, {"X-Error-Code": code} if code else {})


def require(condition: Any, message: str, status: int = 400, code: str = "") -> None:
    if not condition:
        raise Refusal(status, message, code)


class Listener(LoopbackServer):
    """Serves `answer`, which may return None to hang up without a reply."""

    def __init__(self, answer: Callable[[Request], Response | None]) -> None:
        super().__init__(Handler)
        self.answer = answer


class Handler(QuietHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: Listener

    def handle(self) -> None:
        try:
            super().handle()
        except ConnectionError:
            pass  # Tests kill clients.

    def serve(self) -> None:
        address = urlsplit(self.path)
        length = int(self.headers.get("Content-Length", 0))
        query = dict(parse_qsl(address.query))
        request = Request(self.command, address.path, query, self.headers, self.rfile, length, length)
        if "Transfer-Encoding" in self.headers:
            return self.send_error(411)
        response = self.server.answer(request)
        for _ in request.chunks():
            pass
        if response is None:
            self.close_connection = True
            return
        is_raw = isinstance(response.body, bytes)
        body = response.body if is_raw else json.dumps(response.body).encode()
        self.send_response(response.status)
        self.send_header("Content-Type", "application/octet-stream" if is_raw else "application/json")
        for name, value in {**response.headers, "Content-Length": str(len(body))}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    do_GET = do_HEAD = do_POST = do_PUT = do_DELETE = serve
