"""The hot spots to expect over the periods ahead, when a state carries their forecasts.

Eq. 1 sees one load for each VM, and counts a hot spot once however bad it is. Here every period
counts, at its median and at its upper quantile, and a hot spot weighs its load over its limit.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from hybrid_dcn.orchestration.cost import Assessment
from hybrid_dcn.orchestration.problem import LEEWAY, Problem

UPPER_SHARE = 0.25  # of a period's weight
WORST = 4.0  # the most that one hot spot weighs
EXACT_BITS = 50  # of a double's 53


class Risk(NamedTuple):
    servers: np.ndarray  # [servers]
    ports: np.ndarray  # [racks, racks], as in an Assessment

    @property
    def total(self) -> float:
        return float(self.servers.sum() + self.ports.sum())


def summable(ahead: np.ndarray) -> np.ndarray:
    """[..., (median, upper)] as the median and the squared margin above it.

    Series seldom peak together, so it is the squares of their margins that add up. Both are
    rounded to a grid on which sums are exact, so what is taken out of one leaves nothing behind.
    """
    median, upper = np.moveaxis(ahead, -1, 0)
    parts = median, np.maximum(upper - median, 0) ** 2
    grids = (2.0 ** (np.frexp(part.sum() + 1)[1] - EXACT_BITS) for part in parts)
    return np.stack([np.round(p / grid) * grid for p, grid in zip(parts, grids, strict=True)], -1)


def risk_of(problem: Problem, placement: np.ndarray, seen: Assessment) -> Risk:
    assert problem.ahead
    weights, racks = problem.ahead.weights, problem.network.racks
    load = np.zeros((len(problem.servers), *problem.ahead.load.shape[1:]))
    np.add.at(load, placement, summable(problem.ahead.load))
    utilisation = _utilisation(load, problem.limit * LEEWAY + 1e-12).max(1)
    servers = np.bincount(placement, minlength=len(load)) * _hot_spot_weight(utilisation, weights)

    a, b = problem.flow_racks(placement)
    used, port = np.unique((a * racks + np.where(seen.optical, b, a))[a != b], return_inverse=True)
    sent, ports = np.zeros((len(used), len(weights), 2)), np.zeros((racks, racks))
    np.add.at(sent, port, summable(problem.ahead.bytes[a != b]))
    ports.flat[used] = _hot_spot_weight(_utilisation(sent, seen.budget.flat[used]), weights)
    return Risk(servers, ports)


def expected_cost(problem: Problem, placement: np.ndarray, seen: Assessment) -> float:
    """Eq. 1 with the risk in place of its hot spots; or Eq. 1 itself, with no periods ahead."""
    if problem.ahead is None:
        return seen.cost
    return round(
        seen.expenses + problem.weights.hot_spot * risk_of(problem, placement, seen).total, 9
    )


def _utilisation(sums: np.ndarray, limit: np.ndarray) -> np.ndarray:
    """[..., periods, (median, upper)] over the limit."""
    median, squares = np.moveaxis(sums, -1, 0)
    return np.stack([median, median + np.sqrt(squares)], -1) / limit[..., None, None]


def _hot_spot_weight(utilisation: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return (
        ((utilisation > 1) * np.minimum(utilisation, WORST))
        @ [1 - UPPER_SHARE, UPPER_SHARE]
        @ weights
    )
