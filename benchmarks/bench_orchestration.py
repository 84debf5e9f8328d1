"""KD-NO's orchestrator beside its peers: on small states, on the testbed, and on 1,000 VMs."""

import time
from dataclasses import replace
from typing import Annotated

import numpy as np
import typer

from hybrid_dcn.experiments.kdno_orchestration_testbed import CONTENDERS, FABRIC, simulate
from hybrid_dcn.forecasting.jobs import Jobs
from hybrid_dcn.orchestration import milp
from hybrid_dcn.orchestration.agent import actor_of
from hybrid_dcn.orchestration.cost import assess
from hybrid_dcn.orchestration.deciders import Decider, warm_up
from hybrid_dcn.orchestration.hadoop import DAILY_JOBS, KINDS
from hybrid_dcn.orchestration.learning import train_agent
from hybrid_dcn.orchestration.scenarios import draw_problem, star
from hybrid_dcn.training.run import Run

PLANNERS = ("static", "first-fit", "greedy", "ddpg", "refine", "kdno")


def timed(decider, problems):
    """Each cost, and the mean CPU seconds."""
    started = time.process_time()
    costs = np.array([decider.decide(problem).outcome.cost for problem in problems])
    return costs, (time.process_time() - started) / len(problems)


def deciders():
    made = {name: Decider(FABRIC, name) for name in PLANNERS}
    problem = draw_problem(np.random.default_rng(0), star(4), 8, 12)
    for decider in made.values():
        decider.decide(problem)
    return made


def small(states):
    rng = np.random.default_rng(1)
    problems = [draw_problem(rng, star(4), 8, 12) for _ in range(states)]
    blank = Decider(FABRIC, "ddpg")
    blank.actor = actor_of(train_agent(lambda _: problems[0], 0, Run()).tensors)
    everyone = deciders() | {"ddpg, untrained": blank, "milp": Decider(FABRIC, "milp")}
    results = {name: timed(decider, problems) for name, decider in everyone.items()}
    still, optimum = results["static"][0], results["milp"][0]
    print(f"\n12 VMs on 8 servers in 4 racks, {states} states")
    print(f"{'':18}{'cost':>7}{'optimal':>9}{'gap closed':>12}{'ms':>9}")
    for name, (costs, seconds) in results.items():
        optimal, closed = (
            np.mean(costs <= optimum + 1e-6),
            (still - costs).sum() / (still - optimum).sum(),
        )
        print(f"{name:18}{costs.mean():7.2f}{optimal:9.0%}{closed:12.1%}{1e3 * seconds:9.1f}")


def large_problems(count):
    rng = np.random.default_rng(2)
    return [draw_problem(rng, star(32), 256, 1000) for _ in range(count)]


def large(states):
    problems = large_problems(states)
    results = {name: timed(decider, problems) for name, decider in deciders().items()}
    print(f"\n1,000 VMs on 256 servers in 32 racks: CPU seconds, and the cost of {states} states")
    for name, (costs, seconds) in results.items():
        print(f"{name:18}{seconds:7.2f} s " + "".join(f"{cost:9.2f}" for cost in costs))


def highs(rewire):
    """On the first large state, for 100 times as long as kdno takes."""
    (problem,) = large_problems(1)
    (cost,), seconds = timed(Decider(FABRIC), [problem])
    print(f"\nkdno: {cost:.2f} in {seconds:.2f} s", flush=True)
    started = time.monotonic()
    found, optimal = milp.solve(problem, 100 * seconds, rewire)
    result = f"{assess(problem, found).cost:.2f}" if found else "nothing"
    name = "HiGHS" if rewire else "HiGHS with the circuits held"
    print(f"{name}: {result} in {time.monotonic() - started:.0f} s; optimal: {optimal}")


def testbed(seeds, daily, kinds):
    print(f"\nThe simulated testbed, {seeds} seeds, {daily}")
    print(f"{'':34}{'hot spots':>10}{'job s':>8}{'moves':>7}{'rewirings':>11}")
    for kind in kinds:
        scores = [[simulate(kind, s, c, daily) for c in CONTENDERS.values()] for s in range(seeds)]
        for name, own in zip(CONTENDERS, zip(*scores, strict=True), strict=True):
            rows = [(s.hot_spots, s.job_s(), s.migrations, s.reconfigurations) for s in own]
            print("{:11}{:23}{:10.1f}{:8.1f}{:7.1f}{:11.1f}".format(kind, name, *np.mean(rows, 0)))


PARTS = {
    "small": lambda seeds: small(100),
    "large": lambda seeds: large(4),
    "testbed": lambda seeds: testbed(seeds, DAILY_JOBS, KINDS),
    "random-jobs": lambda seeds: testbed(seeds, replace(DAILY_JOBS, unscheduled=1 / 3), ["mixed"]),
    "overload": lambda seeds: testbed(seeds, Jobs(per_day=5), ["CPU-bound"]),
    "highs": lambda seeds: highs(rewire=True),
    "highs-held": lambda seeds: highs(rewire=False),
}


def main(
    parts: Annotated[list[str] | None, typer.Argument(help=", ".join(PARTS))] = None,
    seeds: int = 20,
):
    warm_up()
    for part in parts or ["small", "large", "testbed"]:
        PARTS[part](seeds)


if __name__ == "__main__":
    typer.run(main)
