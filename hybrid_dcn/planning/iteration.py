"""How long an iteration of a training job takes under each way of running the optics."""

from __future__ import annotations

from collections import Counter
from typing import NamedTuple

from hybrid_dcn.domain.network import Network
from hybrid_dcn.planning.decode import Topology
from hybrid_dcn.planning.phase_plans import PhasePlans
from hybrid_dcn.planning.planners import Planner
from hybrid_dcn.planning.score import port_bound_s
from hybrid_dcn.traffic.training_job import TrainingJob
from topologies import Fabric


class Iteration(NamedTuple):
    """Nothing overlaps: a phase waits for the computation before it, and for any change."""

    compute_s: float
    phases_s: dict[str, float]  # in all the times that each runs
    changes: int = 0
    changing_s: float = 0.0

    @property
    def seconds(self) -> float:
        return self.compute_s + sum(self.phases_s.values()) + self.changing_s


def iterations(fabric: Fabric, job: TrainingJob, planner: Planner) -> dict[str, Iteration]:
    """For `no circuits`, `mesh`, `one topology`, `each phase` and the `port bound`.

    The routes always follow the phases. A change costs only the time that the optics are dark,
    since the links are empty between two collectives.
    """
    network, matrices = Network.of(fabric), job.phases(fabric)
    names, compute_s = list(matrices), job.compute_s * job.slots / job.microbatches
    if not names:
        return dict.fromkeys(("one topology", "port bound"), Iteration(compute_s, {}))
    successions, runs = job.successions(names), Counter[str]()
    for (_, name), count in successions.items():
        runs[name] += count
    samples = [matrices[name][None] for name in names]
    plans = PhasePlans(planner, network, samples, [runs[name] for name in names])
    dark_s = max((ocs.dark_s for ocs in fabric.ocs.values()), default=0)

    def on(topologies: list[Topology]) -> Iteration:
        of = dict(zip(names, topologies, strict=True))
        changes = sum(count for (a, b), count in successions.items() if of[a] != of[b])
        seconds = {name: runs[name] * plans.seconds(n, of[name]) for n, name in enumerate(names)}
        return Iteration(compute_s, seconds, changes, changes * dark_s)

    mesh = Planner("mesh")
    blind = mesh.circuits(mesh.problem(network, samples[0]))
    bound_s = {name: runs[name] * float(port_bound_s(network, matrices[name])) for name in names}
    return ({} if fabric.needs_circuits else {"no circuits": on([()] * len(names))}) | {
        "mesh": on([blind] * len(names)),
        "one topology": on([plans.shared] * len(names)),
        "each phase": on(plans.own),
        "port bound": Iteration(compute_s, bound_s),
    }


def best_of(found: dict[str, Iteration]) -> str:
    options = (name for name in ("one topology", "each phase") if name in found)
    return min(options, key=lambda name: found[name].seconds)
