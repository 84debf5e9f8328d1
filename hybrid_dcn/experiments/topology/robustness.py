"""Figure 13 and table 2: the labelling's settings, link failures, and running time."""

from __future__ import annotations

import time
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import combinations

import numpy as np

from hybrid_dcn.domain.network import Network
from hybrid_dcn.experiments.frame import Experiment, Panel, Point, Trial
from hybrid_dcn.experiments.topology import lab
from hybrid_dcn.experiments.topology.lab import MATCHING, OURS
from hybrid_dcn.planning.graph import FAR, fixed_graph
from hybrid_dcn.planning.proposal import load_proposer
from hybrid_dcn.planning.search import Beam, algorithm_1, all_topologies
from hybrid_dcn.training.scoring import Exact
from hybrid_dcn.training.supervised import TIED

BEAMS = {"2,4,6": Beam(2, 4, 6), "4,6,10": Beam(4, 6, 10), "8,10,20": Beam(8, 10, 20)}
SIZE_FREE = "size-free FPNN"
PAPER_MS = {10: (0.02, 0.02), 100: (0.29, 0.15), 200: (1.56, 0.94), 500: (10.4, 24)}


def labelling(trial: Trial) -> Iterator[Point]:
    networks = {
        "8-rack fat-tree": lab.fat_tree(),
        "10-rack ring": Network.of(lab.fabric(10, kind="ring")),
    }
    for name, network in networks.items():
        demands = lab.unseen(trial, trial.size(200, 50), racks=network.racks)
        scorers = [partial(Exact("ecmp"), network, demand) for demand in demands]
        best = np.array([score(all_topologies(network, False)).min() for score in scorers])
        for setting, beam in BEAMS.items():
            found = [
                score([algorithm_1(network, score, None, beam, trial.seed)]) for score in scorers
            ]
            ratios = np.concatenate(found) / best
            yield Point("ctd", name, setting, ratios.mean())
            yield Point("optimal", name, setting, (ratios < 1 + TIED).mean())


def _without_links(network: Network, count: int, rng: np.random.Generator) -> Network:
    while True:  # ends, as most draws leave the fat-tree connected
        a, b = rng.permutation(np.argwhere(np.triu(network.fixed)))[:count].T
        failed = replace(network, fixed=network.fixed.copy())
        failed.fixed[a, b] = failed.fixed[b, a] = 0
        if fixed_graph(failed).fixed_hops[:, : network.racks].max() < FAR:
            return failed


def failures(trial: Trial) -> Iterator[Point]:
    whole, score, rng = lab.fat_tree(), Exact("ecmp", "mean-fct"), np.random.default_rng(trial.seed)
    blind = lab.adapted_to(trial, "mean-fct")
    rivals = lab.solutions(trial, lambda _, demand: blind(whole, demand), "mean-fct", sample=False)
    rivals[SIZE_FREE], optimal = load_proposer(None, "ecmp"), lab.optimal("mean-fct")
    ratios: dict[tuple[str, str], list[float]] = {}
    for demand in lab.unseen(trial, trial.size(100, 20)):
        chosen = {name: propose(whole, demand) for name, propose in rivals.items()}
        ideal = score(whole, demand, [optimal(whole, demand)])[0]
        for count in (1, 2, 3):
            damaged = _without_links(whole, count, rng)
            for name, value in lab.scores(rivals, damaged, demand[None], "mean-fct").items():
                ratios.setdefault((name, f"{count} fixed"), []).append(value[0] / ideal)
        for count in (1, 2):
            for name, circuits in chosen.items():
                left = list(combinations(circuits, max(len(circuits) - count, 0)))
                mean = score(whole, demand, left).mean()
                ratios.setdefault((name, f"{count} optical"), []).append(mean / ideal)
    for (name, case), values in ratios.items():
        yield Point("failures", name, case, float(np.mean(values)))
        if name == OURS:
            yield Point("lead", OURS, case, np.mean(ratios[MATCHING, case]) / np.mean(values))


def sensitivity(trial: Trial) -> Iterator[Point]:
    yield from labelling(trial)
    yield from failures(trial)


def running_time(trial: Trial) -> Iterator[Point]:
    solutions = lab.solutions(trial, load_proposer(None, "ecmp"), sample=False)
    for racks in PAPER_MS:
        network = Network.of(lab.fabric(racks, kind="leaf-spine", spines=2))
        for name, propose in solutions.items():
            taken_ms = []
            for demand in lab.unseen(trial, trial.size(5, 3), racks=racks):
                began = time.process_time()
                propose(network, demand)
                taken_ms.append((time.process_time() - began) * 1e3)
            yield Point("time", name, str(racks), float(np.median(taken_ms)))


EXPERIMENTS = [
    Experiment(
        "fig13",
        "Sensitivity to the labelling, and robustness to failures",
        sensitivity,
        {
            "ctd": Panel("bars", "(a) Labels' CTD", "B, W, D", "CTD over the optimum's"),
            "optimal": Panel("bars", "(a) Optimal labels", "B, W, D", "share"),
            "failures": Panel(
                "bars", "(b) Failed links", "", "mean FCT over the unharmed optimum's"
            ),
            "lead": Panel("table", "Weight-matching's mean FCT over"),
        },
        {("ctd", "8-rack fat-tree", setting): "<1.05" for setting in BEAMS}
        | {("optimal", "8-rack fat-tree", setting): ">0.8" for setting in BEAMS}
        | {("lead", OURS, f"{n} {kind}"): ">1" for n in (1, 2) for kind in ("fixed", "optical")},
        "xWeaver is the paper's FPNN, which cannot see a failure. The shipped size-free FPNN can, "
        "but was trained for the bottleneck time.",
    ),
    Experiment(
        "table2",
        "Time to choose a topology",
        running_time,
        {"time": Panel("bars", "CPU time", "racks", "ms", log=True)},
        {("time", OURS, str(racks)): ms for racks, (ms, _) in PAPER_MS.items()}
        | {("time", MATCHING, str(racks)): ms for racks, (_, ms) in PAPER_MS.items()},
        "xWeaver is the size-free FPNN, decoding included; the paper times one forward pass.",
    ),
]
