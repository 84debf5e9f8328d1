"""How soon whole flows complete on each network, with the controller running beside them.

Following single flows is slow, so unless all are asked for, two things are cut. A long trace gives
a few windows, drawn where its bytes are. Of many flows only the largest are followed; if those hold
too few of the bytes, the traffic is close to a fluid and nothing is followed at all.
"""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from hybrid_dcn.domain.demand import FlowList
from hybrid_dcn.domain.network import Network
from hybrid_dcn.planning.flows.policy import FlowPolicy
from hybrid_dcn.planning.score import port_bound_s
from hybrid_dcn.report.completions import Completion, taken
from hybrid_dcn.runtime.flow_replay import replay_flows
from topologies import Fabric

# Busy periods of the controller, at 8 racks, and flows. More make a sample surer, and slower.
MOST_PERIODS, MOST_FLOWS = 60, 1500
LEAST_PERIODS = 20  # however large the fabric
WHOLE_WITHIN = 3  # a trace of up to this many times as many periods is worth following whole
WINDOW_PERIODS = 20  # a window starts cold, so a shorter one would be mostly reaction time
FOLLOWED_BYTES = 0.5  # the least share of a window's bytes for its largest flows to stand for it


@dataclass(frozen=True, eq=False)
class FlowSample:
    flows: FlowList
    listed: int  # the flows that it was taken from
    period_s: float  # of the controller
    covers_trace: bool  # no part of the trace was left out, though small flows may be
    asked: bool = False  # by the user, who gets every flow and the peers too

    @classmethod
    def whole(cls, fabric: Fabric, flows: FlowList) -> FlowSample:
        return cls(flows, len(flows.src), fabric.control.period_s, True, True)

    @classmethod
    def affordable(cls, fabric: Fabric, flows: FlowList, every_period: bool) -> FlowSample | None:
        """None if the flows are so many and so even that they split like a fluid."""
        racks, period_s = len(fabric.racks), fabric.control.period_s
        periods = max(MOST_PERIODS * min(8 / racks, 1), LEAST_PERIODS)
        window, size = (flows.start_s // (WINDOW_PERIODS * period_s)), flows.bytes
        chosen = np.ones(len(size), bool)
        if not every_period and len(np.unique(flows.start_s // period_s)) > WHOLE_WITHIN * periods:
            order, count = window.argsort(kind="stable"), round(periods / WINDOW_PERIODS)
            places = (np.arange(count) + 0.5) / count * size.sum()
            chosen = np.isin(window, window[order][size[order].cumsum().searchsorted(places)])
        most = MOST_FLOWS * (20 if every_period else 1)
        by_size = np.lexsort((flows.dst, flows.src, flows.start_s, -size * chosen))
        kept = np.sort(by_size[: min(most, chosen.sum())])
        if size[kept].sum() < FOLLOWED_BYTES * size[chosen].sum():
            return None
        sample, demand = taken(flows, kept), np.zeros((racks, racks))
        np.add.at(demand, (sample.src, sample.dst), sample.bytes)
        if not every_period:  # flows that last for long are polled less often
            period_s = max(
                period_s,
                float(port_bound_s(Network.of(fabric), demand)) // (WHOLE_WITHIN * periods),
            )
        return cls(sample, len(size), period_s, bool(chosen.all()))


@dataclass(frozen=True, eq=False)
class FlowFindings:
    sample: FlowSample
    seconds: dict[str, np.ndarray] = field(default_factory=dict)  # by network, for each flow
    changes: dict[str, int] = field(default_factory=dict)  # of the optics

    def follow(self, name: str, fabric: Fabric, place: np.ndarray) -> None:
        """Runs the fabric under its own `control`. It lists each of the flows' racks at `place`.

        The flows are sorted first, since their hashes are drawn in turn.
        """
        flows = self.sample.flows
        flows = flows._replace(src=place[flows.src], dst=place[flows.dst])
        control = fabric.control.model_copy(update={"period_s": self.sample.period_s})
        fabric, order = fabric.model_copy(update={"control": control}), np.lexsort(flows)
        run = replay_flows(fabric, taken(flows, order), FlowPolicy(control).decide)
        self.seconds[name] = run.end_s[order.argsort()] - flows.start_s
        self.changes[name] = run.changes

    def completion(self, name: str) -> Completion:
        return Completion.of(self.seconds[name])

    def gain(self, other: str) -> float:
        """How many times as soon the mean flow completes with an optical switch."""
        return self.completion(other).mean_s / self.completion("xweaver").mean_s
