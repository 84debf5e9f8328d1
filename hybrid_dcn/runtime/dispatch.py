"""Carries out the controller's requests, each on the thread that owns what it touches."""

from __future__ import annotations

from collections.abc import Callable
from concurrent.futures import Future
from typing import TYPE_CHECKING, Any, TypeVar

from hybrid_dcn.control.controller import Controller
from hybrid_dcn.domain import requests
from hybrid_dcn.runtime.environment import Environment
from hybrid_dcn.runtime.optics import Halt, OpticalSwitches
from hybrid_dcn.runtime.store import Store
from hybrid_dcn.telemetry.service import TelemetryService
from topologies import Fabric

if TYPE_CHECKING:
    from hybrid_dcn.runtime.election import Election
    from hybrid_dcn.runtime.planning_worker import PlanningWorker

LONGEST_WRITE_S = 20.0  # a switch that takes longer over one command has hung

_Result = TypeVar("_Result")


class Dispatcher:
    def __init__(
        self,
        environment: Environment,
        fabric: Fabric,
        store: Store,
        telemetry: TelemetryService | None,
        halt: Callable[[Controller], str | None],
    ) -> None:
        """`halt` says why a controller may not write to the optics now, if it may not."""
        self._halt = halt
        self.election: Election | None = None
        self._optical_write: Future[Any] | None = None
        self._environment, self._store, self._telemetry = environment, store, telemetry
        self.worker = environment.make_planner(fabric)
        self.model_status: dict[str, Any] | None = None  # as the worker last gave it
        self._optics: OpticalSwitches | None = None

    def start(self, controller: Controller, request: requests.Request) -> Future[Any]:
        """The answer's type is in the request's docstring."""
        submit, store, planner = self._environment.submit, self._store, self.planner(controller)
        match request:
            case requests.Decide(situation):
                return submit("worker", lambda: planner.decide(situation))
            case requests.Compare(old, new, demand):
                return submit("worker", lambda: planner.compare(old, new, demand))
            case requests.Learn(demand, down):
                return submit("worker", lambda: self.note_model(planner.learn(demand, down)))
            case requests.ReadOptics():
                return self.on_optics(controller, OpticalSwitches.read)
            case requests.SwitchOptics():
                return self._write_optics(controller, lambda on, halt: on.switch(request, halt))
            case requests.Release():
                return self._write_optics(controller, lambda on, halt: on.release(request, halt))
            case requests.Record(entry):
                return submit("store", lambda: store.record(entry))
            case requests.StoreIntent(intent, who):
                mode = controller.fabric.mode
                return submit("store", lambda: store.save_intent(intent, who, mode))
            case requests.TopologyVersion():
                return submit("store", lambda: store.record_topology(request))
            case requests.NextTerm(above) if election := self.election:
                return submit("store", lambda: election.next_term(above))
            case requests.ReadSamples() if self._telemetry:
                return submit("telemetry", self._telemetry.rack_traffic)
        raise TypeError(f"nothing carries out {type(request).__name__}")

    def planner(self, controller: Controller) -> PlanningWorker:
        """The worker of this moment, so that no reload gives another fabric's the request."""
        return self.worker.remote(timeout_s=10 + len(controller.fabric.racks) / 4)

    def note_model(self, status: dict[str, Any]) -> dict[str, Any]:
        self.model_status = status
        return status

    def on_optics(
        self, controller: Controller, act: Callable[[OpticalSwitches], _Result]
    ) -> Future[_Result]:
        """One at a time, so that no read overtakes a change."""
        fabric, emulation = controller.fabric, controller.dataplane.emulation

        def with_optics() -> _Result:
            optics = self._optics
            if not optics or optics.fabric is not fabric or optics.emulation != emulation:
                if optics:
                    optics.close()
                optics = self._optics = self._environment.open_optics(fabric, emulation)
            return act(optics)

        return self._environment.submit("optics", with_optics)

    def await_optical_write(self) -> None:
        """Until the command that an optical switch is carrying out, if any, has ended."""
        if self._optical_write:
            self._environment.wait(self._optical_write, LONGEST_WRITE_S)

    def _write_optics(
        self, controller: Controller, write: Callable[[OpticalSwitches, Halt], _Result]
    ) -> Future[_Result]:
        future = self.on_optics(controller, lambda on: write(on, lambda: self._halt(controller)))
        self._optical_write = future
        return future
