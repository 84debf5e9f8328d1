"""Labelling (xWeaver, section 4.2): the high-score topologies of each matrix, and their rivals."""

from __future__ import annotations

import random
from functools import partial
from itertools import islice

import numpy as np

from hybrid_dcn.domain.network import Network
from hybrid_dcn.planning.decode import Topology
from hybrid_dcn.planning.search import Beam, algorithm_1, exchanges
from hybrid_dcn.training.run import Arrays, Run
from hybrid_dcn.training.samples import Scored, in_jobs, padded
from hybrid_dcn.training.scoring import Score

CHOICES = 32  # the label, and neighbours of it to tell it from


def label_all(
    network: Network, demands: np.ndarray, score: Score, topologies: tuple[Topology, ...], run: Run
) -> Scored:
    """By brute force: every one of `topologies` is scored on every matrix."""
    job = partial(_score_all, network, score, topologies)
    shared = padded(network, topologies)[None]
    return Scored(demands, shared, **in_jobs("labelling", job, demands, run))


def _score_all(
    network: Network, score: Score, topologies: tuple[Topology, ...], demands: np.ndarray, _: int
) -> Arrays:
    scores = [score(network, demand, topologies) for demand in demands]
    return {"scores": np.array(scores, np.float32)}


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
