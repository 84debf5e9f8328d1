"""One trace replayed under our policy, under each peer, and on fabrics that might be built."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from hybrid_dcn.control.replay import Decider, replay
from hybrid_dcn.planning.decode import Wiring
from hybrid_dcn.planning.network import Network
from hybrid_dcn.planning.peers import PEAK_PERIODS, Router, best_routing, follower, paper_routing
from hybrid_dcn.planning.policy import Policy
from hybrid_dcn.planning.score import port_bound_s
from topologies import Control, Fabric, make_fabric

WORK_S = 6.0  # modelled seconds for our policy's run; a longer trace is sampled
MOST_WINDOWS = 4
LEAST_WINDOW = 24
WARM_UP = 2  # steps of each window that are replayed but not scored
PEERS = ("edmonds", "edmonds-routed", "peak", "mesh")
STATIC = Control(planner="static")


class Entrant(NamedTuple):
    name: str
    about: str
    fabric: Fabric
    decide: Decider


@dataclass(frozen=True, eq=False)
class Run:
    name: str
    about: str
    seconds: np.ndarray  # each scored step's bottleneck
    slowdown: float  # their mean, as multiples of the port bound
    moves: int
    changing_s: float
    decision_ms: float  # the median


@dataclass(frozen=True, eq=False)
class Trace:
    """The stretches of a series that are replayed, and the fabric's port bound on each step."""

    matrices: np.ndarray
    period_s: float
    bound_s: np.ndarray
    windows: tuple[range, ...]

    @classmethod
    def of(cls, fabric: Fabric, matrices: np.ndarray, period_s: float, whole: bool) -> Trace:
        steps, racks = matrices.shape[:2]
        step_s = 0.01 + min(racks, 32) * 2e-3 + racks**2 * 1e-5
        affordable = steps if whole else max(int(WORK_S / step_s), LEAST_WINDOW)
        bound_s = port_bound_s(Network.of(fabric), matrices)
        if steps <= affordable * 1.25:
            return cls(matrices, period_s, bound_s, (range(steps),))
        count = int(np.clip(affordable // (2 * LEAST_WINDOW), 1, MOST_WINDOWS))
        length, busy = affordable // count, np.flatnonzero(bound_s)
        middles = np.quantile(busy if len(busy) else [0], (np.arange(count) + 0.5) / count)
        starts = np.clip(middles.astype(int) - length // 2, 0, steps - length).tolist()
        return cls(matrices, period_s, bound_s, tuple(range(at, at + length) for at in starts))

    @property
    def scored(self) -> np.ndarray:
        """The steps that count: those with traffic, once the policies have seen some."""
        steps = np.concatenate([w[min(WARM_UP, len(w) - 1) :] for w in self.windows])
        return np.unique(steps[self.bound_s[steps] > 0])

    def run(self, entrant: Entrant, on_step: Callable[[], None] = lambda: None) -> Run:
        rows, scored = {}, self.scored
        for window in self.windows:
            matrices = self.matrices[window.start : window.stop]
            steps = replay(entrant.fabric, matrices, self.period_s, entrant.decide)
            for nth, step in zip(window, steps, strict=True):
                moves = step.moves if nth > window.start else 0
                rows[nth] = step.bottleneck_s, moves, step.changing_s, step.decision_ms
                on_step()
        _, moves_made, changing_s, decision_ms = np.array(list(rows.values())).T
        seconds = np.array([rows[nth][0] for nth in scored])
        return Run(
            entrant.name,
            entrant.about,
            seconds,
            slowdown=float(np.mean(seconds / self.bound_s[scored])),
            moves=int(moves_made.sum()),
            changing_s=float(changing_s.sum()),
            decision_ms=float(np.median(decision_ms)),
        )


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
    return int(Wiring(Network.of(fabric)).free.max())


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
