"""Labelling (xWeaver, section 4.2): the high-score topologies of each matrix, and their rivals."""

from __future__ import annotations

import random
from collections import defaultdict
from functools import lru_cache, partial
from itertools import combinations, islice

import numpy as np

from hybrid_dcn.domain.network import Network
from hybrid_dcn.planning.decode import Topology
from hybrid_dcn.planning.search import Beam, algorithm_1, beam_search, exchanges
from hybrid_dcn.training.run import Arrays, Run
from hybrid_dcn.training.samples import Scored, in_jobs, padded
from hybrid_dcn.training.scoring import Score, score_table

CHOICES = 32  # the label, and neighbours of it to tell it from


def label_listed(
    network: Network,
    demands: np.ndarray,
    score: Score,
    topologies: tuple[Topology, ...],
    beam: Beam | None,
    run: Run,
) -> Scored:
    """For a fabric with few topologies: by Algorithm 1, or with no `beam` by brute force.

    Scoring them all at once is quicker than a few at a time, so Algorithm 1 reads from that table.
    """
    job = partial(_label_listed, network, score, topologies, beam)
    shared = padded(network, topologies)[None]
    return Scored(demands, shared, **in_jobs("labelling", job, demands, run))


def _label_listed(
    network: Network,
    score: Score,
    topologies: tuple[Topology, ...],
    beam: Beam | None,
    demands: np.ndarray,
    seed: int,
) -> Arrays:
    scores = score_table(score, network, demands, topologies)
    if beam is None:
        return {"scores": scores}
    return {"scores": scores, "chosen": search_table(topologies, scores, beam, seed)}


def search_table(
    topologies: tuple[Topology, ...], scores: np.ndarray, beam: Beam, seed: int
) -> np.ndarray:
    """The column that Algorithm 1 reaches in each row, starting from that of the row before."""
    rng, near = random.Random(seed), _one_exchange_apart(topologies)
    labels = [rng.randrange(len(topologies))]

    def neighbours(column: int) -> list[int]:
        return rng.choices(near[column] or [column], k=beam.width)

    for row in scores.tolist():
        labels.append(beam_search(labels[-1], neighbours, row.__getitem__, beam, rng))
    return np.array(labels[1:])


@lru_cache(maxsize=4)
def _one_exchange_apart(topologies: tuple[Topology, ...]) -> list[list[int]]:
    """For each topology, the others that share all but two of its circuits."""
    sharing = defaultdict(set)
    kept = [set(combinations(each, max(len(each) - 2, 0))) for each in topologies]
    for nth, parts in enumerate(kept):
        for part in parts:
            sharing[part].add(nth)
    return [
        sorted(set().union(*map(sharing.__getitem__, parts)) - {nth})
        for nth, parts in enumerate(kept)
    ]


def label_by_search(
    network: Network, demands: np.ndarray, score: Score, beam: Beam, run: Run
) -> Scored:
    """By Algorithm 1. Each matrix's search starts from the label of the one before it."""
    job = partial(_search, network, score, beam)
    return Scored(demands, **in_jobs("labelling", job, demands, run))


def _search(network: Network, score: Score, beam: Beam, demands: np.ndarray, seed: int) -> Arrays:
    rng, label = random.Random(seed), None
    topologies, scores = [], []
    for demand in demands:
        scorer = partial(score, network, demand)
        label = algorithm_1(network, scorer, label, beam, rng.getrandbits(32))
        choices = [label, *islice(exchanges(network, label, rng), CHOICES - 1)]
        choices += [label] * (CHOICES - len(choices))
        topologies.append(padded(network, choices))
        scores.append(scorer(choices))
    return {"topologies": np.array(topologies), "scores": np.array(scores, np.float32)}
