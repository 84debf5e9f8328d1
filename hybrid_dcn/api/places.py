"""Which rack a caller means, by its name or by a host's address."""

from __future__ import annotations

from bisect import bisect
from ipaddress import ip_address

from hybrid_dcn.control.controller import Controller
from hybrid_dcn.errors import InputError
from hybrid_dcn.forwarding.packets import Address


class Places:
    """A host that has been seen is where it was seen, and any other is in its subnet's rack."""

    def __init__(self, controller: Controller) -> None:
        self._racks, self._hosts = controller.fabric.racks, controller.forwarder.hosts.known
        subnets = ((net, name) for name, rack in self._racks.items() for net in rack.subnets)
        self._subnets = sorted((n.version, int(n.network_address), n, name) for n, name in subnets)

    def find(self, text: str, key: str) -> tuple[str, Address | None]:
        """`key` names the place in the request, for an error."""
        if text in self._racks:
            return text, None
        try:
            address = ip_address(text)
        except ValueError:
            raise InputError(f"{key}: {text!r} is neither a rack nor an IP address") from None
        if host := self._hosts.get(address):
            return host.rack, address
        nth = bisect(self._subnets, (address.version, int(address)), key=lambda row: row[:2])
        *_, subnet, rack = self._subnets[nth - 1]
        if address not in subnet:
            raise InputError(f"{key}: {address} is in no rack's subnet")
        return rack, address
