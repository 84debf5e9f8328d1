"""An `Update` as BGP messages (RFC 4271, 4760, 7911). ExaBGP's own encoder is too slow for this."""

from __future__ import annotations

import struct
from collections import defaultdict
from collections.abc import Iterator
from functools import lru_cache
from ipaddress import ip_network

from hybrid_dcn.dataplane.bgp.messages import SessionUp, Update

LOCAL_PREFERENCE = 500
BYTES_PER_S_A_WEIGHT = 1 << 17  # a power of two, so that a 32-bit float holds each weight exactly
PREFIXES_A_MESSAGE = 180  # the longest, 21 bytes each, leave room for the rest in 4,096
_AFI = {4: 1, 6: 2}
_UNICAST, _AS_TRANS, _NO_ADVERTISE = 1, 23_456, 0xFFFFFF02
_HEADER = struct.Struct("!16sHBHH")
_COMMON = (
    b"\x40\x01\x01\x00"  # ORIGIN: IGP
    + b"\x40\x02\x00"  # an empty AS_PATH
    + struct.pack("!3sI", b"\x40\x05\x04", LOCAL_PREFERENCE)
    + struct.pack("!3sI", b"\xc0\x08\x04", _NO_ADVERTISE)
)


def encode(update: Update, session: SessionUp) -> bytes:
    """Announcements come first, so that a prefix which changes next hops is never without one."""
    announced: defaultdict[tuple[int, bytes, int], list[bytes]] = defaultdict(list)
    withdrawn: defaultdict[int, list[bytes]] = defaultdict(list)
    for prefix, (path_id, address, weight) in update.announce:
        version, nlri = _nlri(prefix, path_id if session.add_path else None)
        announced[version, address, weight].append(nlri)
    for prefix, path_id in update.withdraw:
        version, nlri = _nlri(prefix, path_id if session.add_path else None)
        withdrawn[version].append(nlri)
    messages = []
    for (version, address, weight), prefixes in announced.items():
        reach = struct.pack("!HBB", _AFI[version], _UNICAST, len(address)) + address + b"\0"
        rest = _COMMON + _link_bandwidth(session.asn, weight)
        messages += [_message(14, reach + part, rest) for part in _parts(prefixes)]
    for version, prefixes in withdrawn.items():
        messages += [_unreach(version, part) for part in _parts(prefixes)]
    if update.end_of_rib:
        messages += [_end_of_rib(version) for version in sorted(session.versions)]
    return b"".join(messages)


@lru_cache(maxsize=1 << 16)
def _nlri(prefix: str, path_id: int | None) -> tuple[int, bytes]:
    network = ip_network(prefix)
    bits = bytes([network.prefixlen]) + network.network_address.packed[: -(-network.prefixlen // 8)]
    return network.version, bits if path_id is None else path_id.to_bytes(4) + bits


def _parts(prefixes: list[bytes]) -> Iterator[bytes]:
    for start in range(0, len(prefixes), PREFIXES_A_MESSAGE):
        yield b"".join(prefixes[start : start + PREFIXES_A_MESSAGE])


def _link_bandwidth(asn: int, weight: int) -> bytes:
    if not weight:
        return b""
    short_as, bytes_per_s = asn if asn < 1 << 16 else _AS_TRANS, weight * BYTES_PER_S_A_WEIGHT
    return struct.pack("!5sHf", b"\xc0\x10\x08\x40\x04", short_as, bytes_per_s)


def _unreach(version: int, prefixes: bytes) -> bytes:
    return _message(15, struct.pack("!HB", _AFI[version], _UNICAST) + prefixes)


def _end_of_rib(version: int) -> bytes:
    return _update(b"") if version == 4 else _unreach(version, b"")


def _message(kind: int, value: bytes, rest: bytes = b"") -> bytes:
    """MP_REACH_NLRI (14) or MP_UNREACH_NLRI (15), which RFC 7606 puts before other attributes."""
    return _update(struct.pack("!BBH", 0x90, kind, len(value)) + value + rest)


def _update(attributes: bytes) -> bytes:
    size = len(attributes)
    return _HEADER.pack(b"\xff" * 16, _HEADER.size + size, 2, 0, size) + attributes
