"""A TL1 session that connects and logs in again whenever it has to."""

from __future__ import annotations

import re
import time
from collections.abc import Sequence
from contextlib import suppress

from ocs_drivers.address import Settings
from ocs_drivers.driver import Alarm
from ocs_drivers.errors import OcsDisconnected, OcsError, OcsLoginError, OcsRefused
from ocs_drivers.tl1.codec import SEVERITIES, Request, Response, literal
from ocs_drivers.tl1.connection import Connection

LOGIN_SETTLES_S = 0.5
LOGOUT_WAIT_S = 0.5
TRIAL_WAIT_S = 2.0
SHORTEST_BURST, LONGEST_BURST = 8, 64  # commands; the longest stays within a terminal's 4 KiB
_LOGGED_OUT = re.compile(r"PLNA|not logged in|login not active", re.IGNORECASE)


class Session:
    def __init__(
        self, settings: Settings, logout_payload: str = "", may_prompt: bool = False
    ) -> None:
        user = literal(settings.address.user, "a user name")
        self._login = Request("ACT-USER", user, "::" + literal(settings.password, "a password"))
        self._logout = Request("CANC-USER", user, logout_payload)
        self._settings, self._may_prompt = settings, may_prompt
        self._connection: Connection | None = None
        self._settles_at = 0.0
        self._takes_bursts: bool | None = None

    def retrieve(self, verb: str, aid: str = "", payload: str = "") -> tuple[str, ...]:
        """The rows of a command that changes nothing, and so can be sent again after a drop."""
        try:
            return self.command(verb, aid, payload).rows
        except OcsDisconnected:
            return self.command(verb, aid, payload).rows

    def command(self, verb: str, aid: str = "", payload: str = "") -> Response:
        """Sends a change.

        It is resent only if the switch denied it because the login had lapsed.
        """
        request = Request(verb, aid, payload)
        response = self._ask(request)
        if refusal := self._refusal(request, response):
            raise refusal
        return response

    def attempt(self, requests: Sequence[Request]) -> list[OcsRefused | None]:
        """Sends every command even if some fail, several a round trip if the switch allows it."""
        if len(requests) < SHORTEST_BURST or not self._bursts_work():
            return [self._refusal(request, self._ask(request)) for request in requests]
        refusals = []
        for start in range(0, len(requests), LONGEST_BURST):
            burst = requests[start : start + LONGEST_BURST]
            responses = self._logged_in().exchange(burst, self._settings.timeout_s)
            refusals += [
                self._refusal(request, self._ask(request) if _logged_out(response) else response)
                for request, response in zip(burst, responses, strict=True)
            ]
        return refusals

    def alarms(self) -> list[Alarm]:
        """The standing alarms, or those heard on this connection if the switch cannot list them."""
        try:
            rows = self.retrieve("RTRV-ALM-ALL")
        except OcsRefused:
            rows = tuple(self._logged_in().alarm_rows)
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
        if self._connection and not self._connection.closed:
            with suppress(OcsError):
                self._connection.exchange([self._logout], LOGOUT_WAIT_S)
            self._connection.close()

    def _bursts_work(self) -> bool:
        """Whether the device takes pipelined commands. This is tested once, with harmless ones."""
        if self._takes_bursts is None:
            connection, self._takes_bursts = self._logged_in(), False
            with suppress(OcsError):
                connection.exchange([Request("RTRV-HDR")] * 2, TRIAL_WAIT_S)
                self._takes_bursts = True
        return self._takes_bursts

    def _ask(self, request: Request) -> Response:
        response = self._ask_once_settled(request)
        if _logged_out(response):
            self._logged_in().close()
            response = self._ask_once_settled(request)
        return response

    def _ask_once_settled(self, request: Request) -> Response:
        """A Calient switch can deny a command that comes just after the login."""
        connection, timeout_s = self._logged_in(), self._settings.timeout_s
        early = time.monotonic() < self._settles_at
        [response] = connection.exchange([request], timeout_s)
        if early and response.code == "DENY" and (request.reads or _logged_out(response)):
            time.sleep(max(0.0, self._settles_at - time.monotonic()))
            [response] = connection.exchange([request], timeout_s)
        return response

    def _logged_in(self) -> Connection:
        if self._connection and not self._connection.closed:
            return self._connection
        settings = self._settings
        connection = Connection(settings.address, settings.timeout_s, self._may_prompt)
        [response] = connection.exchange([self._login], settings.timeout_s)
        if response.code != "COMPLD" and "already logged in" not in _said(response).lower():
            connection.close()
            busy = response.code == "RL"  # repeat later: no verdict on the password
            raise (OcsError if busy else OcsLoginError)(self._explain("the login", response))
        self._connection, self._settles_at = connection, time.monotonic() + LOGIN_SETTLES_S
        return connection

    def _refusal(self, request: Request, response: Response) -> OcsRefused | None:
        done = response.code == "COMPLD"
        return None if done else OcsRefused(self._explain(request.verb, response))

    def _explain(self, what: str, response: Response) -> str:
        said = self._settings.quote(_said(response))
        return f"{self._settings.address}: {what} was refused ({said})"


def _said(response: Response) -> str:
    return " ".join([response.code, *response.notes, *response.rows])


def _logged_out(response: Response) -> bool:
    return response.code == "DENY" and bool(_LOGGED_OUT.search(_said(response)))
