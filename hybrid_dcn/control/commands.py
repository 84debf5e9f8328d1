"""What the controller hands to whoever drives it, and what it gets back."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from hybrid_dcn.control.intent import Intent
from hybrid_dcn.forwarding import messages
from hybrid_dcn.planning.plan import Plan
from topologies import Port


@dataclass(frozen=True)
class Send:
    dpid: int
    messages: list[messages.Message]


@dataclass(frozen=True)
class HangUp:
    dpid: int


@dataclass(frozen=True, eq=False)
class Compare:
    """How many times sooner `new` carries the demand than `old`. -> float, or None."""

    old: Plan
    new: Plan
    demand: np.ndarray


@dataclass(frozen=True, eq=False)
class Learn:
    """Record a matrix, for adapting the model."""

    demand: np.ndarray
    down: frozenset[Port]


@dataclass(frozen=True)
class Remember:
    """Store an intent that the controller gave itself."""

    intent: Intent
    who: str


@dataclass(eq=False)
class Call:
    """Work for the worker, the optics or the store. It is answered with `Returned`."""

    request: Any
    done: bool = False
    result: Any = None


@dataclass(frozen=True)
class Returned:
    call: Call
    result: Any


Event = messages.SwitchEvent | Returned
Command = Send | HangUp | Call
