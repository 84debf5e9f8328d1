"""Calient over TL1."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

from ocs_drivers.address import Address, Settings
from ocs_drivers.calient.base import DEFAULT_GROUP, Calient, condition_alarms, parse_connection
from ocs_drivers.driver import Alarm, Patch, Power, parse_dbm
from ocs_drivers.errors import OcsRefused
from ocs_drivers.tl1.codec import keywords, literal
from ocs_drivers.tl1.session import Session

PROMPT = "agent>"


class CalientTl1(Calient):
    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self._session = Session(settings, prompt=PROMPT)

    @classmethod
    def default_port(cls, address: Address) -> int:
        return 3082

    def patches(self) -> list[Patch]:
        return [patch for patch, _ in self._connections()]

    def change(self, remove: Sequence[Patch], add: Sequence[Patch]) -> None:
        """One by one: the arguments of ENT-CRS-BULK are not known."""
        for patch in remove:
            self._delete(patch)
        for patch in add:
            kind = "2WAY" if patch.duplex else "1WAY"
            self._session.command("ENT-CRS", f"{patch.src},{patch.dst}", f"::,{kind}")
            self.activate([patch])

    def activate(self, patches: Sequence[Patch]) -> None:
        for patch in patches:
            group = literal(patch.group or DEFAULT_GROUP, "a group's name")
            self._session.command("ACT-CRS", f"{patch.src},{patch.dst}", f"::{patch},{group}")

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

    def _delete(self, patch: Patch) -> None:
        if not patch.active:
            with suppress(OcsRefused):  # the switch may hold it to be active all the same
                self._session.command("DLT-CRS", "", f"::{patch}")
                return
        with suppress(OcsRefused):  # older chassis do not deactivate
            self._session.command("CANC-CRS", "", f"::{patch}")
        self._session.command("DLT-CRS", "", f"::{patch}")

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


def _aid(row: str) -> str:
    return row.partition(":")[0].strip()
