"""An emulated Calient switch's REST API."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ocs_drivers.calient.base import DEFAULT_GROUP
from ocs_drivers.driver import Patch
from ocs_drivers.emulator.calient import VERSION, CalientFront, label
from ocs_drivers.emulator.device import Refusal
from ocs_drivers.emulator.http import Answer, HttpFront
from ocs_drivers.http import as_list

Fields = dict[str, Any]
DONE = {"status": "1", "msg": "OK", "description": "Success"}


class CalientRestFront(HttpFront, CalientFront):
    def answer(self, path: str, query: dict[str, str], body: Any) -> Answer:
        fields = query | body if isinstance(body, dict) else query
        operation = fields.get("id", "delete" if self.command == "DELETE" else "")
        if self.command == "GET":
            return 200, self._read(path, operation, fields)
        if path != "rest/crossconnects":
            raise Refusal("ICNV", "No such resource")
        if self.device.faults.denied:
            return 403, [_failed(Refusal("SROF", "This user may only read"))]
        if operation in ("badd", "bdel"):
            act = self._add if operation == "badd" else self._delete
            return 200, [{"response": _attempt(act, item)} for item in as_list(body)]
        acts = {
            "add": self._add,
            "delete": self._delete,
            "deleteall": lambda _: self.device.change(remove=self.device.patches),
            "activate": lambda _: self.device.set_active(self.find(fields["conn"]), True),
            "deactivate": lambda _: self.device.set_active(self.find(fields["conn"]), False),
        }
        return 200, [_attempt(acts[operation], fields)]

    def refusal(self, refusal: Refusal) -> Answer:
        return {"ICNV": 404, "IPNV": 400}.get(refusal.code, 200), [_failed(refusal)]

    def _read(self, path: str, operation: str, fields: Fields) -> object:
        match path, operation:
            case "rest/crossconnects", "list":
                return [self._connection(patch) for patch in self.device.patches]
            case "rest/ports", "summary":
                return [self._port(port) for port in self.device.port_ids]
            case "rest/ports", "detail":
                self.device.check_ports([fields["port"]])
                return [self._port(fields["port"])]
            case "rest/info", "restversion" | "softwareversion":
                return {"version": VERSION}
        raise Refusal("ICNV", "No such resource")

    def _add(self, fields: Fields) -> None:
        duplex = str(fields.get("dir", "bi")).lower().startswith("bi")
        group, name = (label(fields.get(key) or "") for key in ("group", "conn"))
        self.connect(Patch(str(fields["in"]), str(fields["out"]), duplex, group=group, name=name))

    def _delete(self, fields: Fields) -> None:
        self.device.change(remove=[self.find(fields["conn"])])

    def _connection(self, patch: Patch) -> Fields:
        state = {"as": "IS" if patch.active else "UMA", "oc": self.condition(patch), "alarm": "CL"}
        return {
            "name": patch.name or str(patch),
            "connid": str(patch),
            "group": patch.group or DEFAULT_GROUP,
            "dir": "bi" if patch.duplex else "uni",
            "band": "O",
            "half1": {"conn": f"{patch.src}>{patch.dst}", **state},
            "half2": {"conn": f"{patch.dst}>{patch.src}", **state} if patch.duplex else {},
        }

    def _port(self, port: str) -> Fields:
        power = self.device.power(port)
        fields = {"port": port}
        for side, patch, dbm in (
            ("in", self.device.patch_from(port), power.in_dbm),
            ("out", self.device.patch_to(port), power.out_dbm),
        ):
            fields[f"{side}power"] = f"{dbm:.2f}"
            fields[f"{side}circuit"] = str(patch or "")
            fields[f"{side}owner"] = "TRANSIT" if patch else "NONE"
        return fields | {"conn": fields["incircuit"] or fields["outcircuit"]}


def _attempt(act: Callable[[Fields], None], fields: Fields) -> Fields:
    try:
        act(fields)
    except Refusal as refusal:
        return _failed(refusal)
    return DONE


def _failed(refusal: Refusal) -> Fields:
    return {"status": "0", "msg": "Failed", "description": str(refusal)}
