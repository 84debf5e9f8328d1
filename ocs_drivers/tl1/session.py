"""A TL1 conversation over TCP that logs in whenever it has to."""

from __future__ import annotations

import re
import socket
import time
from collections import deque
from contextlib import suppress
from dataclasses import replace
from itertools import count

from ocs_drivers.address import Settings
from ocs_drivers.driver import Alarm
from ocs_drivers.errors import (
    OcsDisconnected,
    OcsError,
    OcsLoginError,
    OcsProtocolError,
    OcsRefused,
    OcsTimeout,
)
from ocs_drivers.tl1.codec import Acknowledgement, Decoder, Event, Report, Response, encode, literal

LOGIN_SETTLES_S = 0.5
LOGOUT_WAIT_S = 0.5
PROMPT_WAIT_S = 0.2
MAX_BLOCKS = 1024
MAX_REPORTS = 1024
SEVERITIES = {"CR": "critical", "MJ": "major", "MN": "minor"}
_LOGGED_OUT = re.compile(r"PLNA|not logged in|login not active", re.IGNORECASE)


class Session:
    def __init__(self, settings: Settings, logout_payload: str = "", prompt: str = "") -> None:
        self._settings = settings
        self._user = literal(settings.address.user, "a user name")
        self._login_payload = "::" + literal(settings.password, "a password")
        self._logout_payload = logout_payload
        self._prompt = prompt
        self._socket: socket.socket | None = None
        self._decoder = Decoder()
        self._ctags = (str(sent % 999_999 + 1) for sent in count())
        self._logged_in_at = 0.0
        self._reported: deque[str] = deque(maxlen=MAX_REPORTS)

    def retrieve(self, verb: str, aid: str = "", payload: str = "") -> tuple[str, ...]:
        """The rows of a command that changes nothing, and so can be sent again after a drop."""
        try:
            return self.command(verb, aid, payload).rows
        except OcsDisconnected:
            return self.command(verb, aid, payload).rows

    def command(self, verb: str, aid: str = "", payload: str = "") -> Response:
        """It is sent again only if the switch denied it for want of a login."""
        if self._socket is None:
            self._log_in()
        response = self._exchange_once_settled(verb, aid, payload)
        if _logged_out(response):
            self._log_in()
            response = self._exchange_once_settled(verb, aid, payload)
        if response.code != "COMPLD":
            raise OcsRefused(self._explain(f"{verb} was refused", response))
        return response

    def alarms(self) -> list[Alarm]:
        """The standing alarms, or those heard on this connection if the switch cannot list them."""
        try:
            rows = self.retrieve("RTRV-ALM-ALL")
        except OcsRefused:
            rows = tuple(self._reported)
        standing: dict[tuple[str, str], Alarm] = {}
        for row in rows:
            aid, _, rest = row.partition(":")
            severity, condition, *_ = (part.strip() for part in f"{rest},".split(","))
            port = self._settings.quote(aid.partition(",")[0])
            standing.pop((port, condition), None)
            if severity in SEVERITIES:
                text = self._settings.quote(" ".join([condition, *re.findall(r'"(.*)"', rest)]))
                standing[port, condition] = Alarm(port, SEVERITIES[severity], text)
        return list(standing.values())

    def close(self) -> None:
        if self._socket is not None:
            with suppress(OcsError):
                self._exchange("CANC-USER", self._user, self._logout_payload, LOGOUT_WAIT_S)
        self._hang_up()

    def _hang_up(self) -> None:
        if self._socket is not None:
            self._socket.close()
        self._socket = None

    def _log_in(self) -> None:
        self._hang_up()
        address = self._settings.address
        try:
            self._socket = socket.create_connection(
                (address.host, address.port or 0), self._settings.timeout_s
            )
        except OSError as error:
            raise OcsError(f"{address}: cannot connect: {error.strerror or error}") from None
        self._decoder = Decoder()
        self._reported.clear()
        timeout_s = self._settings.timeout_s
        response = self._exchange("ACT-USER", self._user, self._login_payload, timeout_s)
        if response.code != "COMPLD" and "already logged in" not in _said(response).lower():
            self._hang_up()
            raise OcsLoginError(self._explain("the login was refused", response))
        self._logged_in_at = time.monotonic()

    def _exchange_once_settled(self, verb: str, aid: str, payload: str) -> Response:
        """A Calient switch can deny a command that comes just after the login."""
        settles_at = self._logged_in_at + LOGIN_SETTLES_S
        early = time.monotonic() < settles_at
        response = self._exchange(verb, aid, payload, self._settings.timeout_s)
        harmless = verb.startswith("RTRV") and response.code == "DENY"
        if early and (_logged_out(response) or harmless):
            time.sleep(max(0.0, settles_at - time.monotonic()))
            response = self._exchange(verb, aid, payload, self._settings.timeout_s)
        return response

    def _exchange(self, verb: str, aid: str, payload: str, timeout_s: float) -> Response:
        ctag = next(self._ctags)
        command = encode(verb, aid, ctag, payload)
        where = f"{self._settings.address}: {verb}"
        response = None
        try:
            response = self._converse(command, ctag, time.monotonic() + timeout_s)
        except TimeoutError:
            raise OcsTimeout(f"{where} got no whole answer in {timeout_s:g} s") from None
        except OSError as error:
            raise OcsDisconnected(f"{where} was cut off: {error.strerror or error}") from None
        except OcsProtocolError as error:
            raise OcsProtocolError(f"{where}: {error}") from None
        finally:
            if response is None:
                self._hang_up()
        return response

    def _converse(self, command: bytes, ctag: str, deadline: float) -> Response:
        wants_rows = command.startswith(b"RTRV")
        self._socket_until(deadline).sendall(command)
        blocks: list[Response] = []
        while not blocks or (wants_rows and self._more_comes(deadline)):
            answers = (_answer(event, ctag, wants_rows) for event in self._receive(deadline))
            blocks += filter(None, answers)
            if len(blocks) > MAX_BLOCKS:
                raise OcsProtocolError("the reply never ends")
        return replace(blocks[-1], rows=tuple(row for block in blocks for row in block.rows))

    def _more_comes(self, deadline: float) -> bool:
        """Where a prompt ends each reply, a list may go on after a block that ends in `;`."""
        if not self._prompt or self._decoder.unfinished_line.strip() == self._prompt:
            return False
        if self._decoder.in_message:
            return True
        try:
            waiting = self._socket_until(min(deadline, time.monotonic() + PROMPT_WAIT_S))
            waiting.recv(1, socket.MSG_PEEK)
        except TimeoutError:
            if time.monotonic() < deadline:
                return False
            raise
        return True

    def _receive(self, deadline: float) -> list[Event]:
        if not (data := self._socket_until(deadline).recv(1 << 16)):
            raise ConnectionError("the switch closed the connection")
        events = self._decoder.feed(data)
        if refusals := self._decoder.telnet.take_refusals():
            self._socket_until(deadline).sendall(refusals)
        for event in events:
            if isinstance(event, Report) and "ALM" in event.verb:
                self._reported.extend(event.rows)
        return events

    def _socket_until(self, deadline: float) -> socket.socket:
        assert self._socket is not None
        if (left_s := deadline - time.monotonic()) <= 0:
            raise TimeoutError
        self._socket.settimeout(left_s)
        return self._socket

    def _explain(self, what: str, response: Response) -> str:
        return f"{self._settings.address}: {what} ({self._settings.quote(_said(response))})"


def _answer(event: Event, ctag: str, wants_rows: bool) -> Response | None:
    """A switch that could not read our tag refuses under the tag 0."""
    match event:
        case Response() if event.ctag == ctag or (event.ctag, event.code) == ("0", "DENY"):
            return event
        case Acknowledgement(code="RL" | "NA" | "NG") if event.ctag == ctag:
            return Response(ctag, event.code)
        case Acknowledgement(code="OK") if event.ctag == ctag and not wants_rows:
            return Response(ctag, "COMPLD")
    return None


def _said(response: Response) -> str:
    return " ".join([response.code, *response.notes, *response.rows])


def _logged_out(response: Response) -> bool:
    return response.code == "DENY" and bool(_LOGGED_OUT.search(_said(response)))
