"""What an operator can ask of a running controller."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from typing import Any

from hybrid_dcn.base.errors import InputError
from hybrid_dcn.control.loop import ControlLoop, Proposal
from hybrid_dcn.domain.decision import Situation
from hybrid_dcn.domain.intent import Intent, hold
from hybrid_dcn.domain.network import Circuit, Network
from hybrid_dcn.domain.wiring import circuits_of, rack_pairs
from hybrid_dcn.orchestration.orders import NetworkOrders
from hybrid_dcn.runtime.runtime import Runtime
from topologies import Fabric

CHANGES_SEARCHED = 100


def update_intent(runtime: Runtime, fields: Mapping[str, Any], who: str) -> None:
    runtime.run(lambda: _update_intent(runtime, fields, who))


def approve(runtime: Runtime, proposal_id: int, who: str) -> Proposal:
    def order() -> Proposal:
        loop = runtime.controller.loop
        for advice in loop.proposals.values():
            if advice.id == proposal_id:
                return _order(loop, Proposal(advice.circuits, advice.reason, advice.gain, who))
        raise InputError(f"there is no recent advice numbered {proposal_id}")

    return runtime.run(order)


def roll_back(runtime: Runtime, who: str) -> Proposal:
    """Undo the last change. Mode auto becomes approve, or the planner would just redo it."""

    def order() -> Proposal:
        made = (c for _, c in runtime.store.changes(CHANGES_SEARCHED) if c.state != "started")
        last, loop = next(made, None), runtime.controller.loop
        if last is None:
            raise InputError("there is no change to roll back")
        _require_free_optics(loop)
        if loop.mode == "auto":
            _update_intent(runtime, {"mode": "approve"}, who)
        reason = f"rolling back change {last.id}"
        return _order(loop, Proposal(last.before, reason, 1 / (last.expected_gain or 1), who))

    return runtime.run(order)


def dry_run(runtime: Runtime, fields: Mapping[str, Any]) -> Proposal:
    """The circuits that the planner would want under a changed intent. Nothing is changed."""

    def imagine() -> Situation:
        loop = copy.copy(runtime.controller.loop)
        loop.intent = _changed(loop, fields)
        return loop.situation(loop.open_network())

    situation = runtime.run(imagine)
    decision = runtime.dispatcher.planner(runtime.controller).decide(situation)
    circuits = decision.plan.circuits if decision.plan else situation.lit
    pairs = tuple(rack_pairs(runtime.controller.fabric, circuits))
    return Proposal(pairs, decision.reason, decision.gain)


def model_status(runtime: Runtime) -> dict[str, Any]:
    """As the worker last gave it, so that a busy planner delays no answer."""
    dispatcher = runtime.dispatcher
    known = dispatcher.model_status
    return known or dispatcher.note_model(dispatcher.planner(runtime.controller).model_status())


def roll_back_model(runtime: Runtime) -> dict[str, Any]:
    dispatcher = runtime.dispatcher
    return dispatcher.note_model(dispatcher.planner(runtime.controller).roll_back_model())


def network_for_kdno(runtime: Runtime) -> tuple[Network, tuple[Circuit, ...]]:
    """What KD-NO may choose from, and the circuits that are lit."""

    def read() -> tuple[Network, tuple[Circuit, ...]]:
        loop = runtime.controller.loop
        network, lit = loop.open_network(loop.intent.pinned), circuits_of(loop.fabric, loop.wires)
        return network if _automatic(loop) else hold(network, lit, range(len(network.optics))), lit

    return runtime.run(read)


def give_kdno_orders(
    runtime: Runtime, fabric: Fabric, orders: NetworkOrders, seconds: float
) -> None:
    """The traffic that KD-NO expects on `fabric` is planned for, for so many `seconds`."""

    def give() -> None:
        controller = runtime.controller
        controller.loop.reserve(orders.reserved if _automatic(controller.loop) else ())
        controller.dataplane.steer(orders.steered)
        if orders.bytes_s is not None and controller.fabric is fabric:
            controller.loop.expect("kdno", orders.bytes_s * fabric.control.period_s, seconds)

    runtime.run(give)


def _automatic(loop: ControlLoop) -> bool:
    return loop.mode == "auto" and not loop.intent.frozen


def _changed(loop: ControlLoop, fields: Mapping[str, Any]) -> Intent:
    intent = Intent.model_validate(loop.intent.model_dump() | dict(fields))
    intent.check(loop.fabric, fields)
    return intent


def _update_intent(runtime: Runtime, fields: Mapping[str, Any], who: str) -> None:
    controller = runtime.controller
    intent = _changed(controller.loop, fields)
    runtime.store.save_intent(intent, who, controller.fabric.mode)
    controller.set_intent(intent, who)


def _require_free_optics(loop: ControlLoop) -> None:
    if loop.intent.frozen or loop.mode == "observe":
        why = "frozen" if loop.intent.frozen else "in mode observe"
        raise InputError(f"the optics cannot move while the controller is {why}")


def _order(loop: ControlLoop, order: Proposal) -> Proposal:
    _require_free_optics(loop)
    loop.order = order
    return order
