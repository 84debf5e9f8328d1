"""An emulated Polatis switch's TL1."""

from __future__ import annotations

from ocs_drivers.emulator.device import Refusal
from ocs_drivers.emulator.polatis import MODEL, SERIAL, VERSION, PolatisFront
from ocs_drivers.emulator.tl1 import Command, Rows, Tl1Front
from ocs_drivers.polatis.numbering import port_number
from ocs_drivers.tl1.codec import keywords


class PolatisTl1Front(Tl1Front, PolatisFront):
    bad_login = ("PICC", "Invalid user name or password")
    no_login = ("PLNA", "Not logged in")
    no_such_command = ("IICM", "Invalid command")

    def _numbers(self, aid: str) -> list[int]:
        """`a&b` is a list and `a&&b` a range. No ports at all stands for every port."""
        every = range(1, 2 * self.size + 1)
        if aid.upper() in ("", "ALL"):
            return list(every)
        numbers: list[int] = []
        for item in aid.replace("&&", "~").split("&"):
            first, is_range, last = item.partition("~")
            low, high = port_number(first), port_number(last if is_range else first)
            if low not in every or high not in every or low > high or len(numbers) > len(every):
                raise Refusal("IIAC", "Invalid port")
            numbers += range(low, high + 1)
        return numbers

    def _connect(self, command: Command) -> None:
        ingress, _, egress = command.aid.partition(",")
        sources, targets = self._numbers(ingress), self._numbers(egress)
        if len(sources) != len(targets):
            raise Refusal("IIAC", "Port lists differ in length")
        self.device.change(add=[self.patch(*pair) for pair in zip(sources, targets, strict=True)])

    def _disconnect(self, command: Command) -> None:
        self.device.change(remove=self.patches_on(self._numbers(command.aid.replace(",", "&"))))

    def _list(self, command: Command) -> Rows:
        patches = self.patches_on(self._numbers(command.aid))
        return [f"{patch.src},{self.egress(patch)}" for patch in patches]

    def _equipment(self, command: Command) -> Rows:
        asked = keywords(command.payload).get("PARAMETER", "").upper()
        match command.aid.upper():
            case "SYSTEM":
                return [f"SYSTEM:SIZE={self.size}x{self.size}"]
            case "TIMEOUT":
                return [f"TIMEOUT:{asked or 'ADMIN'}={self.device.faults.idle_s:g}"]
            case "BOOT":
                return ["BOOT:MODE=DARK"]
        raise Refusal("IIAC", "Invalid access identifier")

    def _identity(self, _: Command) -> Rows:
        return [f"Polatis,{MODEL.format(self.size)},OCS,{VERSION}"]

    def _inventory(self, _: Command) -> Rows:
        return [f"OCS:SN={SERIAL}"]

    def _power(self, command: Command) -> Rows:
        return [f"{number}:{self.dbm(number):.2f}" for number in self._numbers(command.aid)]

    def _monitors(self, command: Command) -> Rows:
        return [f"{number}:1550.0,0.00,1" for number in self._numbers(command.aid)]

    def _shut(self, command: Command) -> None:
        self.device.set_shutters(map(self.shutter, self._numbers(command.aid)), shut=True)

    def _open(self, command: Command) -> None:
        self.device.set_shutters(map(self.shutter, self._numbers(command.aid)), shut=False)

    def _shutters(self, command: Command) -> Rows:
        return [
            f"{number}:{'CLOSED' if self.device.is_shut(self.shutter(number)) else 'OPEN'}"
            for number in self._numbers(command.aid)
        ]

    commands = {
        "ACT-USER": Tl1Front.log_in,
        "CANC-USER": Tl1Front.log_out,
        "ENT-PATCH": _connect,
        "DLT-PATCH": _disconnect,
        "RTRV-PATCH": _list,
        "RTRV-EQPT": _equipment,
        "ED-EQPT": Tl1Front.do_nothing,
        "RTRV-NETYPE": _identity,
        "RTRV-INV": _inventory,
        "RTRV-HDR": Tl1Front.do_nothing,
        "RTRV-PORT-POWER": _power,
        "RTRV-PORT-PMON": _monitors,
        "OPR-PORT-SHUTTER": _shut,
        "RLS-PORT-SHUTTER": _open,
        "RTRV-PORT-SHUTTER": _shutters,
        "OPR-ARC-EQPT": Tl1Front.mute,
        "RLS-ARC-EQPT": Tl1Front.unmute,
        "RTRV-ALM-ALL": Tl1Front.list_alarms,
    }
