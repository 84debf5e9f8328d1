"""Figure 12: objectives other than the demand's completion time."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from hybrid_dcn.domain.network import GBIT_PER_BYTE
from hybrid_dcn.experiments.frame import Experiment, Panel, Point, Trial, cdf, claims
from hybrid_dcn.experiments.topology import lab
from hybrid_dcn.experiments.topology.lab import MATCHING, OPTIMAL, OURS
from hybrid_dcn.planning.ecmp import ecmp_plan
from hybrid_dcn.planning.objectives import small_time_and_large_gbps
from hybrid_dcn.planning.score import link_loads
from hybrid_dcn.planning.simulator import aimd_s, flows_of

JOB_MB = (100, 200, 500)
SPLIT_MB = 10  # of a job's input, to each map task
SORTED_BYTES_S = 2e9  # a rack's servers together, in the map phase and again in the reduce phase


def small_and_large_flows(trial: Trial) -> Iterator[Point]:
    network, objective = lab.fat_tree(), "small-large"
    ours = lab.retrained_for(trial, objective)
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


class SortJobs(NamedTuple):
    shuffles: np.ndarray  # [jobs, racks, racks] bytes
    compute_s: np.ndarray  # [jobs] the time of the map and reduce phases


def sort_jobs(seed: int, megabytes: int, count: int) -> SortJobs:
    """The input's splits lie on random racks. Each rack has one reducer, with an uneven key range.

    So a small job has a few senders, and a large one has many. Each phase lasts as long as its
    busiest rack needs.
    """
    rng = np.random.default_rng([seed, megabytes])
    splits = rng.multinomial(megabytes // SPLIT_MB, np.full(8, 1 / 8), count)
    keys = rng.dirichlet(np.full(8, 4), count)
    sent = splits[..., None] * SPLIT_MB * 1e6 * keys[:, None]
    busiest = sent.sum(2).max(1) + sent.sum(1).max(1)
    return SortJobs(sent * (1 - np.eye(8)), busiest / SORTED_BYTES_S)


def sorting(trial: Trial) -> Iterator[Point]:
    """One model for all three sizes. Only the shuffle's time depends on the topology."""
    count = trial.size(*lab.MATRICES) // len(JOB_MB)
    series = np.stack([sort_jobs(trial.seed, size, count).shuffles for size in JOB_MB], axis=1)
    models = lab.retrained(trial, series.reshape(-1, 8, 8), "completion")
    rivals = lab.solutions(trial, models, "completion", sample=False)
    rivals[OPTIMAL], leads = lab.optimal("completion"), []
    for megabytes in JOB_MB:
        jobs = sort_jobs(lab.TEST_SEEDS + trial.seed, megabytes, trial.size(100, 15))
        shuffle_s = lab.scores(rivals, lab.fat_tree(), jobs.shuffles, "completion")
        best_s = jobs.compute_s + shuffle_s.pop(OPTIMAL)
        gaps = {name: ((jobs.compute_s + s) / best_s).mean() - 1 for name, s in shuffle_s.items()}
        yield from (Point("d", name, f"{megabytes} MB", gap) for name, gap in gaps.items())
        yield Point("half", OURS, f"{megabytes} MB", gaps[OURS] / gaps[MATCHING])
        leads.append(gaps[MATCHING] - gaps[OURS])
    yield Point("growth", OURS, "500 MB less 100 MB", leads[-1] - leads[0])


def specialised(trial: Trial) -> Iterator[Point]:
    yield from small_and_large_flows(trial)
    yield from sorting(trial)


EXPERIMENTS = [
    Experiment(
        "fig12",
        "Specialised objectives",
        specialised,
        {
            "a": Panel("cdf", "(a) Small flows", value_label="completion time over the optimum's"),
            "b": Panel("cdf", "(b) Large flows", value_label="throughput over the optimum's"),
            "c": Panel("cdf", "(c) Links", value_label="utilisation"),
            "d": Panel("bars", "(d) Simulated sort job", "job size", "optimality gap"),
            "busy": Panel("table", "Links over 60% used"),
            "half": Panel("table", "Job's gap over Weight-matching's"),
            "growth": Panel("table", "Growth of the lead in the gap"),
        },
        claims(
            "§8",
            {
                ("growth", OURS, "500 MB less 100 MB"): ">0",
                ("busy", OURS, "share"): 0.7,
                ("busy", MATCHING, "share"): "<0.3",
                **{("half", OURS, f"{megabytes} MB"): "<0.5" for megabytes in JOB_MB},
            },
        ),
        "A simulated sort job, drawn anew for each size, stands in for Hadoop's Terasort.",
    )
]
