"""The planner's advice, for when the loop may not move the optics by itself.

Advice has a number, by which an operator approves it. So that there is time to, it stands until the
planner finds circuits that are clearly better, or it no longer fits the network.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable
from dataclasses import dataclass, replace

from hybrid_dcn.domain.decision import TRUSTED_PERIODS, Decision, Situation
from hybrid_dcn.domain.plan import Plan
from hybrid_dcn.domain.requests import Compare, Order, OrderState, Steps
from hybrid_dcn.domain.wiring import RackPair, rack_pairs
from topologies import Fabric

OURSELVES = "xweaver"
BETTER_ADVICE = 1.1  # less keeps advice fresher, and leaves an operator less time to approve it
# Shared, so that after a reload a late approval cannot be taken for another piece of advice.
_advice_ids = itertools.count(1)


@dataclass(frozen=True)
class Proposal:
    """Circuits to go to: the policy's advice, or an order that the loop is carrying out."""

    circuits: tuple[RackPair, ...]
    reason: str
    gain: float = 1.0
    who: str = OURSELVES
    id: int = 0  # of the advice, or of the operator's order; 0 for the loop's own order

    def as_order(self, state: OrderState, detail: str = "") -> Order:
        return Order(self.id, self.who, self.reason, state, detail, self.circuits, self.gain)


class StandingAdvice:
    def __init__(self, fabric: Fabric, is_idle: Callable[[], bool]) -> None:
        self._fabric, self._is_idle = fabric, is_idle
        self.proposal: Proposal | None = None
        self._plan: Plan | None = None

    def drop_gain_if_idle(self) -> None:
        if self.proposal and self.proposal.gain != 1 and self._is_idle():
            self.proposal = replace(self.proposal, gain=1.0)

    def revise(self, situation: Situation, decision: Decision) -> Steps[None]:
        """`decision` is what the planner would do now, if the optics were free to move."""
        plan, gain = decision.plan, decision.gain
        if plan is None or plan.circuits == situation.lit:
            self.proposal = None
            return
        pairs = tuple(rack_pairs(self._fabric, plan.circuits))
        advice, old = self.proposal, self._plan
        if advice and old and advice.circuits != pairs and _still_fits(old, situation):
            recent = situation.history[-TRUSTED_PERIODS:]
            better = (yield Compare(old, plan, recent.mean(axis=0))) if len(recent) else 1.0
            if better and better < BETTER_ADVICE:
                self.proposal = replace(advice, gain=1.0 if self._is_idle() else gain / better)
                return
        number = advice.id if advice and advice.circuits == pairs else next(_advice_ids)
        self.proposal, self._plan = Proposal(pairs, decision.reason, gain, id=number), plan


def _still_fits(advised: Plan, situation: Situation) -> bool:
    return advised.circuits != situation.lit and not situation.network.violation(advised.circuits)
