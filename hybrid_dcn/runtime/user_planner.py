"""A user's planner in a replay: what it is shown, and how its answer becomes a decision."""

from __future__ import annotations

import copy
from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from hybrid_dcn.base.errors import InputError
from hybrid_dcn.domain.decision import Decision, Situation
from hybrid_dcn.domain.intent import hold
from hybrid_dcn.domain.network import Network
from hybrid_dcn.domain.plan import Plan
from hybrid_dcn.planning.decode import Topology, feasible_part
from hybrid_dcn.planning.ecmp import ecmp_plan, shortest_paths
from hybrid_dcn.planning.graph import arc_keys, fixed_graph
from hybrid_dcn.planning.plugins import is_plugin, load_object, running
from hybrid_dcn.planning.policy import Policy
from hybrid_dcn.planning.problem import PlanProblem
from hybrid_dcn.planning.registry import PlannerSpec, users_circuits
from hybrid_dcn.runtime.replay import Step
from topologies import Control

Table = Mapping[str, Mapping[str, Mapping[str, int]]]  # switch, destination rack, next hop
TABLES = ("forwarding", "entry")
MOST_WEIGHT = 256  # of one group, as in a printed plan
EVEN_BYTES = 1e9  # what a function is told that each pair sends, before any traffic has been seen


class LastPeriod(NamedTuple):
    """How the period that has just ended went."""

    bottleneck_s: float  # with any change charged
    moves: int  # circuits made
    changing_s: float  # how long some circuits were drained or dark


@dataclass(frozen=True, eq=False)
class Observation:
    """What a planner with state is shown before each period. Racks go by their index."""

    network: Network
    history: np.ndarray  # [periods, racks, racks] bytes, oldest first; at first it may be empty
    lit: list[tuple[int, int]]
    last: LastPeriod | None  # None before a stretch's first period has ended
    period_s: float
    change_s: float  # how long a circuit that moves carries nothing


class UserPlanner:
    """Runs a function `(network, demand)`, or an object with a method `plan(observation)`.

    Either may be given as FILE.py:NAME, and a class stands for an instance of it. Unless its
    `as_given` is true, its circuits pass the same gain threshold as our own planner's.
    """

    def __init__(self, planner: object, control: Control, name: str) -> None:
        self._name, self._control = name, control
        self._file = planner if isinstance(planner, str) and is_plugin(planner) else None
        source = load_object(self._file) if self._file else planner
        with self._running():
            self._original: Any = source() if isinstance(source, type) else source
        if not (callable(self._original) or hasattr(self._original, "plan")):
            raise InputError(f"{name} is neither a function nor an object with a method `plan`")
        self.as_given = bool(getattr(self._original, "as_given", False))
        self.declined = 0  # changes that it asked for, and that the threshold turned down
        self._circuits: Topology = ()
        self._planner: Any = self._original
        self._policy = self._new_policy()
        self._last: LastPeriod | None = None
        self._answered = self._routes_itself = False

    def start(self, earlier: np.ndarray) -> None:
        """An object with no `reset` is copied afresh, so that no stretch leaks into the next."""
        self._policy, self._last, self._answered = self._new_policy(), None, False
        with self._running():
            if hasattr(self._original, "reset"):
                self._original.reset(_read_only(earlier))
            elif hasattr(self._original, "plan"):
                self._planner = copy.deepcopy(self._original)

    def observe(self, matrix: np.ndarray, step: Step) -> None:
        self._last = LastPeriod(step.bottleneck_s, step.moves, step.changing_s)
        self._answered = False

    def __call__(self, situation: Situation) -> Decision:
        """The planner is asked once a period, even if a cap on moves takes the loop more rounds."""
        network, answer = situation.network, None
        if not self._answered:
            answer, self._answered = self._ask(situation), True
        circuits = feasible_part(network, situation.lit)
        if answer is not None:
            answer = self._as_mapping(answer)
            problem = PlanProblem(network, np.ones((1, network.racks, network.racks)), lit=circuits)
            circuits = users_circuits(self._name, lambda *_: answer["circuits"], problem)
        if not self.as_given:
            self._circuits = circuits
            decision = self._policy.decide(situation)
            carried_out = decision.plan.circuits if decision.plan else situation.lit
            self.declined += circuits != situation.lit == carried_out
            return decision
        own = _own_plan(self._name, network, circuits, answer or {})
        stays = circuits == situation.lit
        if answer is not None:
            self._routes_itself = own is not None
        if stays and self._routes_itself and (own or situation.current):
            return Decision(own, None, "the planner's own routing")
        held = replace(hold(network, circuits, range(len(network.optics))), limits=())
        current = situation.current if stays else None
        decision = self._policy.decide(replace(situation, network=held, current=current))
        return replace(decision, plan=own or decision.plan)

    def _new_policy(self) -> Policy:
        if self.as_given:  # it then only routes, over circuits that are pinned for it
            return Policy(self._control.model_copy(update={"planner": "static"}))
        return Policy(self._control, PlannerSpec(lambda _: self._circuits))

    def _running(self) -> AbstractContextManager[None]:
        return running(self._file) if self._file else nullcontext()

    def _ask(self, situation: Situation) -> object:
        network, history = situation.network, situation.history
        with self._running():
            if hasattr(self._planner, "plan"):
                lit = [(a, b) for a, b, _ in situation.lit]
                times = situation.period_s, situation.change_s
                seen = Observation(network, _read_only(history), lit, self._last, *times)
                return self._planner.plan(seen)
            if history[-1:].any():
                return self._planner(network, history[-1] * (1 - np.eye(network.racks)))
            if situation.lit and not self.as_given:
                return None
            return self._planner(network, EVEN_BYTES * (1 - np.eye(network.racks)))

    def _as_mapping(self, answer: object) -> Mapping[str, Any]:
        """With the keys of `xweaver plan --json`."""
        if hasattr(answer, "circuits"):
            answer = {key: getattr(answer, key, None) for key in ("circuits", *TABLES)}
        if not isinstance(answer, Mapping):
            with self._running():  # a generator runs only now
                return {"circuits": list(answer) if isinstance(answer, Iterable) else answer}
        if "circuits" not in answer or answer.get("routing") not in (None, "ecmp", "weighted"):
            keys = "`circuits`, and may have `forwarding`, `entry` or a `routing` of ecmp"
            raise InputError(f"{self._name}: a mapping that it returns must have {keys}")
        if _has_routing(answer) and not self.as_given:
            raise InputError(f"{self._name} returns its own routing, so set its as_given to True")
        return answer


def _read_only(matrices: np.ndarray) -> np.ndarray:
    view = matrices.view()
    view.flags.writeable = False
    return view


def _has_routing(answer: Mapping[str, Any]) -> bool:
    return answer.get("routing") == "ecmp" or any(answer.get(key) is not None for key in TABLES)


def _own_plan(
    name: str, network: Network, circuits: Topology, answer: Mapping[str, Any]
) -> Plan | None:
    """None if the answer leaves the routing to us. A missing group is ECMP on the fixed links."""
    if not _has_routing(answer):
        return None
    plan, fixed = ecmp_plan(network, circuits), fixed_graph(network)
    if answer.get("routing") == "ecmp":
        return plan
    weights, entry = np.zeros_like(plan.weights), np.zeros_like(plan.weights)
    fixed_arcs = arc_keys(plan.tail, plan.head).searchsorted(arc_keys(fixed.tail, fixed.head))
    weights[fixed_arcs] = shortest_paths(fixed)[1].T
    for key, into in zip(TABLES, (weights, entry), strict=True):
        _fill(into, network, plan, answer.get(key) or {}, f"{name}: {key}")
    plan = replace(plan, routing="weighted", weights=weights, entry=entry if entry.any() else None)
    if plan.has_loop():
        raise InputError(f"{name}: its forwarding has a loop")
    return plan


def _fill(weights: np.ndarray, network: Network, plan: Plan, table: Table, what: str) -> None:
    names, ends = network.names, zip(plan.tail.tolist(), plan.head.tolist(), strict=True)
    arcs = {(names[tail], names[head]): arc for arc, (tail, head) in enumerate(ends)}
    nodes = {switch: node for node, switch in enumerate(names)}
    try:
        groups = [(at, to, dict(hops)) for at, racks in table.items() for to, hops in racks.items()]
    except (AttributeError, TypeError, ValueError):
        shape = "{switch: {destination rack: {next hop: weight}}}"
        raise InputError(f"{what} must have the form {shape}") from None
    for switch, rack, hops in groups:
        place, node = f"{what} at {switch} for {rack}", nodes.get(switch)
        if node is None or not network.managed[node]:
            raise InputError(f"{place}: the fabric has no such managed switch")
        if rack == switch or nodes.get(rack, network.racks) >= network.racks:
            raise InputError(f"{place}: the destination must be another rack")
        if strangers := [hop for hop in hops if (switch, hop) not in arcs]:
            raise InputError(f"{place}: no link or circuit leads to {strangers[0]}")
        whole = all(isinstance(weight, Integral) and weight > 0 for weight in hops.values())
        if not (whole and 0 < sum(hops.values()) <= MOST_WEIGHT):
            raise InputError(f"{place}: give positive whole weights, at most {MOST_WEIGHT} in all")
        weights[plan.tail == node, nodes[rack]] = 0
        weights[[arcs[switch, hop] for hop in hops], nodes[rack]] = list(hops.values())
