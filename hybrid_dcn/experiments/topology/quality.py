"""Figures 8 and 9: how good the topologies are on random traffic."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from hybrid_dcn.experiments.frame import Experiment, Panel, Point, Trial, cdf
from hybrid_dcn.experiments.topology import lab
from hybrid_dcn.experiments.topology.lab import MATCHING, OURS, SAMPLE
from hybrid_dcn.traffic.patterns import generate
from hybrid_dcn.training.supervised import TIED

PAPER_LEADS = {"mean-fct": 1.19, "median-fct": 1.21, "p90-fct": 1.2, "p99-fct": 1.29}
LEAD = f"{MATCHING} / {OURS}"
SLACKS = (0, 5, 10, 15, 20)


def completion_times(trial: Trial) -> Iterator[Point]:
    small = lab.solutions(trial, lab.trained(trial).propose)
    demands = lab.unseen(trial, trial.size(1000, 150))
    for name, ratios in lab.over_optimum(small, demands).items():
        yield from cdf("a", name, ratios)
    yield from _at_scale(4, lab.scores(small, lab.fat_tree(), demands))
    network = lab.fat_tree(16)
    tuned = lab.size_free(trial, network, generate("random", 128, trial.size(200, 40), trial.seed))
    demands = lab.unseen(trial, trial.size(20, 6), racks=128)
    large = lab.solutions(trial, tuned) | {"no circuits": lab.planner("static")}
    yield from _at_scale(16, lab.scores(large, network, demands))
    for objective in PAPER_LEADS:
        rivals = lab.solutions(trial, lab.adapted_to(trial, objective), objective, sample=False)
        demands = lab.unseen(trial, trial.size(500, 100))
        found = lab.scores(rivals, lab.fat_tree(), demands, objective)
        yield Point("leads", LEAD, objective, (found[MATCHING] / found[OURS]).mean())


def _at_scale(k: int, seconds: dict[str, np.ndarray]) -> Iterator[Point]:
    for name, values in seconds.items():
        yield from cdf(f"{k}-port", name, values)
        yield Point("mean", name, f"{k}-port", values.mean())
    yield Point("leads", LEAD, f"CTD, {k}-port", (seconds[MATCHING] / seconds[OURS]).mean())


def structures(trial: Trial) -> Iterator[Point]:
    network, demands = lab.fat_tree(), lab.unseen(trial, trial.size(1000, 300))
    table, every = lab.every_score(demands), lab.every_topology()
    solutions = lab.solutions(trial, lab.trained(trial).propose)
    for name, ratios in lab.over_optimum(solutions, demands).items():
        built = lab.links([solutions[name](network, demand) for demand in demands])
        for slack in SLACKS:
            limit = 1 + slack / 100 + TIED
            critical = np.tensordot(table <= limit, every, 1) > 0
            yield Point("a", name, slack, (ratios <= limit).mean())
            yield Point("b", name, slack, (built * critical).sum() / max(built.sum(), 1))


EXPERIMENTS = [
    Experiment(
        "fig8",
        "Completion time of the demand (CTD) on 4-port and 16-port fat-trees",
        completion_times,
        {
            "a": Panel("cdf", "(a) 4-port fat-tree", value_label="CTD over the optimum's"),
            "4-port": Panel("cdf", "(b) 4-port fat-tree", value_label="CTD (s)"),
            "16-port": Panel("cdf", "(b) 16-port fat-tree", value_label="CTD (s)"),
            "mean": Panel("table", "Mean CTD (s)"),
            "leads": Panel("table", "Ratio of scores"),
        },
        {
            ("leads", LEAD, "CTD, 4-port"): 1.5,
            ("leads", LEAD, "CTD, 16-port"): ">1.7",
            **{("leads", LEAD, objective): lead for objective, lead in PAPER_LEADS.items()},
        },
        "xWeaver is the FPNN and CRF alone; on the 16-port fat-tree it is the size-free FPNN.",
    ),
    Experiment(
        "fig9",
        "Learning the structure of high-performance topologies",
        structures,
        {
            "a": Panel("lines", "(a) Topologies", "optimum + X%", "share within"),
            "b": Panel("lines", "(b) Links", "optimum + X%", "share found in such topologies"),
        },
        {("a", OURS, 0): ">0.8", ("a", MATCHING, 0): "<0.1", ("a", SAMPLE, 0): "<0.8"},
        "Sample is Algorithm 1 with the exact score, so it is stronger than the paper's.",
    ),
]
