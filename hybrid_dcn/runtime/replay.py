"""Replay: the control loop run over a trace, with a simulated clock and simulated optics.

Each period, the loop decides from the earlier matrices alone. Its requests are answered as healthy
switches would answer them, and each takes the time that the fabric file gives it. A `Timeline`
records when each plan was installed. The period's matrix is then scored under every plan that was
in force during it, in proportion to that plan's time, so the drain and the dark time of a change
are charged to the links that remain. A change that outlasts its period delays the next decision.
"""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple, Protocol, runtime_checkable

import numpy as np

from hybrid_dcn.base.clock import Clock
from hybrid_dcn.control.loop import ControlLoop
from hybrid_dcn.domain import requests
from hybrid_dcn.domain.decision import HISTORY_PERIODS, Decision, Situation
from hybrid_dcn.domain.demand import Demand, LargeFlows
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


@runtime_checkable
class StatefulDecider(Protocol):
    """A decider that keeps state from one period to the next."""

    def start(self, earlier: np.ndarray) -> None:
        """Forget any other stretch. `earlier` holds the matrices before this one, oldest first."""

    def __call__(self, situation: Situation) -> Decision: ...

    def observe(self, matrix: np.ndarray, step: Step) -> None:
        """A period has ended, with this traffic and this result."""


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
    before = np.asarray(earlier if isinstance(earlier, np.ndarray) else list(earlier))
    before = before.reshape(-1, *matrices.shape[1:])
    stateful = decide if isinstance(decide, StatefulDecider) else None
    if stateful:
        stateful.start(before)
    control = fabric.control.model_copy(update={"period_s": period_s})
    world = World(fabric.model_copy(update={"mode": "auto", "control": control}), decide)
    recent, no_flows = before[-HISTORY_PERIODS:], LargeFlows.none()
    for nth, matrix in enumerate(recent, 1 - len(recent)):
        world.loop.observe(Demand(matrix, nth * period_s, period_s, no_flows))
    world.run()
    for nth, matrix in enumerate(matrices):
        begin_s, end_s = nth * period_s, (nth + 1) * period_s
        world.clock.now, world.decision_ms = max(world.clock.now, begin_s), 0.0
        world.timeline.moves = 0
        if world.clock.now < end_s:
            world.run()
        step = world.timeline.step(matrix, begin_s, end_s, world.decision_ms)
        if stateful:
            stateful.observe(matrix, step)
        yield step
        world.loop.observe(Demand(matrix, end_s, period_s, no_flows))


class _Installed(NamedTuple):
    at_s: float
    plan: Plan
    is_drain: bool


class Timeline:
    """When each plan came into force, and what that costs a period's traffic."""

    def __init__(self, first: Plan) -> None:
        self.moves = 0  # circuits made since the caller last set this to zero
        self._installed = [_Installed(-math.inf, first, False)]

    @property
    def latest(self) -> Plan:
        return self._installed[-1].plan

    def install(self, at_s: float, plan: Plan, is_drain: bool = False) -> None:
        if not is_drain:
            self.moves += count_moves(self.latest.circuits, plan.circuits)
        self._installed.append(_Installed(at_s, plan, is_drain))

    def step(
        self, matrix: np.ndarray, begin_s: float, end_s: float, decision_ms: float = 0.0
    ) -> Step:
        """Scores one period. Plans that were replaced before it began are forgotten."""
        installed = self._installed
        while len(installed) > 1 and installed[1].at_s <= begin_s:
            del installed[0]
        ends = [*(each.at_s for each in installed[1:]), end_s]
        spells = [
            (length_s, each)
            for each, until_s in zip(installed, ends, strict=True)
            if (length_s := min(until_s, end_s) - max(each.at_s, begin_s)) > 0
        ]
        seconds = sum(length_s * bottleneck_s(each.plan, matrix) for length_s, each in spells)
        changing_s = sum(length_s for length_s, each in spells if each.is_drain)
        longest = max(spells, key=lambda spell: spell[0])[1].plan
        return Step(longest, seconds / (end_s - begin_s), self.moves, changing_s, decision_ms)


class World:
    """Answers the loop as healthy switches would, taking as long as the fabric file says."""

    def __init__(self, fabric: Fabric, decide: Decider) -> None:
        self.clock, self.decision_ms = Clock(-HEAD_START_S), 0.0
        self.loop = ControlLoop(fabric, self.clock)
        self._fabric, self._decide = fabric, decide
        self._wires: Wiring = standing_wires(fabric)
        self._idle = ecmp_plan(self.loop.open_network())
        self._drain: Plan | None = None
        self.timeline = Timeline(self._idle)

    def run(self) -> None:
        """One decision, and every step of any change that it begins."""
        self._cycle()
        while self.loop.order and self.loop.pacing.room() and self.loop.due():
            self._cycle()

    def _cycle(self) -> None:
        cycle, answer = self.loop.cycle(), None
        with suppress(StopIteration):
            while True:
                answer = self.answer(cycle.send(answer))

    def wait(self, seconds: float) -> None:
        self.clock.now += seconds

    def answer(self, request: requests.Request) -> object:
        match request:
            case requests.Decide(situation):
                began = time.perf_counter()
                decision = self._decide(situation)
                self.decision_ms += (time.perf_counter() - began) * 1e3
                self._drain = decision.drain
                return decision
            case requests.Install(plan):
                plan = plan or self._idle
                self.timeline.install(self.clock.now, plan, plan is self._drain)
            case requests.Drain():
                self.wait(self._fabric.control.drain_s)
            case requests.SwitchOptics(wires):
                owners = {self._fabric.circuit_ports[ends[0]] for ends in wires ^ self._wires}
                self.wait(max((self._fabric.ocs[o].dark_s for o in owners), default=0))
                self._wires = wires
                return requests.OpticsReport(wires)
            case requests.ReadOptics():
                return requests.OpticsReport(self._wires)
            case requests.Probe(wires, hold_s):
                self.wait(hold_s)
                return requests.Proof(wires)
        return True
