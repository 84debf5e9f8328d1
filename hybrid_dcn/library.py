"""Planning from Python, by rack name. `hybrid_dcn` offers all of this under its own name."""

from __future__ import annotations

import logging
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, get_args

import numpy as np
from numpy.typing import ArrayLike

from hybrid_dcn.base.errors import InputError
from hybrid_dcn.domain.intent import pin
from hybrid_dcn.domain.network import Network
from hybrid_dcn.domain.plan import Plan
from hybrid_dcn.domain.wiring import RackPair, rack_pairs
from hybrid_dcn.planning.export import named_weights
from hybrid_dcn.planning.planners import Planner
from hybrid_dcn.planning.score import bottleneck_s
from hybrid_dcn.traffic.patterns import generate
from topologies import Fabric
from topologies.fabric import Routing

Demand = ArrayLike | Mapping[RackPair, float]
"""Bytes: a square matrix in the order of `fabric.racks`, or by (source, destination)."""


@dataclass(frozen=True, eq=False)
class Planned:
    """Circuits and the forwarding over them."""

    circuits: list[RackPair]
    bottleneck_s: float  # the longest that any link needs for its bytes
    _fabric: Fabric = field(repr=False)
    _plan: Plan = field(repr=False)

    @property
    def switches(self) -> list[str]:
        """The optical switch of each of `circuits`."""
        names = list(self._fabric.ocs)
        return [names[circuit.ocs] for circuit in self._plan.circuits]

    @cached_property
    def forwarding(self) -> dict[str, dict[str, dict[str, int]]]:
        """Weights by switch, destination rack and next hop."""
        return named_weights(Network.of(self._fabric), self._plan, self._plan.weights)

    def score(self, demand: Demand) -> float:
        """The bottleneck time of other traffic under this same plan."""
        return bottleneck_s(self._plan, _matrix(self._fabric, demand))


def plan(
    fabric: Fabric,
    demand: Demand,
    planner: str | None = None,
    *,
    routing: Routing | None = None,
    pinned: Iterable[RackPair] = (),
    model: str | Path | None = None,
) -> Planned:
    """Choose circuits and routing. What is not given is as the fabric's `control` says."""
    if routing not in (None, *get_args(Routing)):
        raise InputError(f"routing is weighted or ecmp, not {routing!r}")
    given: dict[str, Any] = {"planner": planner, "routing": routing, "model": model and str(model)}
    control = fabric.control.model_copy(update={k: v for k, v in given.items() if v})
    matrix = _matrix(fabric, demand)
    made = Planner.of(control).plan(_pinned(fabric, list(pinned)), matrix).plan
    return Planned(rack_pairs(fabric, made.circuits), bottleneck_s(made, matrix), fabric, made)


def route(
    fabric: Fabric, demand: Demand, circuits: Iterable[RackPair], *, routing: Routing | None = None
) -> Planned:
    """Route over just these circuits, such as those that your own algorithm chose."""
    return plan(fabric, demand, "static", routing=routing, pinned=circuits)


def generate_demand(fabric: Fabric, pattern: str = "hot-spots", seed: int = 0) -> np.ndarray:
    """One matrix of a pattern that `xweaver traffic` knows."""
    return np.asarray(generate(pattern, len(fabric.racks), seed=seed)[0])


def read_demand(fabric: Fabric, path: str | Path) -> np.ndarray:
    """Every matrix in a demand file, as [matrices, racks, racks]. What it leaves out is logged."""
    return _read(fabric, path)[0]


def checked_series(
    fabric: Fabric, series: ArrayLike | str | Path, period_s: float | None = None
) -> tuple[np.ndarray, float]:
    """Matrices from an array or a file, and their period: as given, the file's, or the fabric's."""
    if period_s is not None and not 0 < period_s < np.inf:
        raise InputError(f"period_s must be more than zero, not {period_s}")
    if isinstance(series, str | Path):
        matrices, own_period_s = _read(fabric, series)
        return matrices, period_s or own_period_s or fabric.control.period_s
    try:
        given = list(series)  # type: ignore[arg-type]
    except TypeError:
        given = []
    if not given:
        raise InputError("the series must be a file, or a sequence of one or more demands")
    return np.array([_matrix(fabric, each) for each in given]), period_s or fabric.control.period_s


def _read(fabric: Fabric, path: str | Path) -> tuple[np.ndarray, float | None]:
    from hybrid_dcn.traffic.files import read_series  # pandas is slow to import

    series = read_series(path, fabric)
    for note in series.notes:
        logging.getLogger(__name__).warning("%s: %s", path, note)
    return series.matrices, series.period_s


def _rack(fabric: Fabric, name: str) -> int:
    if name not in fabric.racks:
        raise InputError(f"{name!r} is not one of the fabric's racks")
    return fabric.index[name]


def _pinned(fabric: Fabric, pairs: list[RackPair]) -> Network:
    for a, b in pairs:
        if _rack(fabric, a) == _rack(fabric, b):
            raise InputError(f"a circuit joins two different racks, not {a} and {b}")
    network, left_out = pin(fabric, Network.of(fabric), pairs, ())
    for a, b in left_out:
        raise InputError(f"the optical ports and conflicts leave no room for {a} - {b}")
    return network


def _matrix(fabric: Fabric, demand: Demand) -> np.ndarray:
    racks = len(fabric.racks)
    matrix = np.zeros((racks, racks))
    try:
        if isinstance(demand, Mapping):
            for (src, dst), amount in demand.items():
                matrix[_rack(fabric, src), _rack(fabric, dst)] = amount
        else:
            matrix = np.array(demand, float)
    except (TypeError, ValueError) as error:
        raise InputError(f"the demand: {error}") from None
    if matrix.shape != (racks, racks):
        raise InputError(f"the demand's shape is {matrix.shape}, and the fabric has {racks} racks")
    if not (np.isfinite(matrix) & (matrix >= 0)).all():
        raise InputError("the demand holds bytes that are negative or not a number")
    np.fill_diagonal(matrix, 0)
    return matrix
