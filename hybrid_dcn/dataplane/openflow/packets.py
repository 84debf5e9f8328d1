"""Ethernet frames, ARP and neighbour discovery. Reading one cut short raises struct.error."""

from __future__ import annotations

import struct
from ipaddress import IPv4Address, IPv6Address
from typing import NamedTuple

from hybrid_dcn.dataplane.openflow import ip
from hybrid_dcn.dataplane.openflow.labels import FABRIC_MAC
from hybrid_dcn.domain.host import Address

IPV4, ARP, RARP, VLAN, IPV6 = 0x0800, 0x0806, 0x8035, 0x8100, 0x86DD
IP_KINDS = {4: IPV4, 6: IPV6}
PROBE = 0x88B5  # IEEE 802's first local experimental type
ROUTER_SOLICITATION, ROUTER_ADVERTISEMENT, SOLICITATION, ADVERTISEMENT = 133, 134, 135, 136
BROADCAST = "ff:ff:ff:ff:ff:ff"
NEAREST_BRIDGE = "01:80:c2:00:00:0e"  # no Ethernet switch passes this on
LINK_LOCAL = IPv6Address("fe80::c78:ff:fe00:1")  # FABRIC_MAC's
ALL_NODES, ALL_NODES_MAC = IPv6Address("ff02::1"), "33:33:00:00:00:01"
ON_LINK = 255  # the hop limit that shows that no router has passed a packet on
_ARP = struct.Struct("!HHBBH6s4s6s4s")
_NO_MAC = "00:00:00:00:00:00"


class Frame(NamedTuple):
    destination: str
    source: str
    kind: int
    payload: bytes
    vlan: int | None = None
    priority: int = 0  # of the VLAN tag

    @classmethod
    def parse(cls, data: bytes) -> Frame:
        destination, source, kind = struct.unpack_from("!6s6sH", data)
        macs = destination.hex(":"), source.hex(":")
        if kind != VLAN:
            return cls(*macs, kind, data[14:])
        tag, kind = struct.unpack_from("!HH", data, 14)
        return cls(*macs, kind, data[18:], tag & 0xFFF or None, tag >> 13)

    def pack(self) -> bytes:
        tag = struct.pack("!HH", VLAN, self.priority << 13 | self.vlan) if self.vlan else b""
        header = mac_bytes(self.destination) + mac_bytes(self.source) + tag + self.kind.to_bytes(2)
        return (header + self.payload).ljust(60, b"\0")


class Neighbour(NamedTuple):
    """An ARP or neighbour discovery message: `sender` is at `mac`."""

    sender: Address  # unspecified when a host checks whether `wanted` is free
    mac: str
    wanted: Address | None  # what it asks for, if it is a question


def read_neighbour(frame: Frame) -> Neighbour | None:
    if frame.kind == ARP:
        _, protocol, _, _, operation, mac, sender, _, target = _ARP.unpack_from(frame.payload)
        asks = IPv4Address(target) if operation == 1 else None
        return Neighbour(IPv4Address(sender), mac.hex(":"), asks) if protocol == IPV4 else None
    kind = discovery_kind(frame)
    if kind not in (SOLICITATION, ADVERTISEMENT):
        return None
    source, about = map(IPv6Address, struct.unpack_from("8x16s24x16s", frame.payload))
    option = frame.payload[64:72]
    says_mac = len(option) == 8 and option[:2] in (b"\1\1", b"\2\1")
    mac = option[2:].hex(":") if says_mac else frame.source
    return Neighbour(source, mac, about) if kind == SOLICITATION else Neighbour(about, mac, None)


def discovery_kind(frame: Frame) -> int | None:
    """The ICMPv6 type of a packet that may be neighbour or router discovery."""
    on_link = frame.kind == IPV6 and frame.payload[6:8] == bytes([ip.ICMPV6, ON_LINK])
    return frame.payload[40] if on_link and len(frame.payload) > 40 else None


def discovery_match(kind: int) -> tuple[tuple[str, int], ...]:
    return ("eth_type", IPV6), ("ip_proto", ip.ICMPV6), ("icmpv6_type", kind)


def answer(question: Frame, asker: Address, wanted: Address, mac: str = FABRIC_MAC) -> Frame:
    """Tell the asker that `wanted` is at `mac`."""
    if wanted.version == 4:
        payload = _arp(2, mac, wanted, question.source, asker)
        return Frame(question.source, mac, ARP, payload, question.vlan)
    if asker.is_unspecified:
        return announcement(wanted, mac, question.vlan)
    payload = _advertisement(wanted, mac, asker, solicited=True)
    return Frame(question.source, mac, IPV6, payload, question.vlan)


def announcement(address: Address, mac: str, vlan: int | None) -> Frame:
    """Correct the cache of any host that has an entry for `address`."""
    if address.version == 4:
        return Frame(BROADCAST, FABRIC_MAC, ARP, _arp(2, mac, address, mac, address), vlan)
    payload = _advertisement(address, mac, ALL_NODES, solicited=False)
    return Frame(ALL_NODES_MAC, FABRIC_MAC, IPV6, payload, vlan)


def question(wanted: Address, vlan: int | None, router: Address | None, mac: str | None) -> Frame:
    """Ask the host at `mac`, or else every host, who has `wanted`.

    ARP is sent in the name of the subnet's `router`. Sent from no address, it would look like a
    rival to a host that is checking whether `wanted` is free (RFC 5227).
    """
    if wanted.version == 4:
        payload = _arp(1, FABRIC_MAC, router or IPv4Address(0), _NO_MAC, wanted)
        return Frame(mac or BROADCAST, FABRIC_MAC, ARP, payload, vlan)
    tail = wanted.packed[-3:]
    group = IPv6Address(IPv6Address("ff02::1:ff00:0").packed[:-3] + tail)
    body = bytes(4) + wanted.packed + b"\1\1" + mac_bytes(FABRIC_MAC)
    packet = ip.icmp(LINK_LOCAL, wanted if mac else group, SOLICITATION, 0, body, ON_LINK)
    return Frame(mac or f"33:33:ff:{tail.hex(':')}", FABRIC_MAC, IPV6, packet, vlan)


def mac_bytes(text: str) -> bytes:
    return bytes.fromhex(text.replace(":", ""))


def is_multicast(mac: str) -> bool:
    return bool(int(mac[:2], 16) & 1)


def _arp(operation: int, mac: str, sender: Address, target_mac: str, target: Address) -> bytes:
    ends = mac_bytes(mac), sender.packed, mac_bytes(target_mac), target.packed
    return _ARP.pack(1, IPV4, 6, 4, operation, *ends)


def _advertisement(address: Address, mac: str, to: Address, solicited: bool) -> bytes:
    """Always with the router flag: without it, hosts would drop their routes through `address`."""
    flags = 0xA0 | 0x40 * solicited
    body = bytes([flags, 0, 0, 0]) + address.packed + b"\2\1" + mac_bytes(mac)
    return ip.icmp(address, to, ADVERTISEMENT, 0, body, ON_LINK)
