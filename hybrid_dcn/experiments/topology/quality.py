"""Figures 8 and 9: how good the topologies are on random traffic."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from hybrid_dcn.experiments.frame import Experiment, Panel, Point, Trial, cdf, claims
from hybrid_dcn.experiments.topology import lab
from hybrid_dcn.experiments.topology.lab import EXACT, MATCHING, OURS, SAMPLE, SIZE_FREE
from hybrid_dcn.planning.proposal import Proposer, load_proposer
from hybrid_dcn.training.supervised import TIED

PAPER_LEADS = {"mean-fct": 1.19, "median-fct": 1.21, "p90-fct": 1.2, "p99-fct": 1.29}
SLACKS = (0, 5, 10, 15, 20)
UNLIT = "no circuits"


def _solutions(trial: Trial) -> dict[str, Proposer]:
    return lab.solutions(trial, lab.trained(trial)) | {EXACT: lab.on_exact_labels(trial)}


def completion_times(trial: Trial) -> Iterator[Point]:
    demands = lab.unseen(trial, trial.size(1000, 150))
    seconds = lab.scores(_solutions(trial) | {lab.OPTIMAL: lab.optimal()}, lab.fat_tree(), demands)
    for name, values in seconds.items():
        yield from cdf("4-port", name, values)
        if name != lab.OPTIMAL:
            yield from cdf("a", name, values / seconds[lab.OPTIMAL])
            yield Point("gap", name, "CTD", (values / seconds[lab.OPTIMAL]).mean() - 1)
    yield from _blind_to_the_demand(demands)
    for name in MATCHING, SAMPLE:
        yield Point("leads", name, "CTD", (seconds[name] / seconds[OURS]).mean())
    yield from _sixteen_ports(trial)
    for objective in PAPER_LEADS:
        rivals = lab.solutions(trial, lab.retrained_for(trial, objective), objective, sample=False)
        demands = lab.unseen(trial, trial.size(500, 100))
        found = lab.scores(rivals, lab.fat_tree(), demands, objective)
        yield Point("leads", MATCHING, objective, (found[MATCHING] / found[OURS]).mean())
        few = demands[: trial.size(100, 10)]  # each takes a simulation of every topology
        ratios = lab.over_optimum({OURS: rivals[OURS]}, few, objective)[OURS]
        yield Point("gap", OURS, objective, ratios.mean() - 1)


def _blind_to_the_demand(demands: np.ndarray) -> Iterator[Point]:
    """The paper has no such peers, but they show how much of a lead needs no learning."""
    means = lab.every_score(demands).mean(axis=0)
    unlit = lab.ratios_of([()] * len(demands), demands).mean()
    found = {"best fixed topology": means.min(), "random topology": means.mean(), UNLIT: unlit}
    for name, ratio in found.items():
        yield Point("gap", name, "CTD", ratio - 1)


def _sixteen_ports(trial: Trial) -> Iterator[Point]:
    rivals = {SIZE_FREE: load_proposer(None, "ecmp"), UNLIT: lab.planner("static")}
    demands = lab.unseen(trial, trial.size(20, 6), racks=128)
    seconds = lab.scores(rivals | lab.rivals(trial), lab.fat_tree(16), demands)
    for name, values in seconds.items():
        yield from cdf("16-port", name, values)
        if name != SIZE_FREE:
            yield Point("large", name, "CTD", (values / seconds[SIZE_FREE]).mean())


def structures(trial: Trial) -> Iterator[Point]:
    network, demands = lab.fat_tree(), lab.unseen(trial, trial.size(1000, 300))
    table, every, shares = lab.every_score(demands), lab.every_topology(), {}
    for name, propose in _solutions(trial).items():
        chosen = [propose(network, demand) for demand in demands]
        ratios, built = lab.ratios_of(chosen, demands), lab.links(chosen)
        found = []
        for slack in SLACKS:
            limit = 1 + slack / 100 + TIED
            critical = np.tensordot(table <= limit, every, 1) > 0
            found.append((built * critical).sum() / max(built.sum(), 1))
            yield Point("a", name, slack, (ratios <= limit).mean())
            yield Point("b", name, slack, found[-1])
        shares[name] = np.array(found)
        yield Point("optimal", name, "share", (ratios <= 1 + TIED).mean())
    for name in MATCHING, SAMPLE:
        yield Point("links", name, "mean over X", (shares[OURS] / shares[name]).mean())


EXPERIMENTS = [
    Experiment(
        "fig8",
        "Completion time of the demand (CTD) on 4-port and 16-port fat-trees",
        completion_times,
        {
            "a": Panel("cdf", "(a) 4-port fat-tree", value_label="CTD over the optimum's"),
            "4-port": Panel("cdf", "(b) 4-port fat-tree", value_label="CTD (s)"),
            "16-port": Panel("cdf", "(b) 16-port fat-tree", value_label="CTD (s)"),
            "gap": Panel("table", "4-port: gap to the optimum"),
            "leads": Panel("table", "4-port: score over xWeaver's"),
            "large": Panel("table", "16-port: over the size-free FPNN's"),
        },
        claims(
            "§6",
            {
                ("leads", MATCHING, "CTD"): 1.5,
                ("leads", SAMPLE, "CTD"): ">1",
                ("large", MATCHING, "CTD"): ">1.7",
                **{("leads", MATCHING, name): lead for name, lead in PAPER_LEADS.items()},
            },
        ),
        "The 16-port fat-tree is too large for the paper's FPNN, so the size-free one runs there. "
        "The 1.7 is the paper's gap of 50%, made 40% larger.",
    ),
    Experiment(
        "fig9",
        "Learning the structure of high-performance topologies",
        structures,
        {
            "a": Panel("lines", "(a) Topologies", "optimum + X%", "share within"),
            "b": Panel("lines", "(b) Links", "optimum + X%", "share found in such topologies"),
            "optimal": Panel("table", "Optimal topologies"),
            "links": Panel("table", "xWeaver's share of links, over"),
        },
        claims(
            "§6",
            {
                ("optimal", OURS, "share"): ">0.8",
                ("optimal", MATCHING, "share"): "<0.1",
                ("links", MATCHING, "mean over X"): 1.4,
                ("links", SAMPLE, "mean over X"): 1.2,
            },
        ),
        "The paper's text does not list its values of X.",
    ),
]
