"""Machines on the host ports of a Plant. Their frames go by the simulated switches' rules."""

import struct
from collections import defaultdict
from ipaddress import ip_address

from hybrid_dcn.dataplane.openflow import ip, packets
from hybrid_dcn.dataplane.openflow import messages as m
from hybrid_dcn.dataplane.openflow.packets import Frame
from hybrid_dcn.simulation.switch import number
from topologies import Port

# Where each field lies in a frame's payload: its start and its size.
ARP_FIELDS = {"arp_op": (6, 2), "arp_sha": (8, 6), "arp_spa": (14, 4)}
ARP_FIELDS |= {"arp_tha": (18, 6), "arp_tpa": (24, 4)}
IPV4_FIELDS = {"ttl": (8, 1), "ip_proto": (9, 1), "ipv4_src": (12, 4), "ipv4_dst": (16, 4)}
IPV4_FIELDS |= {"udp_dst": (22, 2)}
IPV6_FIELDS = {"ip_proto": (6, 1), "ttl": (7, 1), "ipv6_src": (8, 16), "ipv6_dst": (24, 16)}
IPV6_FIELDS |= {"icmpv6_type": (40, 1), "ipv6_nd_target": (48, 16), "ipv6_nd_sll": (66, 6)}
FIELDS = {packets.ARP: ARP_FIELDS, packets.IPV4: IPV4_FIELDS, packets.IPV6: IPV6_FIELDS}


def headers_of(port, frame):
    fields = FIELDS.get(frame.kind, {}).items()
    headers = {name: int.from_bytes(frame.payload[at : at + size]) for name, (at, size) in fields}
    headers |= {"eth_dst": number(frame.destination), "eth_src": number(frame.source)}
    tag = m.VLAN_PRESENT | frame.vlan if frame.vlan else 0
    return headers | {"in_port": port.number, "eth_type": frame.kind, "vlan_vid": tag}


def rewritten(frame, headers):
    payload = bytearray(frame.payload)
    for name, (at, size) in FIELDS.get(frame.kind, {}).items():
        if at + size <= len(payload):
            payload[at : at + size] = headers[name].to_bytes(size)
    macs = (headers[name].to_bytes(6).hex(":") for name in ("eth_dst", "eth_src"))
    return Frame(
        *macs, frame.kind, bytes(payload), headers["vlan_vid"] & 0xFFF or None, frame.priority
    )


class Machine:
    """It answers for its addresses, and keeps whatever else it gets."""

    def __init__(self, site, port, addresses, vlan, mac):
        self.site, self.port, self.vlan, self.mac = site, port, vlan, mac
        self.addresses = list(map(ip_address, addresses))
        self.cache, self.frames = {}, []

    def send(self, to, kind, payload, priority=0):
        self.site.enter(self.port, Frame(to, self.mac, kind, payload, self.vlan, priority))

    def ask(self, wanted, sender=None):
        wanted = ip_address(wanted)
        sender = ip_address(sender) if sender else self.address(wanted.version)
        mac = packets.mac_bytes(self.mac)
        if wanted.version == 4:
            ends = mac + sender.packed + bytes(6) + wanted.packed
            self.send(packets.BROADCAST, packets.ARP, bytes.fromhex("0001080006040001") + ends)
        else:
            body = bytes(4) + wanted.packed + b"\1\1" + mac
            packet = ip.icmp(sender, packets.ALL_NODES, packets.SOLICITATION, 0, body, 255)
            self.send("33:33:ff:00:00:01", packets.IPV6, packet)

    def announce(self, address=None):
        self.ask(address or self.addresses[0], address or self.addresses[0])

    def resolve(self, wanted, sender=None, wait_s=0.1):
        """The MAC that a fresh question is answered with, or None."""
        self.cache.pop(ip_address(wanted), None)
        self.ask(wanted, sender)
        self.site.run(wait_s)
        return self.cache.get(ip_address(wanted))

    def address(self, version):
        return next(address for address in self.addresses if address.version == version)

    def ping(self, address, mac=packets.FABRIC_MAC, ttl=64, priority=0):
        to = ip_address(address)
        kind, at = (8, 8) if to.version == 4 else (128, 7)
        packet = bytearray(ip.icmp(self.address(to.version), to, kind, 0, b"ping"))
        packet[at] = ttl
        self.send(mac, packets.IP_KINDS[to.version], bytes(packet), priority)

    def reaches(self, other, address=None, wait_s=0.1, **options):
        """Whether a packet for `address`, or else for the other's own, gets to the other."""
        other.frames.clear()
        self.ping(address or other.addresses[0], **options)
        self.site.run(wait_s)
        return any(packet.body.endswith(b"ping") for packet in other.packets())

    def packets(self):
        versions = {kind: version for version, kind in packets.IP_KINDS.items()}
        return [
            ip.Packet.parse(f.payload, versions[f.kind]) for f in self.frames if f.kind in versions
        ]

    def icmp_after(self, address, wait_s=0.1, **options):
        """The sender, type and code of each answer to a ping."""
        self.frames.clear()
        self.ping(address, **options)
        self.site.run(wait_s)
        return [(str(packet.source), *packet.body[:2]) for packet in self.packets()]

    def receive(self, frame):
        for_us = frame.destination == self.mac or packets.is_multicast(frame.destination)
        if frame.vlan != self.vlan or not for_us:
            return
        neighbour = packets.read_neighbour(frame)
        if neighbour is None:
            self.frames.append(frame)
            return
        self.cache[neighbour.sender] = neighbour.mac
        if neighbour.wanted in self.addresses:
            answer = packets.answer(frame, neighbour.sender, neighbour.wanted, self.mac)
            self.site.enter(self.port, answer)


class Site:
    def __init__(self, plant):
        self.plant, self.network, self.made = plant, plant.network, 0
        self.machines, self.seen = defaultdict(list), defaultdict(list)  # by port
        self._usual, self.network.to_host = self.network.to_host, self._deliver

    @property
    def hosts(self):
        return self.plant.controller.dataplane.forwarder.hosts

    def place_of(self, address):
        host = self.hosts.known.get(ip_address(address))
        return host and str(host.attachment)

    def add(self, port, *addresses, vlan=None, mac=None, silent=False):
        self.made += 1
        mac = mac or f"02:aa:{struct.pack('!I', self.made).hex(':')}"
        machine = Machine(self, Port.parse(port), addresses, vlan, mac)
        self.machines[machine.port].append(machine)
        for address in () if silent else addresses:
            machine.announce(address)
        self.run(0 if silent else 0.02)
        return machine

    def remove(self, machine):
        self.machines[machine.port].remove(machine)

    def move(self, machine, port):
        self.remove(machine)
        machine.port = Port.parse(port)
        self.machines[machine.port].append(machine)

    def run(self, seconds, until=lambda: False):
        self.plant._pass_events()
        return self.plant.run(seconds, until)

    def enter(self, port, frame):
        """Of several ways through the fabric, it takes the first."""
        switch, split = self.network.switches[port.switch], False
        for share, out, headers in switch.forward(headers_of(port, frame)):
            sent, exit_port = rewritten(frame, headers), Port(port.switch, out)
            if out == m.CONTROLLER:
                self.network.events.append(m.PacketIn(switch.dpid, port.number, sent.pack()))
            elif exit_port not in self.network.paths:
                self._deliver(exit_port, sent)
            elif not split:
                split = share < 1
                self.seen[exit_port].append(sent)
                self.enter(self.network.paths[exit_port], sent)

    def _deliver(self, port, frame):
        self.seen[port].append(frame)
        self._usual(port, frame)
        for machine in self.machines[port]:
            machine.receive(frame)
