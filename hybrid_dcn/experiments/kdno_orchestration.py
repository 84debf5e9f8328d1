"""KD-NO's figures 7 to 11 and tables III to V, on the simulated testbed."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import lru_cache, partial

import numpy as np

from hybrid_dcn.experiments.frame import Experiment, Panel, Place, Point, Trial, claims
from hybrid_dcn.experiments.kdno_orchestration_testbed import (
    CONTENDERS,
    CYCLE_S,
    CYCLES,
    FABRIC,
    Score,
    simulate,
)
from hybrid_dcn.forecasting.jobs import DAY_S, PERIOD_S
from hybrid_dcn.orchestration import scenarios
from hybrid_dcn.orchestration.deciders import Decider
from hybrid_dcn.orchestration.hadoop import DATA_NODES, KINDS
from hybrid_dcn.orchestration.learning import Learner, mean_cost
from hybrid_dcn.training.run import Run

STATIC, REACTIVE, KDNO = "no reconfiguration", "reactive search", "KD-NO"
CPU, IO, MIXED = KINDS
STEPS_A_CYCLE = 30
NOTE = "Simulated, with six servers and jobs of our own making, so only the ratios compare."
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


@lru_cache(maxsize=64)
def _scores(kind: str, seed: int) -> dict[str, Score]:
    return {name: simulate(kind, seed, contender) for name, contender in CONTENDERS.items()}


def _convergence(trial: Trial) -> Iterator[Point]:
    """An untrained agent learns between cycles, round the states that it has met so far."""
    states, best = _scores(MIXED, trial.seed)[STATIC].states, Decider(FABRIC, "exhaustive")
    optimum = np.mean([best.decide(state).outcome.cost for state in states])
    met, rng = states[:1], np.random.default_rng(trial.seed)
    made_up = [scenarios.small_problem(rng) for _ in range(40)]
    learner = Learner(scenarios.mixture(met), seed=trial.seed)
    for cycle in range(trial.size(CYCLES, 12)):
        minutes = cycle * CYCLE_S / 60
        yield Point("a", "DDPG alone", minutes, optimum - mean_cost(learner.actor, states))
        learner.train(STEPS_A_CYCLE, met + made_up, Run(trial.seed * CYCLES + cycle), checks=1)
        met += states[cycle + 1 : cycle + 2]


def _job_times(kind: str, trial: Trial) -> Iterator[Point]:
    for name, score in _scores(kind, trial.seed).items():
        yield Point("a", name, kind, score.job_s())


def _table(kind: str, trial: Trial) -> Iterator[Point]:
    for metric in COLUMNS[kind]:
        for name, score in _scores(kind, trial.seed).items():
            yield Point("a", name, metric, METRICS[metric](score))


def _contention(_: Trial) -> Iterator[Point]:
    """The two data nodes that contend the most when nothing moves, over the last day."""
    scores = _scores(CPU, 0)
    nodes = [node for pair in DATA_NODES.values() for node in pair]
    days = {
        panel: scores[name].cpu_shares[CYCLES * CYCLE_S - DAY_S :][:DAY_S]
        for panel, name in (("a", STATIC), ("b", KDNO))
    }
    nodes.sort(key=lambda node: -sum(shares.get(node, 1) < 1 for shares in days["a"]))
    for panel, day in days.items():
        for node in nodes[:2]:
            for second in range(0, DAY_S, 5):
                yield Point(panel, node, second, 100 * day[second].get(node, 0))


def _job_figure(number: int, kind: str) -> Experiment:
    panel = Panel("bars", f"{kind} jobs", value_label="mean job completion time (s)")
    title = f"Job completion time with {kind} jobs"
    return Experiment(
        f"kdno-fig{number}", title, partial(_job_times, kind), {"a": panel}, note=NOTE
    )


def _metric_table(number: int, kind: str, paper: dict[str, tuple[float, ...]]) -> Experiment:
    published: dict[Place, float | str] = {
        ("a", name, metric): value
        for metric, values in paper.items()
        for name, value in zip((STATIC, REACTIVE, KDNO), values, strict=True)
    }
    title, panels = f"Hot spots with {kind} jobs", {"a": Panel("table", f"Over {CYCLES} cycles")}
    measure = partial(_table, kind)
    return Experiment(
        f"kdno-table{number}", title, measure, panels, claims(f"table {number}", published), NOTE
    )


EXPERIMENTS = [
    Experiment(
        "kdno-fig7",
        "An untrained agent converges",
        _convergence,
        {"a": Panel("lines", "Online training", "minutes", "reward, less the optimum's")},
        note=f"It takes {STEPS_A_CYCLE} gradient steps a cycle, and explores in simulation only.",
    ),
    _job_figure(8, CPU),
    Experiment(
        "kdno-fig9",
        "KD-NO removes CPU contention",
        _contention,
        {
            "a": Panel("lines", "No reconfiguration", "seconds", "share of the server (%)"),
            "b": Panel("lines", "KD-NO", "seconds", "share of the server (%)"),
        },
        note="One day of seed 0, whatever the seeds asked for.",
    ),
    _job_figure(10, IO),
    _job_figure(11, MIXED),
    _metric_table(3, CPU, {LEVELS: (15.3333, 13.1667, 7.1666), MIGRATIONS: (0, 12, 12)}),
    _metric_table(4, IO, {PORTS: (24, 24, 0), RECONFIGURATIONS: (0, 12, 12)}),
    _metric_table(5, MIXED, {}),
]
