"""What the experiments share: the paper's networks, its four solutions, and trained models."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import cache, lru_cache, partial
from typing import NamedTuple

import numpy as np

from hybrid_dcn.domain.network import Network
from hybrid_dcn.experiments.frame import Trial
from hybrid_dcn.planning.decode import Topology
from hybrid_dcn.planning.ecmp import pack
from hybrid_dcn.planning.matching import edmonds
from hybrid_dcn.planning.planners import Planner
from hybrid_dcn.planning.proposal import Proposer, proposer_of
from hybrid_dcn.planning.proposal.paper import Mapping, adjacency
from hybrid_dcn.planning.search import Beam, all_topologies, brute_force
from hybrid_dcn.traffic.patterns import generate
from hybrid_dcn.training.labelling import search_table
from hybrid_dcn.training.pipeline import TrainingStages
from hybrid_dcn.training.recipe import Recipe
from hybrid_dcn.training.scoring import Exact
from hybrid_dcn.training.supervised import Learned
from models.scnn import Scnn
from topologies import Fabric, make_fabric

OURS, SAMPLE, MATCHING, OPTIMAL = "xWeaver", "Sample", "Weight-matching", "Optimal"
EXACT, SIZE_FREE, YOURS = "FPNN on exact labels", "size-free FPNN", "your planner"
BEAM = Beam(*Recipe.beam)
MATRICES = 3000, 700  # to retrain on: in full, and with --quick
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


class Models(NamedTuple):
    """What the paper's pipeline leaves."""

    scnn: Scnn
    mapping: Mapping

    def sample(self, network: Network, demand: np.ndarray) -> Topology:
        """The paper's Sample: Algorithm 1 under the SCNN's score, which is the FPNN's teacher."""
        topologies = all_topologies(network, idle_ports=False)
        scores = Learned(self.scnn).table(network, demand[None], topologies)
        return topologies[search_table(topologies, scores, BEAM, seed=0)[0]]


def paper_recipe(objective: str, samples: int | None, steps: int | None) -> Recipe:
    return Recipe("ecmp", objective, "paper", "search", "scnn", samples=samples, steps=steps)


def run_pipeline(trial: Trial, stages: TrainingStages, start: Models | None = None) -> Models:
    """The SCNN learns the score, Algorithm 1 labels under it, and the FPNN learns the labels."""
    scnn, _ = stages.train_scnn(trial.run(), start and start.scnn)
    fpnn = stages.train_paper(scnn, Learned(scnn), trial.run(), start and start.mapping)
    return Models(scnn, Mapping.load(fpnn))


def _on_random_traffic(trial: Trial) -> TrainingStages:
    series = generate("random", 8, trial.size(20_000, 5000), trial.seed)
    recipe = paper_recipe("bottleneck", trial.size(None, 50_000), trial.size(None, 500))
    return TrainingStages(fat_tree(), series, recipe)


@lru_cache(maxsize=16)
def trained(trial: Trial) -> Models:
    """The paper's pipeline on random traffic and the 4-port fat-tree."""
    return run_pipeline(trial, _on_random_traffic(trial))


@lru_cache(maxsize=16)
def on_exact_labels(trial: Trial) -> Proposer:
    """The same FPNN, trained on every topology's exact score, as `xweaver train` does."""
    stages = _on_random_traffic(trial)
    stages.recipe = replace(stages.recipe, labels="brute-force")
    return proposer_of(stages.train_paper(trained(trial).scnn, stages.exact, trial.run()))


def retrained(trial: Trial, series: np.ndarray, objective: str = "bottleneck") -> Models:
    """The whole pipeline again, for other traffic or another objective, from `trained` weights."""
    samples = trial.size(60_000 if objective == "bottleneck" else 25_000, 8000)
    recipe = paper_recipe(objective, samples, trial.size(350, 80))
    return run_pipeline(trial, TrainingStages(fat_tree(), series, recipe), trained(trial))


@lru_cache(maxsize=16)
def retrained_for(trial: Trial, objective: str) -> Models:
    """For random traffic, under a simulated objective."""
    return retrained(trial, generate("random", 8, trial.size(*MATRICES), trial.seed), objective)


def planner(name: str, objective: str = "bottleneck") -> Proposer:
    chosen = Planner(name, "ecmp", objective)
    return lambda network, demand: chosen.plan(network, demand).plan.circuits


def optimal(objective: str = "bottleneck") -> Proposer:
    """The paper's optimum: the best of the topologies that use every port."""
    score = Exact("ecmp", objective)
    return lambda network, demand: brute_force(network, partial(score, network, demand), False)


def solutions(
    trial: Trial, models: Models, objective: str = "bottleneck", sample: bool = True
) -> dict[str, Proposer]:
    teacher = {SAMPLE: models.sample} if sample else {}
    return {OURS: models.mapping.propose, **teacher, **rivals(trial, objective)}


def rivals(trial: Trial, objective: str = "bottleneck") -> dict[str, Proposer]:
    yours = {YOURS: planner(trial.planner, objective)} if trial.planner else {}
    return {MATCHING: edmonds, **yours}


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
    table = Exact("ecmp").table(fat_tree(), demands, topologies)
    return table / table.min(axis=1, keepdims=True)


def ratios_of(chosen: Sequence[Topology], demands: np.ndarray) -> np.ndarray:
    """Each topology's CTD on its matrix of the 4-port fat-tree, over the optimum's."""
    score, network = Exact("ecmp"), fat_tree()
    best = score.table(network, demands, all_topologies(network, idle_ports=False)).min(axis=1)
    each = [score(network, demand, [one])[0] for demand, one in zip(demands, chosen, strict=True)]
    return np.asarray(each / best)


def links(topologies: Sequence[Topology]) -> np.ndarray:
    """[topologies, 8, 8]"""
    return adjacency(pack(topologies), 8).numpy()


def every_topology() -> np.ndarray:
    return links(all_topologies(fat_tree(), idle_ports=False))
