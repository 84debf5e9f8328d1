"""Listening sockets and TLS, for the REST API and OpenFlow alike."""

from __future__ import annotations

import socket
import ssl
from contextlib import suppress
from ipaddress import ip_address

from hybrid_dcn.base.errors import InputError

CHALLENGE = 'Bearer realm="xweaver"'  # what a 401 from the REST API says
OPERATOR_HEADER = "X-Operator"  # who is asking, percent-encoded, for the log


def is_loopback(host: str | None) -> bool:
    with suppress(ValueError):
        return host == "localhost" or ip_address(host or "").is_loopback
    return False


def listen(host: str, port: int, purpose: str) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family, backlog=1024)
    except (OSError, OverflowError) as error:
        raise InputError(f"{purpose} cannot listen on {host}:{port}: {error}") from None


def tls_context(certificate: str | None, key: str | None, ca: str | None = None) -> ssl.SSLContext:
    """With `ca`, a client must show a certificate that it signed."""
    if not certificate:
        raise InputError("TLS needs a certificate as well as a key")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    try:
        context.load_cert_chain(certificate, key)
        if ca:
            context.load_verify_locations(ca)
            context.verify_mode = ssl.CERT_REQUIRED
    except OSError as error:
        files = ", ".join(filter(None, (certificate, key, ca)))
        raise InputError(f"{files}: not usable for TLS: {error}") from None
    return context
