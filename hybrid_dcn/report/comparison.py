"""`hybrid_dcn.replay`: any planners side by side on one trace, as tables."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import get_args

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from hybrid_dcn.base.errors import InputError
from hybrid_dcn.domain.network import Network
from hybrid_dcn.library import checked_series
from hybrid_dcn.planning.plugins import is_plugin
from hybrid_dcn.planning.policy import Policy
from hybrid_dcn.report.intervals import ratio_interval
from hybrid_dcn.report.trace import Entrant, Trace
from hybrid_dcn.runtime.user_planner import UserPlanner
from topologies import Fabric
from topologies.fabric import Routing


@dataclass(frozen=True, eq=False)
class Comparison:
    summary: pd.DataFrame  # a row for each planner
    periods: pd.DataFrame  # the bottleneck in seconds: a row for each scored period

    def __str__(self) -> str:
        return str(self.summary.to_string(float_format="{:.3f}".format))


def replay(
    fabric: Fabric,
    series: ArrayLike | str | Path,
    planners: Iterable[object] | Mapping[str, object] = ("xweaver", "edmonds", "mesh"),
    *,
    period_s: float | None = None,
    routing: Routing | None = None,
    whole: bool = False,
) -> Comparison:
    """Runs the control loop over the series under each planner. Gains are over the first.

    A planner is a built-in's name, FILE.py:NAME, a function `(network, demand)`, or an object with
    a method `plan(observation)`. A long series is sampled, unless `whole`.
    """
    if routing not in (None, *get_args(Routing)):
        raise InputError(f"routing is weighted or ecmp, not {routing!r}")
    matrices, period_s = checked_series(fabric, series, period_s)
    settings = {"period_s": period_s, "routing": routing or fabric.control.routing}
    fabric = fabric.model_copy(update={"control": fabric.control.model_copy(update=settings)})
    entrants = [planner_entrant(fabric, each, name) for name, each in _named(planners).items()]
    trace = Trace.of(fabric, matrices, period_s, whole)
    if len(matrices) < 2 or not len(trace.scored):
        raise InputError("a replay needs bytes between racks after its first two periods")
    runs = [trace.run(entrant) for entrant in entrants]
    bound_s = trace.bound_s[trace.scored]

    def interval(above: np.ndarray, below: np.ndarray) -> tuple[float, float]:
        return ratio_interval(trace.scored, above, below) or (np.nan, np.nan)

    rows = [
        (
            run.slowdown,
            *interval(run.seconds, bound_s),
            runs[0].slowdown / run.slowdown,
            *interval(runs[0].seconds, run.seconds),
            run.moves,
            entrant.decide.declined if isinstance(entrant.decide, UserPlanner) else None,
            run.changing_s,
            run.decision_ms,
        )
        for entrant, run in zip(entrants, runs, strict=True)
    ]
    columns = "slowdown low high gain gain_low gain_high moves declined changing_s decision_ms"
    names = pd.Index([run.name for run in runs], name="planner")
    summary = pd.DataFrame(rows, names, columns.split()).astype({"declined": "Int64"})
    seconds = np.transpose([run.seconds for run in runs])
    return Comparison(summary, pd.DataFrame(seconds, pd.Index(trace.scored, name="period"), names))


def planner_entrant(fabric: Fabric, planner: object, name: str | None = None) -> Entrant:
    """Any planner that `replay` takes, with the fabric's routing and objective."""
    name = name or _name_of(planner)
    if isinstance(planner, str) and not is_plugin(planner):
        policy = Policy(fabric.control.model_copy(update={"planner": planner}))
        policy.warm_up(Network.of(fabric))
        return Entrant(name, "changes only when it pays, hedged", fabric, policy)
    users = UserPlanner(planner, fabric.control, name)
    about = "yours, as given" if users.as_given else "yours, where a change pays"
    return Entrant(name, about, fabric, users)


def _named(planners: Iterable[object] | Mapping[str, object]) -> Mapping[str, object]:
    if isinstance(planners, Mapping):
        named = dict(planners)
    else:
        single = isinstance(planners, str) or not isinstance(planners, Iterable)
        listed = [planners] if single else list(planners)
        named = {_name_of(planner): planner for planner in listed}
        if len(named) < len(listed):
            raise InputError("two planners have the same name; give them as {name: planner}")
    if not named:
        raise InputError("there are no planners to replay")
    return named


def _name_of(planner: object) -> str:
    if isinstance(planner, str):
        return planner.rpartition("/")[2]
    return str(getattr(planner, "__name__", type(planner).__name__))
