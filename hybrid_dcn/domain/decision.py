"""What the control loop asks of the policy each period, and what it gets back."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from hybrid_dcn.domain.demand import FlowState
from hybrid_dcn.domain.network import Circuit, Network
from hybrid_dcn.domain.plan import Plan

HISTORY_PERIODS = 32  # in each `Situation`; more show noise better, and are slower to send
TRUSTED_PERIODS = 8  # that a pattern must have lasted for the policy to trust it


@dataclass(frozen=True, eq=False)
class Situation:
    network: Network
    history: np.ndarray  # [periods, racks, racks] bytes a period, oldest first; may be empty
    period_s: float
    change_s: float  # how long a circuit that moves carries nothing: drain, dark time and probe
    current: Plan | None  # None: it no longer fits the network, so a decision must give a plan
    lit: tuple[Circuit, ...]  # the working circuits; with a `current`, just the ones that it has
    measured: np.ndarray | None = None  # `history` as it was, when announced traffic is added to it
    flows: FlowState | None = None  # None: the traffic is taken to be a fluid
    flows_only: bool = False  # nothing but the flows has changed since the last decision
    periods: int | None = None  # observed in all; None when `history` is not just what was seen


@dataclass(frozen=True, eq=False)
class Decision:
    plan: Plan | None  # None: the plan in force stays
    drain: Plan | None  # forwarding over only the lit circuits that stay, when any circuit changes
    reason: str
    gain: float = 1.0  # the expected score of standing still, over that of `plan`

    def violation(self, network: Network) -> str | None:
        """Why it cannot be carried out. A model or a user's planner may answer anything."""
        if self.plan is None:
            return None
        if math.isnan(self.gain):
            return "its gain is not a number"
        if self.plan.has_loop() or (self.drain and self.drain.has_loop()):
            return "its forwarding has a loop"
        return network.violation(self.plan.circuits)
