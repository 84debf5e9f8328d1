"""What a trace is replayed under: our policy, its peers, and the networks that might be built."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cache

import numpy as np

from hybrid_dcn.domain.network import Network
from hybrid_dcn.domain.wiring import rack_pairs
from hybrid_dcn.planning.decode import Topology
from hybrid_dcn.planning.matching import mesh
from hybrid_dcn.planning.peers import PEAK_PERIODS, Router, best_routing, follower, paper_routing
from hybrid_dcn.planning.planners import Planner
from hybrid_dcn.planning.policy import Policy
from hybrid_dcn.report.trace import Entrant, Trace
from topologies import Control, Fabric, Port, make_fabric
from topologies.fabric import Routing
from topologies.generators import Spec

PEERS = ("edmonds", "edmonds-routed", "peak", "mesh")
# Circuits are fitted to this many busy matrices, and to fewer where they have more cells than this.
# More would fit a varied trace better, and take longer.
FITTED_MATRICES, FITTED_CELLS = 32, 140_000
FITTING_EFFORT = 4.0  # times a single plan's search, since it is done once
# A circuit between two racks under this share of the busiest one's traffic is not worth a cable,
# unless leaving such circuits out is slower by more than this.
QUIET, NO_WORSE = 0.05, 1.01


def entrants(fabric: Fabric, router: Router = best_routing) -> list[Entrant]:
    """Our planner first, then the peers, and the same racks with no optical switch."""
    followers = {
        "edmonds": ("matching each period, ECMP or one hop", follower(paper_routing)),
        "edmonds-routed": ("matching each period, optimised splits", follower(router)),
        "peak": ("the same for each pair's recent peak", follower(router, PEAK_PERIODS)),
    }
    return [
        moving_entrant(fabric),
        *(Entrant(name, about, fabric, decide) for name, (about, decide) in followers.items()),
        _policy("mesh", "circuits spread evenly, never moved", fabric, "mesh"),
        _policy("static", "today's links, with our routing", as_today(fabric), "static"),
        _policy("spines", "the optical ports cabled to spines", cabled(fabric), "static"),
    ]


def moving_entrant(fabric: Fabric) -> Entrant:
    """The default planner and model, whatever the fabric file names."""
    return _policy("xweaver", "an optical switch that moves the circuits", fabric, "xweaver")


def fixed_entrant(fabric: Fabric, circuits: Topology) -> Entrant:
    about = "circuits chosen once for this trace, and patched"
    return _policy("fixed", about, patched(fabric, circuits), "static")


def _policy(name: str, about: str, fabric: Fabric, planner: str) -> Entrant:
    """Every network gets the fabric's kind of routing, so that only the wiring differs."""
    policy = Policy(Control(planner=planner, routing=fabric.control.routing))
    policy.warm_up(Network.of(fabric))
    return Entrant(name, about, fabric, policy)


def flow_networks(fabric: Fabric, patches: Topology, peers: bool) -> dict[str, Fabric]:
    """The same networks for the flow model, each with the planner that runs it in its `control`."""

    def under(network: Fabric, planner: str, routing: Routing = fabric.control.routing) -> Fabric:
        given = {"planner": planner, "routing": routing, "model": None, "objective": "bottleneck"}
        return network.model_copy(update={"control": fabric.control.model_copy(update=given)})

    others = {"edmonds": under(fabric, "edmonds", "ecmp"), "mesh": under(fabric, "mesh")}
    return {
        "xweaver": under(fabric, "xweaver"),
        **(others if peers else {}),
        "fixed": under(patched(fabric, patches), "static"),
        "spines": under(cabled(fabric), "static"),
        "today": under(as_today(fabric), "static", "ecmp"),
    }


def fitted_circuits(fabric: Fabric, trace: Trace, tried: Iterable[Topology]) -> Topology:
    """The best circuits for the whole trace, chosen with hindsight: a search's, or those `tried`.

    Each busy period is drawn into the matrices that they are fitted to in proportion to its load.
    """
    network, busy = Network.of(fabric), np.flatnonzero(trace.busy)
    count = min(max(FITTED_CELLS // network.racks**2, 8), FITTED_MATRICES)
    load = trace.bound_s[busy].cumsum()
    places = np.arange(count) + np.random.default_rng(0).random(count)
    drawn = busy[load.searchsorted(places / count * load[-1])]
    matrices = trace.matrices[drawn] / trace.bound_s[drawn, None, None]
    planner = Planner(routing=fabric.control.routing)
    problem = replace(planner.problem(network, matrices), effort=FITTING_EFFORT)
    for_mean = planner.circuits(planner.problem(network, matrices.mean(axis=0, keepdims=True)))
    candidates = dict.fromkeys([*tried, planner.circuits(problem), for_mean, mesh(network)])
    score = cache(lambda circuits: problem.score(problem.route(circuits)))
    best = min(candidates, key=score)
    if fabric.needs_circuits:  # even a quiet rack must be reached
        return best
    activity = (matrices.sum(axis=1) + matrices.sum(axis=2)).max(axis=0)
    needed = tuple(c for c in best if activity[[c.a, c.b]].max() > QUIET * activity.max())
    return needed if score(needed) <= NO_WORSE * score(best) else best


def as_today(fabric: Fabric) -> Fabric:
    """Without its circuits or, if the fixed links alone do not join it, with a mesh patched."""
    return patched(fabric, mesh(Network.of(fabric))) if fabric.needs_circuits else fabric


def patched(fabric: Fabric, circuits: Topology) -> Fabric:
    """With these circuits as ordinary links, and no optical switch."""
    spec, names = _without_optics(fabric), list(fabric.ocs)
    free = defaultdict[tuple[str, str], list[Port]](list)
    for port, ocs in fabric.circuit_ports.items():
        free[port.switch, ocs].append(port)
    for circuit in circuits:
        [ends], ocs = rack_pairs(fabric, [circuit]), names[circuit.ocs]
        a, b = (str(free[rack, ocs].pop()) for rack in ends)
        spec["links"].append({"a": a, "b": b, "gbps": fabric.ocs[ocs].gbps})
    return Fabric.model_validate(spec)  # unchecked: BGP allows these between racks only as circuits


def cabled(fabric: Fabric) -> Fabric:
    """With each optical port cabled, at the same rate, to an electrical core that never blocks."""
    spec = _without_optics(fabric)
    core = next(f"core{n}" for n in range(len(fabric.nodes) + 1) if f"core{n}" not in fabric.nodes)
    for number, (port, ocs) in enumerate(fabric.circuit_ports.items(), 1):
        spec["links"].append(
            {"a": str(port), "b": f"{core}:{number}", "gbps": fabric.ocs[ocs].gbps}
        )
    if fabric.circuit_ports:
        dpid = min(set(range(len(fabric.nodes) + 1)) - {s.dpid for s in fabric.nodes.values()})
        spec.setdefault("switches", {})[core] = {"dpid": dpid}
    return make_fabric(spec)


def with_ports(fabric: Fabric, ports: Mapping[str, int]) -> Fabric:
    """With this many ports on each rack, to one optical switch like the fabric's fastest."""
    fastest = max(fabric.ocs.values(), key=lambda ocs: ocs.gbps)
    host_ports = (number for rack in fabric.racks.values() for number in rack.host_ports)
    used = max([*host_ports, *(port.number for port in fabric.port_gbps)])
    names = [f"{rack}:{used + 1 + nth}" for rack, count in ports.items() for nth in range(count)]
    ocs = {"gbps": fastest.gbps, "dark_s": fastest.dark_s}
    ocs_ports = {name: number for number, name in enumerate(names, 1)}
    return make_fabric(_without_optics(fabric) | {"ocs": {"main": ocs | {"ports": ocs_ports}}})


def _without_optics(fabric: Fabric) -> Spec:
    spec = fabric.to_spec()
    spec.pop("ocs", None)
    spec["links"] = [link | {"via": None} for link in spec.get("links", [])]
    return spec
