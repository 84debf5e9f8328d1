"""What the controller asks of the world. Each docstring ends with the answer that it takes."""

from __future__ import annotations

from collections.abc import Generator, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, TypeVar

import numpy as np

from hybrid_dcn.domain.decision import Situation
from hybrid_dcn.domain.intent import Intent
from hybrid_dcn.domain.plan import Plan
from hybrid_dcn.domain.site import FibrePairs, Site
from hybrid_dcn.domain.wiring import RackPair, Wiring
from topologies import Port

ChangeState = Literal["started", "done", "failed", "interrupted"]
OrderState = Literal["accepted", "done", "failed", "refused"]


@dataclass(frozen=True, eq=False)
class Decide:
    """Ask the policy. -> `Decision`, or None if it was late or failed."""

    situation: Situation


@dataclass(frozen=True, eq=False)
class Install:
    """Forward by this plan over these wires; with no plan, on the fixed links. -> bool."""

    plan: Plan | None
    wires: Wiring
    demand: np.ndarray | None = None  # what the plan expects, to lay out buckets by


@dataclass(frozen=True)
class Drain:
    """Wait until these ports have sent their last packet. -> bool."""

    ports: frozenset[Port]
    wires: Wiring = frozenset()  # those that join them now


@dataclass(frozen=True)
class ReadOptics:
    """Read every optical switch. -> `OpticsReport`."""


@dataclass(frozen=True)
class SwitchOptics:
    """Leave just these wires among our ports on these switches; read back. -> `OpticsReport`."""

    wires: Wiring
    switches: frozenset[str]


@dataclass(frozen=True)
class Release:
    """Which of these former ports of ours are still patched to ours or to each other?

    With `unpatch`, remove those circuits first. -> the same form as `ports`.
    """

    ports: Mapping[str, FibrePairs]  # by the optical switch's address
    unpatch: bool


@dataclass(frozen=True)
class Probe:
    """Prove that each wire carries frames both ways, and stays up for `hold_s`. -> `Proof`."""

    wires: Wiring
    hold_s: float
    timeout_s: float


@dataclass(frozen=True)
class Change:
    """One move of the optics, as the log keeps it."""

    id: int
    who: str
    reason: str
    before: tuple[RackPair, ...]
    after: tuple[RackPair, ...]
    expected_gain: float
    state: ChangeState = "started"
    detail: str = ""
    seconds: float | None = None
    measured_gain: float | None = None


@dataclass(frozen=True)
class Order:
    """Something that an operator asked for, as the log keeps it."""

    id: int
    who: str
    what: str
    state: OrderState
    detail: str = ""
    circuits: tuple[RackPair, ...] | None = None  # to go to, for an approval or a rollback
    gain: float = 1.0


@dataclass(frozen=True)
class Record:
    """Write this to its log, over any entry of the same id. -> bool."""

    entry: Change | Order | Site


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
class StoreIntent:
    """Store an intent. -> bool."""

    intent: Intent
    who: str


class TopologyVersion(NamedTuple):
    """The circuits that carry traffic. As a request: store them. -> bool."""

    version: int = 0
    circuits: tuple[RackPair, ...] = ()


@dataclass(frozen=True)
class NextTerm:
    """A term later than this and than any leader's, if etcd says that we lead. -> int, or None."""

    above: int


@dataclass(frozen=True)
class ReadSamples:
    """The rack matrix that sFlow has counted. -> `RackTraffic`, or None."""


@dataclass(frozen=True)
class OpticsReport:
    wires: Wiring = frozenset()  # on the switches that answered
    blocked: frozenset[Port] = frozenset()  # ours, but patched to a stranger's port
    errors: Mapping[str, str] = field(default_factory=dict)  # by optical switch
    halted: str | None = None  # why a switching stopped before its last write, with no failure


@dataclass(frozen=True)
class Proof:
    """What a `Probe` found."""

    wires: Wiring  # those that passed
    false_start_s: float = 0.0  # the longest that a wire worked before it went dark again
    strays: Mapping[Port, Port] = field(default_factory=dict)  # where a probe came out instead


Request = (
    Decide
    | Install
    | Drain
    | ReadOptics
    | SwitchOptics
    | Release
    | Probe
    | Record
    | Compare
    | Learn
    | StoreIntent
    | TopologyVersion
    | NextTerm
    | ReadSamples
)
_Result = TypeVar("_Result")
Steps = Generator[Request, Any, _Result]
