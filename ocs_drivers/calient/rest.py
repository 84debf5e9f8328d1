"""Calient over REST."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any
from urllib.parse import urlencode

from ocs_drivers.address import Address, Settings
from ocs_drivers.calient.base import Calient, condition_alarms
from ocs_drivers.driver import Alarm, Patch, Power, parse_dbm
from ocs_drivers.errors import OcsRefused
from ocs_drivers.http import Http, as_list, expecting


class CalientRest(Calient):
    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self._http = Http(settings, "/rest/", "application/json")

    @classmethod
    def default_port(cls, address: Address) -> int:
        return 80 if address.plain_http else 443

    def patches(self) -> list[Patch]:
        with expecting("a list of cross-connects", self.settings.address):
            return [self._patch(item) for item in self._list("crossconnects/?id=list")]

    def change(self, remove: Sequence[Patch], add: Sequence[Patch]) -> None:
        """A lone deletion has a form of its own, which serves a switch that refuses `bdel`."""
        if len(remove) == 1:
            self._write("DELETE", urlencode({"conn": remove[0]}))
        elif remove:
            self._write("POST", "id=bdel", [{"conn": str(patch)} for patch in remove])
        if add:
            items = [{"in": p.src, "out": p.dst, "dir": "bi" if p.duplex else "uni"} for p in add]
            self._write("POST", "id=badd", items)

    def power(self) -> dict[str, Power]:
        """Only a port's detail is known to hold its power, so the summary may not be enough."""
        with expecting("a list of ports", self.settings.address):
            ports = {port["port"]: port for port in self._list("ports/?id=summary")}
            for path, half in self._halves():
                for name, key, key_in_half in (
                    (path.src, "inpower", "inp"),
                    (path.dst, "outpower", "outp"),
                ):
                    port = ports.setdefault(name, {})
                    if key not in port and key_in_half in half:
                        port[key] = half[key_in_half]
                    elif key not in port:
                        port |= self._list(f"ports/?id=detail&port={name}")[0]
            return {
                name: Power(parse_dbm(port.get("inpower")), parse_dbm(port.get("outpower")))
                for name, port in ports.items()
            }

    def alarms(self) -> list[Alarm]:
        with expecting("a list of cross-connects", self.settings.address):
            halves = self._halves()
            return [a for path, half in halves for a in condition_alarms(path, half.get("oc"))]

    def close(self) -> None:
        self._http.close()

    def _list(self, path: str) -> list[Any]:
        return as_list(self._http.get(path))

    def _list_ports(self) -> Iterable[str]:
        with expecting("a list of ports", self.settings.address):
            return [port["port"] for port in self._list("ports/?id=summary") if "port" in port]

    def _patch(self, item: Any) -> Patch:
        direction = str(item.get("dir") or "").lower()
        has_way_back = bool((item.get("half2") or {}).get("conn"))
        duplex = direction.startswith("bi") if direction else has_way_back
        return replace(self._connection(item["half1"]["conn"]), duplex=duplex)

    def _halves(self) -> list[tuple[Patch, dict[str, Any]]]:
        """Each direction of each connection, with its JSON record."""
        items = self._list("crossconnects/?id=list")
        halves = (half for item in items for half in (item["half1"], item.get("half2")) if half)
        return [(self._connection(half["conn"]), half) for half in halves if half.get("conn")]

    def _write(self, method: str, query: str, body: object = None) -> None:
        """The switch answers HTTP 200 whatever happened; each item has a status of its own."""
        address = self.settings.address
        reply = self._http.send(method, f"crossconnects/?{query}", body)
        with expecting("a list of results", address):
            for result in (item.get("response", item) for item in as_list(reply)):
                if str(result["status"]) != "1":
                    said = self.settings.quote(result.get("description") or result.get("msg"))
                    raise OcsRefused(f"{address}: {method} {query} was refused ({said})")
