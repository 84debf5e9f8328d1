"""What is wrong, as `/healthz` lists it and history records it.

A problem stays listed until it is seen to be mended, and not only until the controller has worked
round it. History logs each phrase as it comes and goes, so none may hold a figure that wavers.
"""

from __future__ import annotations

from collections.abc import Iterator

from hybrid_dcn.base.text import some
from hybrid_dcn.control.controller import Controller
from hybrid_dcn.domain.intent import unordered
from hybrid_dcn.domain.wiring import RackPair
from hybrid_dcn.runtime.snapshot import Snapshot

SERIOUS = "major", "critical"


def problems(now: Snapshot) -> Iterator[str]:
    yield from _switches(now)
    yield from (f"link {k.a} - {k.b} {why}" for k, why in now.network.link_problems.items())
    yield from now.network.problems
    yield from _optics(now)
    for name, crossing in drains(now).items():
        if crossing:
            yield f"{name} is drained, but traffic still crosses it"
    if now.role == "active" and now.at_rest and now.mode == "auto" and not now.intent.frozen:
        yield from (f"the pin {a} - {b} is not lit: {why}" for (a, b), why in unlit_pins(now))
    yield from now.own_problems


def control_problems(controller: Controller) -> Iterator[str]:
    """Those that the control loop and the orders know of. On the controller's thread."""
    loop, orders = controller.loop, controller.orders
    if orders.freeze_reason:
        advice = "check the orders, then run `xweaver unfreeze`"
        yield f"the optics are frozen, because {orders.freeze_reason}; {advice}"
    if loop.failures:
        which = "changes keep failing" if len(loop.failures) > 1 else "the last change failed"
        yield f"{which}: {loop.failures[-1].detail}"
    if loop.refused_answer:
        yield f"the planner's answer was refused: {loop.refused_answer}"
    elif loop.unanswered:
        yield "the planner gives no answer"
    if orders.site.retired and not loop.may_switch:
        yield "a circuit to a port that has left the fabric file stays until the optics may move"


def drains(now: Snapshot) -> dict[str, list[str] | None]:
    """What still crosses each drained switch or port, and why. None until the routes are known."""
    if now.crossings is None:
        return dict.fromkeys(now.intent.drained)
    said: dict[str, list[str]] = {name: [] for name in now.intent.drained}
    for name, port, racks, why in now.crossings:
        said.get(name, []).append(f"{port} sends traffic for {some(racks)}: {why}")
    return dict(said)


def unlit_pins(now: Snapshot) -> Iterator[tuple[RackPair, str]]:
    """Each pinned circuit that carries no traffic, and why."""
    out = now.out_of_use | now.optics.faulty
    for pair in (unordered(now.intent.pinned) - unordered(now.topology.circuits)).elements():
        ports = sorted(port for port in now.fabric.circuit_ports if port.switch in pair)
        if pair in unordered(now.intent.forbidden):
            why = "it is forbidden"
        elif drained := [str(port) for port in ports if port in now.drained]:
            why = f"{some(drained)} is drained"
        elif absent := [rack for rack in pair if now.network.switches[rack].condition != "ready"]:
            why = f"{some(absent)} cannot be programmed"
        elif lost := [str(port) for port in ports if port in out]:
            why = f"{some(lost)} is out of use"
        elif now.intent.frozen:
            why = "the optics are frozen"
        elif now.mode != "auto":
            why = "the mode is observe" if now.mode == "observe" else "it waits for approval"
        else:
            why = "its change is waiting, or has failed"
        yield pair, why


def _switches(now: Snapshot) -> Iterator[str]:
    switches = now.network.switches.items()

    def that_are(condition: str) -> str:
        return ", ".join(name for name, switch in switches if switch.condition == condition)

    if missing := that_are("disconnected"):
        yield f"not connected: {missing}"
    if now.started and (waiting := that_are("connecting")):
        yield f"connected, but not yet programmed: {waiting}"
    yield from (f"switch {name}: {switch.problem}" for name, switch in switches if switch.problem)
    if (held := that_are("held")) and not now.fabric.control.etcd:
        yield f"standing by, since another controller holds: {held}"


def _cut_off(now: Snapshot) -> list[str]:
    """In a fabric with no spines, the racks that are not joined to its largest part."""
    parts = [set(island) for island in now.fabric.islands]
    for pair in set(now.topology.circuits) if len(parts) > 1 else ():
        joined = set().union(*(part for part in parts if not part.isdisjoint(pair)))
        parts = [joined, *(part for part in parts if part.isdisjoint(pair))]
    largest = max(parts, key=len)
    return [rack for rack in now.fabric.racks if rack not in largest]


def _optics(now: Snapshot) -> Iterator[str]:
    optics = now.optics
    if now.started and (cut_off := _cut_off(now)):
        yield f"no circuit in use joins {some(cut_off)} to the other racks"
    yield from (f"optical switch {name}: {why}" for name, why in optics.report.errors.items())
    for port in sorted((optics.set_aside | optics.faulty) - now.drained):
        yield f"port {port} failed, and has not been seen to work since"
    yield from (f"port {port} is patched to a stranger's" for port in sorted(optics.report.blocked))
    drained = set(map(str, now.drained))
    for name, health in now.light.items():
        for alarm in health.alarms:
            # Loss of signal is often rated minor, but on one of our ports it is a cut fibre.
            if alarm.port not in drained and (alarm.severity in SERIOUS or "LOS" in alarm.text):
                place = f" on {alarm.port}" if alarm.port else ""
                yield f"optical switch {name}: {alarm.severity} alarm{place}: {alarm.text}"
