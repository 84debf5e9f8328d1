"""What a plan is judged by. An objective takes (network, plan, demand); lower is better."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from numbers import Real

import numpy as np

from hybrid_dcn.base.errors import InputError
from hybrid_dcn.domain.network import GBIT_PER_BYTE, Network
from hybrid_dcn.domain.plan import Plan
from hybrid_dcn.planning.plugins import is_plugin, load_function
from hybrid_dcn.planning.score import bottleneck_s
from hybrid_dcn.planning.simulator import Flows, aimd_s, flows_of, max_min_s

Objective = Callable[[Network, Plan, np.ndarray], float]
Simulator = Callable[[Plan, Flows], np.ndarray]
Summary = Callable[[np.ndarray, Flows], float]


def bottleneck(network: Network, plan: Plan, demand: np.ndarray) -> float:
    return bottleneck_s(plan, demand)


def small_time_and_large_gbps(finish_s: np.ndarray, flows: Flows) -> tuple[float, float]:
    """The mean time of the smaller half of the flows, and the mean rate of the larger half."""
    middle = np.median(flows.bytes)
    gbps = flows.bytes * GBIT_PER_BYTE / finish_s
    return float(finish_s[flows.bytes <= middle].mean()), float(gbps[flows.bytes >= middle].mean())


def _small_and_large(finish_s: np.ndarray, flows: Flows) -> float:
    """The two have different units, so equal weight means that 1% of either counts the same."""
    small_s, large_gbps = small_time_and_large_gbps(finish_s, flows)
    return math.sqrt(small_s / large_gbps)


def _simulated(
    simulate: Simulator, summary: Summary, network: Network, plan: Plan, demand: np.ndarray
) -> float:
    flows = flows_of(demand)
    return float(summary(simulate(plan, flows), flows)) if len(flows.src) else 0.0


_SUMMARIES: dict[str, Summary] = {
    "completion": lambda finish_s, _: finish_s.max(),
    "mean-fct": lambda finish_s, _: finish_s.mean(),
    "median-fct": lambda finish_s, _: float(np.median(finish_s)),
    "p90-fct": lambda finish_s, _: float(np.percentile(finish_s, 90)),
    "p99-fct": lambda finish_s, _: float(np.percentile(finish_s, 99)),
    "small-large": _small_and_large,
}
OBJECTIVES: dict[str, Objective] = {
    "bottleneck": bottleneck,
    **{name: partial(_simulated, aimd_s, summary) for name, summary in _SUMMARIES.items()},
    **{f"{n}:max-min": partial(_simulated, max_min_s, s) for n, s in _SUMMARIES.items()},
}


def load_objective(name: str) -> Objective:
    if is_plugin(name):
        return partial(_checked, name, load_function(name))
    if name not in OBJECTIVES:
        known = f"bottleneck, {', '.join(_SUMMARIES)} (these also with :max-min)"
        raise InputError(f"there is no objective {name!r}; use {known}, or FILE.py:FUNCTION")
    return OBJECTIVES[name]


def _checked(
    name: str, function: Objective, network: Network, plan: Plan, demand: np.ndarray
) -> float:
    value = function(network, plan, demand.copy())
    if not isinstance(value, Real) or not 0 <= value < math.inf:
        raise InputError(f"{name} returned {value!r}; an objective is a cost of zero or more")
    return float(value)
