"""Access control: the tokens, the defences against other sites' pages, and the size of a body."""

from __future__ import annotations

import hmac
from urllib.parse import urlsplit

from apiflask import HTTPError
from flask import Response, request

from hybrid_dcn.api import dashboard
from hybrid_dcn.api.scopes import Scope, lesser_token
from hybrid_dcn.base.listening import CHALLENGE, is_loopback

MOST_BODY_BYTES = 1 << 20
READS = ("GET", "HEAD", "OPTIONS")
ENDPOINTS = {
    Scope.ANNOUNCE: ("traffic.announce", "traffic.withdraw", "traffic.get_announcements"),
    Scope.TELEMETRY: ("telemetry.collectd",),
}
POLICY = "default-src 'self'; base-uri 'none'; form-action 'self'; frame-ancestors 'none'"


def admit(token: str, on_loopback: bool) -> Response | None:
    """A page in the operator's browser cannot show the token, nor pass for a local program."""
    if (request.content_length or 0) > MOST_BODY_BYTES:
        raise HTTPError(413, f"a body is at most {MOST_BODY_BYTES} bytes")
    if _has_token(token) or request.endpoint == "dashboard.asset":
        return None
    if request.endpoint == "dashboard.page":  # it holds no data, and asks for the token
        return None if on_loopback and _called_on_loopback() else _challenge(dashboard.page())
    for scope in Scope:
        if _has_token(lesser_token(token, scope)):
            if _is_within(scope):
                return None
            raise HTTPError(403, f"a token of scope {scope} does not allow this")
    if request.method not in READS or not on_loopback or "Authorization" in request.headers:
        message = "this needs the controller's bearer token, which `xweaver token` prints"
        raise HTTPError(401, message, headers={"WWW-Authenticate": CHALLENGE})
    if not _called_on_loopback():
        raise HTTPError(403, "without the token, call this API by a loopback address")
    if _from_another_site():
        raise HTTPError(403, "another site's page may not call this API")
    return None


def harden(response: Response) -> Response:
    if request.blueprint:  # other Ryu apps' pages keep their own scripts
        response.headers["Content-Security-Policy"] = POLICY
    response.headers["X-Content-Type-Options"] = "nosniff"
    response.headers["Cross-Origin-Resource-Policy"] = "same-origin"
    response.headers["Cache-Control"] = "no-store"
    return response


def _has_token(token: str) -> bool:
    scheme, _, shown = request.headers.get("Authorization", "").partition(" ")
    right = hmac.compare_digest(shown.strip().encode(), token.encode())
    return right and scheme.lower() == "bearer"


def _is_within(scope: Scope) -> bool:
    if scope is Scope.READ:  # not of other Ryu apps' pages, which might act on a GET
        return request.method in READS and bool(request.blueprint)
    return request.endpoint in ENDPOINTS[scope]


def _challenge(page: Response) -> Response:
    page.status_code, page.headers["WWW-Authenticate"] = 401, CHALLENGE
    return page


def _called_on_loopback() -> bool:
    """A name that a stranger has pointed at loopback still shows in the Host header."""
    try:
        return is_loopback(urlsplit(f"//{request.host}").hostname)
    except ValueError:
        return False


def _from_another_site() -> bool:
    ours = f"{request.scheme}://{request.host}"
    site = request.headers.get("Sec-Fetch-Site", "none")
    return site not in ("none", "same-origin") or request.headers.get("Origin", ours) != ours
