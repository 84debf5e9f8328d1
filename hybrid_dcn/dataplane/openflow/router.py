"""The router's slow path: the IP packets that the switches hand to the controller.

It delivers those whose host has yet to be found, answers those for the fabric's own addresses,
says in ICMP why the others went no further, and advertises each rack's IPv6 prefixes.
"""

from __future__ import annotations

import struct
from collections import defaultdict
from collections.abc import Callable
from ipaddress import IPv4Address, ip_network

from hybrid_dcn.base.clock import Clock
from hybrid_dcn.base.timers import TokenBucket
from hybrid_dcn.dataplane.openflow import dhcp, ip, packets
from hybrid_dcn.dataplane.openflow.host_table import HostTable
from hybrid_dcn.dataplane.openflow.labels import FABRIC_MAC
from hybrid_dcn.dataplane.openflow.neighbours import Neighbours
from hybrid_dcn.dataplane.openflow.packets import Frame
from hybrid_dcn.domain.host import Address, Host
from topologies import Fabric, Port
from topologies.addressing import Route

ERRORS_PER_S = 100  # from each switch
NO_ADDRESS = IPv4Address("192.0.0.8")  # the sender of a spine's errors (RFC 7600)
ROUTER_LIFETIME_S = 9000  # RFC 4861's longest, so that routes outlast an absent controller
PREFIX_LIFETIMES_S = 30 * 86_400, 7 * 86_400  # valid and preferred: RFC 4861's defaults
PREFIXES_A_PACKET = 32
_LOW_PREFERENCE = 0x18  # so that a real router in the rack wins (RFC 4191)


class Router:
    def __init__(
        self, fabric: Fabric, clock: Clock, table: HostTable, neighbours: Neighbours
    ) -> None:
        self._fabric, self._table, self._neighbours = fabric, table, neighbours
        self._relay = dhcp.Relay(fabric, table)
        self._routes = {route.to: route for route in fabric.all_routes}
        self._lengths = sorted({to.prefixlen for to in self._routes}, reverse=True)
        self._errors: defaultdict[str, TokenBucket] = defaultdict(
            lambda: TokenBucket(clock, ERRORS_PER_S, ERRORS_PER_S)
        )

    def is_own(self, address: Address) -> bool:
        subnet = self._fabric.subnet_of(address)
        return address == (subnet.router if subnet else packets.LINK_LOCAL)

    def on_packet(self, port: Port, frame: Frame, from_host: bool) -> None:
        packet = ip.Packet.parse(frame.payload, 4 if frame.kind == packets.IPV4 else 6)

        def reply(data: bytes) -> None:
            if from_host:
                back = Frame(frame.source, FABRIC_MAC, frame.kind, data, frame.vlan, frame.priority)
                self._neighbours.send(port.switch, back, [port.number])
            else:
                self._originate(data, packet.source.version, frame.vlan)

        def refuse(error: ip.Error) -> None:
            own = error is ip.NO_PORT
            sender = packet.destination if own else self._address_of(port.switch, packet.source)
            data = packet.error(error, sender) if sender else None
            if data and self._errors[port.switch].take():
                reply(data)

        if packets.is_multicast(frame.destination):
            if from_host and (message := dhcp.message_of(packet)):
                for request in self._relay.requests(port, frame.vlan, message):
                    self._originate(request, 4, frame.vlan)
        elif packet.ttl <= 1 and not self._ends_here(port.switch, packet.destination):
            refuse(ip.EXPIRED)
        elif self.is_own(packet.destination):
            self._receive(packet, reply, refuse)
        elif frame.destination == FABRIC_MAC or not from_host:
            self._route(frame._replace(payload=packet.one_hop_on()), packet, refuse)

    def advertise(self, rack: str, vlan: int | None, port: int | None = None) -> None:
        subnets = self._fabric.subnets[rack] if self._fabric.racks[rack].advertise else ()
        prefixes = [s.subnet for s in subnets if s.subnet.version == 6 and s.serves(vlan)]
        for start in range(0, len(prefixes), PREFIXES_A_PACKET):
            body = struct.pack("!BBH8x", ip.FIRST_TTL, _LOW_PREFERENCE, ROUTER_LIFETIME_S)
            body += b"\1\1" + packets.mac_bytes(FABRIC_MAC)
            for prefix in prefixes[start : start + PREFIXES_A_PACKET]:
                flags = 0x80 | 0x40 * (prefix.prefixlen == 64)  # on the link; SLAAC needs a /64
                body += struct.pack("!4BII4x", 3, 4, prefix.prefixlen, flags, *PREFIX_LIFETIMES_S)
                body += prefix.network_address.packed
            ends = packets.LINK_LOCAL, packets.ALL_NODES
            data = ip.icmp(*ends, packets.ROUTER_ADVERTISEMENT, 0, body, packets.ON_LINK)
            frame = Frame(packets.ALL_NODES_MAC, FABRIC_MAC, packets.IPV6, data, vlan)
            self._neighbours.send(rack, frame, [port] if port else None)

    def _ends_here(self, switch: str, address: Address) -> bool:
        return self.is_own(address) and self._fabric.home_of(address) in (switch, None)

    def _address_of(self, switch: str, towards: Address) -> Address | None:
        """The address that stands for this switch; the one in `towards`'s subnet, if any."""
        subnets = sorted(
            self._fabric.subnets.get(switch, ()), key=lambda s: towards not in s.subnet
        )
        own = (s.router for s in subnets if s.router and s.router.version == towards.version)
        return next(own, NO_ADDRESS if towards.version == 4 else None)

    def _receive(
        self, packet: ip.Packet, reply: Callable[[bytes], None], refuse: Callable[[ip.Error], None]
    ) -> None:
        if echo := packet.echo_reply():
            reply(echo)
        elif message := dhcp.message_of(packet):
            if passed_on := self._relay.reply(message):
                port, frame = passed_on
                self._neighbours.send(port.switch, frame, [port.number])
        elif packet.protocol not in (ip.ICMP, ip.ICMPV6):
            refuse(ip.NO_PORT)

    def _originate(self, data: bytes, version: int, vlan: int | None) -> None:
        frame = Frame(FABRIC_MAC, FABRIC_MAC, packets.IP_KINDS[version], data, vlan)
        self._route(frame, ip.Packet.parse(data, version), lambda _: None)

    def _route(self, frame: Frame, packet: ip.Packet, refuse: Callable[[ip.Error], None]) -> None:
        def deliver(host: Host | None) -> None:
            if host is None:
                refuse(ip.NO_HOST)
            elif not self._table.can_reach(frame.vlan, host):
                refuse(ip.PROHIBITED)
            else:
                sent = frame._replace(destination=host.mac, source=FABRIC_MAC, vlan=host.vlan)
                self._neighbours.send(host.rack, sent, [host.port])

        address = packet.destination
        if not self._fabric.home_of(address):
            route = self._route_to(address)
            if route is None:
                refuse(ip.NO_ROUTE)
                return
            hops = self._table.next_hops(route, frame.vlan)
            address = hops[0].address if hops else route.via[0]
        if host := self._table.known.get(address):
            deliver(host)
        elif not self.is_own(address):
            self._neighbours.find(address, packet.source, deliver)

    def _route_to(self, address: Address) -> Route | None:
        lengths = (n for n in self._lengths if n <= address.max_prefixlen)
        prefixes = (ip_network((address, length), strict=False) for length in lengths)
        return next((self._routes[to] for to in prefixes if to in self._routes), None)
