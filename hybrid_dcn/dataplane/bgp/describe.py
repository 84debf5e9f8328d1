"""The BGP data plane's routers and paths, in the types that every data plane uses."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

import numpy as np

from hybrid_dcn.base.text import some
from hybrid_dcn.dataplane.bgp.router import Router
from hybrid_dcn.dataplane.bgp.splits import OWN_PATHS
from hybrid_dcn.dataplane.bgp.steering import Steering
from hybrid_dcn.dataplane.samples import Samples
from hybrid_dcn.dataplane.state import Detail, NetworkState, Path, SwitchCondition, SwitchState
from hybrid_dcn.dataplane.tracing import far_ends, follow
from hybrid_dcn.domain.routers import Routers
from hybrid_dcn.domain.wiring import Wiring
from topologies import Fabric, Port


def network_state(
    fabric: Fabric,
    routers: Mapping[str, Router],
    samples: Samples,
    observing: bool,
) -> NetworkState:
    prefixes = sum(len(rack.subnets) for rack in fabric.racks.values())

    def describe(router: Router) -> SwitchState:
        rack, session = fabric.index[router.name], router.session
        condition: SwitchCondition = "connecting" if session else "disconnected"
        if router.synced or (observing and rack in samples.heard):
            condition = "unfit" if router.overdue else "ready"
        circuits = sorted((near.port.number, str(far)) for far, near in router.neighbours.items())
        details: dict[str, Detail] = {
            "session": bool(session),
            "samples": rack in samples.heard,
            "unknown_ifindex": samples.unknown_ifindexes.get(rack),
            "steered_prefixes": len(router.routes),
            "neighbours": ", ".join(f"{number} to {far}" for number, far in circuits),
        }
        if session:
            details |= {"add_path": session.add_path, "graceful_restart": session.graceful_restart}
            details["missing_routes"] = prefixes - len(router.own.union(router.routes))
        elif router.ended:
            details["last_error"] = router.ended
        return SwitchState(condition, _problem(fabric, router), details=details)

    switches = {name: describe(router) for name, router in routers.items()}
    switches |= dict.fromkeys(fabric.switches, SwitchState("unmanaged"))
    return NetworkState(switches)


def _problem(fabric: Fabric, router: Router) -> str | None:
    if router.overdue and router.withdrawn:
        return f"it has no route of its own to {some(sorted(router.withdrawn))}"
    if router.ignored:
        return f"it did not choose our routes to {some(sorted(router.ignored))}"
    if router.session and 6 not in router.session.versions:
        return "its session carries no IPv6, in which it would report its circuits"
    subnets = (str(subnet) for subnet in fabric.racks[router.name].subnets if router.synced)
    if silent := [subnet for subnet in subnets if subnet not in router.own]:
        return f"it does not announce {some(silent)}, which is therefore not steered"
    return None


def trace(
    fabric: Fabric,
    steering: Steering,
    routers: Mapping[str, Router],
    src: str,
    dst: str,
    wires: Wiring,
) -> Path:
    trunks, prefix, settings = steering.trunks, steering.prefixes[dst][0], Routers(fabric).named

    def next_hops(switch: str, _: None) -> Iterator[tuple[Port, float, None]]:
        ports = trunks.of(fabric.index[switch])
        used = np.flatnonzero(steering.own_routes[ports, fabric.index[dst]]) + ports.start
        own = [trunks.ports[trunk] for trunk in used.tolist()]
        router, weights = routers.get(switch), dict.fromkeys(own, 1)
        if router and prefix in router.routes and prefix not in router.own:
            weights = {}
            for path_id, _address, weight in router.routes[prefix]:
                if path_id != OWN_PATHS:
                    weights[Port(switch, path_id)] = weight or 1
                else:
                    weighed = weight and settings[switch].recursive_weights
                    weights |= dict.fromkeys(own, weight if weighed else 1)
        total = sum(weights.values())
        return ((port, weight / total, None) for port, weight in weights.items())

    return follow(src, dst, far_ends(fabric, wires), next_hops, None)
