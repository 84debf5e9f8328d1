"""Keeps a host that floods its port from reaching the controller, or swamping its rack."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from hybrid_dcn.dataplane.openflow import ip, packets
from hybrid_dcn.dataplane.openflow.messages import COOKIE_TAG_ANSWER, Match, PutMeter, Rule
from topologies import Rack

# Higher serves more VMs behind one port, and lets one port take more of the controller's time.
PUNTS_PER_S = 200
ROUTER_PUNTS_PER_S = 400  # from all of a rack's hosts together, and as many from other racks
LAST_METER = 0x7877  # ours count down from here, or from the switch's last, clear of other apps'
MUTED = 20_900
MUTED_S = 10


class Meters(NamedTuple):
    """The ids of one switch's meters. A switch with too few gets none, which is id 0."""

    rack: Rack
    highest: int  # the highest id that the switch takes

    def punts(self, port: int) -> int:
        """For a port's ARP, neighbour discovery and DHCP."""
        return self._id(2 + 2 * self.rack.host_ports.index(port))

    def broadcasts(self, port: int) -> int:
        return self._id(3 + 2 * self.rack.host_ports.index(port))

    @property
    def to_router(self) -> int:
        return self._id(0)

    @property
    def arrivals(self) -> int:
        return self._id(1)

    def messages(self) -> Iterator[PutMeter]:
        if not self.to_router:
            return
        for meter in (self.to_router, self.arrivals):
            yield PutMeter(meter, ROUTER_PUNTS_PER_S, ROUTER_PUNTS_PER_S)
        for port in self.rack.host_ports:
            yield PutMeter(self.punts(port), PUNTS_PER_S, PUNTS_PER_S)
            yield PutMeter(self.broadcasts(port), *[self.rack.broadcasts_per_s] * 2)

    def _id(self, nth: int) -> int:
        return self.highest - nth if self.highest >= 2 + 2 * len(self.rack.host_ports) else 0


def muting(port: int, frame: packets.Frame) -> Rule:
    """In place of a meter: drop this kind of frame from this port for a while."""
    match: Match = ("eth_type", frame.kind), ("eth_dst", frame.destination)
    if frame.kind in (packets.ARP, packets.RARP):
        match = match[:1]
    elif kind := packets.discovery_kind(frame):
        match = packets.discovery_match(kind)
    elif not packets.is_multicast(frame.destination):  # only what is for this one address
        version = 4 if frame.kind == packets.IPV4 else 6
        destination = ip.Packet.parse(frame.payload, version).destination
        match = ("eth_type", packets.IP_KINDS[version]), (f"ipv{version}_dst", str(destination))
    match = (("in_port", port), *match)
    return Rule(0, MUTED, match, tag=COOKIE_TAG_ANSWER, optional=True, hard_s=MUTED_S)
