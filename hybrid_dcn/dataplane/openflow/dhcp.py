"""A DHCP relay agent for IPv4 (RFC 1542, section 4)."""

from __future__ import annotations

import struct
from collections.abc import Iterator
from ipaddress import IPv4Address

from hybrid_dcn.dataplane.openflow import ip, packets
from hybrid_dcn.dataplane.openflow.host_table import HostTable
from hybrid_dcn.dataplane.openflow.labels import FABRIC_MAC
from hybrid_dcn.dataplane.openflow.packets import Frame
from topologies import Fabric, Port

SERVER_PORT, CLIENT_PORT = 67, 68
MOST_HOPS = 16
MOST_CLIENTS = 4096  # whose requests are awaiting a reply
_REQUEST, _REPLY = 1, 2
_BROADCAST_FLAG = 0x8000
# The operation, hops, transaction, flags, offered address, relay's address, and client's MAC.
_MESSAGE = struct.Struct("!B2xB4s2xH4x4s4x4s6s")


def message_of(packet: ip.Packet) -> bytes | None:
    """What it holds, if it is for a DHCP server or relay."""
    is_udp = packet.source.version == 4 and packet.protocol == ip.UDP
    return packet.body[8:] if is_udp and packet.body[2:4] == SERVER_PORT.to_bytes(2) else None


class Relay:
    def __init__(self, fabric: Fabric, table: HostTable) -> None:
        self._fabric, self._table = fabric, table
        self._clients: dict[bytes, tuple[Port, int | None]] = {}  # by transaction and MAC

    def requests(self, port: Port, vlan: int | None, message: bytes) -> Iterator[bytes]:
        """An IP packet for each server that cannot have heard the client's broadcast."""
        operation, hops, transaction, _, _, relay, mac = _MESSAGE.unpack_from(message)
        # The server picks its pool by our address, so a subnet of this very VLAN comes first.
        subnets = sorted(self._fabric.subnets[port.switch], key=lambda each: each.vlan is None)
        routers = (each.router for each in subnets if each.serves(vlan))
        router = next((address for address in routers if isinstance(address, IPv4Address)), None)
        if operation != _REQUEST or hops >= MOST_HOPS or any(relay) or not router:
            return
        self._clients[transaction + mac] = port, vlan
        if len(self._clients) > MOST_CLIENTS:
            del self._clients[next(iter(self._clients))]
        relayed = message[:3] + bytes([hops + 1]) + message[4:24] + router.packed + message[28:]
        for server in self._fabric.dhcp_servers:
            host = self._table.known.get(server)
            if not host or host.segment != (port.switch, vlan):
                yield ip.udp(router, server, (SERVER_PORT, SERVER_PORT), relayed)

    def reply(self, message: bytes) -> tuple[Port, Frame] | None:
        """A server's reply, as its client should get it."""
        operation, _, transaction, flags, offered, relay, mac = _MESSAGE.unpack_from(message)
        if operation != _REPLY or transaction + mac not in self._clients:
            return None
        port, vlan = self._clients[transaction + mac]
        to, to_mac = IPv4Address(offered), mac.hex(":")
        if flags & _BROADCAST_FLAG or to.is_unspecified:
            to, to_mac = IPv4Address("255.255.255.255"), packets.BROADCAST
        packet = ip.udp(IPv4Address(relay), to, (SERVER_PORT, CLIENT_PORT), message)
        return port, Frame(to_mac, FABRIC_MAC, packets.IPV4, packet, vlan)
