"""Polatis over RESTCONF."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ocs_drivers.address import Address, Settings
from ocs_drivers.driver import Alarm, Patch, Power, Step
from ocs_drivers.errors import OcsRefused
from ocs_drivers.http import Http, NotFound, as_list, expecting
from ocs_drivers.polatis.base import Polatis

MEDIA_TYPE = "application/yang-data+json"
SEVERITY_OF_STATUS = {"FAILED": "major", "DISABLED": "minor"}


class PolatisRestconf(Polatis):
    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self._http = Http(settings, "/api/data/", MEDIA_TYPE)

    @classmethod
    def default_port(cls, address: Address) -> int:
        return 8008 if address.plain_http else 443

    def _read_size(self) -> str:
        with expecting("product information", self.settings.address):
            return str(self._container("product-information")["model-name"])

    def patches(self) -> list[Patch]:
        numbering = self._numbering
        with expecting("a list of cross-connects", self.settings.address):
            table = self._container("cross-connects", absent_is_empty=True)
            pairs = as_list(table["pair"]) if table else []
            return [numbering.patch(int(pair["ingress"]), int(pair["egress"])) for pair in pairs]

    def steps(self, remove: Sequence[Patch], add: Sequence[Patch]) -> list[Step]:
        replaced = {patch.src for patch in add}
        deletions: list[Step] = [([patch], []) for patch in remove if patch.src not in replaced]
        return [*deletions, ([patch for patch in remove if patch.src in replaced], add)]

    def change(self, remove: Sequence[Patch], add: Sequence[Patch]) -> None:
        """Pairs are keyed by ingress, so a new one replaces the old with no request to delete it.

        Deleting has no batch form but PUT, which would write over everybody's patches.
        """
        replaced = {patch.src for patch in add}
        for patch in remove:
            if patch.src not in replaced:
                self._http.send("DELETE", f"optical-switch:cross-connects/pair={patch.src}")
        pairs = [{"ingress": int(p.src), "egress": self._numbering.egress(p.dst)} for p in add]
        if pairs:
            self._http.send("PATCH", "optical-switch:cross-connects/pair", {"pair": pairs})

    def power(self) -> dict[str, Power]:
        with expecting("a list of power readings", self.settings.address):
            ports = self._ports("opm-power")
            return self._numbering.power((port["port-id"], port.get("power")) for port in ports)

    def alarms(self) -> list[Alarm]:
        with expecting("a list of ports", self.settings.address):
            return [
                self._numbering.place(Alarm(str(int(port["port-id"])), severity, port["status"]))
                for port in self._ports("port-config")
                if (severity := SEVERITY_OF_STATUS.get(port.get("status")))
            ]

    def close(self) -> None:
        self._http.close()

    def _container(self, name: str, absent_is_empty: bool = False) -> Any:
        """RESTCONF lets a server answer 404 for a container that holds nothing."""
        try:
            reply = self._http.get(f"optical-switch:{name}") or {}
        except NotFound:
            if absent_is_empty:
                return {}
            raise
        return reply.get(name, reply)

    def _ports(self, container: str) -> list[Any]:
        try:
            return as_list(self._container(container).get("port"))
        except OcsRefused:  # not every model has these
            return []
