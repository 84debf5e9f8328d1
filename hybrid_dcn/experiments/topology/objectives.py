"""Figure 12: objectives other than the demand's completion time."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from hybrid_dcn.domain.network import GBIT_PER_BYTE
from hybrid_dcn.experiments.frame import Experiment, Panel, Point, Trial, cdf
from hybrid_dcn.experiments.topology import lab
from hybrid_dcn.experiments.topology.lab import MATCHING, OPTIMAL, OURS
from hybrid_dcn.planning.ecmp import ecmp_plan
from hybrid_dcn.planning.objectives import small_time_and_large_gbps
from hybrid_dcn.planning.proposal import proposer_of
from hybrid_dcn.planning.score import link_loads
from hybrid_dcn.planning.simulator import aimd_s, flows_of
from hybrid_dcn.training.pipeline import TrainingStages
from hybrid_dcn.training.recipe import Recipe
from hybrid_dcn.training.run import Run
from hybrid_dcn.training.supervised import Learned

JOB_MB = (100, 200, 500)
START_UP_S = 0.01  # with COMPUTE_S_A_GB, a job's time apart from its shuffle
COMPUTE_S_A_GB = 0.05


def small_and_large_flows(trial: Trial) -> Iterator[Point]:
    network, objective = lab.fat_tree(), "small-large"
    ours = lab.adapted_to(trial, objective)
    rivals = {OPTIMAL: lab.optimal(objective)} | lab.solutions(trial, ours, objective, sample=False)
    demands, results = lab.unseen(trial, trial.size(150, 40)), {}
    for name, propose in rivals.items():
        figures, use = [], []
        for demand in demands:
            plan, flows = ecmp_plan(network, propose(network, demand)), flows_of(demand)
            finish_s = aimd_s(plan, flows)
            figures.append(small_time_and_large_gbps(finish_s, flows))
            use += list(link_loads(plan, demand) * GBIT_PER_BYTE / plan.gbps / finish_s.max())
        results[name] = np.array(figures)
        small, large = (results[name] / results[OPTIMAL]).T
        yield from cdf("a", name, small)
        yield from cdf("b", name, large)
        yield from cdf("c", name, use)
        yield Point("busy", name, "share", np.mean(np.array(use) > 0.6))


def shuffles(seed: int, count: int) -> np.ndarray:
    """A byte in all, from mappers with uneven shares of the input to reducers with uneven keys."""
    rng = np.random.default_rng(seed)
    demands = rng.dirichlet(np.full(8, 5), count)[..., None] * rng.dirichlet(
        np.full(8, 2), (count, 8)
    )
    return demands * (1 - np.eye(8))


def shuffle_jobs(trial: Trial) -> Iterator[Point]:
    """As in the paper, the SCNN learns the score from samples, and labels in its place."""
    series = shuffles(trial.seed, trial.size(1500, 300)) * 1e9
    samples, steps = trial.size(50_000, 6000), trial.size(600, 200)
    recipe = Recipe("ecmp", "completion", "paper", scorer="scnn", samples=samples, steps=steps)
    pipeline, run = TrainingStages(lab.fat_tree(), series, recipe), Run(trial.seed)
    scnn, _ = pipeline.train_scnn(run)
    ours = proposer_of(pipeline.train_paper(scnn, Learned(scnn), run))
    rivals = {OPTIMAL: lab.optimal("completion")} | lab.solutions(
        trial, ours, "completion", sample=False
    )
    demands = shuffles(lab.TEST_SEEDS + trial.seed, trial.size(150, 40)) * 1e9
    shuffle_s_a_gb = lab.scores(rivals, lab.fat_tree(), demands, "completion")
    for megabytes in JOB_MB:
        job_s = {
            name: START_UP_S + (COMPUTE_S_A_GB + seconds) * megabytes / 1000
            for name, seconds in shuffle_s_a_gb.items()
        }
        gaps = {name: (job_s[name] / job_s[OPTIMAL]).mean() - 1 for name in list(rivals)[1:]}
        yield from (Point("d", name, f"{megabytes} MB", gap) for name, gap in gaps.items())
        yield Point("half", OURS, f"{megabytes} MB", gaps[OURS] / gaps[MATCHING])


def specialised(trial: Trial) -> Iterator[Point]:
    yield from small_and_large_flows(trial)
    yield from shuffle_jobs(trial)


EXPERIMENTS = [
    Experiment(
        "fig12",
        "Specialised objectives",
        specialised,
        {
            "a": Panel("cdf", "(a) Small flows", value_label="completion time over the optimum's"),
            "b": Panel("cdf", "(b) Large flows", value_label="throughput over the optimum's"),
            "c": Panel("cdf", "(c) Links", value_label="utilisation"),
            "d": Panel("bars", "(d) Simulated shuffle job", "job size", "optimality gap"),
            "busy": Panel("table", "Links over 60% used"),
            "half": Panel("table", "Job's gap over Weight-matching's"),
        },
        {
            ("busy", OURS, "share"): 0.7,
            ("busy", MATCHING, "share"): "<0.3",
            **{("half", OURS, f"{megabytes} MB"): "<0.5" for megabytes in JOB_MB},
        },
        "A simulated shuffle job stands in for Hadoop's Terasort.",
    )
]
