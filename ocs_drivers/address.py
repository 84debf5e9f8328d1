"""Where a switch is, and how to log in to it."""

from __future__ import annotations

import os
from base64 import b64encode
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import quote, unquote, urlsplit

from ocs_drivers.errors import OcsUsageError
from ocs_drivers.tl1.codec import escape

PASSWORD_VARIABLE = "XWEAVER_OCS_PASSWORD"
MAX_PASSWORD_CHARS = 1024
MAX_QUOTED_CHARS = 300
_WHERE_PASSWORDS_GO = f"set {PASSWORD_VARIABLE} or name a password file"


@dataclass(frozen=True)
class Address:
    scheme: str
    user: str
    host: str
    port: int | None

    @classmethod
    def parse(cls, url: str) -> Address:
        """Parses a switch's URL. Errors never quote it, since it may hold a password."""
        malformed = OcsUsageError("write the switch's URL like polatis-tl1://admin@192.0.2.10:3082")
        try:
            parts = urlsplit(url.strip())
            host, port = parts.hostname or "", parts.port
            host.encode("idna")
        except ValueError:
            raise malformed from None
        if parts.password is not None:
            raise OcsUsageError(f"a URL must not hold a password; {_WHERE_PASSWORDS_GO}")
        if not (parts.scheme and host) or parts.path.strip("/") or parts.query or parts.fragment:
            raise malformed
        user = unquote(parts.username or "admin")
        if ":" in user or not user.isprintable():
            raise OcsUsageError("the user name in the URL holds a colon or a control character")
        return cls(parts.scheme, user, host, port)

    @property
    def plain_http(self) -> bool:
        """A REST dialect uses TLS unless its scheme says otherwise."""
        return self.scheme.endswith("+http")

    @property
    def location(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return host if self.port is None else f"{host}:{self.port}"

    def __str__(self) -> str:
        return f"{self.scheme}://{quote(self.user, safe='')}@{self.location}"


@dataclass(frozen=True)
class Settings:
    """All that a driver is made from. The address always has its port."""

    address: Address
    password: str = field(repr=False)
    password_file: Path | None
    ca_file: Path | None
    timeout_s: float

    @property
    def basic_token(self) -> str:
        return b64encode(f"{self.address.user}:{self.password}".encode()).decode()

    def quote(self, said: object) -> str:
        """The switch's text, made safe to log: it may repeat the password that it was sent."""
        text = str(said)
        for secret in (self.basic_token, escape(self.password), self.password):
            text = text.replace(secret, "***")
        shown = "".join(char if char.isprintable() else " " for char in text[:MAX_QUOTED_CHARS])
        return " ".join(shown.split())


def find_password(password: str | None, file: Path | None) -> str:
    """The password given, else the one in the file, else the one in the environment."""
    if password is None:
        password = _read_password(file) if file else os.environ.get(PASSWORD_VARIABLE)
    if not password:
        raise OcsUsageError(f"the optical switch needs a password; {_WHERE_PASSWORDS_GO}")
    if not password.isprintable():
        raise OcsUsageError("the optical switch's password holds a control character")
    return password


def _read_password(path: Path) -> str:
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(MAX_PASSWORD_CHARS + 1)
    except OSError as error:
        raise OcsUsageError(f"{path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise OcsUsageError(f"{path}: not UTF-8 text; save it as UTF-8") from None
    password = text.strip()
    if not password or not password.isprintable() or len(text) > MAX_PASSWORD_CHARS:
        raise OcsUsageError(f"{path}: expected one line of UTF-8 text, the password alone")
    return password
