"""A client of the controller's REST API, for the commands and for scripts."""

from __future__ import annotations

import getpass
import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlsplit

import requests

from hybrid_dcn.base import state_folder
from hybrid_dcn.base.errors import InputError, RunError
from hybrid_dcn.base.listening import CHALLENGE, OPERATOR_HEADER, is_loopback

DEFAULT_URL = "http://127.0.0.1:8080"
CONNECT_TIMEOUT_S = 5
READ_TIMEOUT_S = 15
WRITE_TIMEOUT_S = 330  # a reload may have to compile the planner


class Unreachable(RunError):
    """Nothing answers at the controller's address."""


class Client:
    """What is not given comes from XWEAVER_API, XWEAVER_TOKEN_FILE and XWEAVER_API_CA_FILE.

    The token is sent only when a controller asks for it, and this user's own never leaves loopback.
    Raises InputError when the controller refuses a request, and RunError when it fails.
    """

    def __init__(
        self,
        url: str | None = None,
        token_file: str | Path | None = None,
        ca_file: str | Path | None = None,
    ) -> None:
        self.url = _checked(url or os.environ.get("XWEAVER_API") or DEFAULT_URL)
        self._token_file = token_file or os.environ.get("XWEAVER_TOKEN_FILE")
        self._session = requests.Session()
        self._session.trust_env = False  # no proxy or .netrc gets a say in where the token goes
        self._session.headers[OPERATOR_HEADER] = quote(operator(), errors="replace")
        if ca_file := ca_file or os.environ.get("XWEAVER_API_CA_FILE"):
            if not Path(ca_file).is_file():
                raise InputError(f"{ca_file}: there is no such file")
            self._session.verify = str(ca_file)

    def get(self, path: str, **query: str | float | None) -> Any:
        return self._json(self._request("GET", path, query))

    def send(
        self, method: str, path: str, body: object = None, timeout_s: float = WRITE_TIMEOUT_S
    ) -> Any:
        return self._json(self._request(method, path, {}, body, timeout_s))

    def text(self, path: str, **query: str | float | None) -> str:
        return self._request("GET", path, query).content.decode()

    def events(self, seconds: float = 3600) -> Iterator[tuple[str, Any]]:
        """Each event's name and data."""
        name, reply = "", self._request("GET", "/v1/events", {"seconds": seconds}, stream=True)
        with reply, self._network_errors():
            for line in reply.iter_lines(chunk_size=None):
                field, _, value = line.decode().partition(": ")
                if field == "event":
                    name = value
                elif field == "data":
                    yield name, json.loads(value)

    def token(self) -> str:
        if not (self._token_file or is_loopback(urlsplit(self.url).hostname)):
            raise InputError(f"{self.url} wants its token; copy it to a file and give --token-file")
        path = Path(self._token_file or state_folder.token_file())
        try:
            token = path.read_text(encoding="utf-8-sig", errors="replace").strip()
        except OSError as error:
            advice = "give --token-file, or the controller's XWEAVER_STATE_DIR"
            raise InputError(f"no token: {path}: {error.strerror}; {advice}") from None
        if not (token and token.isascii() and token.isprintable()):
            raise InputError(f"{path}: expected one line, the token alone")
        return token

    def _request(
        self,
        method: str,
        path: str,
        query: Mapping[str, str | float | None],
        body: object = None,
        timeout_s: float = READ_TIMEOUT_S,
        stream: bool = False,
    ) -> requests.Response:
        def attempt() -> requests.Response:
            return self._session.request(
                method,
                self.url + path,
                params=query,
                json=body,
                timeout=(CONNECT_TIMEOUT_S, timeout_s),
                allow_redirects=False,
                stream=stream,
            )

        with self._network_errors():
            reply = attempt()
            if reply.headers.get("WWW-Authenticate") == CHALLENGE or reply.status_code == 403:
                self._session.headers["Authorization"] = f"Bearer {self.token()}"
                reply = attempt()
        if reply.status_code == 401 and "Authorization" in self._session.headers:
            path = str(self._token_file or state_folder.token_file())
            raise InputError(f"{path} is not the token of {self.url}; give --token-file")
        if reply.status_code >= 300:
            raise self._refusal(reply)
        return reply

    def _refusal(self, reply: requests.Response) -> Exception:
        with suppress(ValueError, LookupError, TypeError):
            mistaken = reply.status_code < 500 and reply.status_code != 429
            return (InputError if mistaken else RunError)(reply.json()["error"])
        return RunError(f"{self.url} answered {reply.status_code}; is it an xWeaver controller?")

    def _json(self, reply: requests.Response) -> Any:
        try:
            return None if reply.status_code == 204 else reply.json()
        except ValueError:
            raise RunError(f"{self.url} answered no JSON; is it an xWeaver controller?") from None

    @contextmanager
    def _network_errors(self) -> Iterator[None]:
        try:
            yield
        except requests.exceptions.SSLError:
            advice = "check that it serves TLS, and give its certificate's signer as --ca-file"
            raise RunError(f"TLS with {self.url} failed; {advice}") from None
        except requests.ReadTimeout:
            raise RunError(f"the controller at {self.url} did not answer in time") from None
        except requests.RequestException:
            advice = "start `ryu-manager ryu_apps.xweaver`, or give its --api (https:// with TLS)"
            raise Unreachable(f"no controller answers at {self.url}; {advice}") from None


def _checked(url: str) -> str:
    with suppress(ValueError):
        parts = urlsplit(url if "://" in url else f"http://{url}")
        plain = not (parts.username or parts.query) and parts.port != 0
        if parts.scheme in ("http", "https") and parts.hostname and plain:
            return f"{parts.scheme}://{parts.netloc}{parts.path.rstrip('/')}"
    raise InputError(f"write the controller's address like {DEFAULT_URL}")


def operator() -> str:
    with suppress(KeyError, OSError):
        return os.environ.get("SUDO_USER") or getpass.getuser()
    return ""
