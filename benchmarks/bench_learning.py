"""The learned models beside their peers, on generated traffic that no training has seen.

With --train it instead runs `xweaver train` at 8 and at 128 racks, which takes about seven minutes.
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

from hybrid_dcn.planning.matching import edmonds, greedy, mesh
from hybrid_dcn.planning.network import Network
from hybrid_dcn.planning.planners import Planner
from hybrid_dcn.planning.problem import PlanProblem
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
UNSEEN_SIZES = (20, 48, 96, 128, 200)


def leaf_spine(racks):
    fixed, optical = {"kind": "leaf-spine", "spines": 2, "gbps": 25}, {"ports": 4, "gbps": 100}
    return Network.of(make_fabric({"racks": racks, "fixed": fixed, "optical": optical}))


def fat_tree(k):
    fixed, optical = {"kind": "fat-tree", "k": k, "gbps": 10}, {"ports": 1, "gbps": 10}
    return make_fabric({"racks": k * k // 2, "fixed": fixed, "optical": optical})


def row(*cells):
    print("".join(f"{c:>15.3f}" if isinstance(c, float) else f"{c:>15}" for c in cells), flush=True)


def timed(function, *arguments):
    """The result, and the milliseconds of CPU time that it took."""
    began = time.process_time()
    return function(*arguments), (time.process_time() - began) * 1e3


def speed():
    print("\nfpnn alone beside Edmonds, 4 ports, weighted routing: geometric means over patterns")
    row("racks", "fpnn ms", "edmonds ms", "x sooner", "x better plan", "least better")
    for racks, patterns in ((128, PATTERNS), (512, PATTERNS[:2])):
        network, rivals, taken_ms, seconds = (
            leaf_spine(racks),
            (load_proposer(None), edmonds),
            [],
            [],
        )
        rivals[0](network, np.ones((racks, racks)))
        for demand in (generate(name, racks, seed=SEED)[0] for name in patterns):
            topologies, ms = zip(*(timed(each, network, demand) for each in rivals), strict=True)
            taken_ms.append(ms)
            seconds.append([bottleneck_s(route(network, c, demand), demand) for c in topologies])
        ours_ms, their_ms = np.exp(np.log(taken_ms).mean(axis=0))
        gains = [theirs / ours for ours, theirs in seconds]
        row(racks, ours_ms, their_ms, their_ms / ours_ms, geometric_mean(gains), min(gains))


def from_start(start, effort, network, demand):
    """Bottleneck times of the start alone and refined, and the milliseconds of both together."""
    circuits, start_ms = timed(start, network, demand)
    plan, refine_ms = timed(PlanProblem(network, demand[None], effort=effort).refine, [circuits])
    alone_s = bottleneck_s(route(network, circuits, demand), demand)
    return alone_s, bottleneck_s(plan, demand), start_ms + refine_ms


def worth(draws):
    print("\nBottleneck time from each start over that from the shipped model's, on sizes that it")
    print("never saw. The others' searches get more work, to cover the time that the model takes.")
    starts = [(load_proposer(None), 1), (greedy, 1.15), (lambda network, _: mesh(network), 1.15)]
    row("racks", "greedy", "mesh", "greedy refined", "mesh refined", "won-lost", "ms", "greedy ms")
    for racks in UNSEEN_SIZES:
        network = leaf_spine(racks)
        Planner().warm_up(network)
        demands = np.concatenate([generate(name, racks, draws, SEED) for name in PATTERNS])
        results = [[from_start(*each, network, demand) for each in starts] for demand in demands]
        *seconds, ms = np.transpose(results)
        leads = np.log([each[1:] / each[0] for each in seconds])
        tally = f"{(leads[1, 0] > 0.005).sum()}-{(leads[1, 0] < -0.005).sum()}"
        row(racks, *np.exp(leads.mean(axis=2)).ravel(), tally, *ms[:2].mean(axis=1))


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
    parser.add_argument("--draws", type=int, default=2, help="matrices of each pattern and size")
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
