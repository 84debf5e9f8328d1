"""What the plan in force gains over its peers, and what another plan would give."""

from __future__ import annotations

import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from typing import TYPE_CHECKING

import numpy as np
from apiflask import APIBlueprint, HTTPError
from flask import current_app
from pydantic import BaseModel, Field

from hybrid_dcn.api.background_cache import BackgroundCache
from hybrid_dcn.api.context import snapshot
from hybrid_dcn.api.traffic import MOST_TRANSFERS, Transfer, matrix_of
from hybrid_dcn.base.errors import InputError, RunError
from hybrid_dcn.base.worker import Worker
from hybrid_dcn.domain.intent import Intent
from hybrid_dcn.domain.wiring import RackPair
from hybrid_dcn.runtime.history.recorder import History
from hybrid_dcn.runtime.runtime import Runtime
from hybrid_dcn.runtime.snapshot import Snapshot
from topologies import Fabric, Port
from topologies.base import Strict

if TYPE_CHECKING:
    from hybrid_dcn.api.analyst import Analyst

blueprint = APIBlueprint("analysis", __name__, url_prefix="/v1")

TIMEOUT_S = 120.0
GAINS_REST_S = 1.0
RECORDED_REST_S = 30.0  # between the gains that are worked out for history, with nobody asking
RECORDED_REST_PER_WORK = 50
MOST_WAITING = 4


class Gain(BaseModel):
    """How many times sooner the plan in force carries the last period's traffic."""

    time: datetime
    over_no_circuits: float = Field(description="The fixed links alone, with the same routing.")
    over_matching: float = Field(description="Edmonds' matching for this very traffic, with ECMP.")
    over_routed_matching: float = Field(description="That matching, with the same routing.")


class Gains(BaseModel):
    gains: Gain | None = Field(description="Null with no traffic, and until first worked out.")


class WhatIf(Strict):
    circuits: list[RackPair] | None = Field(
        None, max_length=8192, description="Just these are lit. Default: the planner's choice."
    )
    traffic: list[Transfer] | None = Field(
        None, max_length=MOST_TRANSFERS, description="Default: the last period's."
    )
    down: tuple[str, ...] = Field((), max_length=8192, description="Switches and ports.")


class BusyLink(BaseModel):
    a: str
    b: str
    seconds: float


class WhatIfResult(BaseModel):
    circuits: list[RackPair]
    bottleneck_s: float = Field(description="The longest that any link would need for its bytes.")
    in_force_s: float | None = Field(description="The same traffic, as things stand.")
    unreachable_bytes: float = Field(description="Left with no path, and out of `bottleneck_s`.")
    busiest: list[BusyLink]


def _analyst(fabric: Fabric) -> Analyst:
    from hybrid_dcn.api.analyst import Analyst

    return Analyst(fabric)


class Analysis:
    """The analyst's process starts with the first question, and anew after a reload."""

    def __init__(self, live: Runtime, history: History) -> None:
        self._live, self._history = live, history
        self._turn, self._stopping = threading.Lock(), threading.Event()
        self._running: tuple[Fabric, Worker[Analyst]] | None = None
        self.slots = threading.BoundedSemaphore(MOST_WAITING)
        self.gains = BackgroundCache(self._gains, GAINS_REST_S)

    def start(self) -> None:
        threading.Thread(target=self._record_gains, name="gains", daemon=True).start()

    def close(self) -> None:
        self._stopping.set()
        if running := self._running:
            running[1].close()

    def _record_gains(self) -> None:
        rest_s = RECORDED_REST_S
        while not self._stopping.wait(rest_s):
            started, warm = time.monotonic(), self._running
            with suppress(InputError, RunError):  # the chart shows the gap
                self._gains()
            work_s = time.monotonic() - started if warm else 0
            rest_s = max(RECORDED_REST_S, RECORDED_REST_PER_WORK * work_s)

    @contextmanager
    def analyst(self, fabric: Fabric) -> Iterator[Analyst]:
        with self._turn:
            if self._running and self._running[0] is not fabric:
                self._running[1].close()
                self._running = None
            self._running = self._running or (fabric, Worker(_analyst, fabric))
            yield self._running[1].remote(TIMEOUT_S)

    def _gains(self) -> Gain | None:
        now = self._live.snapshot()
        if now.plan is None or not (demand := _last_period(now)).any():
            return None
        with self.analyst(now.fabric) as analyst:
            gains = analyst.gains(now.plan, demand, now.out_of_use)
        if not gains:
            return None
        self._history.gains = gains["over_no_circuits"], gains["over_matching"]
        return Gain(time=datetime.fromtimestamp(now.time, UTC), **gains)


def _analysis() -> Analysis:
    found: Analysis = current_app.extensions["analysis"]
    return found


@blueprint.get("/gains")
@blueprint.output(Gains)
def get_gains() -> Gains:
    """The gain over no circuits and over matching, worked out while somebody keeps asking"""
    return Gains(gains=_analysis().gains.get())


@blueprint.post("/what-if")
@blueprint.input(WhatIf)
@blueprint.output(WhatIfResult)
def what_if(json_data: WhatIf) -> Mapping[str, object]:
    """Score other circuits, other traffic or a failure; nothing changes"""
    now, analysis, traffic = snapshot(), _analysis(), json_data.traffic
    demand = _last_period(now) if traffic is None else matrix_of(now, traffic)
    out = now.out_of_use | _down_ports(now.fabric, json_data)
    if not analysis.slots.acquire(blocking=False):
        raise HTTPError(429, f"{MOST_WAITING} other questions are waiting; try again")
    try:
        with analysis.analyst(now.fabric) as analyst:
            return analyst.what_if(now.plan, demand, now.intent, out, json_data.circuits)
    finally:
        analysis.slots.release()


def _down_ports(fabric: Fabric, question: WhatIf) -> frozenset[Port]:
    """Its racks and ports are checked as an intent's are."""
    intent = Intent(drained=question.down, forbidden=tuple(question.circuits or ()))
    for key, ours in (("drained", "down"), ("forbidden", "circuits")):
        try:
            intent.check(fabric, [key])
        except InputError as mistake:
            raise InputError(ours + str(mistake).removeprefix(key)) from None
    return intent.drained_ports(fabric)


def _last_period(now: Snapshot) -> np.ndarray:
    return now.estimated * now.fabric.control.period_s / now.scale
