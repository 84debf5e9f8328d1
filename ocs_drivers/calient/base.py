"""What Calient's two dialects share: duplex ports such as 1.2.3, and two-way connections."""

from __future__ import annotations

import re
from abc import abstractmethod
from collections.abc import Iterable
from functools import cached_property

from ocs_drivers.driver import PORT_PATTERN, Alarm, Driver, Patch, Transceiver
from ocs_drivers.errors import OcsProtocolError, OcsRefused, OcsUsageError

_CONNECTION = re.compile(rf"\s*({PORT_PATTERN})\s*([->])\s*({PORT_PATTERN})\s*")
DEFAULT_GROUP = "SYSTEM"
FAILED_CONDITIONS = {"FAIL": "no light, or set-up failed", "NOHW": "no hardware"}


def parse_connection(text: str) -> Patch | None:
    """`A-B` is two-way and `A>B` one-way, which is also how a Patch prints."""
    found = _CONNECTION.fullmatch(text)
    return Patch(found[1], found[3], duplex=found[2] == "-") if found else None


def condition_alarms(patch: Patch, condition: str | None) -> list[Alarm]:
    if condition not in FAILED_CONDITIONS:
        return []
    text = f"{patch}: {FAILED_CONDITIONS[condition]}"
    return [Alarm(port, "major", text) for port in sorted({patch.src, patch.dst})]


class Calient(Driver):
    @abstractmethod
    def _list_ports(self) -> Iterable[str]: ...

    @cached_property
    def _ports(self) -> frozenset[str]:
        """The switch's ports. Empty if it does not list them; it must then refuse bad ports."""
        try:
            return frozenset(self._list_ports())
        except OcsRefused:
            return frozenset()

    def locate(self, transceiver: Transceiver) -> Transceiver:
        for port in (transceiver.tx, transceiver.rx):
            if not re.fullmatch(PORT_PATTERN, port) or (self._ports and port not in self._ports):
                raise OcsUsageError(f"this switch has no port {port!r}; they are named like 1.2.3")
        return transceiver

    def patches_for(self, a: Transceiver, b: Transceiver) -> list[Patch]:
        if a.tx == a.rx and b.tx == b.rx:
            return [Patch(a.tx, b.rx, duplex=True)]
        return super().patches_for(a, b)

    def _connection(self, text: str) -> Patch:
        """Parses one row. An unreadable one is an error: it may be a foreign patch on our port."""
        if patch := parse_connection(text):
            return patch
        said = self.settings.quote(text)
        raise OcsProtocolError(f"{self.settings.address}: {said!r} is not a connection")
