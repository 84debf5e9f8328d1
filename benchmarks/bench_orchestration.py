"""KD-NO's orchestrator beside its peers: on small states, on 1,000 VMs, and on the testbed."""

import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial
from multiprocessing import get_context
from typing import Annotated

import numpy as np
import torch
import typer

from hybrid_dcn.experiments.kdno_orchestration_testbed import CONTENDERS, FABRIC, simulate
from hybrid_dcn.orchestration import milp
from hybrid_dcn.orchestration.agent import agent_of
from hybrid_dcn.orchestration.cost import assess
from hybrid_dcn.orchestration.deciders import Decider, warm_up
from hybrid_dcn.orchestration.edit_training import train_edit_agent
from hybrid_dcn.orchestration.hadoop import DAILY_JOBS, KINDS
from hybrid_dcn.orchestration.scenarios import draw_problem, star
from hybrid_dcn.training.run import Run

PLANNERS = ("static", "first-fit", "greedy", "ddpg", "refine", "kdno")
SEEDS = 20
HARDER = {
    "mixed, a third at random times": ("mixed", replace(DAILY_JOBS, unscheduled=1 / 3)),
    "mixed, all at random times": ("mixed", replace(DAILY_JOBS, unscheduled=1)),
    "CPU-bound, five a day": ("CPU-bound", replace(DAILY_JOBS, per_day=5)),
}


def costs(decider, problems):
    return np.array([decider.decide(problem).outcome.cost for problem in problems])


def small(states=50):
    rng = np.random.default_rng(1)
    problems = [draw_problem(rng, star(4), 8, 12) for _ in range(states)]
    deciders = {name: Decider(FABRIC, name) for name in (*PLANNERS, "milp")}
    deciders["ddpg, untrained"] = blank = Decider(FABRIC, "ddpg")
    blank.agent = agent_of(train_edit_agent(lambda _: problems[0], 0, Run()))
    results = {name: costs(decider, problems) for name, decider in deciders.items()}
    still, optimum = results["static"], results["milp"]
    print(f"\n12 VMs on 8 servers in 4 racks, {states} states")
    print(f"{'':18}{'cost':>7}{'optimal':>9}{'gap closed':>12}")
    for name, own in results.items():
        closed = (still - own).sum() / (still - optimum).sum()
        print(f"{name:18}{own.mean():7.2f}{np.mean(own <= optimum + 1e-6):9.0%}{closed:12.1%}")


def large_problems(count):
    rng = np.random.default_rng(2)
    return [draw_problem(rng, star(32), 256, 1000) for _ in range(count)]


def large(states=4):
    problems = large_problems(states)
    print(f"\n1,000 VMs on 256 servers in 32 racks: the cost of {states} states")
    for name in PLANNERS:
        print(f"{name:18}" + "".join(f"{c:9.2f}" for c in costs(Decider(FABRIC, name), problems)))


def highs(rewire):
    """On the first large state, for 100 times as long as kdno takes."""
    (problem,) = large_problems(1)
    ours = Decider(FABRIC).decide(problem)
    print(f"\nkdno: {ours.outcome.cost:.2f} in {ours.decision_ms / 1000:.2f} s", flush=True)
    started = time.monotonic()
    found, optimal = milp.solve(problem, 100 * ours.decision_ms / 1000, rewire)
    result = f"{assess(problem, found).cost:.2f}" if found else "nothing"
    name = "HiGHS" if rewire else "HiGHS with the circuits held"
    print(f"{name}: {result} in {time.monotonic() - started:.0f} s; optimal: {optimal}")


def scores(kind, daily, seed):
    runs = (simulate(kind, seed, contender, daily) for contender in CONTENDERS.values())
    return [(s.hot_spots, s.job_s(), s.migrations, s.reconfigurations) for s in runs]


def testbed(workloads):
    with ProcessPoolExecutor(None, get_context("spawn"), torch.set_num_threads, (1,)) as pool:
        for title, workload in workloads.items():
            means = np.mean(list(pool.map(partial(scores, *workload), range(SEEDS))), 0)
            print(f"\nThe simulated testbed, {SEEDS} seeds: {title}")
            print(f"{'':23}{'hot spots':>10}{'job s':>8}{'moves':>7}{'rewirings':>11}")
            for name, row in zip(CONTENDERS, means, strict=True):
                print("{:23}{:10.1f}{:8.1f}{:7.1f}{:11.1f}".format(name, *row), flush=True)


PARTS = {
    "small": small,
    "large": large,
    "testbed": partial(testbed, {kind: (kind, DAILY_JOBS) for kind in KINDS}),
    "harder": partial(testbed, HARDER),
    "highs": partial(highs, rewire=True),
    "highs-held": partial(highs, rewire=False),
}


def main(parts: Annotated[list[str] | None, typer.Argument(help=", ".join(PARTS))] = None):
    warm_up()
    for part in parts or ["small", "large", "testbed"]:
        PARTS[part]()


if __name__ == "__main__":
    typer.run(main)
