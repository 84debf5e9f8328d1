"""When each flow of a trace ends: under one plan, or with the control loop running beside it."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from hybrid_dcn.base.errors import InputError
from hybrid_dcn.control.demand import IDLE_PERIODS, DemandEstimator
from hybrid_dcn.domain import requests
from hybrid_dcn.domain.demand import FlowList
from hybrid_dcn.domain.network import GBIT_PER_BYTE
from hybrid_dcn.domain.plan import Plan
from hybrid_dcn.domain.wiring import rewire
from hybrid_dcn.runtime.flow_model import FlowModel
from hybrid_dcn.runtime.replay import Decider, World
from hybrid_dcn.traffic.jobs import Job, Phase, Step
from topologies import Fabric

MOST_FLOWS = 200_000
EXACT_FLOWS = 5000  # with more, arrivals and departures are gathered into this many steps


class FlowRun(NamedTuple):
    end_s: np.ndarray  # of each flow, from the start; infinite for one that has no path
    changes: int  # of the optics, after the first circuits were lit


def split_matrices(matrices: np.ndarray, flows_a_pair: int, period_s: float = 0.0) -> FlowList:
    """Each pair's bytes as equal flows, which start together when their period does."""
    period, src, dst = np.nonzero(matrices * (1 - np.eye(matrices.shape[-1])))
    _check_count(len(period) * flows_a_pair)
    columns = src, dst, matrices[period, src, dst] / flows_a_pair, period * period_s
    return FlowList(*(column.repeat(flows_a_pair) for column in columns))


def complete_under(fabric: Fabric, plan: Plan, flows: FlowList, seed: int = 0) -> np.ndarray:
    """When each flow ends if this plan stays in force throughout."""
    model = _model_of(fabric, flows, seed)
    model.install(plan, rewire(fabric, frozenset(), plan.circuits, ()))
    model.advance(math.inf)
    return np.array(model.end_s)


def replay_flows(fabric: Fabric, flows: FlowList, decide: Decider, seed: int = 0) -> FlowRun:
    """The loop polls the model's counters at the fabric file's period, and knows no flow's size."""
    return _FlowWorld(fabric, decide, _model_of(fabric, flows, seed)).run_to_end()


def replay_jobs(fabric: Fabric, phases: Iterable[Phase], decide: Decider, seed: int = 0) -> FlowRun:
    """The same for applications, whose next step waits for the last."""
    model = FlowModel(fabric, seed)
    _Jobs(model, iter(phases))
    return _FlowWorld(fabric, decide, model).run_to_end()


def _check_count(flows: int) -> None:
    if flows > MOST_FLOWS:
        raise InputError(
            f"{flows:,} flows are too many to follow one by one; the most is {MOST_FLOWS:,}"
        )


def _model_of(fabric: Fabric, flows: FlowList, seed: int) -> FlowModel:
    _check_count(len(flows.src))
    fastest_s = flows.bytes.sum() * GBIT_PER_BYTE / sum(fabric.port_gbps.values())
    step_s = max(flows.start_s.max(initial=0), fastest_s) / EXACT_FLOWS
    model = FlowModel(fabric, seed, step_s * (len(flows.src) > EXACT_FLOWS))
    for flow in zip(*(column.tolist() for column in flows), strict=True):
        model.add(*flow)
    return model


class _Jobs:
    """Gives the model each job's next messages when its last ones have arrived."""

    def __init__(self, model: FlowModel, phases: Iterator[Phase]) -> None:
        self._model, self._phases, self._running = model, phases, 0
        self._waiting: dict[int, tuple[Iterator[Step], set[int]]] = {}
        model.on_end = self._on_end
        self._start_phase(0.0)

    def _start_phase(self, at_s: float) -> None:
        jobs: Sequence[Job] = next(self._phases, ())
        self._running = len(jobs)
        for job in jobs:
            self._go_on(iter(job), at_s)

    def _go_on(self, steps: Iterator[Step], at_s: float) -> None:
        for step in steps:
            if isinstance(step, float):
                at_s += step
                continue
            flows = {self._model.add(m.src, m.dst, m.bytes, at_s, m.connection) for m in step}
            self._waiting |= dict.fromkeys(flows, (steps, flows))
            return
        self._running -= 1
        if not self._running:
            self._start_phase(at_s)

    def _on_end(self, flow: int) -> None:
        steps, flows = self._waiting.pop(flow)
        flows.remove(flow)
        if not flows:
            self._go_on(steps, self._model.now)


class _FlowWorld(World):
    def __init__(self, fabric: Fabric, decide: Decider, model: FlowModel) -> None:
        super().__init__(fabric.model_copy(update={"mode": "auto"}), decide)
        self._model, self._poll_at = model, 0.0
        self._estimator = DemandEstimator(self.loop, self.clock)

    def run_to_end(self) -> FlowRun:
        model, period_s = self._model, self.loop.fabric.control.period_s
        self.run()
        first_changes, busy_at, self.clock.now = self.loop.changes, 0.0, 0.0
        while model.next_busy_s < math.inf:
            if self._estimator.latest.rates.any():
                busy_at = self.clock.now
            elif self.clock.now > busy_at + 2 * IDLE_PERIODS * period_s:
                if model.next_busy_s == model.now:
                    break  # those that are left have no path
                self._poll_at = busy_at = max(self._poll_at, model.next_busy_s)
            self.wait(self._poll_at - self.clock.now)
            if self.loop.due():
                self.run()
        return FlowRun(np.array(model.end_s), self.loop.changes - first_changes)

    def wait(self, seconds: float) -> None:
        end_s = self.clock.now + seconds
        while self._poll_at <= end_s + 1e-9:
            self.clock.now = self._poll_at
            self._model.advance(self._poll_at)
            self._estimator.take(self._model.measure(), 1.0)
            self._poll_at += self._estimator.poll_interval_s(took_s=0.0)
        self.clock.now = end_s
        self._model.advance(end_s)

    def answer(self, request: requests.Request) -> object:
        answer = super().answer(request)
        if isinstance(request, requests.Install):
            self._model.install(self.timeline.latest, request.wires)
        elif isinstance(request, requests.Record) and isinstance(request.entry, requests.Change):
            self._estimator.judge.note(self.clock.now, request.entry)
        return answer
