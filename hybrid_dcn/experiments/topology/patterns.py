"""Figure 10 and table 1: other traffic patterns, and adapting from one to the next."""

from __future__ import annotations

from collections.abc import Iterator
from copy import deepcopy
from dataclasses import replace

import numpy as np

from hybrid_dcn.experiments.frame import Experiment, Panel, Point, Trial, cdf, claims
from hybrid_dcn.experiments.topology import lab
from hybrid_dcn.experiments.topology.lab import MATCHING, OURS, SAMPLE
from hybrid_dcn.planning.proposal.paper import Mapping
from hybrid_dcn.traffic.patterns import FLOW_BYTES, flow_bytes, generate
from hybrid_dcn.training.fitting import Schedule
from hybrid_dcn.training.pipeline import RATE, TrainingStages
from hybrid_dcn.training.run import Curve
from hybrid_dcn.training.supervised import Learned, train_mapping

# The paper's iterations for each hot-spot pattern (X, Y): from a fresh start, and adapting.
TABLE_1 = {
    "3,50": (23369, 23369),
    "3,25": (35783, 2431),
    "3,0": (20739, 2678),
    "1,50": (21502, 1440),
    "1,25": (20032, 2343),
    "1,0": (19341, 2536),
}
HOT_SPOTS = ("3,50", "3,25", "1,50", "1,25")  # with Y = 0, the traffic is figure 8's
LARGE_FLOWS, LARGE_BYTES = 0.013, 0.847
CLOSE = 0.002  # a mean gap this near the fresh start's least counts as having reached it
FRESH, ADAPTING = "fresh start", "adapting"


def stand_in_trace(seed: int, steps: int) -> np.ndarray:
    """Generated to the two figures that the paper gives of its university trace."""
    rng = np.random.default_rng(seed)
    busy = np.outer(*rng.lognormal(0, 0.3, (2, 8))) * (1 - np.eye(8))
    small, large = (rng.poisson(200 * n * busy, (steps, 8, 8)) for n in (1, LARGE_FLOWS))
    large_bytes = 2e4 * LARGE_BYTES / (1 - LARGE_BYTES) / LARGE_FLOWS
    return rng.gamma(small, 2e4) + rng.gamma(large, large_bytes)


def other_patterns(trial: Trial) -> Iterator[Point]:
    training, test = trial.size(*lab.MATRICES), trial.size(200, 60)

    def compare(series: np.ndarray) -> dict[str, np.ndarray]:
        models = lab.retrained(trial, series[:training])
        return lab.over_optimum(lab.solutions(trial, models), series[training:])

    for workload in FLOW_BYTES:
        sizes = flow_bytes(np.random.default_rng(trial.seed), workload, 10**4)
        yield from cdf("a", workload, sizes)
        found = compare(generate(workload, 8, training + test, trial.seed))
        yield from (Point("b", name, workload, ratios.mean()) for name, ratios in found.items())
        yield Point("leads", MATCHING, workload, (found[MATCHING] / found[OURS]).mean())
    for spots in HOT_SPOTS:
        series = generate(f"paper-hot-spots:{spots}", 8, training + test, trial.seed)
        for name, ratios in compare(series).items():
            yield Point("c", name, spots, ratios.mean() - 1)
    found = compare(stand_in_trace(trial.seed, training + test))
    for name, ratios in found.items():
        yield from cdf("d", name, ratios)
        yield Point("trace", name, "share within 1.25x", (ratios <= 1.25).mean())
        yield Point("trace", name, "mean gap", ratios.mean() - 1)
    yield Point("leads", SAMPLE, "stand-in trace", (found[SAMPLE] / found[OURS]).mean())


def adaptation(trial: Trial) -> Iterator[Point]:
    """The paper's patterns in its order. One SCNN, trained on them all, scores every pattern."""
    patterns, count = list(TABLE_1)[: trial.size(6, 3)], trial.size(3000, 1000)
    series = [
        generate(f"paper-hot-spots:{spots}", 8, count, trial.seed * 10 + nth)
        for nth, spots in enumerate(patterns)
    ]
    recipe, run = lab.paper_recipe("bottleneck", None, trial.size(800, 300)), trial.run()
    mixed = np.stack(series, axis=1).reshape(-1, 8, 8)
    scnn, _ = TrainingStages(lab.fat_tree(), mixed, recipe).train_scnn(run)
    schedule = Schedule(trial.size(300, 100), lab.BATCH, RATE, trial.size(30, 10))
    carried: Mapping | None = None
    for spots, matrices in zip(patterns, series, strict=True):
        stages = TrainingStages(lab.fat_tree(), matrices, recipe)
        labels, held_out = stages.label(Learned(scnn), run)
        held_out = held_out._replace(scores=lab.every_score(held_out.demands))
        fresh = stages.untrained_mapping(scnn, run)
        curves = {FRESH: train_mapping(fresh, labels, held_out, schedule, run)}
        if carried:
            gentle = replace(schedule, rate=RATE / 4)
            curves[ADAPTING] = train_mapping(carried, labels, held_out, gentle, run)
        carried = carried or deepcopy(fresh)
        yield from _steps_to_learn(spots, curves)


def _steps_to_learn(pattern: str, curves: dict[str, Curve]) -> Iterator[Point]:
    """A curve that never reaches the fresh start's gap is charged all of its steps."""
    gaps = {name: min(point["gap"] for point in curve) for name, curve in curves.items()}
    goal, steps = gaps[FRESH] + CLOSE, {}
    for name, curve in curves.items():
        steps[name] = next((point for point in curve if point["gap"] <= goal), curve[-1])["step"]
        yield Point("steps", name, pattern, steps[name])
        yield Point("gap", name, pattern, gaps[name])
    if ADAPTING in steps:
        yield Point("share", ADAPTING, pattern, steps[ADAPTING] / max(steps[FRESH], 1))
        yield Point("ctd", ADAPTING, pattern, (1 + gaps[ADAPTING]) / (1 + gaps[FRESH]))


EXPERIMENTS = [
    Experiment(
        "fig10",
        "Application, hot-spot and hybrid traffic",
        other_patterns,
        {
            "a": Panel("cdf", "(a) Flow sizes", value_label="bytes", log=True),
            "b": Panel("bars", "(b) Applications", "", "CTD over the optimum's"),
            "c": Panel("bars", "(c) Hot spots", "X, Y", "optimality gap"),
            "d": Panel("cdf", "(d) Generated stand-in trace", value_label="CTD over the optimum's"),
            "leads": Panel("table", "CTD over xWeaver's"),
            "trace": Panel("table", "Stand-in trace"),
        },
        claims(
            "§6",
            {
                **{("leads", MATCHING, workload): ">1" for workload in FLOW_BYTES},
                **{("c", OURS, spots): "<0.05" for spots in HOT_SPOTS},
                **{("c", MATCHING, spots): ">0.3" for spots in HOT_SPOTS},
                ("leads", SAMPLE, "stand-in trace"): ">1",
                ("trace", OURS, "share within 1.25x"): ">0.8",
                ("trace", MATCHING, "share within 1.25x"): "<0.1",
                ("trace", OURS, "mean gap"): "<0.01",
            },
        ),
        "Generated flows, 1.3% of which carry 85% of the bytes, stand in for the university trace.",
    ),
    Experiment(
        "table1",
        "Iterations to learn a new traffic pattern",
        adaptation,
        {
            "steps": Panel("bars", "Iterations", "X, Y", "steps"),
            "share": Panel("table", "Iterations over a fresh start's"),
            "gap": Panel("bars", "Mean gap to the optimum", "X, Y", "gap"),
            "ctd": Panel("table", "CTD over a fresh start's"),
        },
        claims(
            "table 1",
            {
                ("share", ADAPTING, spots): f"<{onward / fresh:.3f}"
                for spots, (fresh, onward) in list(TABLE_1.items())[1:]
            },
        )
        | claims("§8", {("ctd", ADAPTING, spots): "<1.1" for spots in list(TABLE_1)[1:]}),
        "Steps are counted until the mean gap is within 0.2 points of a fresh start's least. The "
        "optimisers differ, so only the ratios compare; the paper's are taken as bounds.",
    ),
]
