"""The learned models beside their peers, on generated traffic that no training has seen.

With --train it instead runs `xweaver train` at 8 and at 128 racks, which takes about ten minutes.
"""

import argparse
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import geometric_mean

import numpy as np

from hybrid_dcn.planning.matching import greedy, mesh
from hybrid_dcn.planning.network import Network
from hybrid_dcn.planning.planners import Planner, refine
from hybrid_dcn.planning.proposal import load_proposer
from hybrid_dcn.planning.routing import route
from hybrid_dcn.planning.score import bottleneck_s
from hybrid_dcn.planning.search import all_topologies
from hybrid_dcn.traffic.patterns import generate
from hybrid_dcn.training.pipeline import Pipeline
from hybrid_dcn.training.recipe import Recipe
from hybrid_dcn.training.run import Run, one_thread
from hybrid_dcn.training.scoring import Exact
from topologies import make_fabric, save_fabric

SEED = 777
PATTERNS = ("hot-spots:20,5", "skewed:1.5", "skewed:2.5", "data-mining", "training", "experts:12")
UNSEEN_SIZES = {20: 0.03, 48: 0.06, 96: 0.1, 128: 0.15, 200: 0.3}  # racks, and a budget in seconds


def leaf_spine(racks):
    fixed, optical = {"kind": "leaf-spine", "spines": 2, "gbps": 25}, {"ports": 4, "gbps": 100}
    return Network.of(make_fabric({"racks": racks, "fixed": fixed, "optical": optical}))


def fat_tree(k):
    fixed, optical = {"kind": "fat-tree", "k": k, "gbps": 10}, {"ports": 1, "gbps": 10}
    return make_fabric({"racks": k * k // 2, "fixed": fixed, "optical": optical})


def row(*cells):
    print("".join(f"{c:>14.3f}" if isinstance(c, float) else f"{c:>14}" for c in cells), flush=True)


def speed():
    print("\nfpnn alone beside Edmonds, 4 ports, weighted routing: geometric means over patterns")
    row("racks", "fpnn ms", "edmonds ms", "x sooner", "x better plan", "least better")
    for racks, patterns in ((128, PATTERNS), (512, PATTERNS[:2])):
        network, planners = leaf_spine(racks), [Planner("fpnn"), Planner("edmonds")]
        for planner in planners:
            planner.warm_up(network)
        ours_ms, their_ms, gains = [], [], []
        for name in patterns:
            demand = generate(name, racks, seed=SEED)[0]
            ours, theirs = (planner.plan(network, demand) for planner in planners)
            ours_ms.append(ours.topology_ms)
            their_ms.append(theirs.topology_ms)
            gains.append(bottleneck_s(theirs.plan, demand) / bottleneck_s(ours.plan, demand))
        ours_ms, their_ms = geometric_mean(ours_ms), geometric_mean(their_ms)
        row(racks, ours_ms, their_ms, their_ms / ours_ms, geometric_mean(gains), min(gains))


def worth(draws):
    print("\nBottleneck time from each start over that from the shipped model's, on sizes that it")
    print("never saw. A refined start has the same time in all, its own making included.")
    starts = {
        "fpnn": load_proposer(None),
        "greedy": greedy,
        "mesh": lambda network, _: mesh(network),
    }
    row("racks", "budget s", "greedy", "mesh", "greedy refined", "mesh refined", "wins-losses")
    for racks, budget_s in UNSEEN_SIZES.items():
        network, alone, refined = leaf_spine(racks), [], []
        Planner().warm_up(network)
        for demand in np.concatenate([generate(name, racks, draws, SEED) for name in PATTERNS]):
            for start in starts.values():
                began = time.perf_counter()
                circuits = start(network, demand)
                left_s = budget_s - (time.perf_counter() - began)
                refined.append(
                    bottleneck_s(refine(network, demand, circuits, "weighted", left_s), demand)
                )
                alone.append(bottleneck_s(route(network, circuits, demand), demand))
        logs = np.log([alone, refined]).reshape(2, -1, len(starts))
        leads = logs[..., 1:] - logs[..., :1]
        tally = f"{(leads[1, :, 0] > 0.005).sum()}-{(leads[1, :, 0] < -0.005).sum()}"
        row(racks, budget_s, *np.exp(leads.mean(axis=1)).ravel(), tally)


def simulator():
    network, score = Network.of(fat_tree(4)), Exact("ecmp", "mean-fct")
    topologies, demands = all_topologies(network, idle_ports=False), generate("random", 8, 31, SEED)
    score(network, demands[0], topologies)
    began = time.process_time()
    count = sum(len(score(network, demand, topologies)) for demand in demands[1:])
    per_hour = count / (time.process_time() - began) * 3600
    print(f"\nAIMD simulator: {per_hour / 1e6:.1f} million samples an hour on one core")


def train(folder, k, matrices):
    """As a user does it. Returns the network, and the model's folder."""
    fabric, traffic, out = (folder / name for name in ("fabric.yaml", "traffic.npy", "model"))
    save_fabric(fat_tree(k), fabric)
    np.save(traffic, generate("random", k * k // 2, matrices).astype(np.float32))
    command = [Path(sys.executable).with_name("xweaver"), "train", fabric, "--traffic", traffic]
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run([*command, "--routing", "ecmp", "--out", out], check=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    cpu_s = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    print(f"{k}-port fat-tree: {cpu_s:.0f} s of CPU time, {after.ru_maxrss / 2**20:.2f} GB at most")
    return Network.of(fat_tree(k)), out


def scores(network, planners, demands):
    plans = ([each.plan(network, demand).plan for each in planners.values()] for demand in demands)
    table = [[bottleneck_s(p, d) for p in row] for row, d in zip(plans, demands, strict=True)]
    return dict(zip(planners, np.transpose(table), strict=True))


def contenders(model):
    one_thread()
    planners = {name: Planner(name, "ecmp", model=model) for name in ("fpnn", "xweaver")}
    planners["shipped fpnn"] = Planner("fpnn", "ecmp")
    return planners | {name: Planner(name, "ecmp") for name in ("sample", "edmonds", "static")}


def small_fabric(folder):
    network, model = train(folder, 4, 20_000)
    demands, topologies = generate("random", 8, 1000, SEED), all_topologies(network, False)
    best = np.array([Exact("ecmp")(network, demand, topologies).min() for demand in demands])
    row("planner", "optimal %", "mean gap %")
    for name, seconds in scores(network, contenders(model), demands).items():
        row(name, 100 * (seconds < best * (1 + 1e-6)).mean(), 100 * (seconds / best - 1).mean())


def scoring_network(folder):
    began, recipe = time.process_time(), Recipe("ecmp", "mean-fct")
    one_thread()
    _, figures = Pipeline(
        Network.of(fat_tree(4)), generate("random", 8, 20_000), recipe
    ).train_scnn(Run())
    print(f"SCNN within 5% of the simulated mean FCT: {figures['SCNN within 5%']:.2%}", end=", ")
    print(f"after {time.process_time() - began:.0f} s of CPU time with the simulation")


def large_fabric(folder):
    network, model = train(folder, 16, 1000)
    seconds = scores(network, contenders(model), generate("random", 128, 10, SEED))
    row("planner", "x Edmonds")
    for name, each in seconds.items():
        row(name, geometric_mean(seconds["edmonds"] / each))


def main():
    trainings = {"8": small_fabric, "scnn": scoring_network, "128": large_fabric}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--train", nargs="*", choices=trainings, help="only these; none: all three")
    parser.add_argument("--draws", type=int, default=3, help="matrices of each pattern and size")
    arguments = parser.parse_args()
    if arguments.train is None:
        speed()
        worth(arguments.draws)
        simulator()
        return
    for name in arguments.train or trainings:
        with tempfile.TemporaryDirectory() as folder:
            trainings[name](Path(folder))


if __name__ == "__main__":
    main()
