"""Figures 2 and 3: the two observations from which the paper argues for learning."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from hybrid_dcn.experiments.frame import Experiment, Panel, Point, Trial, claims, heat
from hybrid_dcn.experiments.topology import lab
from hybrid_dcn.planning.matching import edmonds
from hybrid_dcn.training.supervised import TIED

NEAR = 1.05


def _example() -> tuple[np.ndarray, np.ndarray]:
    """The same matrix for every seed, since pictures of different matrices do not average."""
    demand = lab.unseen(Trial(), 1)
    return demand[0], lab.every_score(demand)[0]


def _matching_slowdown(trial: Trial) -> float:
    demands = lab.unseen(trial, trial.size(2000, 300))
    return lab.over_optimum({lab.MATCHING: edmonds}, demands)[lab.MATCHING].mean()


def demand_pattern(trial: Trial) -> Iterator[Point]:
    demand, scores = _example()
    demands = lab.unseen(trial, trial.size(10_000, 2000))
    served = demands[lab.every_score(demands)[:, scores.argmin()] < 1 + TIED]
    yield from heat("a", served.mean(axis=0) / 1e9)
    yield from heat("b", lab.every_topology()[scores.argmin()])
    yield from heat("c", demand / 1e9)
    yield from heat("d", lab.links([edmonds(lab.fat_tree(), demand)])[0])
    yield Point("gap", lab.MATCHING, "mean", _matching_slowdown(trial))


def key_structure(trial: Trial) -> Iterator[Point]:
    demand, scores = _example()
    good, bad = (
        lab.every_topology()[scores <= NEAR],
        lab.every_topology()[scores >= scores.max() / NEAR],
    )
    yield from heat("a", demand / 1e9)
    yield from heat("b", good.mean(axis=0))
    yield from heat("c", bad.mean(axis=0))
    yield from heat("d", lab.links([edmonds(lab.fat_tree(), demand)])[0])
    yield Point("gap", lab.MATCHING, "mean", _matching_slowdown(trial))
    table = lab.every_score(lab.unseen(trial, trial.size(2000, 300)))
    ends = table <= NEAR, table >= table.max(axis=1, keepdims=True) / NEAR
    good, bad = (
        np.tensordot(e / e.sum(1, keepdims=True), lab.every_topology(), 1) > 0.5 for e in ends
    )
    yield Point("shared", "links", "share", (good & bad).sum() / good.sum())


GAP = Panel("table", "CTD over the optimum's")
NOTE = "The paper gives the gap of its one example; ours is the mean over random matrices."
EXPERIMENTS = [
    Experiment(
        "fig2",
        "Each topology is optimal for a pattern of demands",
        demand_pattern,
        {
            "a": Panel("heat", "(a) Mean of the demands that P0 serves best", value_label="GB"),
            "b": Panel("heat", "(b) Topology P0"),
            "c": Panel("heat", "(c) One of those demands", value_label="GB"),
            "d": Panel("heat", "(d) Weight-matching for it"),
            "gap": GAP,
        },
        claims("§2", {("gap", lab.MATCHING, "mean"): 1.3}),
        NOTE,
    ),
    Experiment(
        "fig3",
        "High-performance topologies share their critical links",
        key_structure,
        {
            "a": Panel("heat", "(a) A demand", value_label="GB"),
            "b": Panel("heat", "(b) Topologies within 5% of the best", value_label="share"),
            "c": Panel("heat", "(c) Topologies within 5% of the worst", value_label="share"),
            "d": Panel("heat", "(d) Weight-matching"),
            "gap": GAP,
            "shared": Panel("table", "Critical to both the best and the worst"),
        },
        claims("§2", {("gap", lab.MATCHING, "mean"): 1.33, ("shared", "links", "share"): 0}),
        NOTE,
    ),
]
