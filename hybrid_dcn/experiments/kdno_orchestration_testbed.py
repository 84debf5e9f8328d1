"""The paper's testbed in simulation, second by second, under any orchestrator."""

from __future__ import annotations

from collections import Counter, defaultdict, deque
from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from hybrid_dcn.domain.network import GBIT_PER_BYTE, Circuit, Network
from hybrid_dcn.domain.vm_series import SeriesKey
from hybrid_dcn.forecasting.forecaster import Forecaster
from hybrid_dcn.forecasting.jobs import DAY_PERIODS, DAY_S, PERIOD_S, Jobs
from hybrid_dcn.orchestration import hadoop
from hybrid_dcn.orchestration.agent import Agent
from hybrid_dcn.orchestration.cost import assess, standing_still
from hybrid_dcn.orchestration.cycles import Cycle
from hybrid_dcn.orchestration.deciders import Decider, Decision
from hybrid_dcn.orchestration.forecast_state import SeriesForecasts, state_for
from hybrid_dcn.orchestration.hadoop import (
    DAILY_JOBS,
    DATA_NODES,
    DONE,
    SERVERS,
    SHUFFLE,
    VMS,
    Job,
)
from hybrid_dcn.orchestration.problem import Problem
from hybrid_dcn.orchestration.state import problem_of

CYCLE_S, CYCLES, HISTORY_DAYS = 120, 18, 5
DISK_BYTES_S = 3e8  # the fastest that a VM can shuffle
MIGRATION_BYTES = 1e9

FABRIC = hadoop.testbed_fabric({"period_s": PERIOD_S, "day_s": DAY_S}, cycle_s=CYCLE_S)
NETWORK = Network.of(FABRIC)
KEYS = (
    *(SeriesKey("cpu", vm) for vm in VMS),
    *(SeriesKey("traffic", *pair) for a, b in DATA_NODES.values() for pair in ((a, b), (b, a))),
)


class Contender(NamedTuple):
    planner: str
    forecasts: bool  # otherwise it is given the last minute's measurements
    agent: Agent | None = None  # in place of the shipped one


CONTENDERS = {
    "no reconfiguration": Contender("static", False),
    "first fit": Contender("first-fit", False),
    "greedy": Contender("greedy", False),
    "reactive search": Contender("exhaustive", False),
    "search with forecasts": Contender("exhaustive", True),
    "edit agent": Contender("ddpg", True),
    "edit agent, refined": Contender("kdno", True),
}


@dataclass
class Score:
    jobs: list[Job] = field(default_factory=list)
    degraded: int = 0  # these three are summed over minutes
    congested: int = 0
    overload_levels: float = 0
    migrations: int = 0
    reconfigurations: int = 0
    cpu_shares: list[dict[str, float]] = field(default_factory=list)  # each second's
    states: list[Problem] = field(default_factory=list)  # each cycle's

    @property
    def hot_spots(self) -> int:
        return self.degraded + self.congested

    def job_s(self, cluster: str | None = None) -> float:
        jobs = [job for job in self.jobs if cluster in (None, job.cluster)]
        return float(np.mean([job.end_s - job.start_s for job in jobs]))


class Simulation:
    """Busy VMs share their server evenly, and transfers the port that they leave by."""

    def __init__(self, jobs: list[Job], placement: dict[str, str]) -> None:
        self.now_s, self.placement, self.score = 0, placement, Score()
        self.circuits: tuple[Circuit, ...] = (Circuit(0, 1), Circuit(2, 3))
        self.forecaster = Forecaster(len(KEYS), DAY_PERIODS)
        self.samples: list[list[float]] = []  # each minute's, by KEYS
        self.coming, self.running = deque(jobs), list[Job]()
        self._migrations: deque[tuple[str, str]] = deque()  # VM and target
        self._to_copy = MIGRATION_BYTES
        self._used = defaultdict[SeriesKey, float](float)

    def problem(self, forecasts: SeriesForecasts) -> Problem:
        assert FABRIC.orchestration and FABRIC.telemetry
        inventory = hadoop.inventory_of(self.placement)
        state = state_for(FABRIC.orchestration, FABRIC.telemetry, inventory, forecasts, {})
        return problem_of(state, NETWORK, self.circuits)

    def latest(self) -> SeriesForecasts:
        measured = np.array(self.samples[-1])[:, None]
        return SeriesForecasts(KEYS, measured, measured)

    def forecast(self, new_periods: int) -> SeriesForecasts:
        forecast = self.forecaster.observe(np.array(self.samples[-new_periods:]))
        return SeriesForecasts(KEYS, forecast.median[-1], forecast.upper[-1])

    def carry_out(self, problem: Problem, decision: Decision | Cycle) -> None:
        self.circuits = decision.action.circuits
        self._migrations += [(VMS[vm], problem.servers[to]) for vm, _, to in decision.steps]
        self.score.migrations += len(decision.steps)
        self.score.reconfigurations += decision.outcome.rewired

    def run_minute(self) -> None:
        for _ in range(PERIOD_S):
            self.tick()
        self.samples.append([self._used[key] / PERIOD_S for key in KEYS])
        self._used.clear()

    def count_hot_spots(self) -> None:
        problem = self.problem(self.latest())
        seen = assess(problem, standing_still(problem))
        self.score.degraded += int(seen.degraded.sum())
        self.score.congested += int(seen.congested.sum())
        self.score.overload_levels += seen.load[seen.overloaded, 0].sum()

    def tick(self) -> None:
        self.now_s += 1
        while self.coming and self.coming[0].start_s < self.now_s:
            self.running.append(self.coming.popleft())
        sending = [(job, node) for job in self.running if job.phase == SHUFFLE for node in job.left]
        shares = hadoop.compute(self.running, self.placement, 1, self.now_s)
        self.score.cpu_shares.append(shares)
        for vm in shares:  # as the guest sees it, waiting for the server counts as busy
            self._used[SeriesKey("cpu", vm)] += 100
        if sending or self._migrations:
            self._transfer(sending)
        self.running = [job for job in self.running if job.phase != DONE]

    def _transfer(self, sending: list[tuple[Job, str]]) -> None:
        ports = [self._port(node, self.placement[job.peer_of(node)]) for job, node in sending]
        ports += [self._port(*self._migrations[0])] if self._migrations else []
        sharing, of_vm = Counter(ports), Counter(node for _, node in sending)
        rates = [gbps / GBIT_PER_BYTE / sharing[rack, gbps] for rack, gbps in ports]
        for (job, node), rate in zip(sending, rates, strict=False):
            sent = min(rate, DISK_BYTES_S / of_vm[node], job.left[node])
            self._used[SeriesKey("traffic", node, job.peer_of(node))] += sent
            job.advance(node, sent, self.now_s)
        if self._migrations:
            self._to_copy -= min(rates[-1], DISK_BYTES_S)
            if self._to_copy <= 0:
                vm, self.placement[vm] = self._migrations.popleft()
                self._to_copy = MIGRATION_BYTES

    def _port(self, vm: str, server: str) -> tuple[int, float]:
        """The rack that the VM's bytes leave, and the rate of the port that they take."""
        near, far = (FABRIC.index[SERVERS[each]] for each in (self.placement[vm], server))
        if near == far:
            return near, np.inf
        lit = Circuit(min(near, far), max(near, far)) in self.circuits
        return near, NETWORK.optics[0].gbps if lit else NETWORK.fixed[near].sum()


@lru_cache(maxsize=1)
def _after_history(
    kind: str, seed: int, daily: Jobs, cycles: int
) -> tuple[Simulation, SeriesForecasts]:
    """The paper's Phase I: jobs run, and nothing is reconfigured."""
    jobs = hadoop.draw_jobs(kind, seed, HISTORY_DAYS + -(-cycles * CYCLE_S // DAY_S), daily)
    simulation = Simulation(jobs, hadoop.draw_placement(seed))
    for _ in range(HISTORY_DAYS * DAY_PERIODS):
        simulation.run_minute()
    simulation.score = Score()
    return simulation, simulation.forecast(len(simulation.samples))


def simulate(kind: str, seed: int, contender: Contender, daily: Jobs = DAILY_JOBS) -> Score:
    """The paper's 18 cycles."""
    decider = Decider(FABRIC, contender.planner)
    decider.agent = contender.agent or decider.agent
    return run_cycles(kind, seed, decider.decide, CYCLES, contender.forecasts, daily)


def run_cycles(
    kind: str,
    seed: int,
    decide: Callable[[Problem], Decision | Cycle],
    cycles: int,
    forecasts: bool = True,
    daily: Jobs = DAILY_JOBS,
) -> Score:
    simulation, forecast = deepcopy(_after_history(kind, seed, daily, cycles))
    score = simulation.score
    score.jobs = list(simulation.coming)
    for _ in range(cycles):
        problem = simulation.problem(forecast if forecasts else simulation.latest())
        score.states.append(problem)
        simulation.carry_out(problem, decide(problem))
        for _ in range(CYCLE_S // PERIOD_S):
            simulation.run_minute()
            simulation.count_hot_spots()
        if forecasts:
            forecast = simulation.forecast(CYCLE_S // PERIOD_S)
    while simulation.running or simulation.coming:
        simulation.tick()
    return score
