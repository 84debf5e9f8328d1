"""Figure 10 and table 1: other traffic patterns, and adapting from one to the next."""

from __future__ import annotations

import copy
from collections.abc import Iterator

import numpy as np
import torch

from hybrid_dcn.experiments.frame import Experiment, Panel, Point, Trial, cdf
from hybrid_dcn.experiments.topology import lab
from hybrid_dcn.experiments.topology.lab import MATCHING, OURS
from hybrid_dcn.planning.proposal.paper import Mapping, layout_of
from hybrid_dcn.traffic.patterns import FLOW_BYTES, flow_bytes, generate
from hybrid_dcn.training.fitting import Schedule, seeded
from hybrid_dcn.training.pipeline import RATE, TrainingStages
from hybrid_dcn.training.recipe import Recipe
from hybrid_dcn.training.run import Curve, Run
from hybrid_dcn.training.supervised import train_mapping

# The paper's iterations for each hot-spot pattern (X, Y): from a fresh start, and adapting.
TABLE_1 = {
    "3,50": (23369, 23369),
    "3,25": (35783, 2431),
    "3,0": (20739, 2678),
    "1,50": (21502, 1440),
    "1,25": (20032, 2343),
    "1,0": (19341, 2536),
}
HOT_SPOTS = ("3,25", "3,50", "10,10", "10,25")
UNLIKE = ("skewed", "data-mining")  # beyond the paper, whose six patterns are much alike
LARGE_FLOWS, LARGE_BYTES = 0.013, 0.847
CLOSE = 0.002  # mean gaps this near each other count as the same
FRESH, ADAPTING = "fresh start", "adapting"


def stand_in_trace(seed: int, steps: int) -> np.ndarray:
    """Generated to the two figures that the paper gives of its university trace."""
    rng = np.random.default_rng(seed)
    busy = np.outer(*rng.lognormal(0, 0.3, (2, 8))) * (1 - np.eye(8))
    small, large = (rng.poisson(200 * n * busy, (steps, 8, 8)) for n in (1, LARGE_FLOWS))
    large_bytes = 2e4 * LARGE_BYTES / (1 - LARGE_BYTES) / LARGE_FLOWS
    return rng.gamma(small, 2e4) + rng.gamma(large, large_bytes)


def other_patterns(trial: Trial) -> Iterator[Point]:
    training, test = trial.size(2500, 700), trial.size(300, 80)

    def compare(series: np.ndarray) -> dict[str, np.ndarray]:
        ours = lab.adapted(trial, series[:training])
        return lab.over_optimum(lab.solutions(trial, ours), series[training:])

    for workload in FLOW_BYTES:
        yield from cdf(
            "a", workload, flow_bytes(np.random.default_rng(trial.seed), workload, 10**4)
        )
        for name, ratios in compare(generate(workload, 8, training + test, trial.seed)).items():
            yield Point("b", name, workload, ratios.mean())
    for spots in HOT_SPOTS:
        series = generate(f"hot-spots:{spots}", 8, training + test, trial.seed)
        for name, ratios in compare(series).items():
            yield Point("c", name, spots, ratios.mean() - 1)
    for name, ratios in compare(stand_in_trace(trial.seed, training + test)).items():
        yield from cdf("d", name, ratios)
        yield Point("trace", name, "within 1.25x", (ratios <= 1.25).mean())


def adaptation(trial: Trial) -> Iterator[Point]:
    """The paper's patterns in its order, each from the last one's model; then the unlike ones."""
    first, *alike = (f"hot-spots:{spots}" for spots in list(TABLE_1)[: trial.size(6, 3)])
    unlike, steps = UNLIKE[: trial.size(2, 1)], trial.size(500, 250)
    from_nothing, onward = (
        Schedule(steps, lab.BATCH, RATE),
        Schedule(steps // 10, lab.BATCH, RATE, 5),
    )
    for nth, name in enumerate([first, *alike, *unlike]):
        series = generate(name, 8, trial.size(8000, 2500), trial.seed * 10 + nth)
        pipeline, run = TrainingStages(lab.fat_tree(), series, Recipe("ecmp")), Run(trial.seed)
        labels = pipeline.label(pipeline.exact, run)
        with seeded(trial.seed):
            fresh = Mapping(layout_of(lab.fat_tree()), torch.zeros(0, 8, 8))
        curves = {FRESH: train_mapping(fresh, *labels, from_nothing, run)}
        if name == first:
            carried = fresh
        else:
            model = carried if name in alike else copy.deepcopy(carried)
            curves[ADAPTING] = train_mapping(model, *labels, onward, run)
        yield from _race(name.removeprefix("hot-spots:"), curves)


def _race(pattern: str, curves: dict[str, Curve]) -> Iterator[Point]:
    """The gap that each reaches, and its steps to the least gap that all of them reach."""
    gaps = {name: min(point["gap"] for point in curve) for name, curve in curves.items()}
    goal, steps = max(gaps.values()) + CLOSE, {}
    for name, curve in curves.items():
        steps[name] = next(point["step"] for point in curve if point["gap"] <= goal)
        yield Point("steps", name, pattern, steps[name])
        yield Point("gap", name, pattern, gaps[name])
    if ADAPTING in steps:
        yield Point("share", ADAPTING, pattern, steps[ADAPTING] / max(steps[FRESH], 1))


EXPERIMENTS = [
    Experiment(
        "fig10",
        "Application, hot-spot and hybrid traffic",
        other_patterns,
        {
            "a": Panel("cdf", "(a) Flow sizes", value_label="bytes", log=True),
            "b": Panel("bars", "(b) Applications", "", "CTD over the optimum's"),
            "c": Panel("bars", "(c) Hot spots", "X times as much on Y% of pairs", "optimality gap"),
            "d": Panel("cdf", "(d) Generated stand-in trace", value_label="CTD over the optimum's"),
            "trace": Panel("table", "Stand-in trace"),
        },
        {("c", OURS, spots): "<0.05" for spots in HOT_SPOTS}
        | {("c", MATCHING, spots): ">0.3" for spots in HOT_SPOTS}
        | {("trace", OURS, "within 1.25x"): ">0.8", ("trace", MATCHING, "within 1.25x"): "<0.1"},
        "Generated flows, 1.3% of which carry 85% of the bytes, stand in for the university trace.",
    ),
    Experiment(
        "table1",
        "Iterations to learn a new traffic pattern",
        adaptation,
        {
            "steps": Panel("bars", "Iterations", "pattern", "steps"),
            "share": Panel("table", "Over a fresh start's"),
            "gap": Panel("bars", "Mean gap to the optimum", "pattern", "gap"),
        },
        {("steps", FRESH, spots): fresh for spots, (fresh, _) in TABLE_1.items()}
        | {("steps", ADAPTING, spots): onward for spots, (_, onward) in TABLE_1.items()}
        | {("share", ADAPTING, spots): "<0.13" for spots in TABLE_1},
        "Adapting gets a tenth of a fresh start's steps. Iterations are counted until the mean gap "
        "is within 0.2 points of the least that both reach.",
    ),
]
