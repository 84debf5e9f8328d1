"""What sFlow tells of a BGP fabric beside the matrix: each link's load, and each pair's flows."""

from __future__ import annotations

import zlib
from collections import Counter

from hybrid_dcn.domain.demand import BUCKETS
from hybrid_dcn.domain.routers import Routers
from hybrid_dcn.telemetry.sflow import Packet
from topologies import Fabric, Port

MAX_BUCKETS = 200_000  # between two reads; flows beyond it go unreported


class UplinkTraffic:
    def __init__(self, fabric: Fabric) -> None:
        self._uplinks = list(Routers(fabric).uplinks.values())
        self._far = {k.a: k.b for k in fabric.links} | {k.b: k.a for k in fabric.links}
        self._racks = set(fabric.racks)
        self._port_bytes: Counter[Port] = Counter()
        self._bucket_bytes: Counter[tuple[int, int, int]] = Counter()
        self._unknown: dict[int, int] = {}

    def count_ports(self, rack: int, packet: Packet, weight: int) -> None:
        """Spines send no samples, so what one sends down is counted where it arrives."""
        size, uplinks = weight * packet.frame_bytes * packet.sampling_rate, self._uplinks[rack]
        if out := uplinks.get(packet.output):
            self._port_bytes[out] += size
        arrival = uplinks.get(packet.ifindex)
        if arrival and (sender := self._far.get(arrival)) and sender.switch not in self._racks:
            self._port_bytes[sender] += size

    def count_flow(self, rack: int, far_rack: int, packet: Packet, size: int) -> None:
        """For a packet that a host of `rack` sent to another rack."""
        if packet.output and packet.output not in self._uplinks[rack]:
            self._unknown[rack] = packet.output
        if len(self._bucket_bytes) < MAX_BUCKETS:
            bucket = zlib.crc32(packet.source + packet.destination + packet.ports) % BUCKETS
            self._bucket_bytes[rack, far_rack, bucket] += size

    def take(self) -> tuple[dict[Port, int], dict[tuple[int, int, int], int], dict[int, int]]:
        """The bytes by port and by flow bucket, and any unknown output ifIndex of each rack."""
        buckets, self._bucket_bytes = self._bucket_bytes, Counter()
        return dict(self._port_bytes), dict(buckets), self._unknown.copy()
