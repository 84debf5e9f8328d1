"""Which rack a cell means: by name, by number, or by an address in its subnet."""

from __future__ import annotations

import contextlib
from collections import Counter
from ipaddress import IPv4Address, ip_address

import numpy as np

from hybrid_dcn.traffic.table import Column
from topologies import Fabric

OUTSIDE = -1
UNKNOWN = -2


class RackFinder:
    def __init__(self, fabric: Fabric, hosts_per_rack: int = 1) -> None:
        self.count, self._hosts_per_rack = len(fabric.racks), hosts_per_rack
        self._names = {name: rack for rack, name in enumerate(fabric.racks)}
        spellings = Counter(name.casefold() for name in fabric.racks)
        self._folded = {
            n.casefold(): r for n, r in self._names.items() if spellings[n.casefold()] == 1
        }
        self._numbered = not any(name.isdecimal() for name in fabric.racks)
        self._subnets: dict[int, dict[int, int]] = {}
        for rack, switch in enumerate(fabric.racks.values()):
            by_address = self._subnets.setdefault(int(switch.subnet.netmask), {})
            by_address[int(switch.subnet.network_address)] = rack

    def named(self, text: str) -> int:
        return self._names.get(text, self._folded.get(text.casefold(), UNKNOWN))

    def find(self, text: str) -> int:
        """Numbers count racks from 0, unless the fabric has racks whose names are numbers."""
        if (rack := self.named(text)) != UNKNOWN:
            return rack
        number = text.removesuffix(".0")
        if self._numbered and number.isdecimal() and len(number) < 10:
            rack = int(number) // self._hosts_per_rack
            return rack if rack < self.count else UNKNOWN
        with contextlib.suppress(ValueError):
            address = ip_address(text)
            for mask, racks in self._subnets.items() if isinstance(address, IPv4Address) else ():
                if int(address) & mask in racks:
                    return racks[int(address) & mask]
            return OUTSIDE
        return UNKNOWN

    def racks(self, column: Column) -> np.ndarray:
        found = np.array([self.find(text) for text in column.text], np.int64)
        first, *_, last = self._names
        cause = f"is not one of the fabric's {self.count} racks ({first} to {last}), or an address"
        if all(text.isdecimal() for text in column.text):
            cause += "; if these numbers count hosts, give --hosts-per-rack"
        elif {text.casefold() for text in column.text} & {"", "total"}:
            cause += "; remove any row of totals, units or notes"
        column.refuse(found == UNKNOWN, cause)
        return found[column.codes]
