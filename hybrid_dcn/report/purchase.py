"""How many optical ports each rack needs, and what each way of adding them costs."""

from __future__ import annotations

import math
from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from hybrid_dcn.base.errors import InputError
from hybrid_dcn.domain.network import GBIT_PER_BYTE, Network
from hybrid_dcn.report.entrants import moving_entrant, with_ports
from hybrid_dcn.report.findings import Findings, Progress, fixed_for, run_with
from hybrid_dcn.report.trace import Run

ENOUGH = 0.8  # the busiest link's mean load that we size for; less buys more room, and more ports
AS_GOOD = 1.05  # where no number of ports is enough, fewer are preferred within this of the best
# Ports are left off quiet racks only if at most this share remains. A rack or two that happen to be
# quiet in one trace are no reason to cable them differently.
WORTH_TRIMMING = 0.75
MOST_PORTS = 64
LARGE_RACKS = 48  # above this a replay takes so long that only one other size is tried


class Costs(NamedTuple):
    """Of one of each part, in money or in watts."""

    optical_port: float
    transceiver: float
    spine_port: float

    @classmethod
    def parse(cls, text: str, option: str) -> Costs:
        try:
            pairs = [item.split("=") for item in text.split(",")]
            costs = cls(**{key.strip().replace("-", "_"): float(value) for key, value in pairs})
        except (TypeError, ValueError):
            costs = None
        if costs is None or len(pairs) != len(costs) or not all(0 <= c < 1e15 for c in costs):
            raise InputError(f"{option} is like optical-port=300,transceiver=150,spine-port=400")
        return costs

    @property
    def with_switch(self) -> float:
        """For one port of a rack. Light passes through the switch, so it needs no transceiver."""
        return self.transceiver + self.optical_port

    @property
    def with_spines(self) -> float:
        return 2 * self.transceiver + self.spine_port

    def totals(self, ports: int) -> dict[str, float]:
        each = {"xweaver": self.with_switch, "fixed": self.transceiver, "spines": self.with_spines}
        return {name: ports * cost for name, cost in each.items()}


@dataclass(frozen=True, eq=False)
class Size:
    """A number of optical ports for each rack, replayed on the same periods as the fabric's own."""

    ports: dict[str, int]
    moving: Run
    fixed: Run

    @property
    def total(self) -> int:
        return sum(self.ports.values())

    @property
    def gain(self) -> float:
        return self.fixed.slowdown / self.moving.slowdown

    @property
    def in_words(self) -> str:
        counts = sorted(Counter(filter(None, self.ports.values())).items(), reverse=True)
        if len(counts) == 1 and counts[0][1] == len(self.ports):
            return f"{counts[0][0]} on each rack"
        return ", ".join(f"{n} on {racks} rack{'s' * (racks > 1)}" for n, racks in counts)


def sizes_to_compare(findings: Findings, progress: Progress) -> list[Size]:
    """The fabric's own ports, the number that its load suggests, and fewer on the quiet racks."""
    fabric = findings.fabric
    have = Counter(port.switch for port in fabric.circuit_ports)
    own = Size({rack: have[rack] for rack in fabric.racks}, findings.moving, findings.runs["fixed"])
    most, sizes = max(have.values()), [own]
    if fabric.needs_circuits or most > MOST_PORTS:  # its ports are its network, and not an addition
        return sizes
    wanted = _suggested_ports(findings, own)
    if wanted == most:
        wanted = most - 1 if most > 1 else 2
    is_large = len(fabric.racks) > LARGE_RACKS
    if not is_large or findings.load(own.moving) > ENOUGH or not _trimmed(findings, own):
        sizes.append(_replayed(findings, dict.fromkeys(fabric.racks, wanted), progress))
    if not is_large and all(findings.load(size.moving) > ENOUGH for size in sizes):
        wanted = min(max(_suggested_ports(findings, sizes[-1]), wanted + 1, most + 1), MOST_PORTS)
        if wanted > max(sizes[-1].ports.values()):
            sizes.append(_replayed(findings, dict.fromkeys(fabric.racks, wanted), progress))
    trimmed = _trimmed(findings, _smallest_enough(findings, sizes) or own)
    if trimmed and (not is_large or len(sizes) == 1):
        sizes.append(_replayed(findings, trimmed, progress))
    return sorted(sizes, key=lambda size: size.total)


def recommended(findings: Findings, sizes: list[Size]) -> Size:
    """The fewest ports that carry the load; failing that, the fewest that do nearly the best."""
    best = min(size.moving.slowdown for size in sizes)
    near = (size for size in sizes if size.moving.slowdown < AS_GOOD * best)
    return _smallest_enough(findings, sizes) or min(near, key=lambda size: size.total)


def _smallest_enough(findings: Findings, sizes: list[Size]) -> Size | None:
    enough = (size for size in sizes if findings.load(size.moving) <= ENOUGH)
    return min(enough, key=lambda size: size.total, default=None)


def _rates_gbps(findings: Findings) -> tuple[np.ndarray, float]:
    """Each rack's fixed links together, and one optical port."""
    network = Network.of(findings.fabric)
    return network.fixed[: network.racks].sum(axis=1), max(each.gbps for each in network.optics)


def _suggested_ports(findings: Findings, size: Size) -> int:
    """As if the busiest link's load fell in proportion to a rack's total rate."""
    fixed_gbps, port_gbps = _rates_gbps(findings)
    total_gbps = fixed_gbps.mean() + max(size.ports.values()) * port_gbps
    needed_gbps = total_gbps * findings.load(size.moving) / ENOUGH - fixed_gbps.mean()
    return min(max(math.ceil(needed_gbps / port_gbps), 1), MOST_PORTS)


def _trimmed(findings: Findings, size: Size) -> dict[str, int] | None:
    """No rack keeps more ports than it needs in its worst period. None if that saves too few."""
    matrices, (fixed_gbps, port_gbps) = findings.trace.matrices, _rates_gbps(findings)
    peak_bytes = np.maximum(matrices.sum(axis=1), matrices.sum(axis=2)).max(axis=0)
    peak_gbps = peak_bytes * GBIT_PER_BYTE / findings.trace.period_s
    needed = np.ceil((peak_gbps / ENOUGH - fixed_gbps) / port_gbps).clip(0)
    ports = {
        rack: min(size.ports[rack], int(n)) for rack, n in zip(size.ports, needed, strict=True)
    }
    saves = sum(ports.values()) <= WORTH_TRIMMING * size.total
    return ports if saves and sum(map(bool, ports.values())) > 1 else None


def _replayed(findings: Findings, ports: dict[str, int], progress: Progress) -> Size:
    fabric, trace = with_ports(findings.fabric, ports), findings.trace
    moving = run_with(progress, trace, moving_entrant(fabric))
    return Size(ports, moving, fixed_for(fabric, trace, moving, progress).run)
