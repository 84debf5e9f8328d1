"""Calient over TL1."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import compress

from ocs_drivers.address import Address, Settings
from ocs_drivers.calient.base import DEFAULT_GROUP, Calient, condition_alarms, parse_connection
from ocs_drivers.driver import Alarm, Patch, Power, parse_dbm
from ocs_drivers.errors import OcsRefused
from ocs_drivers.tl1.codec import Request, keywords, literal
from ocs_drivers.tl1.session import Session


class CalientTl1(Calient):
    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self._session = Session(settings, may_prompt=True)

    @classmethod
    def default_port(cls, address: Address) -> int:
        return 3082

    def patches(self) -> list[Patch]:
        return [patch for patch, _ in self._connections()]

    def change(self, remove: Sequence[Patch], add: Sequence[Patch]) -> None:
        """Each command names its whole connection, so none can harm another if one is refused."""
        idle = [patch for patch in remove if not patch.active]
        refusals = self._session.attempt([_deletion(patch) for patch in idle])
        active = [patch for patch in remove if patch.active]
        active += compress(idle, refusals)  # the switch holds these to be active all the same
        requests = [make(patch) for patch in active for make in (_deactivation, _deletion)]
        self._carry_out(requests + [make(patch) for patch in add for make in (_entry, _activation)])

    def activate(self, patches: Sequence[Patch]) -> None:
        self._carry_out([_activation(patch) for patch in patches])

    def power(self) -> dict[str, Power]:
        try:
            rows = self._session.retrieve("RTRV-PORT-SUM", "0")
        except OcsRefused:
            return {}
        return {
            _aid(row): Power(*(parse_dbm(keywords(row).get(key)) for key in ("INPWR", "OUTPWR")))
            for row in rows
        }

    def alarms(self) -> list[Alarm]:
        alarms = [placed for alarm in self._session.alarms() for placed in self._place(alarm)]
        for patch, fields in self._connections():
            alarms += condition_alarms(patch, fields.get("OC"))
        return alarms

    def close(self) -> None:
        self._session.close()

    def _carry_out(self, requests: Sequence[Request]) -> None:
        for request, refusal in zip(requests, self._session.attempt(requests), strict=True):
            if refusal and request.verb != "CANC-CRS":  # older chassis do not deactivate
                raise refusal

    def _list_ports(self) -> Iterable[str]:
        return map(_aid, self._session.retrieve("RTRV-PORT", "0"))

    def _connections(self) -> Iterator[tuple[Patch, dict[str, str]]]:
        for row in self._session.retrieve("RTRV-CRS"):
            fields = keywords(row)
            if fields.keys() >= {"SRCPORT", "DSTPORT", "CONNTYPE"}:
                joint = "-" if fields["CONNTYPE"].upper() == "2WAY" else ">"
                patch = self._connection(joint.join((fields["SRCPORT"], fields["DSTPORT"])))
            else:
                patch = self._connection(_aid(row))
            active, group = fields.get("AS") != "UMA", fields.get("GRPNAME", "")
            yield replace(patch, active=active, group=group), fields

    def _place(self, alarm: Alarm) -> list[Alarm]:
        if patch := parse_connection(alarm.port):
            return [replace(alarm, port=port) for port in (patch.src, patch.dst)]
        return [alarm if "." in alarm.port else alarm.on_whole_switch()]


def _entry(patch: Patch) -> Request:
    return Request("ENT-CRS", f"{patch.src},{patch.dst}", f"::,{2 if patch.duplex else 1}WAY")


def _activation(patch: Patch) -> Request:
    group = literal(patch.group or DEFAULT_GROUP, "a group's name")
    return Request("ACT-CRS", f"{patch.src},{patch.dst}", f"::{patch},{group}")


def _deactivation(patch: Patch) -> Request:
    return Request("CANC-CRS", "", f"::{patch}")


def _deletion(patch: Patch) -> Request:
    return Request("DLT-CRS", "", f"::{patch}")


def _aid(row: str) -> str:
    return row.partition(":")[0].strip()
