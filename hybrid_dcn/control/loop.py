"""The control loop: it decides what the circuits and the routes should be, and gets them there.

It has no sockets and no clock of its own. Whoever drives it (the controller, a replay or a test)
tells it what happened, and while it is `due` runs a `cycle`, answering each request that the cycle
yields. One cycle runs at a time, in up to three parts:

1. Audit, every few seconds: read the optics and probe the circuits, since devices change unasked.
2. Decide. The circuits come from an operator's order if there is one, else from the planner if the
   optics are free to move, else they stay. The planner always chooses the routes.
3. Act: install new routes, or run the staged change (see `change`) if any circuit moves. A move
   that is too large for one step (see `staging` and `pacing`) becomes the loop's own order, which
   takes one step a cycle. If the optics must stay, the planner's choice is kept as `advice`.

A plan holds for its *conditions*: the ports that are out of service, and the circuits that are
proved and allowed. When those change, or traffic or orders come, the loop has *news* and decides
again. Its invariants:

- A decision is used only if its conditions, the intent and the order are what they were when it
  was asked for, and only if it is free of loops and fits the ports.
- No circuit moves before the change is in the log, or while a switch at either end is stuck.
- An order stays until it ends as done or failed, and each end goes on record.
- Whatever fails, the plan in force stays, less the circuits that were lost.
"""

from __future__ import annotations

import logging
import math
from collections import Counter, deque
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from hybrid_dcn.base.clock import Clock
from hybrid_dcn.base.text import some
from hybrid_dcn.control import announced, change
from hybrid_dcn.control.advice import OURSELVES, Proposal, StandingAdvice
from hybrid_dcn.control.optical_state import OpticalState
from hybrid_dcn.control.pacing import Pacing
from hybrid_dcn.domain import staging
from hybrid_dcn.domain.decision import HISTORY_PERIODS, Decision, Situation
from hybrid_dcn.domain.demand import Demand, FlowState
from hybrid_dcn.domain.intent import Intent, hold, network_for, pin, rack_indices, unordered
from hybrid_dcn.domain.network import Circuit, Network
from hybrid_dcn.domain.plan import Plan
from hybrid_dcn.domain.requests import (
    Change,
    Compare,
    Decide,
    Install,
    Order,
    OrderState,
    ReadOptics,
    Record,
    Steps,
)
from hybrid_dcn.domain.switch_limits import SwitchLimits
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

AUDIT_S = 3.0  # shorter finds a silent circuit sooner, and keeps the optical switch busier
RETRY_S = 1.0  # after a decision or an install that failed
MOST_UNRECORDED = 1000


class ControlLoop:
    def __init__(
        self, fabric: Fabric, clock: Clock, intent: Intent | None = None, changes: int = 0
    ) -> None:
        self.fabric, self._clock = fabric, clock
        self.intent = intent or Intent()
        self.changes = changes  # how many were ever begun
        self.last_done: tuple[Change, Plan | None] | None = None  # with the plan that it replaced
        self.history: deque[Demand] = deque(maxlen=HISTORY_PERIODS)
        self._periods = 0
        self.optics = OpticalState(fabric, clock)
        self.limits = SwitchLimits()
        self.plan: Plan | None = None
        self._advice = StandingAdvice(fabric, self.is_idle)
        self.order: Proposal | None = None
        self._goal: tuple[Proposal | None, tuple[Circuit, ...]] = None, ()  # an order's switches
        self.unrecorded: deque[Change | Order] = deque(maxlen=MOST_UNRECORDED)  # for the log
        self.failures: list[Change] = []  # the last two, since a change last succeeded
        self.refused_answer: str | None = None  # what was wrong with the planner's last answer
        self.unanswered = False  # the planner was late, or failed
        self._quiet = False  # the last period had hardly any traffic
        self.reserved: tuple[RackPair, ...] = ()  # KD-NO's circuits; they yield only to pins
        self.expected: announced.Announcements = {}
        self.pacing = Pacing(fabric, clock)
        # Given the dead ports, it says what flows there are.
        self.flow_state: Callable[[frozenset[Port]], FlowState] | None = None
        self._flow_news = self._flows_only = False
        self._down: frozenset[Port] = frozenset()
        self._planned_for: tuple[frozenset[Port], Wiring] | None = None
        self._news, self._asker, self._asked = True, OURSELVES, ""
        self._capped = False  # the last decision was not free to move the optics, and soon will be
        self._usable_then = self.optics.unusable, self.optics.reachable
        self._audit_at = self._retry_at = -math.inf

    @property
    def mode(self) -> Mode:
        return self.intent.mode or self.fabric.mode

    @property
    def advice(self) -> Proposal | None:
        return self._advice.proposal

    @property
    def may_switch(self) -> bool:
        return self.mode != "observe" and not self.intent.frozen

    @property
    def _uses_circuits(self) -> bool:
        """A fabric with no spines forwards over the circuits that it finds, even in `observe`."""
        return self.mode != "observe" or self.fabric.needs_circuits

    @property
    def wires(self) -> Wiring:
        """The circuits that work and may be used."""
        if not self._uses_circuits:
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

    def observe(self, demand: Demand) -> None:
        """The traffic of the period just ended."""
        self.history.append(demand)
        self._periods += 1
        self._news, self._quiet = True, False

    def reconsider(self) -> None:
        """The large flows have changed, which cannot wait for the period to end."""
        self._flow_news = True

    def observe_quiet(self) -> None:
        """The period just ended had too little traffic for any circuit to gain by."""
        self._quiet = True
        self._advice.drop_gain_if_idle()

    def set_down(self, ports: frozenset[Port], stuck: frozenset[str] = frozenset()) -> None:
        """The ports that have failed, and the switches that cannot be programmed."""
        ports |= Intent(drained=tuple(stuck)).drained_ports(self.fabric)
        self._news |= (ports, stuck) != (self._down, self.optics.stuck)
        self._down, self.optics.stuck = ports, stuck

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
        self._asked = intent.describe(self.intent) if who != OURSELVES else ""
        self.intent, self._news, self._asker = intent, True, who

    def end_order(self, state: OrderState, detail: str = "") -> None:
        order, self.order = self.order, None
        if order and order.id:
            self.unrecorded.append(order.as_order(state, detail))

    def reserve(self, pairs: tuple[RackPair, ...]) -> None:
        self.reserved, self._news = pairs, True

    def expect(self, source: str, demand: np.ndarray, seconds: float) -> None:
        """Plan for at least these bytes a period, for so long. It replaces `source`'s last word."""
        now = self._clock.now
        self.expected = announced.in_force(self.expected, now) | {source: (demand, now + seconds)}
        self._news = True

    def cycle(self) -> Steps[None]:
        # An order is not to fail for an error that an earlier change left behind.
        doubtful = self.order and self.optics.report.errors and self.pacing.room()
        if doubtful or self._clock.now >= self._audit_at:
            yield from self.audit()
        if self.is_at_rest():
            return
        self._flows_only = self._flow_news and not self._news
        self._news = self._flow_news = False
        if self._planned_for != self._conditions():
            self._planned_for = None  # a circuit that comes back has to be routed over anew
        if not (yield from self._replan()):
            self._news, self._retry_at = True, self._clock.now + RETRY_S
        self._flows_only = False

    def open_network(
        self, pinned: tuple[RackPair, ...] | None = None, like: tuple[Circuit, ...] = ()
    ) -> Network:
        """What the planner may choose from, if the optics are free to move.

        Pins keep to the optical switches that they have in `like`, or else to those that are lit.
        """
        lit = circuits_of(self.fabric, self.wires)
        network = self.limits.fit(network_for(self.fabric, self.intent, self._unusable()))
        silent = [n for n, name in enumerate(self.fabric.ocs) if name in self.optics.report.errors]
        if silent and self._uses_circuits:
            network = hold(network, lit, silent)
        already = Counter(rack_pairs(self.fabric, network.pinned))
        pairs = self.intent.pinned + self.reserved if pinned is None else pinned
        in_order = [
            (network.names[a], network.names[b]) for a, b in rack_indices(self.fabric, pairs)
        ]
        return pin(self.fabric, network, (Counter(in_order) - already).elements(), like or lit)[0]

    def situation(self, network: Network) -> Situation:
        lit = circuits_of(self.fabric, self.wires)
        fits = self._planned_for == self._conditions() and not network.violation(lit)
        racks = len(self.fabric.racks)
        measured = np.array([demand.bytes for demand in self.history]).reshape(-1, racks, racks)
        history = announced.raise_history(measured, self.expected, self._clock.now)
        return Situation(
            network=network,
            history=history,
            measured=None if history is measured else measured,
            period_s=self.fabric.control.period_s,
            change_s=self.limits.change_s(self.optics.change_s),
            current=self.plan if fits else None,
            lit=lit,
            periods=None if self._announced() else self._periods,
            flows=self.flow_state(self._unusable()) if self.flow_state else None,
            flows_only=self._flows_only,
        )

    def is_idle(self) -> bool:
        return (self._quiet or not self.history) and not self._announced()

    def _announced(self) -> bool:
        return bool(announced.in_force(self.expected, self._clock.now))

    def _out_of_service(self) -> frozenset[Port]:
        return self._down | self.intent.drained_ports(self.fabric)

    def _unusable(self) -> frozenset[Port]:
        return self._out_of_service() | self.optics.unusable

    def _conditions(self) -> tuple[frozenset[Port], Wiring]:
        """A plan holds while these stay as they were."""
        return self._out_of_service(), self.wires

    def _premises(self) -> object:
        """A decision is void if these changed while the planner was making it."""
        return self._conditions(), self.optics.unusable, self.intent, self.order

    def _has_work(self) -> bool:
        return (
            self._news
            or self._flow_news
            or bool((self.order or self._capped) and self.pacing.room())
        )

    def audit(self) -> Steps[None]:
        """Notice what changed behind our back: a reboot, a hand on the panel, a dark fibre."""
        optics, self._audit_at, in_use = self.optics, math.inf, self.optics.proved
        optics.take((yield ReadOptics()))
        if self.may_switch:
            yield from optics.mend_fixed_links()
        if self._uses_circuits:
            yield from optics.audit(absent=self._down)
        if self.plan and in_use - optics.proved:  # at once, since the planner may be slow
            self._planned_for = None
            yield Install(self.plan, self.wires)
        usable = optics.unusable, optics.reachable
        self._news |= usable != self._usable_then  # ports that come back are a chance to do better
        self._usable_then = usable
        self._audit_at = min(self._audit_at, self._clock.now + AUDIT_S)

    def _replan(self) -> Steps[bool]:
        """False when it should be tried again shortly."""
        lit = circuits_of(self.fabric, self.wires)
        free = self.open_network()
        room = self.pacing.room() if self.may_switch else 0
        self._capped = self.may_switch and not room
        if self.order and not (self.may_switch and (room or self.order.id)):
            self.end_order("failed", self.why_still() or "")
        if self.order and room:
            aimed_at = self._goal[1] if self._goal[0] is self.order else lit
            goal = self.open_network(self.order.circuits, like=aimed_at).pinned
            self._goal = self.order, goal
            if sorted(goal) != list(lit):
                if not (way := staging.steps(free, lit, goal)):
                    self.end_order("failed", staging.NO_SAFE_WAY)
                    log.warning("the circuits stay as they are: %s", staging.NO_SAFE_WAY)
                    self.pacing.pause()
                    self._capped = True
                    return (yield from self._decide(self._exactly(free, lit), None))
                step = self.pacing.step_towards(free, lit, way[0])
                return (yield from self._decide(self._exactly(free, step), self.order))
            if unlit := unordered(self.order.circuits) - unordered(rack_pairs(self.fabric, lit)):
                cause = "a forbidden circuit, a drain or a lost port is in the way"
                self.end_order("failed", f"{some(list(unlit))} cannot be lit: {cause}")
            self.end_order("done")
        if self.mode == "auto" and room:
            self._advice.proposal = None
            return (yield from self._decide(free, None))
        return (yield from self._decide(self._exactly(free, lit), None)) and (
            yield from self._advise(free)
        )

    def why_still(self) -> str | None:
        if self.intent.frozen:
            return "the optics were frozen"
        return "the mode became observe" if self.mode == "observe" else None

    @staticmethod
    def _exactly(network: Network, circuits: tuple[Circuit, ...]) -> Network:
        return replace(hold(network, circuits, range(len(network.optics))), limits=())

    def _decide(self, network: Network, order: Proposal | None) -> Steps[bool]:
        situation, before = self.situation(network), self._premises()
        decision = yield from self._ask(situation, ordered=order is not None)
        if decision is None:
            if situation.current is None:  # the plan in force may lean on what has gone
                self._planned_for = None
                yield Install(self.plan, self.wires)
            return False
        if before != self._premises():
            self._news = True
            return True
        asker, self._asker, self._asked = self._asker, OURSELVES, ""
        moves = decision.plan is not None and decision.plan.circuits != situation.lit
        if not (moves or self._capped or self._flows_only) and len(self.failures) == 1:
            self.failures = []  # what failed is no longer wanted
        if decision.plan is None:
            return situation.current is not None
        conditions = self._conditions()
        demand = situation.history[-1] if len(situation.history) else None
        if not moves:
            done = yield Install(decision.plan, conditions[1], demand)
            self.plan, self._planned_for = decision.plan, conditions if done else None
            return bool(done)
        pairs = tuple(rack_pairs(self.fabric, decision.plan.circuits))
        cause = order or Proposal(pairs, decision.reason, decision.gain, asker)
        safe = order or staging.is_one_step(network, situation.lit, decision.plan.circuits)
        if not (safe and self.pacing.allows(situation.lit, decision.plan.circuits)):
            self.order, self._goal = cause, (cause, decision.plan.circuits)
            return True
        return (yield from self._move(decision, decision.plan, cause, demand))

    def _ask(self, situation: Situation, ordered: bool = False) -> Steps[Decision | None]:
        """The planner's answer, if it is sound, with the true cause and gain of any move."""
        decision: Decision | None = yield Decide(situation)
        self.unanswered = decision is None
        if decision is None:
            return None
        plan = decision.plan
        self.refused_answer = decision.violation(situation.network)
        if self.refused_answer:
            log.error("the planner's answer was refused: %s", self.refused_answer)
            return None
        if plan is None or plan.circuits == situation.lit:
            return decision
        # The planner compares only plans that obey the orders, and the plan in force may not.
        cause, gain = self.ordered_cause(situation, plan), decision.gain
        if self.is_idle() or not len(situation.history):
            gain = 1.0
        elif self.plan and (cause or ordered):
            gain = (yield Compare(self.plan, plan, situation.history[-1])) or 1.0
        return replace(decision, reason=cause or decision.reason, gain=float(gain))

    def ordered_cause(self, situation: Situation, plan: Plan) -> str:
        """The order that makes the circuits move to this plan's, if one does."""
        lit, new = (unordered(rack_pairs(self.fabric, c)) for c in (situation.lit, plan.circuits))
        for cause, pairs in (("pin", self.intent.pinned), ("KD-NO reserved", self.reserved)):
            if made := (unordered(pairs) & new) - lit:
                return f"{cause} {some(list(made))}"
        return self._asked if situation.current is None and self.plan else ""

    def _move(
        self, decision: Decision, plan: Plan, cause: Proposal, demand: np.ndarray | None
    ) -> Steps[bool]:
        def halt() -> str | None:
            if self.optics.stuck - stuck:
                return f"{some(sorted(self.optics.stuck - stuck))} could not be programmed"
            return self.why_still() or (None if self.intent == intent else "the orders changed")

        started, (out, wires) = self._clock.now, self._conditions()
        intent, stuck = self.intent, self.optics.stuck
        lit = circuits_of(self.fabric, wires)
        wanted = rewire(self.fabric, wires, plan.circuits, self._unusable())
        before, after = (tuple(rack_pairs(self.fabric, c)) for c in (lit, plan.circuits))
        entry = Change(self.changes + 1, cause.who, cause.reason, before, after, decision.gain)
        if not (yield Record(entry)):
            self.pacing.pause()
            self._news = True
            return True
        self.changes += 1
        self.pacing.spend(entry)
        replaced, self.plan, self._planned_for = self.plan, decision.drain, None
        state, detail, carrying = yield from change.staged_change(
            self.fabric,
            self._clock,
            self.optics,
            decision,
            wanted,
            demand,
            halt,
            lambda: self.wires,
        )
        entry = replace(entry, state=state, detail=detail, seconds=self._clock.now - started)
        if state == "done":
            log.info("change %d took %.2f s: %s", entry.id, entry.seconds, cause.reason)
            self.pacing.succeed()
            self.plan, self._planned_for, self.failures = plan, (out, carrying), []
            self._news |= self._planned_for != self._conditions()
        else:
            log.warning("change %d stopped short: %s", entry.id, detail)
            self._news = True
        if state != "done" and self.intent == intent:
            self.pacing.pause()
        if state == "failed":
            self.failures = [*self.failures[-1:], entry]
            if self.order is cause:
                self.end_order("failed", f"change {entry.id} failed: {detail}")
        self.last_done = (entry, replaced) if state == "done" else None
        if not (yield Record(entry)):
            self.unrecorded.append(entry)
        return True

    def _advise(self, free: Network) -> Steps[bool]:
        if self._flows_only:
            return True
        situation = self.situation(free)
        decision = yield from self._ask(situation)
        if decision is None:
            return False
        yield from self._advice.revise(situation, decision)
        return True
