"""Choosing circuits, period by period, as a Gymnasium environment.

A step is one period of a replay, scored by the same `Timeline`. The control loop's checks and
journal would take most of a step's time, so the stages of a change are put on the timeline here: a
test holds the rewards equal to those of a planner that `hybrid_dcn.replay` carries out as given.
"""

from __future__ import annotations

from functools import lru_cache, partial
from pathlib import Path
from typing import get_args

import numpy as np
from gymnasium import Env, spaces
from numpy.typing import ArrayLike

from hybrid_dcn.base.errors import InputError
from hybrid_dcn.control.optical_state import SHORTEST_HOLD_S
from hybrid_dcn.domain.network import Network
from hybrid_dcn.domain.plan import Plan
from hybrid_dcn.library import checked_series
from hybrid_dcn.planning.decode import Draft, Topology, common, decode
from hybrid_dcn.planning.ecmp import ecmp_plan
from hybrid_dcn.planning.matching import mesh
from hybrid_dcn.planning.peers import best_routing
from hybrid_dcn.planning.score import port_bound_s
from hybrid_dcn.runtime.replay import Timeline
from topologies import Fabric
from topologies.fabric import Routing

Observation = dict[str, np.ndarray]
PLAN_CELLS_KEPT = 1 << 18  # ECMP plans are kept for reuse, this many over the square of the racks


class CircuitsEnv(Env[Observation, np.ndarray]):
    """An action scores each pair of racks. The best pairs get circuits, and negative ones none.

    The reward is minus the next period's bottleneck time over its port bound, changes included.
    An episode starts from a mesh, at a random place in the series.
    """

    def __init__(
        self,
        fabric: Fabric,
        series: ArrayLike | str | Path,
        period_s: float | None = None,
        routing: Routing = "ecmp",
        history: int = 1,
        periods: int = 64,
    ) -> None:
        if routing not in get_args(Routing):
            raise InputError(f"routing is weighted or ecmp, not {routing!r}")
        self._series, self._period_s = checked_series(fabric, series, period_s)
        if not 1 <= history < len(self._series) or periods < 1:
            raise InputError("history and periods must be 1 or more, and history under the series'")
        self._history, self._periods = history, min(periods, len(self._series) - history)
        self._network = network = Network.of(fabric)
        self._routing, self._bound_s = routing, port_bound_s(network, self._series)
        self._ecmp = lru_cache(PLAN_CELLS_KEPT // network.racks**2)(partial(ecmp_plan, network))
        self._drain_s, self._dark_s = (
            fabric.control.drain_s,
            [o.dark_s for o in fabric.ocs.values()],
        )
        square, ports = (network.racks,) * 2, max(int(Draft(network).free.max()), 1)
        self.action_space = spaces.Box(-1, 1, square)
        self.observation_space = spaces.Dict(  # type: ignore[assignment]
            demand=spaces.Box(0, 1, (history, *square)), lit=spaces.Box(0, ports, square)
        )

    def reset(
        self, *, seed: int | None = None, options: dict[str, object] | None = None
    ) -> tuple[Observation, dict[str, object]]:
        super().reset(seed=seed)
        latest = len(self._series) - self._periods
        self._now = int(self.np_random.integers(self._history, latest + 1))
        self._end, self._busy_until_s = self._now + self._periods, 0.0
        self._timeline = Timeline(self._routed(mesh(self._network)))
        return self._observation(), {}

    def step(self, action: np.ndarray) -> tuple[Observation, float, bool, bool, dict[str, object]]:
        scores = np.asarray(action, float)
        if scores.shape != self.action_space.shape or not np.isfinite(scores).all():
            raise InputError(f"an action is {self.action_space.shape} finite scores")
        if self._now == self._end:
            raise InputError("the episode has ended; call reset")
        begin_s, end_s = self._now * self._period_s, (self._now + 1) * self._period_s
        self._timeline.moves = 0
        if self._busy_until_s < end_s:  # otherwise the last change outlasts this period too
            scores = scores + scores.T
            circuits = decode(self._network, np.where(scores < 0, -np.inf, scores))
            self._change_to(circuits, max(begin_s, self._busy_until_s))
        step = self._timeline.step(self._series[self._now], begin_s, end_s)
        bound_s, self._now = self._bound_s[self._now], self._now + 1
        reward = -float(step.bottleneck_s / bound_s) if bound_s else 0.0
        info = {key: getattr(step, key) for key in ("bottleneck_s", "moves", "changing_s")}
        return self._observation(), reward, False, self._now == self._end, info

    def _change_to(self, circuits: Topology, at_s: float) -> None:
        lit = self._timeline.latest.circuits
        if circuits != lit:
            kept = common(lit, circuits)
            self._timeline.install(at_s, self._routed(kept), is_drain=True)
            moved = (c for c in (*lit, *circuits) if lit.count(c) != circuits.count(c))
            at_s += self._drain_s + max(self._dark_s[circuit.ocs] for circuit in moved)
            self._busy_until_s = at_s = at_s + SHORTEST_HOLD_S * (kept != circuits)
        self._timeline.install(at_s, self._routed(circuits))

    def _routed(self, circuits: Topology) -> Plan:
        if self._routing == "ecmp":
            return self._ecmp(circuits)
        return best_routing(self._network, circuits, self._series[self._now - 1])

    def _observation(self) -> Observation:
        recent = self._series[self._now - self._history : self._now]
        lit = np.zeros(recent.shape[1:], np.float32)
        for a, b, _ in self._timeline.latest.circuits:
            lit[a, b] = lit[b, a] = lit[a, b] + 1
        return {"demand": (recent / (recent.max() or 1)).astype(np.float32), "lit": lit}
