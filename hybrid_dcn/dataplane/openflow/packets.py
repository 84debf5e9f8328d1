"""The few frames that the controller reads and writes: ARP, neighbour discovery and probes."""

from __future__ import annotations

import struct
from ipaddress import IPv4Address, IPv6Address
from typing import NamedTuple

from hybrid_dcn.dataplane.openflow.labels import FABRIC_MAC
from hybrid_dcn.domain.host import Address

IPV4, ARP, RARP, VLAN, IPV6 = 0x0800, 0x0806, 0x8035, 0x8100, 0x86DD
PROBE = 0x88B5  # IEEE 802's first local experimental type
ICMPV6, SOLICITATION, ADVERTISEMENT = 58, 135, 136
BROADCAST = "ff:ff:ff:ff:ff:ff"
NEAREST_BRIDGE = "01:80:c2:00:00:0e"  # no Ethernet switch passes this on
_ARP = struct.Struct("!HHBBH6s4s6s4s")
_IPV6 = struct.Struct("!IHBB16s16s")
_LINK_LOCAL = IPv6Address("fe80::c78:ff:fe00:1")  # FABRIC_MAC's


class Frame(NamedTuple):
    destination: str
    source: str
    kind: int
    payload: bytes
    vlan: int | None = None

    @classmethod
    def parse(cls, data: bytes) -> Frame:
        """Raises struct.error when it is cut short."""
        destination, source, kind = struct.unpack_from("!6s6sH", data)
        if kind != VLAN:
            return cls(destination.hex(":"), source.hex(":"), kind, data[14:])
        tag, kind = struct.unpack_from("!HH", data, 14)
        return cls(destination.hex(":"), source.hex(":"), kind, data[18:], tag & 0xFFF or None)

    def pack(self) -> bytes:
        tag = struct.pack("!HH", VLAN, self.vlan) if self.vlan else b""
        header = _mac(self.destination) + _mac(self.source) + tag + self.kind.to_bytes(2)
        return (header + self.payload).ljust(60, b"\0")


class Neighbour(NamedTuple):
    """An ARP or neighbour discovery message."""

    sender: Address
    wanted: Address | None  # what it asks for, if it is a question


def read_neighbour(frame: Frame) -> Neighbour | None:
    """Raises struct.error when it is cut short."""
    if frame.kind == ARP:
        _, protocol, _, _, operation, _, sender, _, target = _ARP.unpack_from(frame.payload)
        asks = IPv4Address(target) if operation == 1 else None
        return Neighbour(IPv4Address(sender), asks) if protocol == IPV4 else None
    if frame.kind == IPV6:
        _, _, following, hops, source, _ = _IPV6.unpack_from(frame.payload)
        kind = frame.payload[40:41]
        if (following, hops) == (ICMPV6, 255) and kind and kind[0] in (SOLICITATION, ADVERTISEMENT):
            about = IPv6Address(struct.unpack_from("16s", frame.payload, 48)[0])
            if kind[0] == SOLICITATION:
                return Neighbour(IPv6Address(source), about)
            return Neighbour(about, None)
    return None


def discovery_match(kind: int) -> tuple[tuple[str, int], ...]:
    return ("eth_type", IPV6), ("ip_proto", ICMPV6), ("icmpv6_type", kind)


def ip_destination(frame: Frame) -> Address | None:
    if frame.kind == IPV4:
        return IPv4Address(struct.unpack_from("4s", frame.payload, 16)[0])
    if frame.kind == IPV6:
        return IPv6Address(struct.unpack_from("16s", frame.payload, 24)[0])
    return None


def answer(question: Frame, asker: Address, wanted: Address) -> Frame:
    """Tell the asker that `wanted` is at the fabric's MAC."""
    if wanted.version == 4:
        kind, payload = ARP, _arp(2, wanted, question.source, asker)
    else:
        router_solicited_override = 0xE0000000
        option = b"\2\1" + _mac(FABRIC_MAC)
        body = router_solicited_override.to_bytes(4) + wanted.packed + option
        kind, payload = IPV6, _icmpv6(wanted, asker, ADVERTISEMENT, body)
    return Frame(question.source, FABRIC_MAC, kind, payload, question.vlan)


def question(wanted: Address, vlan: int | None) -> Frame:
    """Ask who has `wanted`, from no address, so that nobody's cache is changed."""
    if wanted.version == 4:
        payload = _arp(1, IPv4Address(0), "00:00:00:00:00:00", wanted)
        return Frame(BROADCAST, FABRIC_MAC, ARP, payload, vlan)
    tail = wanted.packed[-3:]
    group = IPv6Address(IPv6Address("ff02::1:ff00:0").packed[:-3] + tail)
    body = bytes(4) + wanted.packed + b"\1\1" + _mac(FABRIC_MAC)
    payload = _icmpv6(_LINK_LOCAL, group, SOLICITATION, body)
    return Frame(f"33:33:ff:{tail.hex(':')}", FABRIC_MAC, IPV6, payload, vlan)


def _mac(text: str) -> bytes:
    return bytes.fromhex(text.replace(":", ""))


def _arp(operation: int, sender: Address, target_mac: str, target: Address) -> bytes:
    ends = _mac(FABRIC_MAC), sender.packed, _mac(target_mac), target.packed
    return _ARP.pack(1, IPV4, 6, 4, operation, *ends)


def _icmpv6(source: Address, destination: Address, kind: int, body: bytes) -> bytes:
    length = 4 + len(body)
    covered = source.packed + destination.packed + struct.pack("!IIH", length, ICMPV6, kind << 8)
    checksum = -int.from_bytes(covered + body) % 0xFFFF  # a one's complement sum, in one step
    header = _IPV6.pack(6 << 28, length, ICMPV6, 255, source.packed, destination.packed)
    return header + struct.pack("!BBH", kind, 0, checksum) + body
