"""The measurements of a replay: each network and each planner on the same periods."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from hybrid_dcn.domain.network import Network
from hybrid_dcn.planning.decode import Topology
from hybrid_dcn.planning.ecmp import ecmp_plan
from hybrid_dcn.planning.score import bottlenecks_s
from hybrid_dcn.report.entrants import (
    PEERS,
    as_today,
    entrants,
    fitted_circuits,
    fixed_entrant,
    flow_networks,
)
from hybrid_dcn.report.flow_findings import FlowFindings, FlowSample
from hybrid_dcn.report.intervals import ratio_interval
from hybrid_dcn.report.rack_order import in_canonical_order
from hybrid_dcn.report.trace import Entrant, Run, Trace
from topologies import Fabric

BATCH_CELLS = 1 << 20
TOPOLOGIES_TRIED = 2  # of those that the moving planner kept longest, as circuits to patch
CONFIDENCE = 0.9

Progress = Callable[[str, int], Callable[[], None]]  # given a run's name and steps, what to call


class Fixed(NamedTuple):
    """Circuits that never move, and how they fare."""

    circuits: Topology
    run: Run


@dataclass(frozen=True, eq=False)
class Findings:
    fabric: Fabric  # with its racks in canonical order, as are the trace's
    trace: Trace
    runs: dict[str, Run]
    own: Run | None  # the user's planner, which has no say in the verdict
    patches: Topology  # the circuits of the run `fixed`
    today_s: np.ndarray  # the bottleneck of every period with no circuits, under ECMP
    flows: FlowFindings | None

    @classmethod
    def of(
        cls,
        fabric: Fabric,
        trace: Trace,
        own: Entrant | None,
        sample: FlowSample | None,
        progress: Progress,
    ) -> Findings:
        """The user's planner sees the racks as they were listed, which its model may depend on."""
        own_run = own and run_with(progress, trace, own)
        fabric, order = in_canonical_order(fabric, trace.matrices)
        trace = replace(trace, matrices=trace.matrices[:, order[:, None], order])
        runs = {each.name: run_with(progress, trace, each) for each in entrants(fabric)}
        fixed = fixed_for(fabric, trace, runs["xweaver"], progress)
        if runs["mesh"].slowdown < fixed.run.slowdown:  # no pattern outlasted the fit
            [(circuits, _)] = runs["mesh"].held.most_common(1)
            fixed = Fixed(circuits, replace(runs["mesh"], name="fixed", about=fixed.run.about))
        today_s = _under_ecmp_s(as_today(fabric), trace.matrices)
        seconds = today_s[trace.scored]
        today = Run("today", "today's links, under ECMP", seconds, trace.slowdown(seconds))
        runs |= {"fixed": fixed.run, "today": today}
        flows = None
        if sample:
            flows, place = FlowFindings(sample), order.argsort()
            networks = flow_networks(fabric, fixed.circuits, peers=sample.asked)
            if not sample.covers_trace:  # such a sample only checks the gain over patching
                del networks["spines"]
            yours = {own.name: own.fabric} if own and sample.asked else {}
            for name, network in (yours | networks).items():
                progress(f"{name}, flow by flow", 1)
                flows.follow(name, network, np.arange(len(order)) if name in yours else place)
        return cls(fabric, trace, runs, own_run, fixed.circuits, today_s, flows)

    @property
    def moving(self) -> Run:
        return self.runs["xweaver"]

    @property
    def best_peer(self) -> Run:
        return min((self.runs[name] for name in PEERS), key=lambda run: run.slowdown)

    @property
    def today_peak(self) -> float:
        """The load of today's busiest link in its worst period, as a share of its rate."""
        return float(self.today_s.max()) / self.trace.period_s

    def gain(self, other: str) -> float:
        """How many times as fast the optical switch is."""
        return self.runs[other].slowdown / self.moving.slowdown

    def gain_range(self, other: str) -> tuple[float, float] | None:
        """Where the whole trace's gain lies. None if all was replayed, or too little to tell."""
        if not self.trace.is_sampled:
            return None
        theirs, ours = self.runs[other].seconds, self.moving.seconds
        return ratio_interval(self.trace.scored, theirs, ours, CONFIDENCE)

    def load(self, run: Run) -> float:
        """The busiest link's load as a share of its rate, averaged over the scored periods."""
        return float(run.seconds.mean()) / self.trace.period_s

    def overloaded(self, run: Run) -> float:
        """The share of the scored periods in which some link is asked for more than its rate."""
        return float(np.mean(run.seconds > self.trace.period_s))

    def peak(self, run: Run) -> float:
        """The worst load, scaled up if an unscored period is busier than every scored one."""
        bound_s = self.trace.bound_s
        unseen = bound_s.max() / bound_s[self.trace.scored].max()
        return float(run.seconds.max() * unseen) / self.trace.period_s


def run_with(progress: Progress, trace: Trace, entrant: Entrant) -> Run:
    advance = progress(entrant.name, trace.replayed_steps)
    return trace.run(entrant, lambda *_: advance())


def fixed_for(fabric: Fabric, trace: Trace, moving: Run, progress: Progress) -> Fixed:
    tried = [circuits for circuits, _ in moving.held.most_common(TOPOLOGIES_TRIED)]
    circuits = fitted_circuits(fabric, trace, tried)
    run = run_with(progress, trace, fixed_entrant(fabric, circuits))
    return Fixed(circuits, run)


def _under_ecmp_s(fabric: Fabric, matrices: np.ndarray) -> np.ndarray:
    plan = ecmp_plan(Network.of(fabric))
    batches = np.array_split(matrices, min(matrices.size // BATCH_CELLS + 1, len(matrices)))
    return np.concatenate([bottlenecks_s(plan, batch) for batch in batches])
