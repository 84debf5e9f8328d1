"""KD-NO's figures 7 to 11 and tables III to V, on the simulated testbed."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np

from hybrid_dcn.experiments.frame import Experiment, Panel, Place, Point, Trial, claims
from hybrid_dcn.experiments.kdno_orchestration_testbed import (
    CONTENDERS,
    CYCLE_S,
    CYCLES,
    FABRIC,
    Contender,
    Score,
    run_cycles,
    simulate,
)
from hybrid_dcn.forecasting.jobs import DAY_S, PERIOD_S
from hybrid_dcn.orchestration.agent import Agent
from hybrid_dcn.orchestration.cycles import Cycle, mean_cost
from hybrid_dcn.orchestration.ddpg import ITERATIONS_A_CYCLE, DdpgLearner
from hybrid_dcn.orchestration.deciders import Decider
from hybrid_dcn.orchestration.hadoop import DATA_NODES, KINDS
from hybrid_dcn.orchestration.problem import Problem

STATIC, REACTIVE, KDNO = "no reconfiguration", "reactive search", "KD-NO"
DDPG, EDITS = "the paper's DDPG", "edit agent (shipped)"
CPU, IO, MIXED = KINDS
CHECKED_CYCLES = (0, 12, 25, 50, 75, 100, 150, 200, 250, 300)
# The agent is trained, checked and compared on testbeds with different jobs and placements.
TRAINING_SEEDS, UNSEEN_SEEDS = 2000, range(1000, 1004)
NOTE = (
    "Simulated, with six servers and jobs of our own making, so only the ratios compare. KD-NO is "
    "the paper's DDPG, as figure 7 leaves it."
)
METRICS: dict[str, Callable[[Score], float]] = {
    "overloaded CPU levels": lambda s: s.overload_levels * PERIOD_S / (CYCLES * CYCLE_S),
    "congested ports": lambda score: score.congested,
    "hot spots": lambda score: score.hot_spots,
    "migrations": lambda score: score.migrations,
    "reconfigurations": lambda score: score.reconfigurations,
}
LEVELS, PORTS, HOT_SPOTS, MIGRATIONS, RECONFIGURATIONS = METRICS
COLUMNS = {
    CPU: (LEVELS, HOT_SPOTS, MIGRATIONS),
    IO: (PORTS, MIGRATIONS, RECONFIGURATIONS),
    MIXED: tuple(METRICS),
}


class _Training(NamedTuple):
    agent: Agent
    costs: dict[int, float]  # on the unseen states, after this many cycles


@lru_cache(maxsize=1)
def _unseen_states() -> list[Problem]:
    """From other testbeds, where nothing has been moved yet."""
    still = Contender("static", forecasts=True)
    return [state for seed in UNSEEN_SEEDS for state in simulate(MIXED, seed, still).states]


@lru_cache(maxsize=16)
def _trained(trial: Trial) -> _Training:
    """The paper's Phase II: Algorithm 1 runs the testbed, from random weights."""
    learner, cycles, costs = DdpgLearner(trial.run()), trial.size(CHECKED_CYCLES[-1], 100), {}
    numbers, unseen = iter(range(cycles + 1)), _unseen_states()

    def decide(problem: Problem) -> Cycle:
        if (number := next(numbers)) in CHECKED_CYCLES:
            costs[number] = mean_cost(learner.act, unseen)
        return learner.cycle(problem)

    run_cycles(MIXED, TRAINING_SEEDS + trial.seed, decide, cycles + 1)
    return _Training(learner.act, costs)


@lru_cache(maxsize=64)
def _scores(kind: str, trial: Trial) -> dict[str, Score]:
    contenders = {KDNO: Contender("ddpg", True, _trained(trial).agent)} | CONTENDERS
    return {name: simulate(kind, trial.seed, each) for name, each in contenders.items()}


def _convergence(trial: Trial) -> Iterator[Point]:
    costs = _trained(trial).costs
    still, best, edits = (
        np.mean([decider.decide(state).outcome.cost for state in _unseen_states()])
        for decider in (Decider(FABRIC, name) for name in ("static", "exhaustive", "ddpg"))
    )
    for cycle, cost in costs.items():
        for name, value in (DDPG, cost), (EDITS, edits), ("standing still", still):
            yield Point("a", name, cycle, best - value)
    for cycle in 0, 12, max(costs):
        yield Point("closed", DDPG, f"{cycle} cycles", (still - costs[cycle]) / (still - best))
    yield Point("closed", EDITS, "trained offline", (still - edits) / (still - best))
    halfway = (cycle for cycle, cost in costs.items() if cost <= (still + best) / 2)
    yield Point("cycles", DDPG, "cycles", next(halfway, np.inf))


def _job_times(kind: str, trial: Trial) -> Iterator[Point]:
    scores = _scores(kind, trial)
    for name, score in scores.items():
        yield Point("a", name, kind, score.job_s())
    for name in STATIC, REACTIVE:
        yield Point("lead", name, kind, scores[name].job_s() / scores[KDNO].job_s())


def _table(kind: str, trial: Trial) -> Iterator[Point]:
    for metric in COLUMNS[kind]:
        for name, score in _scores(kind, trial).items():
            yield Point("a", name, metric, METRICS[metric](score))


def _contention(trial: Trial) -> Iterator[Point]:
    """The two data nodes that contend the most when nothing moves, over the last day."""
    scores = _scores(CPU, replace(trial, seed=0))
    nodes = [node for pair in DATA_NODES.values() for node in pair]
    days = {
        name: scores[name].cpu_shares[CYCLES * CYCLE_S - DAY_S :][:DAY_S] for name in (STATIC, KDNO)
    }

    def contending_s(name: str, node: str) -> int:
        return sum(shares.get(node, 1) < 1 for shares in days[name])

    nodes.sort(key=lambda node: -contending_s(STATIC, node))
    for name, day in days.items():
        for node in nodes[:2]:
            yield Point("seconds", name, node, contending_s(name, node))
            for second in range(0, DAY_S, 5):
                yield Point(name, node, second, 100 * day[second].get(node, 0))
    left, before = (sum(contending_s(name, node) for node in nodes[:2]) for name in (KDNO, STATIC))
    yield Point("left", KDNO, "share", left / before)


def _job_figure(number: int, kind: str, section: str) -> Experiment:
    panels = {
        "a": Panel("bars", f"{kind} jobs", value_label="mean job completion time (s)"),
        "lead": Panel("table", "Job time over KD-NO's"),
    }
    paper = claims(section, {("lead", name, kind): ">1" for name in (STATIC, REACTIVE)})
    title = f"Job completion time with {kind} jobs"
    return Experiment(f"kdno-fig{number}", title, partial(_job_times, kind), panels, paper, NOTE)


def _metric_table(
    number: int, source: str, kind: str, paper: dict[str, tuple[float, ...]]
) -> Experiment:
    published: dict[Place, float | str] = {
        ("a", name, metric): value
        for metric, values in paper.items()
        for name, value in zip((STATIC, REACTIVE, KDNO), values, strict=True)
    }
    title, panels = f"Hot spots with {kind} jobs", {"a": Panel("table", f"Over {CYCLES} cycles")}
    measure = partial(_table, kind)
    return Experiment(
        f"kdno-table{number}", title, measure, panels, claims(source, published), NOTE
    )


EXPERIMENTS = [
    Experiment(
        "kdno-fig7",
        "The paper's DDPG learns online, from random weights",
        _convergence,
        {
            "a": Panel("lines", "On unseen states", "cycles", "reward, less the optimum's"),
            "closed": Panel("table", "Gap closed, from standing still to the optimum"),
            "cycles": Panel("table", "Until half of the gap is closed"),
        },
        claims("§VI-B", {("cycles", DDPG, "cycles"): 12}),
        f"Each cycle of 2 minutes gives one transition and {ITERATIONS_A_CYCLE} gradient steps. "
        "The paper says only that rewards are relatively high after 12 cycles.",
    ),
    _job_figure(8, CPU, "§VI-C"),
    Experiment(
        "kdno-fig9",
        "CPU contention, without KD-NO and with it",
        _contention,
        {
            STATIC: Panel("lines", "No reconfiguration", "seconds", "share of the server (%)"),
            KDNO: Panel("lines", "KD-NO", "seconds", "share of the server (%)"),
            "seconds": Panel("table", "Seconds of contention in the day"),
            "left": Panel("table", "Contention that is left"),
        },
        claims("§VI-C", {("left", KDNO, "share"): 0}),
        "One day of seed 0, whatever the seeds asked for.",
    ),
    _job_figure(10, IO, "§VI-D"),
    _job_figure(11, MIXED, "§VI-E"),
    _metric_table(
        3, "table III", CPU, {LEVELS: (15.3333, 13.1667, 7.1666), MIGRATIONS: (0, 12, 12)}
    ),
    _metric_table(4, "table IV", IO, {PORTS: (24, 24, 0), RECONFIGURATIONS: (0, 12, 12)}),
    _metric_table(
        5,
        "table V",
        MIXED,
        {
            LEVELS: (4, 3.6771, 0),
            PORTS: (12, 12, 2),
            MIGRATIONS: (0, 6, 10),
            RECONFIGURATIONS: (0, 18, 18),
        },
    ),
]
