"""What to do in the next period, given the last ones."""

from __future__ import annotations

from collections import Counter

import numpy as np

from hybrid_dcn.planning.decision import Decision, Situation
from hybrid_dcn.planning.decode import decode
from hybrid_dcn.planning.ecmp import ecmp_plan
from hybrid_dcn.planning.network import Network
from hybrid_dcn.planning.routing import route
from hybrid_dcn.planning.score import bottleneck_s
from topologies import Control


class Policy:
    def __init__(self, control: Control) -> None:
        self._control = control

    def warm_up(self, network: Network) -> None:
        self.decide(Situation(network, np.ones((1, network.racks, network.racks)), 1, 0, None, ()))

    def decide(self, situation: Situation) -> Decision:
        network, current, lit = situation.network, situation.current, situation.lit
        uniform = 1 - np.eye(network.racks)
        demand = situation.history[-1] if len(situation.history) else uniform
        demand = demand + demand.mean() * 0.05 * uniform

        def routed(circuits):  # type: ignore[no-untyped-def]
            if self._control.routing == "ecmp":
                return ecmp_plan(network, circuits)
            return route(network, circuits, demand)

        name = self._control.planner
        scores = uniform if name == "mesh" else demand + demand.T
        plan = routed(network.pinned if name == "static" else decode(network, scores))
        gain = bottleneck_s(current, demand) / bottleneck_s(plan, demand) if current else 1.0
        if current and gain < 1.2:
            return Decision(None, None, "the traffic is steady", gain)
        staying = tuple((Counter(lit) & Counter(plan.circuits)).elements())
        drain = None if plan.circuits == tuple(sorted(lit)) else routed(staying)
        return Decision(plan, drain, "the traffic has shifted", gain)
