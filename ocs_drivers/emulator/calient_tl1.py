"""An emulated Calient switch's TL1."""

from __future__ import annotations

import re
from collections.abc import Sequence
from contextlib import suppress

from ocs_drivers.calient.base import DEFAULT_GROUP, parse_connection
from ocs_drivers.driver import Patch
from ocs_drivers.emulator.calient import SERIAL, VERSION, CalientFront, label
from ocs_drivers.emulator.device import Refusal
from ocs_drivers.emulator.tl1 import SID, Command, Rows, Tl1Front


class CalientTl1Front(Tl1Front, CalientFront):
    prompt = "agent> "
    page_rows = 20
    bad_login = ("PIUI", "Invalid user name or password")
    no_login = ("PLNA", "Login Not Active")
    no_such_command = ("ICNV", "Invalid command")

    def _log_in(self, command: Command) -> Rows:
        again = self.logged_in
        self.log_in(command)
        notice = "Already logged in" if again else "This switch is emulated"
        return [f"{command.aid}:admin,2", f"/* {notice} */"]

    def _connect(self, command: Command) -> None:
        src, _, dst = (port.strip() for port in command.aid.partition(","))
        group, kind, name, *_ = (label(item.strip()) for item in f"{command.payload},,".split(","))
        if group.upper() in ("1WAY", "2WAY"):
            group, kind = "", group
        self.connect(Patch(src, dst, kind.upper() != "1WAY", active=False, group=group, name=name))

    def _connect_many(self, command: Command) -> None:
        """What separates the connections is not known, so any of the usual marks will do."""
        for text in re.split(r"[&, ]+", command.aid):
            if not (patch := parse_connection(text)):
                raise Refusal("IIAC", "Invalid connection")
            self.connect(patch)

    def _disconnect_many(self, command: Command) -> None:
        self.device.change(remove=list(map(self.find, re.split(r"[&, ]+", command.aid))))

    def _bulk_outcome(self, _: Command) -> Rows:
        return ["/* Completed */"]

    def _named(self, command: Command) -> Patch:
        """Clients name a connection by its two ports, its id or its name, in several orders."""
        src, _, dst = command.aid.partition(",")
        patch = self.device.patch_from(src)
        if patch and (src, dst) in patch.paths:
            return patch
        for word in command.payload.split(","):
            with suppress(Refusal):
                return self.find(word)
        return self.find(command.aid)

    def _activate(self, command: Command) -> None:
        if not self.device.faults.lying:
            self.device.set_active(self._named(command), True)

    def _deactivate(self, command: Command) -> None:
        self.device.set_active(self._named(command), False)

    def _disconnect(self, command: Command) -> None:
        self.device.change(remove=[self._named(command)])

    def _disconnect_all(self, _: Command) -> None:
        self.device.change(remove=self.device.patches)

    def _list(self, command: Command) -> Rows:
        ports = set(self._ports(command.aid))
        return [
            f"{p}:SRCPORT={p.src},DSTPORT={p.dst},GRPNAME={p.group or DEFAULT_GROUP},"
            f"CONNNAME={p.name or p},CONNTYPE={2 if p.duplex else 1}WAY,"
            f"AS={'IS,OS=IS' if p.active else 'UMA,OS=RDY'},OC={self.condition(p)},PS=UPR,AL=CL"
            for p in self.device.patches
            if p.src in ports or p.dst in ports
        ]

    def _ports(self, aid: str) -> Sequence[str]:
        if aid.upper() in ("", "0", "ALL"):
            return self.device.port_ids
        ports = aid.replace(",", "&").split("&")
        self.device.check_ports(ports)
        return ports

    def _port_states(self, command: Command) -> Rows:
        return map(self._port_state, self._ports(command.aid))

    def _port_state(self, port: str) -> str:
        sides = {"IN": self.device.patch_from(port), "OUT": self.device.patch_to(port)}
        owners = ",".join("TRANSIT" if patch else "NONE" for patch in sides.values())
        states = ",".join(
            f"{side}AS={'IS' if patch else 'OOS-NP'},{side}OS={'IS' if patch else 'OOS'},"
            f"{side}OC=OK,{side}RS=NPR"
            for side, patch in sides.items()
        )
        return f"{port}:WX,{owners}:{states}"

    def _summaries(self, command: Command) -> Rows:
        return map(self._summary, self._ports(command.aid))

    def _summary(self, port: str) -> str:
        power = self.device.power(port)
        names = ",".join(
            f"CONNNAME{nth}={patch or 'NONE'},CONNSTATE{nth}={'ACT' if patch else 'NONE'}"
            for nth, patch in ((1, self.device.patch_from(port)), (2, self.device.patch_to(port)))
        )
        return f"{port}:ALIAS=NONE,INPWR={power.in_dbm:.2f},OUTPWR={power.out_dbm:.2f},{names}"

    def _identity(self, _: Command) -> Rows:
        chassis = "STATUS=OK,CHASSISTYPE=S320,PLATFORM=VERSION2"
        return [f"{SID}:SERIALNUMBER={SERIAL},SWPACKAGE={VERSION},{chassis}"]

    commands = {
        "ACT-USER": _log_in,
        "CANC-USER": Tl1Front.log_out,
        "ENT-CRS": _connect,
        "ENT-CRS-BULK": _connect_many,
        "DLT-CRS-BULK": _disconnect_many,
        "RTRV-SAVERECALL": _bulk_outcome,
        "ACT-CRS": _activate,
        "CANC-CRS": _deactivate,
        "DLT-CRS": _disconnect,
        "DLT-CRS-ALL": _disconnect_all,
        "RTRV-CRS": _list,
        "RTRV-PORT": _port_states,
        "RTRV-PORT-SUM": _summaries,
        "RTRV-NE": _identity,
        "RTRV-HDR": Tl1Front.do_nothing,
        "INH-MSG": Tl1Front.mute,
        "INH-MSG-ALL": Tl1Front.mute,
        "ALW-MSG": Tl1Front.unmute,
        "ALW-MSG-ALL": Tl1Front.unmute,
        "RTRV-ALM-ALL": Tl1Front.list_alarms,
    }
