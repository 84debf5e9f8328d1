"""What both dialects of an emulated Calient switch share."""

from __future__ import annotations

import re

from ocs_drivers.calient.base import parse_connection
from ocs_drivers.driver import Patch
from ocs_drivers.emulator.device import Refusal
from ocs_drivers.emulator.server import Front

SERIAL, VERSION = "C00000001", "6.0-3"
MAX_LABEL_CHARS = 64


def label(text: object) -> str:
    """A group's or a connection's name, without what would break a TL1 row."""
    return re.sub(r"[^\w.> -]", "", str(text), flags=re.ASCII)[:MAX_LABEL_CHARS]


class CalientFront(Front):
    @staticmethod
    def port_id(nth: int) -> str:
        return f"{(nth - 1) // 64 + 1}.{(nth - 1) // 8 % 8 + 1}.{(nth - 1) % 8 + 1}"

    def connect(self, patch: Patch) -> None:
        """Unlike a Polatis, a Calient does not take a port from another connection."""
        if self.device.in_the_way_of(patch) and not self.device.faults.lying:
            raise Refusal("SNVS", "Port is already in use")
        self.device.change(add=[patch])

    def find(self, connection: str) -> Patch:
        """By its id, either way round if it is two-way, or by the name that it was given."""
        asked = parse_connection(connection)
        found = self.device.patch_from(asked.src) if asked else None
        if asked and found and found.paths == asked.paths:
            return found
        for patch in self.device.patches:
            if patch.name and patch.name == connection:
                return patch
        raise Refusal("IENE", "Connection does not exist")

    def condition(self, patch: Patch) -> str:
        if any(port in self.device.faults.cut for port in (patch.src, patch.dst)):
            return "FAIL"
        return "OK" if patch.paths <= self.device.lit else "INIT"
