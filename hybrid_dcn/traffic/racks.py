"""Which rack a cell means: by name, by number, or by an address in its subnet."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Collection
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network

import numpy as np

from hybrid_dcn.traffic.table import Column
from topologies import Fabric

OUTSIDE = -1  # an address in no rack's subnet
UNKNOWN = -2
FORMULA = re.compile(r"'*[=+\-@]")  # a name that starts so is written after an apostrophe
_WITH_PORT = re.compile(r"([\d.]+):\d+|\[(.+)\]:\d+")


class RackFinder:
    def __init__(self, fabric: Fabric, hosts_per_rack: int = 1) -> None:
        self.count, self._hosts_per_rack = len(fabric.racks), hosts_per_rack
        self._names = {name: rack for rack, name in enumerate(fabric.racks)}
        spellings = Counter(name.casefold() for name in fabric.racks)
        self._folded = {
            n.casefold(): r for n, r in self._names.items() if spellings[n.casefold()] == 1
        }
        self._numbered = not any(name.isdecimal() for name in fabric.racks)
        self._fabric = fabric

    def named(self, text: str) -> int:
        if text.startswith("'") and FORMULA.match(text) and text[1:] in self._names:
            text = text[1:]
        return self._names.get(text, self._folded.get(text.casefold(), UNKNOWN))

    def find(self, text: str) -> int:
        """Numbers count racks from 0, unless the fabric has racks whose names are numbers."""
        if (rack := self.named(text)) != UNKNOWN:
            return rack
        number = text.removesuffix(".0")
        if self._numbered and number.isdecimal() and len(number) < 10:
            rack = int(number) // self._hosts_per_rack
            return rack if rack < self.count else UNKNOWN
        try:
            return self._of_prefix(text) if "/" in text else self._of_address(_address(text))
        except ValueError:
            return UNKNOWN

    def _of_address(self, address: IPv4Address | IPv6Address) -> int:
        home = self._fabric.home_of(getattr(address, "ipv4_mapped", None) or address)
        return OUTSIDE if home is None else self._names[home]

    def _of_prefix(self, text: str) -> int:
        """A prefix must lie within one rack's subnet, or outside them all."""
        prefix = ip_network(text, strict=False)
        first, last = self._of_address(prefix[0]), self._of_address(prefix[-1])
        if first == last != OUTSIDE:
            return first
        subnets = (subnet for rack in self._fabric.racks.values() for subnet in rack.subnets)
        return UNKNOWN if any(map(prefix.overlaps, subnets)) else OUTSIDE

    def numbers_disagree(self) -> bool:
        """Whether the racks are named by numbers, and the fabric lists them out of order."""
        numbers = [int(name) for name in self._names if name.isdecimal()]
        return len(numbers) == self.count and numbers != sorted(numbers)

    def racks(self, column: Column, absent: Collection[str] = ()) -> np.ndarray:
        """Each row's rack. A cell that is among `absent` counts as outside."""
        found = np.array([OUTSIDE if t in absent else self.find(t) for t in column.text], np.int64)
        first, *_, last = self._names
        cause = f"is not one of the fabric's {self.count} racks ({first} to {last}), or an address"
        if any("/" in text for text in column.text[found == UNKNOWN]):
            cause += " or prefix within one rack"
        elif all(text.isdecimal() for text in column.text):
            cause += "; if these numbers count hosts, give --hosts-per-rack"
        elif {text.casefold() for text in column.text} & {"", "total"}:
            cause += "; remove any row of totals, units or notes"
        column.refuse(found == UNKNOWN, cause)
        return found[column.codes]


def _address(text: str) -> IPv4Address | IPv6Address:
    with_port = _WITH_PORT.fullmatch(text)
    return ip_address(with_port[1] or with_port[2] if with_port else text)
