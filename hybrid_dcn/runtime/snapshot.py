"""The controller's state at one moment, for every thread but the controller's own.

Only the controller's thread takes a snapshot, between two events, so its parts agree with each
other. It holds copies of the small mutable things and references to the rest: the controller
replaces its plans, matrices and sets whole, and never edits one. A reader asks for a new snapshot
and waits briefly. If the controller is busy, the reader gets the last one, whose `time` says so.
"""

from __future__ import annotations

import itertools
import threading
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from hybrid_dcn.base.tasks import Task, until_changed
from hybrid_dcn.control.advice import Proposal
from hybrid_dcn.control.controller import Controller, Role
from hybrid_dcn.control.load_check import Mismatch
from hybrid_dcn.dataplane.measurement import Measurement
from hybrid_dcn.dataplane.state import Crossing, NetworkState
from hybrid_dcn.dataplane.trunks import Trunks
from hybrid_dcn.domain.intent import Intent
from hybrid_dcn.domain.plan import Plan
from hybrid_dcn.domain.requests import OpticsReport, TopologyVersion
from hybrid_dcn.domain.wiring import RackPair, Wiring
from hybrid_dcn.runtime.flow_rows import FlowRow, LiveFlows
from hybrid_dcn.runtime.light import LightReader, Readings
from topologies import Fabric, Port
from topologies.fabric import Mode

PATIENCE_S = 0.25  # longer gives fresher answers during a large change, and slower ones


@dataclass(frozen=True, eq=False)
class OpticsState:
    report: OpticsReport
    proved: Wiring  # the circuits that probes have crossed
    set_aside: frozenset[Port]
    change_s: float  # how long a circuit that moves carries nothing
    faulty: frozenset[Port] = frozenset()  # failed, and not seen to work since


@dataclass(frozen=True, eq=False, kw_only=True)
class Snapshot:
    """A past one has the defaults for what history does not keep; see `history/frames.py`."""

    time: float  # Unix seconds
    serial: int = 0  # rises with each snapshot, whatever the clock does
    generation: int = 0  # rises whenever the controller begins again, as after a reload
    fabric: Fabric
    trunks: Trunks  # the order of `measured.loads`
    scale: float  # measured rates over the fabric file's
    started: bool  # the first plan has come into force
    ready: bool
    at_rest: bool = True
    mode: Mode
    intent: Intent  # with the mode filled in
    topology: TopologyVersion
    carrying: Wiring  # the topology's circuits, as ports
    plan: Plan | None = None
    advice: Proposal | None
    order: Proposal | None
    changes: int  # how many were ever begun
    reserved: tuple[RackPair, ...] = ()  # KD-NO's circuits
    # By source: the bytes a period, and the monotonic time at which that lapses.
    expected: Mapping[str, tuple[np.ndarray, float]] = field(default_factory=dict)
    measured: Measurement
    estimated: np.ndarray  # [racks, racks] bytes a second, had no link been full
    network: NetworkState
    optics: OpticsState
    light: Readings  # levels and alarms
    counts: Mapping[str, int] = field(default_factory=dict)
    step_seconds: Mapping[str, float] = field(default_factory=dict)
    flows: Callable[[int], Sequence[FlowRow]]  # gives so many of the fastest
    many_flows: bool = False
    mismatches: tuple[Mismatch, ...] = ()  # links whose load is not what the plan should give
    role: Role = "active"
    crossings: tuple[Crossing, ...] | None = ()  # None while the routes are changing
    own_problems: tuple[str, ...]  # of the controller itself, and of no device

    @cached_property
    def drained(self) -> frozenset[Port]:
        return self.intent.drained_ports(self.fabric)

    @property
    def out_of_use(self) -> frozenset[Port]:
        optics = self.optics
        return self.network.failed | self.drained | optics.set_aside | optics.report.blocked


class Snapshots:
    def __init__(
        self,
        controller: Callable[[], Controller],
        own_problems: Callable[[], Iterable[str]],
        submit: Callable[[Callable[[], None]], None],
        light: LightReader,
    ) -> None:
        """`submit` has something done on the controller's thread."""
        self._controller, self._own_problems, self._submit = controller, own_problems, submit
        self._light, self._seen, self._generation = light, controller(), 0
        self._trunks = Trunks(self._seen.fabric)
        self._asking = threading.Lock()
        self._asked: tuple[threading.Event, float] | None = None  # with when patience runs out
        self._serials = itertools.count()
        self._watched: Controller | None = None
        self.on_change: Callable[[Snapshot], None] | None = None  # hears of each link or circuit
        self.latest = self._take()

    def get(self) -> Snapshot:
        """From any other thread. Readers that ask at the same time share one snapshot."""
        with self._asking:
            if not (asked := self._asked):
                asked = self._asked = threading.Event(), time.monotonic() + PATIENCE_S
                self._submit(self.serve)
        asked[0].wait(max(asked[1] - time.monotonic(), 0))
        return self.latest

    def serve(self) -> None:
        """On the controller's thread: refresh if a reader waits."""
        if self._asked:
            self.refresh()

    def refresh(self) -> None:
        """On the controller's thread."""
        with self._asking:
            asked, self._asked = self._asked, None
        self.latest = self._take()
        if asked:
            asked[0].set()
        if self.on_change and self._watched is not self._seen:
            self._watched = self._seen
            self._seen.scheduler.spawn(self._watch(self._seen))

    def _watch(self, controller: Controller) -> Task[None]:
        """A link may fail and come back between two readers' snapshots."""
        dataplane, optics = controller.dataplane, controller.loop.optics
        while True:
            yield until_changed(lambda: (dataplane.down, dataplane.carrying, optics.proved))
            if self.on_change:
                self.on_change(self._take())

    def _take(self) -> Snapshot:
        controller = self._controller()
        if controller is not self._seen:
            self._seen, self._trunks = controller, Trunks(controller.fabric)
            self._generation += 1
        loop, optics, dataplane = controller.loop, controller.loop.optics, controller.dataplane
        at_rest = controller.at_rest
        return Snapshot(
            time=time.time(),
            serial=next(self._serials),
            generation=self._generation,
            fabric=controller.fabric,
            trunks=self._trunks,
            scale=controller.scale,
            started=controller.started,
            ready=dataplane.ready,
            at_rest=at_rest,
            mode=loop.mode,
            intent=loop.intent.model_copy(update={"mode": loop.mode}),
            topology=controller.topology,
            carrying=dataplane.carrying or frozenset(),
            plan=loop.plan,
            advice=loop.advice,
            order=loop.order,
            changes=loop.changes,
            reserved=loop.reserved,
            expected=loop.expected,
            measured=controller.estimator.latest,
            estimated=controller.estimator.estimated,
            network=dataplane.state(),
            optics=OpticsState(
                optics.report, optics.proved, optics.set_aside, optics.change_s, optics.faulty
            ),
            light=self._light.get(optics.report, at_rest) if controller.started else {},
            counts=controller.counts.copy(),
            step_seconds=controller.times.seconds,
            flows=LiveFlows(controller.fabric, controller.estimator.flows, loop.plan),
            many_flows=bool(controller.estimator.many),
            mismatches=controller.estimator.check.mismatches(),
            role=controller.role,
            crossings=dataplane.crossings,
            own_problems=tuple(self._own_problems()),
        )
