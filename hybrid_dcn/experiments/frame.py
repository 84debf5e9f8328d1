"""What an experiment is, how experiments are found, and how their seeds are summed up."""

from __future__ import annotations

import importlib
import pkgutil
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, SupportsFloat, TypeVar

import numpy as np
from scipy import stats

from hybrid_dcn import experiments
from hybrid_dcn.training.run import Run, best_device

Size = TypeVar("Size")
Place = tuple[str, str, str | float]  # panel, series and x
AGREEMENT = 0.05  # a value this close to the paper's, as a share of it, agrees
CDF_POINTS = 21


@dataclass(frozen=True)
class Trial:
    """One run of an experiment."""

    seed: int = 0
    quick: bool = False
    planner: str | None = None  # one more to compare: a built-in's name, or FILE.py:FUNCTION

    def size(self, full: Size, quick: Size) -> Size:
        return quick if self.quick else full

    def run(self) -> Run:
        """For training, on a GPU if there is one."""
        return Run(self.seed, device=best_device())


class Point(NamedTuple):
    panel: str
    series: str
    x: str | float
    value: SupportsFloat


class Claim(NamedTuple):
    """What a paper reports, and where."""

    value: float | str  # 1.5, ">0.8" or "<0.05"
    section: str

    @property
    def number(self) -> float:
        return float(self.value[1:] if isinstance(self.value, str) else self.value)


def claims(section: str, values: Mapping[Place, float | str]) -> dict[Place, Claim]:
    return {place: Claim(value, section) for place, value in values.items()}


@dataclass(frozen=True)
class Panel:
    """One plot. In a `heat` panel a series is a row.

    A `table` is printed, and is drawn as bars only if the paper has a value in it.
    """

    kind: Literal["bars", "lines", "cdf", "heat", "table"]
    title: str
    x_label: str = ""
    value_label: str = ""
    log: bool = False  # a logarithmic axis for the values


@dataclass(frozen=True)
class Experiment:
    name: str
    title: str
    measure: Callable[[Trial], Iterable[Point]]
    panels: Mapping[str, Panel]
    paper: Mapping[Place, Claim] = field(default_factory=dict)
    note: str = ""  # how our set-up differs from the paper's
    obstacle: Callable[[], str | None] = lambda: None  # why it cannot run on this machine


class Row(NamedTuple):
    """A point over all seeds. `low` and `high` bound its mean with 95% confidence."""

    panel: str
    series: str
    x: str | float
    mean: float
    low: float | None
    high: float | None
    seeds: int
    paper: float | str | None
    section: str | None  # of the paper

    @property
    def agrees(self) -> bool | None:
        if self.paper is None:
            return None
        if isinstance(self.paper, str):
            bound, shown = float(self.paper[1:]), float(f"{self.mean:.4g}")  # a tie is no lead
            return shown > bound if self.paper[0] == ">" else shown < bound
        return abs(self.mean - self.paper) <= AGREEMENT * abs(self.paper)


def cdf(panel: str, series: str, values: Iterable[float]) -> Iterator[Point]:
    """The quantiles of `values`, for a `cdf` panel."""
    shares = np.linspace(0, 1, CDF_POINTS).round(4)
    for share, value in zip(shares.tolist(), np.quantile(list(values), shares), strict=True):
        yield Point(panel, series, share, value)


def heat(panel: str, matrix: np.ndarray) -> Iterator[Point]:
    for (row, column), value in np.ndenumerate(matrix):
        yield Point(panel, str(row), column, value)


def find_experiments() -> dict[str, Experiment]:
    found: list[Experiment] = []
    for module in pkgutil.walk_packages(experiments.__path__, f"{experiments.__name__}."):
        found += getattr(importlib.import_module(module.name), "EXPERIMENTS", ())
    found.sort(key=lambda each: ("-" in each.name, re.sub(r"\d+", _padded, each.name)))
    return {experiment.name: experiment for experiment in found}


def _padded(number: re.Match[str]) -> str:
    return number[0].zfill(4)


def summarise(experiment: Experiment, points: Iterable[Point]) -> list[Row]:
    by_place: dict[Place, list[float]] = defaultdict(list)
    for panel, series, x, value in points:
        by_place[panel, series, x].append(float(value))
    rows = []
    for place, seen in by_place.items():
        low, high = _interval(seen)
        claim = experiment.paper.get(place, (None, None))
        rows.append(Row(*place, float(np.mean(seen)), low, high, len(seen), *claim))
    return rows


def _interval(values: list[float]) -> tuple[float, float] | tuple[None, None]:
    if len(values) < 2:
        return None, None
    margin = stats.t.ppf(0.975, len(values) - 1) * np.std(values, ddof=1) / np.sqrt(len(values))
    return float(np.mean(values) - margin), float(np.mean(values) + margin)
