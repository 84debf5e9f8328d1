"""The server side of HTTP that the emulated REST dialects share."""

from __future__ import annotations

import json
from base64 import b64decode
from contextlib import suppress
from functools import partial
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from typing import Any, ClassVar
from urllib.parse import parse_qsl, unquote, urlsplit

from ocs_drivers.address import Address
from ocs_drivers.emulator.device import Refusal
from ocs_drivers.emulator.server import Front
from ocs_drivers.http import MAX_BODY_BYTES, without_prefixes

MAX_CHUNK_LINE_BYTES = 256

Answer = tuple[int, object]
"""An HTTP status, and what goes into the body as JSON (None for no body)."""


class HttpFront(BaseHTTPRequestHandler, Front):
    media_type: ClassVar[str] = "application/json"
    protocol_version = "HTTP/1.1"

    @classmethod
    def uses_tls(cls, address: Address) -> bool:
        return not address.plain_http

    def answer(self, path: str, query: dict[str, str], body: Any) -> Answer:
        """Serves a request, whose method is `self.command`. A malformed body may simply raise."""
        raise NotImplementedError

    def refusal(self, refusal: Refusal) -> Answer:
        raise NotImplementedError

    def log_message(self, format: str, *args: object) -> None:
        return

    def _serve(self) -> None:
        try:
            content = self._content()
        except ValueError:
            self.send_error(HTTPStatus.BAD_REQUEST, "The body is malformed or too long")
        else:
            self.respond(partial(self._reply, content))

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = _serve

    def _content(self) -> bytes:
        if "Transfer-Encoding" not in self.headers:
            return self._exactly(int(self.headers.get("Content-Length", 0)), MAX_BODY_BYTES)
        content = bytearray()
        while True:
            size = int(self.rfile.readline(MAX_CHUNK_LINE_BYTES).partition(b";")[0], 16)
            content += self._exactly(size, MAX_BODY_BYTES - len(content))
            self.rfile.readline(MAX_CHUNK_LINE_BYTES)
            if not size:
                return bytes(content)

    def _exactly(self, size: int, most: int) -> bytes:
        if not 0 <= size <= most or len(content := self.rfile.read(size)) < size:
            raise ValueError
        return content

    def _reply(self, content: bytes) -> bytes:
        status, body = self._outcome(content) if self._admitted() else (401, None)
        content = b"" if body is None else json.dumps(body).encode()
        lines = [f"HTTP/1.1 {status} {HTTPStatus(status).phrase}"]
        if status != 204:
            lines += [f"Content-Type: {self.media_type}", f"Content-Length: {len(content)}"]
        if status == 401:
            lines += ['WWW-Authenticate: Basic realm="switch"']
        return "\r\n".join([*lines, "", ""]).encode() + content

    def _outcome(self, content: bytes) -> Answer:
        try:
            url = urlsplit(self.path)
            path = unquote(url.path).strip("/")
            return self.answer(path, dict(parse_qsl(url.query)), _parse(content))
        except Refusal as refusal:
            return self.refusal(refusal)
        except (AttributeError, LookupError, OverflowError, RecursionError, TypeError, ValueError):
            return self.refusal(Refusal("IPNV", "Malformed request"))

    def _admitted(self) -> bool:
        with suppress(ValueError):
            token = self.headers.get("Authorization", "").partition(" ")[2]
            user, _, password = b64decode(token).decode().partition(":")
            return self.server.admits(user, password)
        return False


def _parse(content: bytes) -> object:
    """Clients send JSON or a form, and label neither reliably."""
    if content.lstrip().startswith((b"{", b"[")):
        return json.loads(content, object_hook=without_prefixes)
    return dict(parse_qsl(content.decode()))
