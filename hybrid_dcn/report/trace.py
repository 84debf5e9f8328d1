"""The stretches of a series that are replayed, and how one policy fares on them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from hybrid_dcn.domain.network import Network
from hybrid_dcn.planning.peers import PEAK_PERIODS
from hybrid_dcn.planning.score import port_bound_s
from hybrid_dcn.runtime.replay import Decider, replay
from topologies import Fabric

WORK_S = 12.0  # modelled seconds for replaying under every policy; a longer trace is sampled
LEAST_STEPS = 24
STRETCH_STEPS = 16
WARM_UP = 2  # steps of each stretch that are replayed but not scored


class Entrant(NamedTuple):
    name: str
    about: str
    fabric: Fabric
    decide: Decider


@dataclass(frozen=True, eq=False)
class Run:
    name: str
    about: str
    seconds: np.ndarray  # each scored step's bottleneck
    slowdown: float  # their mean, as multiples of the port bound
    moves: int
    changing_s: float
    decision_ms: float  # the median


@dataclass(frozen=True, eq=False)
class Trace:
    matrices: np.ndarray
    period_s: float
    bound_s: np.ndarray  # the fabric's port bound on each step
    stretches: tuple[range, ...]

    @classmethod
    def of(cls, fabric: Fabric, matrices: np.ndarray, period_s: float, whole: bool) -> Trace:
        steps, racks = matrices.shape[:2]
        step_s = 0.015 + min(racks, 24) ** 2 * 2e-4 + racks**2 * 2e-5
        affordable = max(int(WORK_S / step_s), LEAST_STEPS)
        bound_s = port_bound_s(Network.of(fabric), matrices)
        if whole or steps <= 1.5 * affordable or not bound_s.any():
            return cls(matrices, period_s, bound_s, (range(steps),))
        return cls(matrices, period_s, bound_s, _sample(bound_s, affordable))

    def thinned(self, factor: int) -> Trace:
        """A sample with fewer steps than this one replays."""
        steps = max(self.replayed_steps // factor, STRETCH_STEPS)
        if steps >= len(self.matrices):
            return self
        late = np.where(np.arange(len(self.bound_s)) < WARM_UP, 0, self.bound_s)
        return replace(self, stretches=_sample(late, steps))

    @property
    def replayed_steps(self) -> int:
        return sum(map(len, self.stretches))

    @cached_property
    def scored(self) -> np.ndarray:
        """The steps that count: those with traffic, once the policies have seen some."""
        steps = np.concatenate([each[min(WARM_UP, len(each) - 1) :] for each in self.stretches])
        return steps[self.bound_s[steps] > 0]

    def run(self, entrant: Entrant, on_step: Callable[[], None] = lambda: None) -> Run:
        seconds, decision_ms, moves, changing_s = np.zeros(len(self.matrices)), [], 0, 0.0
        for stretch in self.stretches:
            matrices = self.matrices[stretch.start : stretch.stop]
            earlier = self.matrices[: stretch.start][-PEAK_PERIODS:]
            steps = replay(entrant.fabric, matrices, self.period_s, entrant.decide, earlier)
            for nth, step in zip(stretch, steps, strict=True):
                seconds[nth] = step.bottleneck_s
                decision_ms.append(step.decision_ms)
                moves += step.moves if nth > stretch.start else 0
                changing_s += step.changing_s
                on_step()
        slowdown = float(np.mean(seconds[self.scored] / self.bound_s[self.scored]))
        figures = slowdown, moves, changing_s, float(np.median(decision_ms))
        return Run(entrant.name, entrant.about, seconds[self.scored], *figures)


def _sample(bound_s: np.ndarray, steps: int) -> tuple[range, ...]:
    """A stretch from each equal part of the busy steps. Those that meet are joined.

    Each is placed at random in its part, so that no rhythm in the trace lines up with them.
    """
    rng, busy = np.random.default_rng(0), np.flatnonzero(bound_s)
    count = min(max(steps // STRETCH_STEPS, 2), len(busy))
    length, chosen = min(steps // count, STRETCH_STEPS), np.zeros(len(bound_s), bool)
    for part in np.array_split(busy, count):
        start = np.clip(rng.choice(part) - length // 2, 0, len(chosen) - length)
        chosen[start : start + length] = True
    edges = np.flatnonzero(np.diff(chosen, prepend=False, append=False))
    return tuple(range(start, stop) for start, stop in edges.reshape(-1, 2).tolist())
