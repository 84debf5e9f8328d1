"""Polatis over RESTCONF.

One lab has reported pairs that a switch accepts and then drops within seconds, unless they are made
with PUT. So each pair that we make is watched for a while. When one goes by itself, the next of
`WAYS` is used from then on.
"""

from __future__ import annotations

import logging
import math
import re
import time
from collections.abc import Mapping, Sequence
from typing import Any

from ocs_drivers.address import Address, Settings
from ocs_drivers.driver import Alarm, Patch, Power, Step
from ocs_drivers.errors import OcsRefused
from ocs_drivers.http import Http, NotFound, as_list, expecting
from ocs_drivers.polatis.base import Polatis

log = logging.getLogger(__name__)

MEDIA_TYPE = "application/yang-data+json"
SEVERITY_OF_STATUS = {"FAILED": "major", "DISABLED": "minor"}
TABLE = "optical-switch:cross-connects"
WAYS = ("PATCH", "PUT of each pair", "PUT of the table")
WATCHED_S = 60.0  # a pair that goes later than this was taken away by somebody
SETTLE_S = 5.0  # what a command waits, to see a pair last


class PolatisRestconf(Polatis):
    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self._http = Http(settings, "/api/data/", MEDIA_TYPE)
        self._way = 0
        self._made: dict[Patch, float] = {}  # when
        self._table: list[Patch] = []  # as last read
        self._vanished = False

    @classmethod
    def default_port(cls, address: Address) -> int:
        return 8008 if address.plain_http else 443

    def _read_size(self) -> str:
        with expecting("product information", self.settings.address):
            return str(self._container("product-information")["model-name"])

    def patches(self) -> list[Patch]:
        numbering = self._numbering
        with expecting("a list of cross-connects", self.settings.address):
            table = self._container("cross-connects", absent_is_empty=True)
            pairs = as_list(table["pair"]) if table else []
            listed = [numbering.patch(int(pair["ingress"]), int(pair["egress"])) for pair in pairs]
        self._notice_vanished(listed)
        return listed

    def patches_last(self) -> bool:
        if self._made:
            time.sleep(max(max(self._made.values()) + SETTLE_S - time.monotonic(), 0))
            self._vanished = False
            self.patches()
        return not self._vanished

    def steps(self, remove: Sequence[Patch], add: Sequence[Patch]) -> list[Step]:
        replaced = {patch.src for patch in add}
        deletions: list[Step] = [([patch], []) for patch in remove if patch.src not in replaced]
        return [*deletions, ([patch for patch in remove if patch.src in replaced], add)]

    def change(self, remove: Sequence[Patch], add: Sequence[Patch]) -> None:
        """Pairs are keyed by ingress, so a new one replaces the old with no request to delete it.

        Deleting has no batch form but PUT, which would write over everybody's patches.
        """
        replaced = {patch.src for patch in add}
        for patch in remove:
            self._made.pop(patch, None)
            if patch.src not in replaced:
                self._http.send("DELETE", f"{TABLE}/pair={patch.src}")
        self._table = [patch for patch in self._table if patch not in remove]
        if add:
            self._make(add)
            self._made |= dict.fromkeys(add, time.monotonic())

    def _make(self, add: Sequence[Patch]) -> None:
        """Adds patches. It PUTs the whole table only while we made every pair in it."""

        def pair(patch: Patch) -> dict[str, int]:
            return {"ingress": int(patch.src), "egress": self._numbering.egress(patch.dst)}

        if WAYS[self._way] == "PATCH":
            self._http.send("PATCH", f"{TABLE}/pair", {"pair": list(map(pair, add))})
        elif WAYS[self._way] == "PUT of the table" and self._made.keys() >= set(self._table):
            self._http.send("PUT", TABLE, {TABLE: {"pair": list(map(pair, [*self._table, *add]))}})
        else:
            try:
                for patch in add:
                    self._http.send("PUT", f"{TABLE}/pair={patch.src}", {"pair": [pair(patch)]})
            except OcsRefused:
                self._way = (self._way + 1) % len(WAYS)
                raise
        self._table += add

    def _notice_vanished(self, listed: list[Patch]) -> None:
        """A pair whose ports another now has did not vanish: it was replaced."""
        gone = self._made.keys() - set(listed)
        inputs, outputs = {patch.src for patch in listed}, {patch.dst for patch in listed}
        free = (patch for patch in gone if patch.src not in inputs and patch.dst not in outputs)
        newest = max((self._made[patch] for patch in free), default=-math.inf)
        self._table = list(listed)
        self._made = {patch: self._made[patch] for patch in listed if patch in self._made}
        if time.monotonic() - newest < WATCHED_S:
            self._vanished, was, self._way = True, self._way, min(self._way + 1, len(WAYS) - 1)
            said = self.settings.address, WAYS[was], WAYS[self._way]
            log.warning("%s: pairs made by %s did not last; the next are made by %s", *said)

    def power(self) -> dict[str, Power]:
        with expecting("a list of power readings", self.settings.address):
            ports = self._listed("opm-power", "port")
            return self._numbering.power((port["port-id"], port.get("power")) for port in ports)

    def alarms(self) -> list[Alarm]:
        with expecting("a list of alarms", self.settings.address):
            listed = self._listed("system-alarms", "alarm", module="polatis-switch")
            standing = [self._alarm(alarm) for alarm in listed if not _is_cleared(alarm)]
        with expecting("a list of ports", self.settings.address):
            return standing + [
                self._numbering.place(Alarm(str(int(port["port-id"])), severity, port["status"]))
                for port in self._listed("port-config", "port")
                if (severity := SEVERITY_OF_STATUS.get(port.get("status")))
            ]

    def close(self) -> None:
        self._http.close()

    def _container(
        self, name: str, absent_is_empty: bool = False, module: str = "optical-switch"
    ) -> Any:
        """RESTCONF lets a server answer 404 for a container that holds nothing."""
        try:
            reply = self._http.get(f"{module}:{name}") or {}
        except NotFound:
            if absent_is_empty:
                return {}
            raise
        return reply.get(name, reply)

    def _listed(self, container: str, name: str, module: str = "optical-switch") -> list[Any]:
        try:
            return as_list(self._container(container, module=module).get(name))
        except OcsRefused:  # not every model has these
            return []

    def _alarm(self, alarm: Mapping[str, object]) -> Alarm:
        """The model gives an alarm no severity, and a port only in the words of its message."""
        kind = str(alarm.get("alarm-type", ""))
        text = self.settings.quote(alarm.get("alarm-message") or kind)
        port = re.search(r"\bport\W{0,2}([0-9]{1,5})\b", text, re.IGNORECASE)
        severity = "minor" if "WARN" in kind or "ACTIVITY" in kind else "major"
        return self._numbering.place(Alarm(port[1] if port else "", severity, text))


def _is_cleared(alarm: Mapping[str, object]) -> bool:
    return str(alarm.get("alarm-status", "")).upper().endswith("CLEARED")
