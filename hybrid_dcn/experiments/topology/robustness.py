"""Figure 13 and table 2: the labelling's settings, link failures, and running time."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import combinations

import numpy as np
import torch

from hybrid_dcn.domain.network import Network
from hybrid_dcn.experiments.frame import Experiment, Panel, Point, Trial, claims
from hybrid_dcn.experiments.topology import lab
from hybrid_dcn.experiments.topology.lab import MATCHING, OURS, SIZE_FREE
from hybrid_dcn.planning.graph import FAR, fixed_graph
from hybrid_dcn.planning.proposal import Proposer, load_proposer
from hybrid_dcn.planning.proposal.paper import layout_of
from hybrid_dcn.planning.search import Beam, all_topologies
from hybrid_dcn.traffic.patterns import generate
from hybrid_dcn.training.labelling import search_table
from hybrid_dcn.training.pipeline import TrainingStages
from hybrid_dcn.training.run import best_device
from hybrid_dcn.training.scoring import Exact
from hybrid_dcn.training.supervised import TIED, Learned
from models.fpnn import Fpnn

BEAMS = {
    "4,6,10": Beam(4, 6, 10),
    "8,10,20": Beam(8, 10, 20),
    "16,10,40": lab.BEAM,
    "16,10,40 as printed": replace(lab.BEAM, as_printed=True),
}
FAT_TREE, RING = "8-rack fat-tree", "10-rack ring"
ON_CPU, ON_GPU = "FPNN on the CPU", "FPNN on a GPU"
PAPER_RACKS = (10, 100, 200, 500)
PAPER_MS = {
    ON_CPU: (0.02, 0.29, 1.56, 10.4),
    ON_GPU: (0.09, 0.18, 0.48, 2.37),
    MATCHING: (0.02, 0.15, 0.94, 24),
}


def labelling(trial: Trial) -> Iterator[Point]:
    """Algorithm 1 searches under each network's SCNN, and its labels are judged exactly."""
    ring = Network.of(lab.fabric(10, kind="ring"))
    series = generate("random", 10, trial.size(10_000, 1000), trial.seed)
    recipe = lab.paper_recipe("bottleneck", None, trial.size(800, 150))
    on_ring, _ = TrainingStages(ring, series, recipe).train_scnn(trial.run())
    scorers = {FAT_TREE: (lab.fat_tree(), lab.trained(trial).scnn), RING: (ring, on_ring)}
    for name, (network, scnn) in scorers.items():
        demands = lab.unseen(trial, trial.size(300, 60), racks=network.racks)
        topologies = all_topologies(network, idle_ports=False)
        learned, exact = (
            s.table(network, demands, topologies) for s in (Learned(scnn), Exact("ecmp"))
        )
        for setting, beam in BEAMS.items():
            labels = search_table(topologies, learned, beam, trial.seed)
            ratios = exact[np.arange(len(labels)), labels] / exact.min(axis=1)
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
    blind = lab.retrained_for(trial, "mean-fct").mapping.propose
    rivals: dict[str, Proposer] = {OURS: lambda _, demand: blind(whole, demand)}
    rivals |= lab.rivals(trial, "mean-fct")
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
    """The paper's FPNN is timed over one forward pass, which takes as long untrained."""
    solutions = {SIZE_FREE: load_proposer(None, "ecmp")} | lab.rivals(trial)
    devices = {ON_CPU: "cpu"} | ({ON_GPU: "cuda"} if best_device() == "cuda" else {})
    for racks in PAPER_RACKS[: trial.size(4, 3)]:
        network = Network.of(lab.fabric(racks, kind="leaf-spine", spines=2))
        demands = lab.unseen(trial, trial.size(5, 3), racks=racks)
        for name, device in devices.items():
            forward = partial(_forward, Fpnn(layout_of(network)).to(device), device)
            clock = time.process_time if device == "cpu" else time.perf_counter
            yield Point("time", name, str(racks), _median_ms(forward, demands, clock))
        for name, propose in solutions.items():
            taken_ms = _median_ms(partial(propose, network), demands, time.process_time)
            yield Point("time", name, str(racks), taken_ms)


@torch.inference_mode()
def _forward(fpnn: Fpnn, device: str, demand: np.ndarray) -> object:
    return fpnn(torch.tensor(demand[None], dtype=torch.float32, device=device)).links.cpu()


def _median_ms(
    work: Callable[[np.ndarray], object], demands: np.ndarray, clock: Callable[[], float]
) -> float:
    taken_ms = []
    for demand in demands:
        began = clock()
        work(demand)
        taken_ms.append((clock() - began) * 1e3)
    return float(np.median(taken_ms))


_SETTINGS = [(name, setting) for name in (FAT_TREE, RING) for setting in BEAMS]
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
        claims(
            "§8",
            {("ctd", *setting): "<1.05" for setting in _SETTINGS}
            | {("optimal", *setting): ">0.8" for setting in _SETTINGS}
            | {
                ("lead", OURS, f"{n} {kind}"): ">1" for n in (1, 2) for kind in ("fixed", "optical")
            },
        ),
        "xWeaver's FPNN cannot see a failure. The shipped size-free FPNN can, but was trained for "
        "the bottleneck time.",
    ),
    Experiment(
        "table2",
        "Time to choose a topology",
        running_time,
        {"time": Panel("bars", "Running time", "racks", "ms", log=True)},
        claims(
            "table 2",
            {
                ("time", name, str(racks)): ms
                for name, row in PAPER_MS.items()
                for racks, ms in zip(PAPER_RACKS, row, strict=True)
            },
        ),
        "The size-free FPNN's time includes its features and decoding. The GPU's row needs CUDA.",
    ),
]
