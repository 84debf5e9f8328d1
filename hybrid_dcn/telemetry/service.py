"""Starts and supervises the collector's and the predictor's processes, and calls them."""

from __future__ import annotations

import logging
import threading
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from hybrid_dcn.base.errors import InputError, RunError
from hybrid_dcn.base.worker import Worker
from hybrid_dcn.telemetry.export import long_csv
from hybrid_dcn.telemetry.flows import RackTraffic
from hybrid_dcn.telemetry.snapshot import ForecastPage, ForecastQuery, Selection, Snapshot
from hybrid_dcn.telemetry.status import ProcessStatus
from hybrid_dcn.telemetry.store import FILE_NAME
from topologies import Fabric
from topologies.telemetry import Telemetry

if TYPE_CHECKING:
    from hybrid_dcn.telemetry.collector import Collector
    from hybrid_dcn.telemetry.predictor import Predictor

log = logging.getLogger(__name__)

CHECK_S = 2.0


class TelemetryService:
    """`status` and `problems` answer at once. The rest wait for a process, or raise RunError."""

    def __init__(self, fabric: Fabric, settings: Telemetry, state_dir: Path | None) -> None:
        """With no `state_dir`, nothing is stored or forecast, and only `rack_traffic` is of use."""
        store = state_dir / FILE_NAME if state_dir else None
        self._collector = Worker(_collector, fabric, settings, store)
        self._predictor = Worker(_predictor, settings, store)
        self._forecasting = store is not None
        self._status: dict[str, ProcessStatus | None] = {"collector": None, "predictor": None}
        self._stopping = threading.Event()

    def start(self) -> None:
        """Raises InputError if a port is taken or a password is missing. Forecasting follows."""
        with suppress(RunError):  # it is reported, and started again, like any later failure
            self._status["collector"] = self._collector.remote().status()
        predictor = [("predictor", self._predictor)] if self._forecasting else []
        for named in ("collector", self._collector), *predictor:
            threading.Thread(target=self._supervise, args=named, daemon=True).start()

    def close(self) -> None:
        self._stopping.set()
        self._collector.close()
        self._predictor.close()

    def status(self) -> dict[str, ProcessStatus | None]:
        """Each process's last status, or the error from asking for it."""
        return dict(self._status)

    def problems(self) -> list[str]:
        said = self.status().items()
        return [f"telemetry {name}: {s['error']}" for name, s in said if s and s["error"]]

    def post(self, body: bytes, sender: str) -> None:
        """Raises InputError for an unknown sender or a body that cannot be read."""
        self._collector.remote().post(body, sender)

    def rack_traffic(self) -> RackTraffic:
        return self._collector.remote(timeout_s=10).rack_traffic()

    def snapshot(self) -> Snapshot | None:
        """All forecasts as arrays. None until the first period has been stored."""
        return self._predictor.remote().snapshot()

    def page(self, query: ForecastQuery) -> ForecastPage:
        return self._predictor.remote().page(query)

    def export(self, selection: Selection) -> Iterator[str]:
        return long_csv(lambda after_s: self._predictor.remote().export(selection, after_s))

    def _supervise(self, name: str, worker: Worker[Collector] | Worker[Predictor]) -> None:
        """Polls its status, which also restarts a worker that has died."""
        while not self._stopping.is_set():
            try:
                self._status[name] = worker.remote().status()
            except (InputError, RunError) as error:
                failure: ProcessStatus = {"error": str(error)}
                if failure != self._status[name] and not self._stopping.is_set():
                    log.error("the telemetry %s failed: %s", name, error)
                self._status[name] = failure
            self._stopping.wait(CHECK_S)


def _collector(fabric: Fabric, settings: Telemetry, store: Path | None) -> Collector:
    from hybrid_dcn.telemetry.collector import Collector

    return Collector(fabric, settings, store)


def _predictor(settings: Telemetry, store: Path | None) -> Predictor:
    from hybrid_dcn.telemetry.predictor import Predictor

    assert store
    return Predictor(settings, store)
