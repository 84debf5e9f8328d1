"""KD-NO as the OpenFlow process sees it: two supervised processes, and the hooks into xWeaver."""

from __future__ import annotations

import logging
import threading
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING

from hybrid_dcn.base.errors import InputError, RunError
from hybrid_dcn.base.state_folder import fabric_folder
from hybrid_dcn.base.worker import Worker
from hybrid_dcn.domain.intent import Intent
from hybrid_dcn.orchestration.orders import Conditions, NetworkOrders
from hybrid_dcn.orchestration.report import CircuitOrigin, Status
from hybrid_dcn.runtime import operations, workers
from hybrid_dcn.runtime.runtime import Runtime
from hybrid_dcn.runtime.snapshot import Snapshot
from hybrid_dcn.telemetry.snapshot import Snapshot as Forecasts
from topologies.orchestration import Orchestration

if TYPE_CHECKING:
    from hybrid_dcn.orchestration.online_training import OnlineTrainer
    from hybrid_dcn.orchestration.orchestrator import Orchestrator

log = logging.getLogger(__name__)

MODELS = {"xweaver": "fpnn", "kdno": "ddpg"}  # what proposes for each default planner
TICKS_A_CYCLE, LONGEST_TICK_S = 40, 1.0
CALL_TIMEOUT_S, TRAINING_TIMEOUT_S = 120, 3600
CIRCUIT_PATIENCE_S = 60
CYCLES_BETWEEN_TRAININGS = 16


class OrchestrationService:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime, self._fabric = runtime, runtime.snapshots.latest.fabric
        if not self._fabric.orchestration:
            cause = "ryu_apps/kdno.py needs an `orchestration` section; see docs/orchestration.md"
            raise InputError(f"{runtime.fabric_file}: {cause}")
        self._settings: Orchestration = self._fabric.orchestration
        self._orchestrator = Worker(workers.orchestrator, self._fabric, fabric_folder(self._fabric))
        self._trainer: Worker[OnlineTrainer] | None = None
        self._status = Status(driver=self._settings.driver, acting=False)
        self._orders, self._given_to = NetworkOrders(), runtime.snapshots.latest.generation
        self._error: str | None = "starting"
        self._decide_at = self._circuits_by = 0.0
        self._cycles, self._busy = 0, True  # a migration may be left from before a restart
        self._approved = False  # whether an operator asked for the moves that are queued
        self._lock, self._stopping = threading.Lock(), threading.Event()

    def start(self, on_mistake: Callable[[InputError], None]) -> None:
        """`on_mistake` hears of a driver, a planner or a model that cannot be loaded."""
        threading.Thread(target=self._run, args=[on_mistake], name="kdno", daemon=True).start()

    def close(self) -> None:
        self._stopping.set()
        self._orchestrator.close()
        if trainer := self._trainer:
            trainer.close()

    def status(self) -> Status:
        """Answers at once."""
        now = self._runtime.snapshot()
        acting, origins = self._acting(now.intent), self._origins(now)
        own = {"acting": acting, "circuits": origins, "problems": self.problems()}
        return self._status.model_copy(update=own)

    def problems(self) -> list[str]:
        return [f"KD-NO: {problem}" for problem in (self._error, *self._status.problems) if problem]

    def state(self) -> dict[str, object]:
        return self._orchestrator.remote().state()

    def approve(self, number: int, who: str) -> None:
        self._runtime.require_lead()
        with self._lock:
            if self._runtime.snapshot().intent.frozen:
                raise InputError("the controller is frozen")
            self._follow_reload()
            orders = self._remote().approve(number, who)
            self._status, self._approved = self._remote().status(), True
            self._order(orders)

    def _run(self, on_mistake: Callable[[InputError], None]) -> None:
        try:
            with suppress(RunError):  # the first tick meets it again, and reports it
                self._orchestrator.start()
        except InputError as mistake:
            on_mistake(mistake)
            return
        while not self._stopping.wait(min(self._settings.cycle_s / TICKS_A_CYCLE, LONGEST_TICK_S)):
            try:
                with self._lock:
                    self._tick()
            except Exception as error:
                if str(error) != self._error and not self._stopping.is_set():
                    surprise = not isinstance(error, InputError | RunError)
                    log.warning("orchestration waits: %s", error, exc_info=surprise)
                self._error = str(error)

    def _tick(self) -> None:
        if self._runtime.snapshot().role == "standby":
            self._error = None
            return
        self._follow_reload()
        if self._given_to != self._runtime.snapshots.latest.generation:
            self._order(self._orders)
        if self._busy:
            self._migrate()
        elif time.monotonic() >= self._decide_at:
            self._decide()

    def _follow_reload(self) -> None:
        """New rules hold at once: the moves that were waiting are dropped."""
        fabric = self._runtime.snapshot().fabric
        if fabric is not self._fabric:
            if not fabric.orchestration:  # the reloaded controller has none of our orders
                raise InputError("the fabric file no longer has an `orchestration` section")
            self._orchestrator.close()
            self._fabric, self._settings = fabric, fabric.orchestration
            self._orchestrator = Worker(workers.orchestrator, fabric, fabric_folder(fabric))
            self._decide_at = 0
            self._order(NetworkOrders(self._orders.reserved, None, self._orders.steered))

    def _migrate(self) -> None:
        """Make before break: no VM moves until the circuits that it will need carry traffic."""
        now = self._runtime.snapshot()
        unlit = _pairs(self._orders.reserved) - _pairs(now.topology.circuits)
        if now.intent.frozen or not (self._approved or self._acting(now.intent)):
            self._remote().cancel("the controller was frozen, or left mode auto")
        elif unlit and self._circuits_by:
            if time.monotonic() < self._circuits_by:
                return
            self._remote().cancel("the circuits that it needs were not lit in time")
        self._circuits_by = 0
        try:
            self._busy, self._error = self._remote().advance(), None
        finally:
            self._status = self._remote().status()

    def _decide(self) -> None:
        assert self._runtime.telemetry
        forecasts = self._runtime.telemetry.snapshot()
        if forecasts is None or not self._runtime.snapshot().ready:
            raise RunError(
                "there are no forecasts yet" if forecasts is None else "no switch is ready"
            )
        self._decide_at = time.monotonic() + self._settings.cycle_s
        try:
            orders = self._remote().decide(self._conditions(forecasts))
        except (InputError, RunError):
            self._order(NetworkOrders(), moves=False)  # xWeaver gets its ports back
            raise
        self._status, self._error, self._approved = self._remote().status(), None, False
        self._order(orders)
        self._cycles += 1
        learning = self._settings.learn and self._settings.planner in ("kdno", "ddpg")
        if learning and not self._cycles % CYCLES_BETWEEN_TRAININGS and not self._trainer:
            self._trainer = Worker(
                workers.online_trainer, self._fabric, fabric_folder(self._fabric)
            )
            threading.Thread(target=self._train, args=[self._trainer], daemon=True).start()

    def _conditions(self, forecasts: Forecasts) -> Conditions:
        now, (network, lit) = self._runtime.snapshot(), operations.network_for_kdno(self._runtime)
        return Conditions(forecasts, network, lit, self._acting(now.intent), now.scale)

    def _order(self, orders: NetworkOrders, moves: bool = True) -> None:
        generation = self._runtime.snapshots.latest.generation
        operations.give_kdno_orders(self._runtime, self._fabric, orders, 2 * self._settings.cycle_s)
        self._given_to = generation
        self._orders, self._busy = orders, moves
        waiting = any(migration.state == "waiting" for migration in self._status.migrations)
        self._circuits_by = time.monotonic() + CIRCUIT_PATIENCE_S if waiting else 0

    def _train(self, trainer: Worker[OnlineTrainer]) -> None:
        try:
            trainer.remote().lower_priority()
            trainer.remote(TRAINING_TIMEOUT_S).train(int(time.time()))
        except (InputError, RunError) as error:
            if not self._stopping.is_set():
                log.warning("the agent stays as it is: %s", error)
        finally:
            trainer.close()
            self._trainer = None

    def _remote(self) -> Orchestrator:
        return self._orchestrator.remote(CALL_TIMEOUT_S + self._settings.cycle_s)

    def _acting(self, intent: Intent) -> bool:
        return self._settings.act and intent.mode == "auto" and not intent.frozen

    def _origins(self, now: Snapshot) -> list[CircuitOrigin]:
        claims = {
            "operator": _pairs(now.intent.pinned),
            self._settings.planner: _pairs(now.reserved),
        }
        origins = []
        for racks in now.topology.circuits:
            pair = frozenset(racks)
            owner = next((name for name, pairs in claims.items() if pairs[pair] > 0), None)
            if owner:
                claims[owner][pair] -= 1
            planner = owner or now.fabric.control.planner
            origins.append(CircuitOrigin(racks=racks, by=MODELS.get(planner, planner)))
        return origins


def _pairs(circuits: tuple[tuple[str, str], ...]) -> Counter[frozenset[str]]:
    return Counter(map(frozenset, circuits))
