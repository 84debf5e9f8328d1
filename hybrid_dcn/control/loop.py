"""The control loop. It has no sockets and no clock of its own.

Whoever drives it (the controller, a replay or a test) tells it what happened, and while it is
`due` runs a `cycle`, answering each request that the cycle yields.
"""

from __future__ import annotations

import itertools
import logging
import math
from collections import Counter, deque
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from hybrid_dcn.base.clock import Clock
from hybrid_dcn.control import change
from hybrid_dcn.control.optical_state import OpticalState
from hybrid_dcn.control.pacing import Pacing
from hybrid_dcn.domain.decision import HISTORY_PERIODS, Decision, Situation
from hybrid_dcn.domain.demand import FlowState
from hybrid_dcn.domain.intent import Intent, hold, network_for, pin, rack_indices
from hybrid_dcn.domain.network import Circuit, Network
from hybrid_dcn.domain.plan import Plan
from hybrid_dcn.domain.requests import (
    Change,
    ChangeState,
    Decide,
    Install,
    ReadOptics,
    Record,
    Steps,
)
from hybrid_dcn.domain.wiring import (
    RackPair,
    Wire,
    Wiring,
    circuit_of,
    circuits_of,
    rack_pairs,
    rewire,
)
from topologies import Fabric, Port
from topologies.fabric import Mode

log = logging.getLogger(__name__)

OURSELVES = "xweaver"
AUDIT_S = 3.0
RETRY_S = 1.0
PROPOSALS_KEPT = 64
TRUSTED_PERIODS = 8
# Shared, so that after a reload a late approval cannot be taken for another piece of advice.
_proposal_ids = itertools.count(1)


@dataclass(frozen=True)
class Proposal:
    """Circuits to go to: the policy's advice, or an order that the loop is carrying out."""

    circuits: tuple[RackPair, ...]
    reason: str
    gain: float = 1.0
    who: str = OURSELVES
    id: int = 0


class ControlLoop:
    def __init__(
        self, fabric: Fabric, clock: Clock, intent: Intent | None = None, changes: int = 0
    ) -> None:
        self.fabric, self._clock = fabric, clock
        self.intent = intent or Intent()
        self.changes = changes  # how many were ever begun
        self.last_done: tuple[Change, Plan | None] | None = None  # with the plan that it replaced
        self.history: deque[np.ndarray] = deque(maxlen=HISTORY_PERIODS)
        self.optics = OpticalState(fabric, clock)
        self.plan: Plan | None = None
        self.advice: Proposal | None = None
        self.proposals: dict[tuple[RackPair, ...], Proposal] = {}  # the recent advice
        self.order: Proposal | None = None
        self.reserved: tuple[RackPair, ...] = ()  # KD-NO's circuits; they yield only to pins
        self.expected: dict[str, tuple[np.ndarray, float]] = {}  # by source, with when it lapses
        self.pacing = Pacing(fabric.control, clock)
        self.flow_state: Callable[[frozenset[Port]], FlowState] | None = (
            None  # given the dead ports
        )
        self._flow_news = self._flows_only = False
        self._down: frozenset[Port] = frozenset()
        self._planned_for: tuple[frozenset[Port], Wiring] | None = None
        self._news, self._asker = True, OURSELVES
        self._capped = False  # the last decision was not free to move the optics, and soon will be
        self._usable_then = self.optics.unusable, self.optics.reachable
        self._audit_at = self._retry_at = -math.inf

    @property
    def mode(self) -> Mode:
        return self.intent.mode or self.fabric.mode

    @property
    def wires(self) -> Wiring:
        """The circuits that work and may be used."""
        if self.mode == "observe":
            return frozenset()
        forbidden = set(rack_indices(self.fabric, self.intent.forbidden))
        out = self._out_of_service()
        usable = {ends: circuit_of(self.fabric, ends) for ends in self.optics.proved}
        return frozenset(
            ends
            for ends, circuit in usable.items()
            if circuit and out.isdisjoint(ends) and tuple(sorted(circuit[:2])) not in forbidden
        )

    @property
    def wake_at(self) -> float:
        return max(self._retry_at, -math.inf if self._has_work() else self._audit_at)

    def due(self) -> bool:
        return self._clock.now >= self.wake_at

    def is_at_rest(self) -> bool:
        """The plan in force was made for things as they are, and nothing is waiting."""
        return not self._has_work() and self._planned_for == self._conditions()

    def observe(self, demand: np.ndarray) -> None:
        """The bytes that each rack had for each other in the period just ended."""
        self.history.append(demand)
        self._news = True

    def reconsider(self) -> None:
        """The large flows have changed, which cannot wait for the period to end."""
        self._flow_news = True

    def set_down(self, ports: frozenset[Port]) -> None:
        """The ports of fixed links that have failed, and of switches that are gone."""
        self._news |= ports != self._down
        self._down = ports

    def lose(self, ends: Wire) -> None:
        """A circuit's light went out."""
        if ends in self.optics.proved:
            self.optics.lose(ends)
            self.recheck()

    def recheck(self) -> None:
        """Read and probe the optics before the next decision."""
        self._audit_at = -math.inf

    def set_intent(self, intent: Intent, who: str = OURSELVES) -> None:
        """A change that the next decision makes is put down to `who`."""
        self.intent, self._news, self._asker = intent, True, who

    def reserve(self, pairs: tuple[RackPair, ...]) -> None:
        self.reserved, self._news = pairs, True

    def expect(self, source: str, demand: np.ndarray, seconds: float) -> None:
        """Plan for at least these bytes a period, for so long. It replaces `source`'s last word."""
        now = self._clock.now
        current = {name: said for name, said in self.expected.items() if said[1] > now}
        self.expected, self._news = current | {source: (demand, now + seconds)}, True

    def cycle(self) -> Steps[None]:
        if self._clock.now >= self._audit_at:
            yield from self._audit()
        if self.is_at_rest():
            return
        self._flows_only = self._flow_news and not self._news
        self._news = self._flow_news = False
        if self._planned_for != self._conditions():
            self._planned_for = None  # a circuit that comes back has to be routed over anew
        if not (yield from self._replan()):
            self._news, self._retry_at = True, self._clock.now + RETRY_S
        self._flows_only = False

    def open_network(self, pinned: tuple[RackPair, ...] | None = None) -> Network:
        """What the planner may choose from, if the optics are free to move."""
        lit = circuits_of(self.fabric, self.wires)
        network = network_for(self.fabric, self.intent, self._unusable())
        silent = [n for n, name in enumerate(self.fabric.ocs) if name in self.optics.report.errors]
        if silent and self.mode != "observe":
            network = hold(network, lit, silent)
        already = Counter(rack_pairs(self.fabric, network.pinned))
        pairs = self.intent.pinned + self.reserved if pinned is None else pinned
        in_order = [
            (network.names[a], network.names[b]) for a, b in rack_indices(self.fabric, pairs)
        ]
        return pin(self.fabric, network, (Counter(in_order) - already).elements(), lit)[0]

    def situation(self, network: Network) -> Situation:
        lit = circuits_of(self.fabric, self.wires)
        fits = self._planned_for == self._conditions() and not network.violation(lit)
        return Situation(
            network=network,
            history=self._outlook(),
            period_s=self.fabric.control.period_s,
            change_s=self.optics.change_s,
            current=self.plan if fits else None,
            lit=lit,
            flows=self.flow_state(self._unusable()) if self.flow_state else None,
            flows_only=self._flows_only,
        )

    def _outlook(self) -> np.ndarray:
        racks = len(self.fabric.racks)
        seen = np.array(self.history).reshape(-1, racks, racks)
        coming = [demand for demand, until in self.expected.values() if until > self._clock.now]
        if not coming:
            return seen
        # The policy trusts a pattern that it has seen repeat, and an announcement is to be trusted.
        padding = max(TRUSTED_PERIODS - len(seen), 0)
        return np.asarray(np.maximum(np.pad(seen, ((padding, 0), (0, 0), (0, 0))), sum(coming)))

    def _out_of_service(self) -> frozenset[Port]:
        return self._down | self.intent.drained_ports(self.fabric)

    def _unusable(self) -> frozenset[Port]:
        return self._out_of_service() | self.optics.unusable

    def _conditions(self) -> tuple[frozenset[Port], Wiring]:
        """A plan holds while these stay as they were."""
        return self._out_of_service(), self.wires

    def _has_work(self) -> bool:
        return (
            self._news
            or self._flow_news
            or bool((self.order or self._capped) and self.pacing.room())
        )

    def _may_switch(self) -> bool:
        return self.mode != "observe" and not self.intent.frozen

    def _audit(self) -> Steps[None]:
        """Notice what changed behind our back: a reboot, a hand on the panel, a dark fibre."""
        optics, self._audit_at = self.optics, math.inf
        optics.take((yield ReadOptics()))
        if self._may_switch():
            yield from optics.mend_fixed_links()
        if self.mode != "observe":
            yield from optics.audit(absent=self._down)
        usable = optics.unusable, optics.reachable
        self._news |= usable != self._usable_then  # ports that come back are a chance to do better
        self._usable_then = usable
        self._audit_at = min(self._audit_at, self._clock.now + AUDIT_S)

    def _replan(self) -> Steps[bool]:
        """False when it should be tried again shortly."""
        lit = circuits_of(self.fabric, self.wires)
        free = self.open_network()
        room = self.pacing.room() if self._may_switch() else 0
        self._capped = self._may_switch() and not room
        if self.order and not (self._may_switch() and (room or self.order.who != OURSELVES)):
            self.order = None
        if self.order and room:
            goal = self.open_network(self.order.circuits).pinned
            if sorted(goal) != list(lit):
                step = self.pacing.step_towards(free, lit, goal)
                return (yield from self._decide(self._exactly(free, step), self.order))
            self.order = None
        if self.mode == "auto" and room:
            self.advice = None
            return (yield from self._decide(free, None))
        return (yield from self._decide(self._exactly(free, lit), None)) and (
            yield from self._advise(free)
        )

    @staticmethod
    def _exactly(network: Network, circuits: tuple[Circuit, ...]) -> Network:
        return replace(hold(network, circuits, range(len(network.optics))), limits=())

    def _decide(self, network: Network, order: Proposal | None) -> Steps[bool]:
        situation, before = self.situation(network), (self._conditions(), self.intent)
        decision = _checked(network, (yield Decide(situation)))
        if decision is None:
            if situation.current is None:  # the plan in force may lean on what has gone
                self._planned_for = None
                yield Install(self.plan, self.wires)
            return False
        if before != (self._conditions(), self.intent):
            self._news = True
            return True
        asker, self._asker = self._asker, OURSELVES
        if decision.plan is None:
            return situation.current is not None
        conditions = before[0]
        demand = situation.history[-1] if len(situation.history) else None
        if decision.plan.circuits == situation.lit:
            done = yield Install(decision.plan, conditions[1], demand)
            self.plan, self._planned_for = decision.plan, conditions if done else None
            return bool(done)
        pairs = tuple(rack_pairs(self.fabric, decision.plan.circuits))
        cause = order or Proposal(pairs, decision.reason, decision.gain, asker)
        if not self.pacing.allows(situation.lit, decision.plan.circuits):
            self.order = cause
            return True
        return (yield from self._move(decision, decision.plan, cause, demand))

    def _move(
        self, decision: Decision, plan: Plan, cause: Proposal, demand: np.ndarray | None
    ) -> Steps[bool]:
        started, (out, wires) = self._clock.now, self._conditions()
        lit = circuits_of(self.fabric, wires)
        wanted = rewire(self.fabric, wires, plan.circuits, self._unusable())
        before, after = (tuple(rack_pairs(self.fabric, c)) for c in (lit, plan.circuits))
        entry = Change(self.changes + 1, cause.who, cause.reason, before, after, cause.gain)
        if not (yield Record(entry)):
            self.pacing.pause()
            self._news = True
            return True
        self.changes += 1
        self.pacing.spend(entry)
        replaced, self.plan, self._planned_for = self.plan, decision.drain, None
        failure = yield from change.staged_change(
            self.fabric, self._clock, self.optics, decision, wanted, demand
        )
        took_s = self._clock.now - started
        if failure:
            log.warning("change %d stopped short: %s", self.changes, failure)
            self.pacing.pause()
            self.order, self._news = None, True
        else:
            log.info("change %d took %.2f s: %s", self.changes, took_s, cause.reason)
            self.pacing.succeed()
            self.plan, self._planned_for = plan, (out, wanted)
        state: ChangeState = "failed" if failure else "done"
        entry = replace(entry, state=state, detail=failure or "", seconds=took_s)
        self.last_done = None if failure else (entry, replaced)
        yield Record(entry)
        return True

    def _advise(self, free: Network) -> Steps[bool]:
        situation = self.situation(free)
        decision = _checked(free, (yield Decide(situation)))
        if decision is None:
            return False
        if decision.plan is None or decision.plan.circuits == situation.lit:
            self.advice = None
            return True
        pairs = tuple(rack_pairs(self.fabric, decision.plan.circuits))
        known = self.proposals.pop(pairs, None)
        number = known.id if known else next(_proposal_ids)
        self.advice = self.proposals[pairs] = Proposal(
            pairs, decision.reason, decision.gain, id=number
        )
        if len(self.proposals) > PROPOSALS_KEPT:
            del self.proposals[next(iter(self.proposals))]
        return True


def _checked(network: Network, decision: Decision | None) -> Decision | None:
    """A model or a user's planner may answer anything."""
    if decision and decision.plan and (why := _violation(network, decision, decision.plan)):
        log.error("the planner's answer was refused: %s", why)
        return None
    return decision


def _violation(network: Network, decision: Decision, plan: Plan) -> str | None:
    if math.isnan(decision.gain):
        return "its gain is not a number"
    if plan.has_loop() or (decision.drain and decision.drain.has_loop()):
        return "its forwarding has a loop"
    return network.violation(plan.circuits)
