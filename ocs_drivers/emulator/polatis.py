"""What both dialects of an emulated Polatis switch share: inputs 1..N and outputs N+1..2N."""

from __future__ import annotations

from collections.abc import Iterable

from ocs_drivers.driver import Patch
from ocs_drivers.emulator.device import Refusal
from ocs_drivers.emulator.server import Front

MODEL, SERIAL, VERSION = "N-VST-{0}x{0}-EMULATED", "000001", "6.7.3"


class PolatisFront(Front):
    @property
    def size(self) -> int:
        return len(self.device.port_ids)

    def patch(self, ingress: int, egress: int) -> Patch:
        if not 0 < ingress <= self.size < egress <= 2 * self.size:
            raise Refusal("IIAC", "Invalid port")
        return Patch(str(ingress), str(egress - self.size))

    def egress(self, patch: Patch) -> int:
        return int(patch.dst) + self.size

    def patches_on(self, numbers: Iterable[int]) -> list[Patch]:
        asked = set(numbers)
        return [p for p in self.device.patches if int(p.src) in asked or self.egress(p) in asked]

    def shutter(self, number: int) -> str:
        return f"in {number}" if number <= self.size else f"out {number - self.size}"

    def dbm(self, number: int) -> float | None:
        if number <= self.size:
            return self.device.power(str(number)).in_dbm
        return self.device.power(str(number - self.size)).out_dbm
