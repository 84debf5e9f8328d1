"""Which rack a caller means, by its name or by a host's address."""

from __future__ import annotations

from ipaddress import ip_address

from hybrid_dcn.base.errors import InputError
from hybrid_dcn.control.controller import Controller
from hybrid_dcn.domain.host import Address
from hybrid_dcn.runtime.dataplanes import openflow_of


def locate(controller: Controller, text: str, key: str) -> tuple[str, Address | None]:
    """A host is where it was seen, or else in its subnet's rack. `key` is for an error."""
    if text in controller.fabric.racks:
        return text, None
    try:
        address = ip_address(text)
    except ValueError:
        raise InputError(f"{key}: {text!r} is neither a rack nor an IP address") from None
    host = openflow_of(controller).forwarder.hosts.known.get(address)
    if not (rack := host.rack if host else controller.fabric.home_of(address)):
        raise InputError(f"{key}: {address} is in no rack's subnet")
    return rack, address
