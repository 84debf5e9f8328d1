"""IPv4 and IPv6 packets, as far as a router reads and writes them (RFC 1812 and RFC 4443)."""

from __future__ import annotations

import struct
from ipaddress import IPv4Address, IPv6Address
from typing import NamedTuple

from hybrid_dcn.domain.host import Address

ICMP, UDP, ICMPV6 = 1, 17, 58
FIRST_TTL = 64
_IPV4 = struct.Struct("!BBHHHBBH4s4s")
_IPV6 = struct.Struct("!IHBB16s16s")
_ECHO = {4: (8, 0), 6: (128, 129)}  # the request's type and the reply's
_ICMP_ERRORS = {3, 4, 5, 11, 12}
_QUOTED_BYTES = {4: 576 - 28, 6: 1280 - 48}  # so that an error fits every link

Error = dict[int, tuple[int, int]]  # by IP version: the ICMP type and code
EXPIRED: Error = {4: (11, 0), 6: (3, 0)}
NO_ROUTE: Error = {4: (3, 0), 6: (1, 0)}
NO_HOST: Error = {4: (3, 1), 6: (1, 3)}
NO_PORT: Error = {4: (3, 3), 6: (1, 4)}
PROHIBITED: Error = {4: (3, 13), 6: (1, 1)}


class Packet(NamedTuple):
    source: Address
    destination: Address
    ttl: int
    protocol: int | None  # None for a fragment other than the first
    body: bytes
    whole: bytes  # without the frame's padding

    @classmethod
    def parse(cls, data: bytes, version: int) -> Packet:
        """Raises struct.error when its header is cut short."""
        if version == 6:
            _, length, protocol, ttl, source, destination = _IPV6.unpack_from(data)
            whole = data[: 40 + length]
            return cls(
                IPv6Address(source), IPv6Address(destination), ttl, protocol, whole[40:], whole
            )
        size, _, length, _, fragment, ttl, protocol, _, source, destination = _IPV4.unpack_from(
            data
        )
        whole, protocol = data[: max(length, 20)], None if fragment & 0x1FFF else protocol
        body = whole[4 * (size & 15) :]
        return cls(IPv4Address(source), IPv4Address(destination), ttl, protocol, body, whole)

    def one_hop_on(self) -> bytes:
        """With its TTL lowered."""
        data = bytearray(self.whole)
        if self.source.version == 6:
            data[7] -= 1
        else:
            data[8], data[10:12] = data[8] - 1, bytes(2)
            data[10:12] = _checksum(bytes(data[: 4 * (data[0] & 15)]))
        return bytes(data)

    def echo_reply(self) -> bytes | None:
        """If this is a whole echo request."""
        request, reply = _ECHO[self.source.version]
        fragment = self.source.version == 4 and self.whole[6] & 0x20
        if self._icmp_type() != request or fragment:
            return None
        return icmp(self.destination, self.source, reply, 0, self.body[4:])

    def error(self, error: Error, sender: Address) -> bytes | None:
        """None where one is forbidden: about another error, a later fragment, or no single host."""
        version, kind = self.source.version, self._icmp_type()
        is_error = kind is not None and (kind in _ICMP_ERRORS if version == 4 else kind < 128)
        ends = self.source, self.destination
        if (
            is_error
            or self.protocol is None
            or any(a.is_multicast or a.is_unspecified for a in ends)
        ):
            return None
        quoted = bytes(4) + self.whole[: _QUOTED_BYTES[version]]
        return icmp(sender, self.source, *error[version], quoted)

    def _icmp_type(self) -> int | None:
        return self.body[0] if self.protocol in (ICMP, ICMPV6) and self.body else None


def icmp(
    source: Address, destination: Address, kind: int, code: int, body: bytes, ttl: int = FIRST_TTL
) -> bytes:
    """`body` is what follows the checksum."""
    head, length = bytes([kind, code]), 4 + len(body)
    if source.version == 4:
        return _ipv4(source, destination, ICMP, head + _checksum(head + body) + body)
    pseudo_header = source.packed + destination.packed + struct.pack("!II", length, ICMPV6)
    header = _IPV6.pack(6 << 28, length, ICMPV6, ttl, source.packed, destination.packed)
    return header + head + _checksum(pseudo_header + head + body) + body


def udp(source: Address, destination: Address, ports: tuple[int, int], body: bytes) -> bytes:
    """Over IPv4, where its checksum may be left out."""
    return _ipv4(source, destination, UDP, struct.pack("!4H", *ports, 8 + len(body), 0) + body)


def _ipv4(source: Address, destination: Address, protocol: int, body: bytes) -> bytes:
    fields = 0x45, 0, 20 + len(body), 0, 0, FIRST_TTL, protocol, 0
    header = _IPV4.pack(*fields, source.packed, destination.packed)
    return header[:10] + _checksum(header) + header[12:] + body


def _checksum(data: bytes) -> bytes:
    """A one's complement sum of 16-bit words is the remainder on division by 0xFFFF."""
    total = int.from_bytes(data + bytes(len(data) % 2))
    return (-total % 0xFFFF if total else 0xFFFF).to_bytes(2)
