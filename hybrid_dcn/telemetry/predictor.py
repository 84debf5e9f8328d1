"""The forecasting process: it forecasts each newly stored period, and serves the results."""

from __future__ import annotations

import logging
import os
import threading
import time
from pathlib import Path

from hybrid_dcn.forecasting.forecaster import warm_up
from hybrid_dcn.telemetry.export import long_page
from hybrid_dcn.telemetry.forecasts import VmForecasts
from hybrid_dcn.telemetry.snapshot import ForecastPage, ForecastQuery, Selection, Snapshot
from hybrid_dcn.telemetry.status import PredictorStatus
from hybrid_dcn.telemetry.store import SampleStore
from topologies.telemetry import Telemetry

log = logging.getLogger(__name__)

POLL_S = 0.2
RETRY_S = 30.0


class Predictor:
    def __init__(self, settings: Telemetry, store: Path) -> None:
        self._settings, self._exported = settings, SampleStore(store)
        self._forecasts = VmForecasts(settings, SampleStore(store))
        self._path, self._inode = store, store.stat().st_ino
        self._snapshot: Snapshot | None = None
        self._status: PredictorStatus = {"series": 0, "update_s": None, "error": None}
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, name="predictor", daemon=True)
        self._thread.start()

    def snapshot(self) -> Snapshot | None:
        return self._snapshot

    def page(self, query: ForecastQuery) -> ForecastPage:
        if self._snapshot:
            return self._snapshot.page(query)
        return ForecastPage(start_s=None, period_s=self._settings.period_s, total=0, series=[])

    def export(self, selection: Selection, after_s: float) -> tuple[str, float] | None:
        return long_page(self._exported, selection, after_s)

    def status(self) -> PredictorStatus:
        return self._status

    def close(self) -> None:
        self._stopping.set()
        self._thread.join(timeout=5)

    def _run(self) -> None:
        warm_up()
        os.nice(10)  # this thread alone: a late forecast is better than a lost datagram
        while not self._stopping.wait(RETRY_S if self._status["error"] else POLL_S):
            began = time.monotonic()
            try:
                if (inode := self._path.stat().st_ino) != self._inode:  # a damaged one was replaced
                    self._exported, self._inode = SampleStore(self._path), inode
                    self._forecasts = VmForecasts(self._settings, SampleStore(self._path))
                fresh = self._forecasts.catch_up(time.time())
            except Exception as error:
                log.exception("forecasting failed, and will start over")
                self._status = self._status | {"error": f"{type(error).__name__}: {error}"}
                continue
            if fresh:
                took_s = time.monotonic() - began
                self._snapshot = fresh
                self._status = {"series": len(fresh.keys), "update_s": took_s, "error": None}
