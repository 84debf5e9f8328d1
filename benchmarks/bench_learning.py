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
from timing.learning import SEED, fat_tree, leaf_spine

from hybrid_dcn.domain.network import Network
from hybrid_dcn.planning.matching import edmonds, greedy, mesh
from hybrid_dcn.planning.planners import Planner
from hybrid_dcn.planning.problem import PlanProblem
from hybrid_dcn.planning.proposal import load_proposer
from hybrid_dcn.planning.routing import route
from hybrid_dcn.planning.score import bottleneck_s, port_bound_s
from hybrid_dcn.planning.search import all_topologies
from hybrid_dcn.traffic.patterns import generate
from hybrid_dcn.training.pipeline import TrainingStages
from hybrid_dcn.training.recipe import Recipe
from hybrid_dcn.training.run import Run, one_thread
from hybrid_dcn.training.scoring import Exact
from topologies import save_fabric

PATTERNS = ("hot-spots:20,5", "skewed:1.5", "skewed:2.5", "data-mining", "training", "experts:12")
UNSEEN_SIZES = (20, 48, 96, 128, 200)


def row(*cells):
    print("".join(f"{c:>15.3f}" if isinstance(c, float) else f"{c:>15}" for c in cells), flush=True)


def alone():
    print("\nEdmonds' bottleneck time over fpnn's, with weighted routing, over patterns")
    row("racks", "mean", "least")
    for racks, patterns in ((128, PATTERNS), (512, PATTERNS[:2])):
        network, rivals, gains = leaf_spine(racks), (load_proposer(None), edmonds), []
        for demand in (generate(name, racks, seed=SEED)[0] for name in patterns):
            ours, theirs = (routed_s(network, each(network, demand), demand) for each in rivals)
            gains.append(theirs / ours)
        row(racks, geometric_mean(gains), min(gains))


def routed_s(network, circuits, demand):
    return bottleneck_s(route(network, circuits, demand), demand)


def under_ecmp():
    print("\nEach one's bottleneck time over the shipped fpnn's: 16-port fat-tree, ECMP")
    network, model = Network.of(fat_tree(16)), load_proposer(None, "ecmp")
    row("pattern", "edmonds", "no circuits")
    for name in ("random", "hot-spots:3,25", "hot-spots:20,5", "skewed:1.5", "training"):
        demands = generate(name, 128, 20, SEED)
        table = [
            Exact("ecmp")(network, d, [model(network, d), edmonds(network, d), ()]) for d in demands
        ]
        ours, *others = np.transpose(table)
        row(name, *(geometric_mean(each / ours) for each in others))


def refined_s(start, effort, network, demand):
    problem = PlanProblem(network, demand[None], effort=effort)
    return bottleneck_s(problem.refine([start(network, demand)]), demand)


def timed(function, *arguments):
    """The result, and the milliseconds of CPU time that it took."""
    began = time.process_time()
    return function(*arguments), (time.process_time() - began) * 1e3


def worth(draws):
    print(
        "\nBottleneck time over the port bound from each start, on sizes that the model never saw."
    )
    print("The others' searches get more work, to cover the time that the model takes.")
    starts = [(load_proposer(None), 1), (greedy, 1.15), (lambda network, _: mesh(network), 1.15)]
    row(
        "racks",
        "fpnn",
        "greedy",
        "fpnn refined",
        "greedy refined",
        "mesh refined",
        "won-lost",
        "ms",
        "greedy ms",
    )
    for racks in UNSEEN_SIZES:
        network = leaf_spine(racks)
        Planner().warm_up(network)
        demands = np.concatenate([generate(name, racks, draws, SEED) for name in PATTERNS])
        plain = [[routed_s(network, s(network, d), d) for d in demands] for s, _ in starts[:2]]
        runs = [[timed(refined_s, *each, network, d) for each in starts] for d in demands]
        refined, ms = np.transpose(runs)
        leads = refined[1] / refined[0]
        tally = f"{(leads > 1.005).sum()}-{(leads < 0.995).sum()}"
        over_bound = np.vstack([plain, refined]) / port_bound_s(network, demands)
        row(racks, *map(geometric_mean, over_bound), tally, *ms[:2].mean(axis=1))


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
    _, figures = TrainingStages(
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
        alone()
        under_ecmp()
        worth(arguments.draws)
        return
    for name in arguments.train or trainings:
        with tempfile.TemporaryDirectory() as folder:
            trainings[name](Path(folder))


if __name__ == "__main__":
    main()
