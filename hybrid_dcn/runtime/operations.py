"""The commands that outsiders give a running controller: the API's, and KD-NO's."""

from __future__ import annotations

import copy
from collections.abc import Callable
from typing import Any, TypeVar

from hybrid_dcn.base.errors import RunError
from hybrid_dcn.base.tasks import Task
from hybrid_dcn.control.advice import Proposal
from hybrid_dcn.control.loop import ControlLoop
from hybrid_dcn.control.orders import Edit, NotStored, Orders
from hybrid_dcn.domain.decision import Situation
from hybrid_dcn.domain.intent import Intent, hold
from hybrid_dcn.domain.network import Circuit, Network
from hybrid_dcn.domain.wiring import circuits_of, rack_pairs
from hybrid_dcn.orchestration.orders import NetworkOrders
from hybrid_dcn.runtime.runtime import Runtime
from topologies import Fabric

_Result = TypeVar("_Result")


def edit_intent(runtime: Runtime, edit: Edit, who: str, what: str) -> Intent:
    """Once this returns from a freeze, or from mode observe, no write to the optics follows."""
    intent = _give(runtime, lambda orders: orders.edit_intent(edit, who, what))
    if not runtime.controller.loop.may_switch:
        runtime.dispatcher.await_optical_write()
    return intent.model_copy(update={"mode": intent.mode or runtime.controller.fabric.mode})


def approve(runtime: Runtime, advice: int, who: str) -> Proposal:
    return _give(runtime, lambda orders: orders.approve(advice, who))


def roll_back(runtime: Runtime, number: int | None, who: str) -> Proposal:
    """Go back to the circuits before this change; by default, before the last one that ended."""
    if number is None:
        found = (c for _, c in runtime.store.changes(2) if c.state != "started")
    else:
        found = (c for _, c in runtime.store.changes(1, before=number + 1) if c.id == number)
    change, what = next(found, None), f"rolling back change {number or 'last'}"
    return _give(runtime, lambda orders: orders.roll_back(change, who, what))


def dry_run(runtime: Runtime, edit: Edit) -> Proposal:
    """The circuits that the planner would want under a changed intent. Nothing is changed."""

    def imagine() -> tuple[ControlLoop, Situation]:
        loop = copy.copy(runtime.controller.loop)
        loop.intent = loop.intent.edited(loop.fabric, edit(loop.intent))
        return loop, loop.situation(loop.open_network())

    loop, situation = runtime.run(imagine)
    planner = runtime.dispatcher.planner(runtime.controller)
    decision = planner.decide(situation)
    plan, gain = decision.plan, decision.gain
    if loop.is_idle() or not len(situation.history):
        gain = 1.0
    elif plan and loop.plan and situation.current is None:
        gain = planner.compare(loop.plan, plan, situation.history[-1]) or 1.0
    reason = (plan and loop.ordered_cause(situation, plan)) or decision.reason
    circuits = plan.circuits if plan else situation.lit
    return Proposal(tuple(rack_pairs(loop.fabric, circuits)), reason, gain)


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


def _give(runtime: Runtime, order: Callable[[Orders], Task[_Result]]) -> _Result:
    try:
        return runtime.perform(lambda controller: order(controller.orders))
    except NotStored:
        cause = runtime.store.refusal
        raise RunError(f"the order is not in force, since it was not stored: {cause}") from None
