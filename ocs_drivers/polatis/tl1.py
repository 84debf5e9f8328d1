"""Polatis over TL1."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress

from ocs_drivers.address import Address, Settings
from ocs_drivers.driver import Alarm, Patch, Power
from ocs_drivers.errors import OcsRefused
from ocs_drivers.polatis.base import Polatis
from ocs_drivers.polatis.numbering import port_number
from ocs_drivers.tl1.session import Session

MAX_BATCH = 128


class PolatisTl1(Polatis):
    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self._session = Session(settings, logout_payload=":")

    @classmethod
    def default_port(cls, address: Address) -> int:
        return 3082

    def _read_size(self) -> str:
        return " ".join(self._session.retrieve("RTRV-EQPT", "SYSTEM", ":::PARAMETER=SIZE"))

    def patches(self) -> list[Patch]:
        numbering = self._numbering
        rows = self._session.retrieve("RTRV-PATCH", "", ":")
        pairs = ([port_number(end) for end in row.partition(":")[0].split(",")[:2]] for row in rows)
        return [numbering.patch(*pair) for pair in pairs if len(pair) == 2 and all(pair)]

    def change(self, remove: Sequence[Patch], add: Sequence[Patch]) -> None:
        # No batch is empty, which matters: DLT-PATCH with no ports deletes every patch.
        for batch in _batches(remove):
            self._session.command("DLT-PATCH", "&".join(patch.src for patch in batch), ":")
        for batch in _batches(add):
            ingress = "&".join(patch.src for patch in batch)
            egress = "&".join(str(self._numbering.egress(patch.dst)) for patch in batch)
            self._session.command("ENT-PATCH", f"{ingress},{egress}", ":")

    def power(self) -> dict[str, Power]:
        inputs, outputs = self._numbering.inputs, self._numbering.outputs
        rows: list[str] = []
        for ports in (f"1&&{inputs}", f"{inputs + 1}&&{inputs + outputs}"):
            with suppress(OcsRefused):  # monitors are optional on each side
                rows += self._session.retrieve("RTRV-PORT-POWER", ports, ":")
        return self._numbering.power(row.partition(":")[::2] for row in rows)

    def alarms(self) -> list[Alarm]:
        return [self._numbering.place(alarm) for alarm in self._session.alarms()]

    def close(self) -> None:
        self._session.close()


def _batches(patches: Sequence[Patch]) -> Iterator[Sequence[Patch]]:
    return (patches[start : start + MAX_BATCH] for start in range(0, len(patches), MAX_BATCH))
