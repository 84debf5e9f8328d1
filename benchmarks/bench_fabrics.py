"""Many optical switches, no spines, and training jobs, beside peers: python bench_fabrics.py"""

import resource
import time
from collections import Counter

import numpy as np
from scipy import sparse
from scipy.optimize import LinearConstraint, milp

from hybrid_dcn.domain.assignment import assign
from hybrid_dcn.domain.network import Network
from hybrid_dcn.planning.decode import Draft, count_moves
from hybrid_dcn.planning.peers import best_routing, follower
from hybrid_dcn.planning.planners import Planner
from hybrid_dcn.planning.policy import Policy
from hybrid_dcn.planning.score import bottleneck_s, bottlenecks_s, port_bound_s
from hybrid_dcn.report.trace import WARM_UP
from hybrid_dcn.runtime.replay import replay
from hybrid_dcn.traffic.patterns import generate
from hybrid_dcn.traffic.training_job import TrainingJob
from topologies import Control, make_fabric

MILP_S = 10


def no_spines(racks, ports, switches):
    optical = {"ports": ports, "switches": switches, "gbps": 100}
    return Network.of(make_fabric({"racks": racks, "optical": optical}))


def timed(function, *arguments):
    began = time.process_time()
    return function(*arguments), time.process_time() - began


def blocks():
    print("64 blocks of 256 ports on 128 switches: the bottleneck over the port bound.")
    print(f"{'':16}{'mesh, ECMP':>12}{'mesh, routed':>14}{'xweaver':>10}{'seconds':>10}")
    network, rng = no_spines(64, 256, 128), np.random.default_rng(0)
    sizes = {sigma: rng.lognormal(0, sigma, 64) for sigma in (0.1, 0.3, 1)}
    cases = {f"gravity {s}": np.outer(size, size) * (1 - np.eye(64)) for s, size in sizes.items()}
    cases |= {name: generate(name, 64)[0] for name in ("random", "skewed", "training")}
    planners = Planner("mesh", "ecmp"), Planner("mesh"), Planner()
    planners[-1].warm_up(network)
    for name, demand in cases.items():
        results = [timed(planner.plan, network, demand) for planner in planners]
        ecmp, mesh, ours = (
            bottleneck_s(result.plan, demand) / port_bound_s(network, demand)
            for result, _ in results
        )
        print(f"{name:16}{ecmp:12.3f}{mesh:14.3f}{ours:10.3f}{results[-1][1]:10.2f}", flush=True)
    print(f"Peak memory: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10} MB\n")


def fewest_moves(network, pairs, lit):
    """The integer program of minimal rewiring (Zhao et al., 2019): circuits made, or None."""
    wanted, switches, lit = Counter(pairs), len(network.optics), Counter(lit)
    (a, b), size = np.transpose(list(wanted)), len(wanted) * switches
    racks = np.arange(network.racks)[:, None]
    ends, each = sparse.csr_array((racks == a) | (racks == b)), sparse.eye_array(switches)
    ports = np.array([optics.ports for optics in network.optics]).T.ravel()
    counts, now = list(wanted.values()), [lit[*p, ocs] for p in wanted for ocs in range(switches)]
    by_pair = sparse.kron(sparse.eye_array(len(wanted)), np.ones((1, switches)))
    rows = (  # the variables are the circuits of each pair on each switch, then those made
        LinearConstraint(sparse.kron([[1, 0]], by_pair), counts, counts),
        LinearConstraint(sparse.kron([[1, 0]], sparse.kron(ends, each)), ub=ports),
        LinearConstraint(sparse.kron([[1, -1]], sparse.eye_array(size)), ub=now),
    )
    cost = np.repeat([0, 1], size)
    result = milp(cost, constraints=rows, integrality=1 - cost, options={"time_limit": MILP_S})
    return None if result.x is None else round(result.fun)


def switches():
    print(f"Assigning circuits after a tenth of them change. The MILP stops after {MILP_S} s.")
    columns = ("circuits", "new", "first-fit lost", "MILP made", "MILP s", "we made", "our s")
    print(f"{'racks x ports / switches':26}" + "".join(f"{name:>15}" for name in columns))
    for shape in ((16, 4, 4), (16, 16, 8), (32, 16, 16), (64, 256, 128)):
        network, rng = no_spines(*shape), np.random.default_rng(0)
        racks, ports, count = shape
        lit = [
            network.circuit(a, b, ocs)
            for ocs in np.arange(ports) % count
            for a, b in rng.permutation(racks).reshape(-1, 2).tolist()
        ]
        pairs = exchanged(lit, rng)
        first_fit = len(Draft(network).take(*np.transpose(pairs)))
        (found, left_out), our_s = timed(assign, network, pairs, lit)
        best, milp_s = timed(fewest_moves, network, pairs, lit)
        assert not left_out and not network.violation(found)
        new = count_moves([circuit[:2] for circuit in lit], pairs)
        cells = len(pairs), new, len(pairs) - first_fit, best or "-", f"{milp_s:.2f}"
        cells += count_moves(lit, found), f"{our_s:.2f}"
        label = "{} x {} / {}".format(*shape)
        print(f"{label:26}" + "".join(f"{cell:>15}" for cell in cells), flush=True)
    print()


def exchanged(lit, rng):
    """Pairs in a random order, after exchanges that pay no heed to the circuits' switches."""
    pairs = [circuit[:2] for circuit in lit]
    for one, other in rng.permutation(len(pairs))[: len(pairs) // 20 * 2 + 2].reshape(-1, 2):
        (a, b), (c, d) = pairs[one], pairs[other]
        if a != d and c != b:
            pairs[one], pairs[other] = (min(a, d), max(a, d)), (min(c, b), max(c, b))
    return [pairs[nth] for nth in rng.permutation(len(pairs))]


def three_phases():
    print("40 iterations of three phases, learning included: the bottleneck over the port bound.")
    columns = ("edmonds", "mesh", "summed plan", "xweaver", "moves")
    print(f"{'optics dark for':16}" + "".join(f"{name:>13}" for name in columns))
    sizes = {"layers": 8, "hidden": 4096, "sequence": 4096, "parameters": 1e9}
    job = TrainingJob(tensor=4, data=4, pipeline=2, gpus_per_rack=1, **sizes)
    for dark_s in (1e-5, 0.025, 2):
        fixed = {"kind": "leaf-spine", "spines": 1, "gbps": 25}
        optical = {"ports": 2, "gbps": 100, "dark_s": dark_s}
        spec = {"racks": 32, "fixed": fixed, "optical": optical, "control": {"drain_s": 0}}
        fabric = make_fabric(spec)
        phases = np.array([m / m.max() * 1e10 for m in job.phases(fabric).values()])
        network, matrices = Network.of(fabric), np.tile(phases, (40, 1, 1))
        matrices = matrices * np.random.default_rng(0).lognormal(0, 0.05, matrices.shape)
        deciders = follower(best_routing), Policy(Control(planner="mesh")), Policy(Control())
        runs = [list(replay(fabric, matrices, 1, decide)) for decide in deciders]
        seconds = [[step.bottleneck_s for step in run] for run in runs]
        seconds.insert(2, bottlenecks_s(Planner().plan(network, phases.sum(axis=0)).plan, matrices))
        cells = (np.array(seconds) / port_bound_s(network, matrices))[:, WARM_UP:].mean(axis=1)
        moves = sum(step.moves for step in runs[-1])
        print(f"{dark_s:<16g}" + "".join(f"{cell:13.2f}" for cell in cells) + f"{moves:13}")


if __name__ == "__main__":
    blocks()
    switches()
    three_phases()
