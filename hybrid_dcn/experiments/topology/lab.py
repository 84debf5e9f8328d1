"""What the experiments share: the paper's networks, its four solutions, and trained models."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from functools import cache, lru_cache, partial

import numpy as np

from hybrid_dcn.domain.network import Network
from hybrid_dcn.experiments.frame import Trial
from hybrid_dcn.planning.decode import Topology
from hybrid_dcn.planning.ecmp import pack
from hybrid_dcn.planning.matching import edmonds
from hybrid_dcn.planning.planners import Planner
from hybrid_dcn.planning.proposal import Proposer, proposer_of
from hybrid_dcn.planning.proposal.paper import Mapping, adjacency
from hybrid_dcn.planning.search import all_topologies, brute_force
from hybrid_dcn.traffic.patterns import generate
from hybrid_dcn.training.fitting import Schedule
from hybrid_dcn.training.pipeline import RATE, TrainingStages
from hybrid_dcn.training.recipe import Recipe
from hybrid_dcn.training.run import Run
from hybrid_dcn.training.scoring import Exact
from hybrid_dcn.training.supervised import train_mapping
from topologies import Fabric, make_fabric

OURS, SAMPLE, MATCHING, OPTIMAL = "xWeaver", "Sample", "Weight-matching", "Optimal"
YOURS = "your planner"
BATCH = 64
TEST_SEEDS = 1_000_000  # test traffic is drawn from seeds that training never uses


def fabric(racks: int, ports: int = 1, **fixed: object) -> Fabric:
    optical = {"ports": ports, "gbps": 10}
    return make_fabric({"racks": racks, "fixed": {"gbps": 10, **fixed}, "optical": optical})


@cache
def fat_tree(k: int = 4) -> Network:
    return Network.of(fabric(k * k // 2, kind="fat-tree", k=k))


def unseen(trial: Trial, count: int, pattern: str = "random", racks: int = 8) -> np.ndarray:
    return generate(pattern, racks, count, TEST_SEEDS + trial.seed)


@lru_cache(maxsize=16)
def trained(trial: Trial) -> Mapping:
    """The paper's FPNN and CRF for random traffic on the 4-port fat-tree."""
    series = generate("random", 8, trial.size(20_000, 5000), trial.seed)
    recipe = Recipe("ecmp", samples=trial.size(None, 30_000), steps=trial.size(None, 700))
    pipeline, run = TrainingStages(fat_tree(), series, recipe), Run(trial.seed)
    scnn, _ = pipeline.train_scnn(run)
    return Mapping.load(pipeline.train_paper(scnn, pipeline.exact, run))


def adapted(trial: Trial, series: np.ndarray, objective: str = "bottleneck") -> Proposer:
    """That model, trained on for other traffic or another objective."""
    pipeline = TrainingStages(fat_tree(), series, Recipe("ecmp", objective))
    mapping, run = copy.deepcopy(trained(trial)), Run(trial.seed)
    schedule = Schedule(trial.size(200, 60), BATCH, RATE / 2, checks=4)
    train_mapping(mapping, *pipeline.label(pipeline.exact, run), schedule, run)
    return mapping.propose


def adapted_to(trial: Trial, objective: str) -> Proposer:
    """For random traffic, under a simulated objective."""
    return adapted(trial, generate("random", 8, trial.size(400, 100), trial.seed), objective)


def size_free(trial: Trial, network: Network, series: np.ndarray) -> Proposer:
    """The shipped model, fine-tuned as `xweaver train` does where topologies cannot be listed."""
    pipeline = TrainingStages(network, series, Recipe("ecmp", steps=trial.size(100, 20)))
    return proposer_of(pipeline.train_size_free(pipeline.exact, Run(trial.seed)))


def planner(name: str, objective: str = "bottleneck") -> Proposer:
    chosen = Planner(name, "ecmp", objective)
    return lambda network, demand: chosen.plan(network, demand).plan.circuits


def optimal(objective: str = "bottleneck") -> Proposer:
    """The paper's optimum: the best of the topologies that use every port."""
    score = Exact("ecmp", objective)
    return lambda network, demand: brute_force(network, partial(score, network, demand), False)


def solutions(
    trial: Trial, ours: Proposer, objective: str = "bottleneck", sample: bool = True
) -> dict[str, Proposer]:
    chosen = {OURS: ours, SAMPLE: planner("sample", objective), MATCHING: edmonds}
    if not sample:
        del chosen[SAMPLE]
    return chosen | ({YOURS: planner(trial.planner, objective)} if trial.planner else {})


def scores(
    proposers: dict[str, Proposer],
    network: Network,
    demands: np.ndarray,
    objective: str = "bottleneck",
) -> dict[str, np.ndarray]:
    score = Exact("ecmp", objective)
    rows = [score(network, d, [each(network, d) for each in proposers.values()]) for d in demands]
    return dict(zip(proposers, np.transpose(rows), strict=True))


def over_optimum(
    proposers: dict[str, Proposer], demands: np.ndarray, objective: str = "bottleneck"
) -> dict[str, np.ndarray]:
    """Each solution's score on each matrix of the 4-port fat-tree, where the optimum's is 1."""
    found = scores({**proposers, OPTIMAL: optimal(objective)}, fat_tree(), demands, objective)
    best = found.pop(OPTIMAL)
    return {name: values / best for name, values in found.items()}


def every_score(demands: np.ndarray) -> np.ndarray:
    """[matrices, 105] on the 4-port fat-tree, where each matrix's optimum is 1."""
    topologies = all_topologies(fat_tree(), idle_ports=False)
    table = np.array([Exact("ecmp")(fat_tree(), demand, topologies) for demand in demands])
    return table / table.min(axis=1, keepdims=True)


def links(topologies: Sequence[Topology]) -> np.ndarray:
    """[topologies, 8, 8]"""
    return adjacency(pack(topologies), 8).numpy()


def every_topology() -> np.ndarray:
    return links(all_topologies(fat_tree(), idle_ports=False))
