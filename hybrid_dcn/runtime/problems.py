"""What is wrong, as `/healthz` lists it and history records it."""

from __future__ import annotations

from collections.abc import Iterator

from hybrid_dcn.runtime.snapshot import Snapshot


def problems(now: Snapshot) -> Iterator[str]:
    """History logs each phrase as it comes and goes, so none may hold a figure that wavers."""
    switches, optics = now.network.switches.items(), now.optics
    if missing := [name for name, switch in switches if switch.condition == "disconnected"]:
        yield f"not connected: {', '.join(missing)}"
    yield from (f"switch {name}: {switch.problem}" for name, switch in switches if switch.problem)
    if held := sorted(name for name, switch in switches if switch.condition == "held"):
        yield f"standing by, since another controller holds: {', '.join(held)}"
    yield from (f"link {k.a} - {k.b} {why}" for k, why in now.network.link_problems.items())
    yield from now.network.problems
    yield from (f"optical switch {name}: {why}" for name, why in optics.report.errors.items())
    yield from (f"port {port} is set aside after a failure" for port in sorted(optics.set_aside))
    yield from (f"port {port} is patched to a stranger's" for port in sorted(optics.report.blocked))
    yield from now.own_problems
