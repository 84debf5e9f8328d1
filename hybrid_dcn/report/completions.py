"""Flows' completion times: which flows `--flows` means, their summary, and their CSV."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from hybrid_dcn.base.errors import InputError
from hybrid_dcn.base.files import whole_file
from hybrid_dcn.domain.demand import FlowList
from hybrid_dcn.domain.plan import Plan
from hybrid_dcn.runtime.flow_replay import complete_under, split_matrices
from hybrid_dcn.traffic.files import as_cells
from hybrid_dcn.traffic.series import Series
from topologies import Fabric


class Completion(NamedTuple):
    mean_s: float
    p99_s: float
    longest_s: float

    @classmethod
    def of(cls, seconds: np.ndarray) -> Completion:
        return cls(float(seconds.mean()), float(np.quantile(seconds, 0.99)), float(seconds.max()))


def flows_of(series: Series, period_s: float, flows_a_pair: int | None) -> FlowList:
    """So many equal flows for each pair and period, or else the file's own."""
    flows = (
        split_matrices(series.matrices, flows_a_pair, period_s) if flows_a_pair else series.flows
    )
    if flows is None:
        raise InputError(
            "the file lists no single flows: they need ports or an `arrival` column, and no "
            "sampling. Give a number of flows a pair, like --flows 4"
        )
    if not len(flows.src):
        raise InputError("no bytes pass between racks, so there are no flows")
    return flows


def taken(flows: FlowList, which: np.ndarray) -> FlowList:
    return FlowList(*(column[which] for column in flows))


class PlanCompletions:
    """Scores each matrix's plan with the flows that start in its period, on an empty network."""

    def __init__(self, fabric: Fabric, series: Series, flows_a_pair: int | None) -> None:
        period_s = series.period_s or fabric.control.period_s
        self._fabric, self.flows = fabric, flows_of(series, period_s, flows_a_pair)
        starts_s = period_s * np.arange(len(series.matrices))
        if series.times is not None and not flows_a_pair:
            starts_s = series.times - series.times[0]
        self._period = starts_s.searchsorted(self.flows.start_s + 1e-6) - 1
        self.seconds = np.zeros(len(self._period))

    def score(self, nth: int, plan: Plan) -> dict[str, float]:
        own = self._period == nth
        if not own.any():
            return {}
        flows = taken(self.flows, own)
        flows = flows._replace(start_s=flows.start_s - flows.start_s.min())
        self.seconds[own] = complete_under(self._fabric, plan, flows) - flows.start_s
        figures = Completion.of(self.seconds[own])._asdict()
        return {"flows": len(flows.src)} | {f"completion_{k}": v for k, v in figures.items()}

    def write(self, path: Path) -> None:
        write_completions(
            path, list(self._fabric.racks), self.flows, {"completion_s": self.seconds}
        )


def write_completions(
    path: Path, racks: Sequence[str], flows: FlowList, seconds: Mapping[str, np.ndarray]
) -> None:
    """A row for each flow, and a column for each of `seconds`."""
    names = as_cells(racks)
    columns = {"src": names[flows.src], "dst": names[flows.dst], "bytes": flows.bytes}
    frame = pd.DataFrame(columns | {"start_s": flows.start_s})
    frame = frame.assign(**dict(zip(as_cells(list(seconds)), seconds.values(), strict=True)))
    with whole_file(path) as partial:
        frame.to_csv(partial, index=False, float_format="%.12g", lineterminator="\n")
