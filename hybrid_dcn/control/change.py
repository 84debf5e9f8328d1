"""The staged change: how circuits move without losing a packet.

1. Drain. Install routes that use only the circuits that stay, and see the other ports go quiet.
2. Switch the optics, and read them back. Circuits that stay are never touched.
3. Probe each new circuit both ways, until it has held for a while.
4. Install the new routes.

A circuit is *proved* from when it passes a probe until it is lost or moved. The invariant is that
no route leads into a circuit that is not proved. So a change can stop after any step, whether it
failed, was halted or the controller died, and traffic is still on the fixed links and the circuits
that stayed. Orders may come while it drains, so `halt` is asked again just before the optics move,
and the runtime asks once more before each write.

The loop logs a change before it begins, and has cut it to a size that the fabric can afford.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from hybrid_dcn.base.clock import Clock
from hybrid_dcn.control.optical_state import OpticalState
from hybrid_dcn.domain.decision import Decision
from hybrid_dcn.domain.requests import ChangeState, Drain, Install, Steps
from hybrid_dcn.domain.wiring import Wiring, ports_of
from topologies import Fabric


class ChangeResult(NamedTuple):
    state: ChangeState  # `interrupted` if it was halted, and nothing failed
    detail: str = ""
    carrying: Wiring = frozenset()  # once it is done


def staged_change(
    fabric: Fabric,
    clock: Clock,
    optics: OpticalState,
    decision: Decision,
    wanted: Wiring,
    demand: np.ndarray | None,
    halt: Callable[[], str | None],
    usable: Callable[[], Wiring],
) -> Steps[ChangeResult]:
    """`halt` says why the change must not go on, and `usable` which circuits may carry traffic."""
    started = clock.now
    kept = optics.proved & wanted
    drained = yield from drain(fabric, optics, decision, kept, demand)
    if why := halt():
        return ChangeResult("interrupted", why)
    if not drained:
        return ChangeResult("failed", "the circuits could not be drained")
    leaving = (e for e in optics.proved - kept if fabric.circuit_ports[e[0]] in optics.reachable)
    optics.proved -= set(leaving)
    halted = yield from optics.switch(wanted)
    made = (wanted - kept) & optics.report.wires
    if made:
        yield from optics.prove(made, started)
    if halted:
        return ChangeResult("interrupted", halted)
    if missing := sorted(wanted - optics.proved):
        errors = [f"{name}: {error}" for name, error in optics.report.errors.items()]
        if not errors:
            optics.fail(ends for ends in missing if optics.unusable.isdisjoint(ends))
        dark = "no light on " + ", ".join(f"{a} - {b}" for a, b in missing)
        return ChangeResult("failed", "; ".join(errors) or dark)
    carrying = wanted & usable()
    if not (yield Install(decision.plan, carrying, demand)):
        return ChangeResult("failed", "the new forwarding could not be installed")
    return ChangeResult("done", carrying=carrying)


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
    ports = frozenset(fabric.circuit_ports) - ports_of(kept | optics.held)
    return bool((yield Drain(ports, frozenset(filter(ports.issuperset, optics.report.wires)))))
