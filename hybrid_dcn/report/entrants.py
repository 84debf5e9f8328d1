"""Who a trace is replayed under: our policy, each peer, and the fabrics that might be built."""

from __future__ import annotations

from hybrid_dcn.domain.network import Network
from hybrid_dcn.planning.decode import Draft
from hybrid_dcn.planning.peers import PEAK_PERIODS, Router, best_routing, follower, paper_routing
from hybrid_dcn.planning.policy import Policy
from hybrid_dcn.report.trace import Entrant
from topologies import Control, Fabric, make_fabric

PEERS = ("edmonds", "edmonds-routed", "peak", "mesh")
STATIC = Control(planner="static")


def entrants(fabric: Fabric, router: Router = best_routing) -> list[Entrant]:
    """The fabric's own planner first."""
    followers = {
        "edmonds": ("matching each period, ECMP or one hop", follower(paper_routing)),
        "edmonds-routed": ("matching each period, optimised splits", follower(router)),
        "peak": ("the same for each pair's recent peak", follower(router, PEAK_PERIODS)),
    }
    return [
        own_entrant(fabric),
        *(Entrant(name, about, fabric, decide) for name, (about, decide) in followers.items()),
        mesh_entrant(fabric),
        static_entrant(fabric),
        _policy("spines", "the optical ports cabled to spines", cabled(fabric), STATIC),
    ]


def static_entrant(fabric: Fabric) -> Entrant:
    return _policy("static", "no circuits", fabric, STATIC)


def mesh_entrant(fabric: Fabric) -> Entrant:
    about = "circuits that never move, hedged splits"
    return _policy("mesh", about, fabric, Control(planner="mesh"))


def own_entrant(fabric: Fabric) -> Entrant:
    name = fabric.control.planner.rpartition("/")[2]
    return _policy(name, "this fabric's planner, hedged", fabric, fabric.control)


def _policy(name: str, about: str, fabric: Fabric, control: Control) -> Entrant:
    policy = Policy(control)
    policy.warm_up(Network.of(fabric))
    return Entrant(name, about, fabric, policy.decide)


def optical_ports(fabric: Fabric) -> int:
    """Of the rack that has most."""
    return int(Draft(Network.of(fabric)).free.max())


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


def with_ports(fabric: Fabric, ports: int) -> Fabric:
    """With this many ports on every rack, to one switch like its fastest.

    It gets the default planner, since a trained model or a user's own may fit only the real ports.
    """
    fastest = max(fabric.ocs.values(), key=lambda ocs: ocs.gbps)
    optical = {"ports": ports, "gbps": fastest.gbps, "dark_s": fastest.dark_s}
    control = fabric.control.model_dump(exclude={"planner", "model"})
    return make_fabric(_without_optics(fabric) | {"optical": optical, "control": control})


def _without_optics(fabric: Fabric) -> dict:
    spec = fabric.to_spec()
    spec.pop("ocs", None)
    spec["links"] = [link | {"via": None} for link in spec.get("links", [])]
    return spec
