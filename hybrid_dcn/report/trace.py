"""The periods of a series that are replayed and scored, and how one policy fares on them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from hybrid_dcn.domain.network import Network
from hybrid_dcn.planning.decode import Topology
from hybrid_dcn.planning.score import port_bound_s
from hybrid_dcn.runtime.replay import Decider, Step, replay
from topologies import Fabric

# Modelled seconds for replaying under every policy; a longer trace is sampled. More would narrow
# the range of a sampled gain, and make the user wait.
WORK_S = 5.0
LEAST_STEPS = 24
STRETCH_STEPS = 16  # long enough to hold a change of pattern, short enough to take many
WARM_UP = 2  # steps of each stretch that are replayed but not scored
# A period is busy if it has this share of the load of the nth busiest. Taking the very busiest
# would let one burst hide the rest.
BUSY_SHARE, NTH_BUSIEST = 0.25, 6


class Entrant(NamedTuple):
    """A network, and the policy that runs it."""

    name: str
    about: str
    fabric: Fabric
    decide: Decider


@dataclass(frozen=True, eq=False)
class Run:
    name: str
    about: str
    seconds: np.ndarray  # each scored step's bottleneck
    slowdown: float  # their total over the port bound's, so that each step weighs as its load
    moves: int = 0
    changing_s: float = 0.0
    decision_ms: float = 0.0  # the median
    held: Counter[Topology] = field(default_factory=Counter)  # for how many steps each was lit


@dataclass(frozen=True, eq=False)
class Trace:
    matrices: np.ndarray
    period_s: float
    bound_s: np.ndarray  # the fabric's port bound on each step
    stretches: tuple[range, ...]  # the steps that are replayed

    @classmethod
    def of(cls, fabric: Fabric, matrices: np.ndarray, period_s: float, whole: bool) -> Trace:
        steps, racks = matrices.shape[:2]
        step_s = 0.015 + min(racks, 24) ** 2 * 2e-4 + racks**2 * 2e-5
        affordable = max(int(WORK_S / step_s), LEAST_STEPS)
        bound_s = port_bound_s(Network.of(fabric), matrices)
        if whole or steps <= 1.5 * affordable or not _busy(bound_s).any():
            return cls(matrices, period_s, bound_s, (range(steps),))
        return cls(matrices, period_s, bound_s, _sample(_busy(bound_s), affordable))

    @property
    def replayed_steps(self) -> int:
        return sum(map(len, self.stretches))

    @property
    def is_sampled(self) -> bool:
        return self.replayed_steps < len(self.matrices)

    @cached_property
    def busy(self) -> np.ndarray:
        """Marks the steps that could be scored."""
        return _busy(self.bound_s)

    @cached_property
    def scored(self) -> np.ndarray:
        """The busy steps of each stretch, once the policies have seen some traffic."""
        steps = np.concatenate([each[min(WARM_UP, len(each) - 1) :] for each in self.stretches])
        return steps[self.busy[steps]]

    def slowdown(self, seconds: np.ndarray) -> float:
        return float(seconds.sum() / self.bound_s[self.scored].sum())

    def run(self, entrant: Entrant, on_step: Callable[[int, Step], None] | None = None) -> Run:
        seconds, decision_ms, moves, changing_s = np.zeros(len(self.matrices)), [], 0, 0.0
        held = Counter[Topology]()
        for stretch in self.stretches:
            earlier, matrices, _ = np.split(self.matrices, [stretch.start, stretch.stop])
            steps = replay(entrant.fabric, matrices, self.period_s, entrant.decide, earlier)
            for nth, step in zip(stretch, steps, strict=True):
                seconds[nth] = step.bottleneck_s
                decision_ms.append(step.decision_ms)
                moves += step.moves if nth > stretch.start else 0
                changing_s += step.changing_s
                held[step.plan.circuits] += int(self.busy[nth])
                if on_step:
                    on_step(nth, step)
        seconds, typical_ms = seconds[self.scored], float(np.median(decision_ms))
        figures = self.slowdown(seconds), moves, changing_s, typical_ms, held
        return Run(entrant.name, entrant.about, seconds, *figures)


def _busy(bound_s: np.ndarray) -> np.ndarray:
    late_s = np.where(np.arange(len(bound_s)) < min(WARM_UP, len(bound_s) - 1), 0, bound_s)
    busiest = np.sort(late_s[late_s > 0])[-NTH_BUSIEST:]
    return late_s >= (BUSY_SHARE * busiest[0] if len(busiest) else np.inf)


def _sample(is_busy: np.ndarray, steps: int) -> tuple[range, ...]:
    """A stretch from each equal part of the busy steps. Those that meet are joined.

    Each is placed at random in its part, so that no rhythm in the trace lines up with them.
    """
    rng, busy = np.random.default_rng(0), np.flatnonzero(is_busy)
    count = min(max(steps // STRETCH_STEPS, 2), len(busy))
    length, chosen = min(steps // count, STRETCH_STEPS), np.zeros(len(is_busy), bool)
    for part in np.array_split(busy, count):
        start = np.clip(rng.choice(part) - length // 2, 0, len(chosen) - length)
        chosen[start : start + length] = True
    edges = np.flatnonzero(np.diff(chosen, prepend=False, append=False))
    return tuple(range(start, stop) for start, stop in edges.reshape(-1, 2).tolist())
