"""What a replay has shown, in figures and in words."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from hybrid_dcn.domain.network import Network
from hybrid_dcn.planning.ecmp import ecmp_plan
from hybrid_dcn.planning.score import bottlenecks_s
from hybrid_dcn.report.entrants import (
    PEERS,
    entrants,
    mesh_entrant,
    optical_ports,
    own_entrant,
    static_entrant,
    with_ports,
)
from hybrid_dcn.report.trace import Run, Trace
from topologies import Fabric

WORTH_MOVING = 1.1  # the least gain over a mesh that we call paying
NEAR_SPINES = 0.8
LIGHT_LOAD = 0.25  # of the period: a fixed network that is never busier has room to spare
SWEEP_SHARE = 4  # the other port counts each replay this fraction of the steps
LEAST_STRETCHES = 5
BATCH_CELLS = 1 << 20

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
        steps = trace.replayed_steps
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

    def gain_range(self, other: str) -> tuple[float, float] | None:
        """Where the whole trace's gain lies, 9 times in 10, by resampling the stretches.

        None if nothing was left out, or there are too few stretches to tell.
        """
        trace = self.trace
        starts = np.unique(trace.scored.searchsorted([each.start for each in trace.stretches]))
        starts = starts[starts < len(trace.scored)]
        if len(starts) < LEAST_STRETCHES:
            return None
        draws = np.random.default_rng(0).integers(len(starts), size=(1000, len(starts)))
        theirs, ours = (
            np.add.reduceat(run.seconds / trace.bound_s[trace.scored], starts)[draws].sum(axis=1)
            for run in (self.others[other], self.ours)
        )
        low, high = np.quantile(theirs / ours, [0.05, 0.95]).tolist()
        return low, high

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
        busiest = self._busiest_fixed_s / self.trace.period_s
        if busiest < LIGHT_LOAD:
            lines.append(
                f"With no circuits, no link is ever more than {busiest:.1%} busy over a period. "
                "Unless the amounts are not bytes, these gains are room to grow, and not speed."
            )
        return lines + self._doubts()

    @cached_property
    def _busiest_fixed_s(self) -> float:
        """Over the whole trace, under ECMP."""
        plan, matrices = ecmp_plan(Network.of(self.fabric)), self.trace.matrices
        batches = np.array_split(matrices, min(matrices.size // BATCH_CELLS + 1, len(matrices)))
        return max(float(bottlenecks_s(plan, batch).max()) for batch in batches)

    def _doubts(self) -> list[str]:
        share = self.trace.replayed_steps / len(self.trace.matrices)
        if share == 1:
            return []
        sample = f"These figures come from a sample of {share:.1%} of the trace"
        if not (likely := self.gain_range("mesh")):
            return [f"{sample}, too small to say how far off they are; --whole replays all."]
        sample += "; over all of it the gain over the mesh is likely {:.2f}x to {:.2f}x."
        close = ["That could change the verdict; --whole settles it."]
        return [sample.format(*likely), *close * (likely[0] < WORTH_MOVING <= likely[1])]

    def coverage(self) -> str:
        trace = self.trace
        steps, replayed = len(trace.matrices), trace.replayed_steps
        text = f"{steps:,} periods of {trace.period_s:g} s on {len(self.fabric.racks)} racks"
        if replayed < steps:
            text += f", sampled: {replayed:,} of them, in {len(trace.stretches)} stretches"
        return text

    def to_json(self) -> dict[str, Any]:
        fields = "name", "slowdown", "moves", "changing_s", "decision_ms"
        return {
            "periods": len(self.trace.matrices),
            "scored_periods": len(self.trace.scored),
            "stretches": [[each.start, each.stop] for each in self.trace.stretches],
            "gain_over_mesh_range": self.gain_range("mesh"),
            "period_s": self.trace.period_s,
            "runs": [{field: getattr(run, field) for field in fields} for run in self.runs],
            "gain": {name: self.gain(name) for name in self.others},
            "best_peer": self.best_peer.name,
            "pays": self.pays,
            "verdict": " ".join(self.verdict()),
        }

    def port_gains(self, progress: Progress) -> list[PortGain]:
        """From one port a rack to twice the fabric's, on a part of the trace."""
        have = optical_ports(self.fabric)
        if not have:
            return []
        short, gains = self.trace.thinned(SWEEP_SHARE), []
        static = short.run(static_entrant(self.fabric)).slowdown
        for ports in sorted({1, max(have // 2, 1), have, min(have + 1, 64), min(2 * have, 64)}):
            fabric = with_ports(self.fabric, ports)
            step = progress(f"{ports} ports", 2 * short.replayed_steps)
            moving, mesh = (short.run(e(fabric), step) for e in (own_entrant, mesh_entrant))
            gains.append(PortGain(ports, static / moving.slowdown, static / mesh.slowdown))
        return gains
