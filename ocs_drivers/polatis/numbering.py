"""An NxM Polatis switch numbers its inputs 1..N, and its outputs N+1..N+M."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass, replace

from ocs_drivers.address import Address
from ocs_drivers.driver import Alarm, Patch, Power, Transceiver, parse_dbm
from ocs_drivers.errors import OcsProtocolError, OcsUsageError


def port_number(port: object) -> int:
    """0 for anything that is not a port number."""
    return int(str(port)) if re.fullmatch(r"\s*[0-9]{1,5}\s*", str(port)) else 0


@dataclass(frozen=True)
class Numbering:
    """We call output N+k port k, so that a transceiver has one number. Above N, ids are raw."""

    inputs: int
    outputs: int

    @classmethod
    def read(cls, description: str, address: Address) -> Numbering:
        found = re.search(r"(?<![0-9])([1-9][0-9]{0,3})[xX]([1-9][0-9]{0,3})(?![0-9])", description)
        if not found:
            cause = "the switch gives no size such as 48x48; any-to-any models are not supported"
            raise OcsProtocolError(f"{address}: {cause}")
        return cls(int(found[1]), int(found[2]))

    def egress(self, port: str) -> int:
        return int(port) + self.inputs if int(port) <= self.inputs else int(port)

    def port(self, number: int) -> str:
        """Our id for an ingress or egress number."""
        return str(number - self.inputs if self.inputs < number <= 2 * self.inputs else number)

    def locate(self, transceiver: Transceiver) -> Transceiver:
        tx, rx = port_number(transceiver.tx), port_number(transceiver.rx)
        size = f"{self.inputs}x{self.outputs}"
        if not 0 < tx <= self.inputs:
            raise OcsUsageError(f"this {size} switch has no input port {transceiver.tx!r}")
        if not rx or self.egress(str(rx)) > self.inputs + self.outputs:
            raise OcsUsageError(f"this {size} switch has no output port {transceiver.rx!r}")
        return Transceiver(str(tx), self.port(rx))

    def patch(self, one: int, other: int) -> Patch:
        ingress, egress = sorted((one, other))
        if not 0 < ingress <= self.inputs < egress:
            raise OcsProtocolError(f"the switch lists {one},{other}, not an input and an output")
        return Patch(str(ingress), self.port(egress))

    def power(self, readings: Iterable[tuple[object, object]]) -> dict[str, Power]:
        dbm = {port_number(number): parse_dbm(reading) for number, reading in readings}
        ports = {self.port(number) for number in dbm if number}
        return {
            port: Power(
                dbm.get(int(port)) if int(port) <= self.inputs else None, dbm.get(self.egress(port))
            )
            for port in ports
        }

    def place(self, alarm: Alarm) -> Alarm:
        if number := port_number(alarm.port):
            return replace(alarm, port=self.port(number))
        return alarm.on_whole_switch()
