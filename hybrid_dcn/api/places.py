"""Which rack a caller means, by its name or by a host's address."""

from __future__ import annotations

from ipaddress import ip_address

from hybrid_dcn.base.errors import InputError
from hybrid_dcn.domain.host import Address
from hybrid_dcn.runtime.snapshot import Snapshot


def locate(now: Snapshot, text: str, key: str) -> tuple[str, Address | None]:
    """A host is where it was seen, or else in its subnet's rack. `key` is for an error."""
    if text in now.fabric.racks:
        return text, None
    try:
        address = ip_address(text)
    except ValueError:
        raise InputError(f"{key}: {text!r} is neither a rack nor an IP address") from None
    host = now.network.hosts.get(address)
    if not (rack := host.rack if host else now.fabric.home_of(address)):
        raise InputError(f"{key}: {address} is in no rack's subnet")
    return rack, address
