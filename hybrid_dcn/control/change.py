"""The staged change: drain, switch, read back, probe, install."""

from __future__ import annotations

import numpy as np

from hybrid_dcn.base.clock import Clock
from hybrid_dcn.control.optical_state import OpticalState
from hybrid_dcn.domain.decision import Decision
from hybrid_dcn.domain.requests import Drain, Install, Steps
from hybrid_dcn.domain.wiring import Wiring, ports_of
from topologies import Fabric


def staged_change(
    fabric: Fabric,
    clock: Clock,
    optics: OpticalState,
    decision: Decision,
    wanted: Wiring,
    demand: np.ndarray | None,
) -> Steps[str | None]:
    """Returns why it stopped short, if it did. Traffic then stays on what was never touched."""
    started = clock.now
    kept = optics.proved & wanted
    if not (yield from drain(fabric, optics, decision, kept, demand)):
        return "the circuits could not be drained"
    leaving = (e for e in optics.proved - kept if fabric.circuit_ports[e[0]] in optics.reachable)
    optics.proved -= set(leaving)
    yield from optics.switch(wanted)
    made = (wanted - kept) & optics.report.wires
    if made:
        yield from optics.prove(made, started)
    if missing := sorted(wanted - optics.proved):
        errors = [f"{name}: {error}" for name, error in optics.report.errors.items()]
        if not errors:
            optics.fail(ends for ends in missing if optics.unusable.isdisjoint(ends))
        return "; ".join(errors) or "no light on " + ", ".join(f"{a} - {b}" for a, b in missing)
    if not (yield Install(decision.plan, wanted, demand)):
        return "the new forwarding could not be installed"
    return None


def drain(
    fabric: Fabric,
    optics: OpticalState,
    decision: Decision,
    kept: Wiring,
    demand: np.ndarray | None,
) -> Steps[bool]:
    """Move traffic off every optical port but those of `kept`, and see it gone."""
    if not (yield Install(decision.drain, kept, demand)):
        return False
    ports = frozenset(fabric.circuit_ports) - ports_of(kept)
    return bool((yield Drain(ports, frozenset(filter(ports.issuperset, optics.report.wires)))))
