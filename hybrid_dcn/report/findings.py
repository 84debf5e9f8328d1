"""What a replay has shown, in figures and in words."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from hybrid_dcn.report.comparison import (
    PEERS,
    WARM_UP,
    Run,
    Trace,
    entrants,
    mesh_entrant,
    optical_ports,
    own_entrant,
    static_entrant,
    with_ports,
)
from topologies import Fabric

WORTH_MOVING = 1.1  # the least gain over a mesh that we call paying
NEAR_SPINES = 0.8
LIGHT_LOAD = 0.25  # of the period: a fixed network that is never busier has room to spare
SWEEP_SHARE = 4  # the other port counts each replay this fraction of the steps
LEAST_SWEEP_STEPS = 10

Progress = Callable[[str, int], Callable[[], None]]  # given a run's name and steps, what to call


class PortGain(NamedTuple):
    """Over no circuits."""

    ports: int
    moving: float
    mesh: float


@dataclass(frozen=True, eq=False)
class Findings:
    fabric: Fabric
    trace: Trace
    ours: Run
    others: dict[str, Run]

    @classmethod
    def of(cls, fabric: Fabric, trace: Trace, progress: Progress) -> Findings:
        steps = sum(map(len, trace.windows))
        ours, *others = (trace.run(each, progress(each.name, steps)) for each in entrants(fabric))
        return cls(fabric, trace, ours, {run.name: run for run in others})

    @property
    def runs(self) -> list[Run]:
        return [self.ours, *self.others.values()]

    @property
    def best_peer(self) -> Run:
        return min((self.others[name] for name in PEERS), key=lambda run: run.slowdown)

    @property
    def pays(self) -> bool:
        return self.gain("mesh") >= WORTH_MOVING and self.gain("static") >= WORTH_MOVING

    def gain(self, other: str) -> float:
        return self.others[other].slowdown / self.ours.slowdown

    def verdict(self) -> list[str]:
        """A headline, and then the sentences that support it."""
        mesh, spines, ports = self.gain("mesh"), self.gain("spines"), len(self.fabric.circuit_ports)
        if not ports:
            return ["This fabric has no optical ports.", "Add `optical: {ports: 2, gbps: 100}`."]
        if not self.pays:
            headline = "An optical switch would not pay here."
        elif spines < NEAR_SPINES:
            headline = "An optical switch beats fixed circuits here, but spines are much faster."
        else:
            headline = "An optical switch would pay here, if it costs less than spines."
        lines = [
            headline,
            f"Moving the circuits is {mesh:.2f}x as fast as a mesh on the same ports that never "
            "moves" + ("." if self.pays else ", and a patch panel can build that mesh."),
            f"It is {spines:.2f}x as fast as those ports cabled to spines, which would take "
            f"{ports:,} more electrical switch ports and transceivers.",
        ]
        busiest = self.others["static"].seconds.max() / self.trace.period_s
        if busiest < LIGHT_LOAD:
            lines.append(
                f"With no circuits, no link is ever more than {busiest:.1%} busy over a period. "
                "Unless the amounts are not bytes, these gains are room to grow, and not speed."
            )
        return lines

    def coverage(self) -> str:
        trace = self.trace
        steps, replayed = len(trace.matrices), sum(map(len, trace.windows))
        text = f"{steps:,} periods of {trace.period_s:g} s on {len(self.fabric.racks)} racks"
        if replayed < steps:
            stretches = ", ".join(f"{w.start:,} to {w.stop - 1:,}" for w in trace.windows)
            text += f", sampled: periods {stretches} (--whole replays all)"
        return text

    def to_json(self) -> dict[str, Any]:
        fields = "name", "slowdown", "moves", "changing_s", "decision_ms"
        return {
            "periods": len(self.trace.matrices),
            "scored_periods": len(self.trace.scored),
            "period_s": self.trace.period_s,
            "runs": [{field: getattr(run, field) for field in fields} for run in self.runs],
            "gain": {name: self.gain(name) for name in self.others},
            "best_peer": self.best_peer.name,
            "pays": self.pays,
            "verdict": " ".join(self.verdict()),
        }

    def port_gains(self, progress: Progress) -> list[PortGain]:
        """From one port a rack to twice the fabric's, on the start of the first stretch."""
        have = optical_ports(self.fabric)
        if not have:
            return []
        scored = self.trace.scored
        steps = max(sum(map(len, self.trace.windows)) // SWEEP_SHARE, LEAST_SWEEP_STEPS)
        window = range(max(scored[0] - WARM_UP, 0), len(self.trace.matrices))[:steps]
        short, gains = replace(self.trace, windows=(window,)), []
        static = short.run(static_entrant(self.fabric)).slowdown
        for ports in sorted({1, max(have // 2, 1), have, min(have + 1, 64), min(2 * have, 64)}):
            fabric = with_ports(self.fabric, ports)
            step = progress(f"{ports} ports", 2 * len(window))
            moving, mesh = (short.run(e(fabric), step) for e in (own_entrant, mesh_entrant))
            gains.append(PortGain(ports, static / moving.slowdown, static / mesh.slowdown))
        return gains
