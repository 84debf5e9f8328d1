"""An emulated Polatis switch's RESTCONF."""

from __future__ import annotations

import threading
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from ocs_drivers.driver import Patch
from ocs_drivers.emulator.device import Refusal
from ocs_drivers.emulator.http import Answer, HttpFront
from ocs_drivers.emulator.polatis import MODEL, SERIAL, VERSION, PolatisFront
from ocs_drivers.http import as_list
from ocs_drivers.polatis.restconf import MEDIA_TYPE

MODULE = "optical-switch:"
ERRORS = {"SROF": (409, "operation-failed"), "IENE": (404, "invalid-value")}


class PolatisRestconfFront(HttpFront, PolatisFront):
    media_type = MEDIA_TYPE

    def answer(self, path: str, query: dict[str, str], body: Any) -> Answer:
        path, _, key = path.replace(MODULE, "").partition("=")
        match self.command, path.split("/"):
            case _, ["api", "data", "cross-connects"] | ["api", "data", "cross-connects", "pair"]:
                if self.command == "GET":
                    return self._list(key, whole=not path.endswith("pair"))
                return self._edit(key, body)
            case "GET", ["api", "data", "product-information"]:
                return 200, {f"{MODULE}product-information": self._product()}
            case "GET", ["api", "data", "port-config" | "opm-power" as name, *below]:
                describe = self._port if name == "port-config" else self._power
                ports = {"port": [describe(number) for number in self._ports(key)]}
                return 200, {f"{MODULE}port": ports["port"]} if below else {MODULE + name: ports}
            case "GET", ["api", "data", "polatis-switch:system-alarms"]:
                alarms = [
                    {"alarm-type": "NOTIF_PORT_POWER", "alarm-message": f"Port {port}: no light"}
                    for port in self.device.faults.cut
                ]
                return 200, {"polatis-switch:system-alarms": {"alarm": alarms}}
            case "POST", ["api", "operations", "port-set-state"]:
                lists = body.get("input", body)
                for member, shut in (("port-enab", False), ("port-disab", True)):
                    numbers = [self._ports(str(port))[0] for port in as_list(lists.get(member))]
                    self.device.set_shutters(map(self.shutter, numbers), shut)
                return 204, None
        raise Refusal("IENE", "No such resource")

    def refusal(self, refusal: Refusal) -> Answer:
        status, tag = ERRORS.get(refusal.code, (400, "invalid-value"))
        error = {"error-type": "application", "error-tag": tag, "error-message": str(refusal)}
        return status, {"ietf-restconf:errors": {"error": [error]}}

    def _selected(self, ingress: str) -> list[Patch]:
        if not ingress:
            return self.device.patches
        if patch := self.device.patch_from(ingress):
            return [patch]
        raise Refusal("IENE", "No such pair")

    def _list(self, ingress: str, whole: bool) -> Answer:
        pairs = [{"ingress": int(p.src), "egress": self.egress(p)} for p in self._selected(ingress)]
        if not pairs:
            return 204, None
        if whole:
            return 200, {f"{MODULE}cross-connects": {"pair": pairs}}
        return 200, {f"{MODULE}pair": pairs}

    def _edit(self, ingress: str, body: Any) -> Answer:
        if self.command == "DELETE":
            self.device.change(remove=self._selected(ingress))
            return 204, None
        table = body.get("cross-connects", body)
        add = self._patches(as_list(table["pair"]) if table else [], ingress)
        replaces_all = self.command == "PUT" and not ingress
        self.device.change(set(self.device.patches) - set(add) if replaces_all else (), add)
        if self.command != "PUT" and (lasts_s := self.device.faults.fleeting_s):
            timer = threading.Timer(lasts_s, self._drop, [add])
            timer.daemon = True
            timer.start()
        return 201 if self.command == "POST" else 204, None

    def _drop(self, made: list[Patch]) -> None:
        """Removes these patches, except any that a client has made again since."""
        with self.device.lock, suppress(Refusal):
            self.device.change(remove=[p for p in made if self.device.patch_from(p.src) is p])

    def _patches(self, pairs: Iterable[dict[str, int | str]], ingress: str) -> list[Patch]:
        return [
            self.patch(int(pair.get("ingress", ingress)), int(pair["egress"])) for pair in pairs
        ]

    def _ports(self, key: str) -> range:
        if key and not 0 < int(key) <= 2 * self.size:
            raise Refusal("IENE", "No such port")
        return range(int(key), int(key) + 1) if key else range(1, 2 * self.size + 1)

    def _product(self) -> dict[str, str]:
        return {
            "manufacturer": "Polatis",
            "serial-number": SERIAL,
            "model-name": MODEL.format(self.size),
            "software-version": VERSION,
        }

    def _port(self, number: int) -> dict[str, int | str]:
        status = "DISABLED" if self.device.is_shut(self.shutter(number)) else "ENABLED"
        failed = str(number) in self.device.faults.stuck
        status = "FAILED" if failed else status
        return {"port-id": number, "status": status, "label": "", "peer-port": ""}

    def _power(self, number: int) -> dict[str, int | str]:
        return {"port-id": number, "power": f"{self.dbm(number):.2f}"}
