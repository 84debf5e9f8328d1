"""JSON over HTTP or HTTPS, for the REST dialects."""

from __future__ import annotations

import json
import threading
import time
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from typing import Any

import requests
import urllib3

from ocs_drivers.address import Address, Settings
from ocs_drivers.errors import (
    OcsDisconnected,
    OcsError,
    OcsLoginError,
    OcsProtocolError,
    OcsRefused,
    OcsTimeout,
    OcsUsageError,
)

MAX_BODY_BYTES = 8 << 20


class NotFound(OcsRefused):
    """HTTP 404."""


class Http:
    def __init__(self, settings: Settings, root: str, media_type: str) -> None:
        address, ca_file = settings.address, settings.ca_file
        if ca_file and not ca_file.is_file():
            raise OcsUsageError(f"{ca_file}: there is no such CA file")
        self._settings = settings
        self._root = f"{'http' if address.plain_http else 'https'}://{address.location}{root}"
        self._session = requests.Session()
        self._session.trust_env = False  # a proxy must not see the password, nor .netrc replace it
        self._session.verify = str(ca_file) if ca_file else True
        self._session.headers.update(
            {
                "Authorization": f"Basic {settings.basic_token}",
                "Accept": media_type,
                "Content-Type": media_type,
            }
        )

    def get(self, path: str) -> Any:
        """The JSON at `path`, or None if there is no content. It is asked again after a drop."""
        try:
            return self.send("GET", path)
        except OcsDisconnected:
            return self.send("GET", path)

    def send(self, method: str, path: str, body: object = None) -> Any:
        where = f"{self._settings.address}: {method} {path}"
        try:
            status, content = self._fetch_in_time(method, path, body)
        except (TimeoutError, requests.Timeout, urllib3.exceptions.ReadTimeoutError):
            limit_s = self._settings.timeout_s
            raise OcsTimeout(f"{where} got no whole answer in {limit_s:g} s") from None
        except requests.exceptions.SSLError as error:
            hint = "name the switch's CA file if its certificate is private"
            raise OcsError(f"{where}: TLS failed ({self._root_cause(error)}); {hint}") from None
        except (OSError, urllib3.exceptions.HTTPError) as error:
            raise OcsDisconnected(f"{where} failed: {self._root_cause(error)}") from None
        if status == 401:
            raise OcsLoginError(f"{self._settings.address}: the login was refused (HTTP 401)")
        if not 200 <= status < 300:
            said = self._settings.quote(f"HTTP {status} {content.decode(errors='replace')}")
            raise (NotFound if status == 404 else OcsRefused)(f"{where} was refused ({said})")
        with expecting("JSON", self._settings.address):
            return json.loads(content, object_hook=without_prefixes) if content.strip() else None

    def close(self) -> None:
        self._session.close()

    def _fetch_in_time(self, method: str, path: str, body: object) -> tuple[int, bytes]:
        """requests limits each read, not their sum, so the waiting is done from outside."""
        outcome: Future[tuple[int, bytes]] = Future()

        def fetch() -> None:
            try:
                outcome.set_result(self._fetch(method, path, body))
            except Exception as error:
                outcome.set_exception(error)

        threading.Thread(target=fetch, daemon=True).start()
        return outcome.result(self._settings.timeout_s)

    def _fetch(self, method: str, path: str, body: object) -> tuple[int, bytes]:
        timeout_s = self._settings.timeout_s
        deadline, content = time.monotonic() + timeout_s, bytearray()
        with self._session.request(
            method,
            self._root + path,
            json=body,
            timeout=timeout_s,
            stream=True,
            allow_redirects=False,
        ) as reply:
            while chunk := reply.raw.read1(1 << 16, decode_content=True):
                content += chunk
                if time.monotonic() > deadline:
                    raise TimeoutError
                if len(content) > MAX_BODY_BYTES:
                    raise OcsProtocolError(f"{self._settings.address}: the reply never ends")
        # Headers that are cut short look like an empty reply, which would read as "no patches".
        framed = reply.headers.get("Content-Length") or reply.raw.chunked
        if method == "GET" and reply.status_code == 200 and not (content or framed):
            raise ConnectionError("the reply was cut off")
        return reply.status_code, bytes(content)

    def _root_cause(self, error: BaseException) -> str:
        while cause := error.__cause__ or error.__context__:
            error = cause
        return self._settings.quote(getattr(error, "strerror", None) or error)


@contextmanager
def expecting(what: str, address: Address) -> Iterator[None]:
    """Turns errors from parsing a reply of an unexpected shape into OcsProtocolError."""
    try:
        yield
    except (AttributeError, LookupError, RecursionError, TypeError, ValueError):
        raise OcsProtocolError(f"{address}: the reply is not {what}") from None


def without_prefixes(members: dict[str, object]) -> dict[str, object]:
    """RESTCONF may or may not put `module:` before a name."""
    return {name.rpartition(":")[2]: value for name, value in members.items()}


def as_list(items: object) -> list[Any]:
    """Some devices and clients write a list of one as the item alone."""
    return items if isinstance(items, list) else [] if items is None else [items]
