"""The controller's slow thinking. It runs in the worker process."""

from __future__ import annotations

import numpy as np

from hybrid_dcn.control.intent import Intent, network_for
from hybrid_dcn.planning.decision import Decision, Situation
from hybrid_dcn.planning.plan import Plan
from hybrid_dcn.planning.policy import Policy
from hybrid_dcn.planning.score import bottleneck_s
from topologies import Fabric


class Advisor:
    def __init__(self, fabric: Fabric) -> None:
        self._policy = Policy(fabric.control)
        self._policy.warm_up(network_for(fabric, Intent(), ()))

    def decide(self, situation: Situation) -> Decision:
        return self._policy.decide(situation)

    def compare(self, old: Plan, new: Plan, demand: np.ndarray) -> float | None:
        before_s, after_s = bottleneck_s(old, demand), bottleneck_s(new, demand)
        return before_s / after_s if after_s else None
