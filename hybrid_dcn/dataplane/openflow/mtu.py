"""Measures the largest packet that each link carries, with probes from the controller.

OpenFlow does not report a port's MTU. So each direction of a link is tried with the largest size
first, and is bisected over the usual sizes only if that is lost. A link to an Ethernet switch is
measured on the way to and from two other racks, and is credited with the better result.
"""

from __future__ import annotations

import secrets
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from hybrid_dcn.base.clock import Clock
from hybrid_dcn.base.tasks import Task, Until
from hybrid_dcn.dataplane.openflow.labels import FABRIC_MAC, Label
from hybrid_dcn.dataplane.openflow.messages import Action, PacketOut
from hybrid_dcn.dataplane.openflow.packets import NEAREST_BRIDGE, PROBE, Frame
from hybrid_dcn.dataplane.openflow.prober import NONCE_BYTES
from hybrid_dcn.dataplane.openflow.switches import Switches
from hybrid_dcn.domain.wiring import Wire, Wiring, wire
from topologies import Fabric, Port

SIZES = (576, 1280, 1400, 1450, 1492, 1500, 1550, 2000, 4000, 4470, 8000, 8192, 8900, 8950, 9000)
TRIES, TRY_S = 4, 0.15  # fewer would take a full queue for a small MTU
PATHS_AT_ONCE = 1024


@dataclass(eq=False)
class _Path:
    sender: Port
    receiver: Port
    mac: str
    lost: int  # the index of the smallest size that is lost
    carried: int = -1  # and of the largest that arrives

    def next_size(self, sizes: list[int]) -> int:
        if self.lost == len(sizes):
            return self.lost - 1
        usual = (sizes.index(size) for size in (1500, 1550) if size in sizes)
        middle = (self.carried + self.lost) // 2
        return next((n for n in usual if self.carried < n < self.lost), middle)


class MtuProber:
    def __init__(
        self, fabric: Fabric, clock: Clock, switches: Switches, labels: Mapping[str, Label]
    ) -> None:
        self._fabric, self._clock, self._switches, self._labels = fabric, clock, switches, labels
        most = fabric.mtu or SIZES[-1]
        self._sizes = [*(size for size in SIZES if size < most), most]
        self._awaited: dict[bytes, Port] = {}  # where each probe should arrive

    def on_frame(self, port: Port, frame: Frame) -> None:
        if self._awaited.get(nonce := frame.payload[:NONCE_BYTES]) == port:
            del self._awaited[nonce]

    def measure(self, circuits: Wiring) -> Task[dict[Wire, int]]:
        """Of these circuits and the fixed links. One that carries no probe at all is left out."""
        wires = [*(wire(link.a, link.b) for link in self._fabric.links), *sorted(circuits)]
        paths = list(self._paths(wires))
        for start in range(0, len(paths), PATHS_AT_ONCE):
            some = paths[start : start + PATHS_AT_ONCE]
            while some := [path for path in some if path.lost - path.carried > 1]:
                yield from self._try(some)
        out: dict[Port, int] = {}
        back: dict[Port, int] = {}
        for path in paths:
            out[path.sender] = max(out.get(path.sender, -1), path.carried)
            back[path.receiver] = max(back.get(path.receiver, -1), path.carried)
        both = {port: min(carried, back[port]) for port, carried in out.items()}
        found = {ends: max(both.get(port, -1) for port in ends) for ends in wires}
        return {ends: self._sizes[carried] for ends, carried in found.items() if carried >= 0}

    def _paths(self, wires: list[Wire]) -> Iterator[_Path]:
        on_core: defaultdict[str, list[Port]] = defaultdict(list)
        for near, far in (way for ends in wires for way in (ends, ends[::-1])):
            if self._is_usable(near) and self._is_usable(far):
                yield _Path(near, far, NEAREST_BRIDGE, len(self._sizes))
            elif self._is_usable(near) and not self._fabric.nodes[far.switch].managed:
                on_core[far.switch] += [near] * (near.switch in self._labels)
        for ports in on_core.values():
            for nth, near in enumerate(ports):
                for far in {ports[nth - 1], ports[(nth + 1) % len(ports)]} - {near}:
                    yield _Path(near, far, self._labels[far.switch].fixed_mac, len(self._sizes))

    def _is_usable(self, port: Port) -> bool:
        return self._switches.is_up(port) and self._switches.online[port.switch].greeted

    def _try(self, paths: list[_Path]) -> Task[None]:
        """With a tag, if hosts use any, since the links must then carry four bytes more."""
        vlan = min(self._fabric.vlans, default=None)
        tried = {secrets.token_bytes(NONCE_BYTES): (p, p.next_size(self._sizes)) for p in paths}
        self._awaited |= {nonce: path.receiver for nonce, (path, _) in tried.items()}
        for _ in range(TRIES):
            names = set()
            for nonce, (path, size) in tried.items():
                if nonce in self._awaited and self._is_usable(path.sender):
                    payload = nonce.ljust(self._sizes[size], b"\0")
                    frame = Frame(path.mac, FABRIC_MAC, PROBE, payload, vlan).pack()
                    out = Action("output", path.sender.number)
                    self._switches.send(path.sender.switch, [PacketOut(frame, (out,))])
                    names.add(path.sender.switch)
            yield from self._switches.ask(sorted(names), "barrier")
            yield Until(lambda: self._awaited.keys().isdisjoint(tried), self._clock.now + TRY_S)
        for nonce, (path, size) in tried.items():
            if self._awaited.pop(nonce, None):
                path.lost = size
            else:
                path.carried = size
