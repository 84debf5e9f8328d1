"""The control loop run over a trace, with a clock and optics that exist only here."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from hybrid_dcn.base.clock import Clock
from hybrid_dcn.control.loop import ControlLoop
from hybrid_dcn.domain import requests
from hybrid_dcn.domain.decision import Decision, Situation
from hybrid_dcn.domain.plan import Plan
from hybrid_dcn.domain.wiring import Wiring, standing_wires
from hybrid_dcn.planning.decode import count_moves
from hybrid_dcn.planning.ecmp import ecmp_plan
from hybrid_dcn.planning.score import bottleneck_s
from topologies import Fabric

Decider = Callable[[Situation], Decision]
HEAD_START_S = 3600.0  # the first circuits are lit before the trace begins


@dataclass(frozen=True, eq=False)
class Step:
    """One period. Everything in force during it was decided from earlier matrices alone."""

    plan: Plan  # the one in force for longest
    bottleneck_s: float  # each plan carries the share of the bytes that arrived under it
    moves: int  # circuits made
    changing_s: float  # how long some circuits were drained or dark
    decision_ms: float


def replay(
    fabric: Fabric,
    matrices: np.ndarray,
    period_s: float,
    decide: Decider,
    earlier: Iterable[np.ndarray] = (),
) -> Iterator[Step]:
    """The loop is in `auto` mode whatever the fabric says, since nothing real can move.

    It starts as if it had already seen the `earlier` matrices.
    """
    control = fabric.control.model_copy(update={"period_s": period_s})
    world = _World(fabric.model_copy(update={"mode": "auto", "control": control}), decide)
    for matrix in earlier:
        world.loop.observe(matrix)
    world.run()
    for nth, matrix in enumerate(matrices):
        begin_s, end_s = nth * period_s, (nth + 1) * period_s
        world.clock.now, world.moves, world.decision_ms = max(world.clock.now, begin_s), 0, 0.0
        if world.clock.now < end_s:
            world.run()
        spells = world.spells(begin_s, end_s)
        seconds = sum(length_s * bottleneck_s(plan, matrix) for length_s, plan, _ in spells)
        changing_s = sum(length_s for length_s, _, draining in spells if draining)
        longest = max(spells, key=lambda spell: spell[0])[1]
        yield Step(longest, seconds / period_s, world.moves, changing_s, world.decision_ms)
        world.loop.observe(matrix)


class _World:
    """Answers the loop as healthy switches would, taking as long as the fabric file says."""

    def __init__(self, fabric: Fabric, decide: Decider) -> None:
        self.clock, self.moves, self.decision_ms = Clock(-HEAD_START_S), 0, 0.0
        self.loop = ControlLoop(fabric, self.clock)
        self._fabric, self._decide = fabric, decide
        self._wires: Wiring = standing_wires(fabric)
        self._idle = ecmp_plan(self.loop.open_network())
        self._drain: Plan | None = None
        self._installed: list[tuple[float, Plan, bool]] = [(-np.inf, self._idle, False)]

    def run(self) -> None:
        cycle, answer = self.loop.cycle(), None
        with suppress(StopIteration):
            while True:
                answer = self._answer(cycle.send(answer))

    def spells(self, begin_s: float, end_s: float) -> list[tuple[float, Plan, bool]]:
        """For how long each plan was in force, and whether it was a drain. Forgets older ones."""
        while len(self._installed) > 1 and self._installed[1][0] <= begin_s:
            del self._installed[0]
        edges = np.clip([*(at for at, _, _ in self._installed), np.inf], begin_s, end_s)
        lengths = np.diff(edges).tolist()
        return [(s, *each[1:]) for s, each in zip(lengths, self._installed, strict=True) if s]

    def _answer(self, request: requests.Request) -> Any:
        match request:
            case requests.Decide(situation):
                began = time.perf_counter()
                decision = self._decide(situation)
                self.decision_ms += (time.perf_counter() - began) * 1e3
                self._drain = decision.drain
                return decision
            case requests.Install(plan):
                plan = plan or self._idle
                self.moves += count_moves(self._installed[-1][1].circuits, plan.circuits)
                self._installed.append((self.clock.now, plan, plan is self._drain))
            case requests.Drain():
                self.clock.now += self._fabric.control.drain_s
            case requests.SwitchOptics(wires):
                owners = {self._fabric.circuit_ports[ends[0]] for ends in wires ^ self._wires}
                self.clock.now += max((self._fabric.ocs[o].dark_s for o in owners), default=0)
                self._wires = wires
                return requests.OpticsReport(wires)
            case requests.ReadOptics():
                return requests.OpticsReport(self._wires)
            case requests.Probe(wires, hold_s):
                self.clock.now += hold_s
                return requests.Proof(wires)
        return True
