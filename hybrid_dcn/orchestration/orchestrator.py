"""Algorithm 1's online thread, in a process of its own.

Each cycle it reads the inventory from the driver, joins it to the forecasts to make a state, and
has the decider choose a legal action. The state and the action go into the journal. If the
controller may act, the moves are queued there, and `advance` runs them one at a time. Otherwise
they wait for `approve`, and the network's orders suit the VMs where they are now.
"""

from __future__ import annotations

import time
from dataclasses import replace
from itertools import compress, product
from pathlib import Path
from typing import NamedTuple

import numpy as np

from hybrid_dcn.base.errors import InputError, RunError
from hybrid_dcn.domain.wiring import rack_pairs
from hybrid_dcn.orchestration import agent
from hybrid_dcn.orchestration.cost import needed_circuits
from hybrid_dcn.orchestration.deciders import Decider, warm_up
from hybrid_dcn.orchestration.drivers import open_driver
from hybrid_dcn.orchestration.drivers.base import Inventory
from hybrid_dcn.orchestration.explain import explain
from hybrid_dcn.orchestration.forecast_state import SeriesForecasts, state_for
from hybrid_dcn.orchestration.journal import Journal
from hybrid_dcn.orchestration.mover import Mover
from hybrid_dcn.orchestration.orders import Conditions, NetworkOrders
from hybrid_dcn.orchestration.problem import Action, Problem
from hybrid_dcn.orchestration.report import Advice, Move, ServerView, Status
from hybrid_dcn.orchestration.state import State, problem_of
from hybrid_dcn.planning.decode import feasible_part
from hybrid_dcn.telemetry.snapshot import Snapshot
from hybrid_dcn.training.run import inference_device
from topologies import Fabric

MOST_STEERED = 1024  # VM pairs, each of which takes a rule
MIGRATIONS_SHOWN = 100
STALE_PERIODS = 3
ADVICE_LASTS_S = 600  # beyond its cycle, when no new decision can be made


class _Cycle(NamedTuple):
    inventory: Inventory
    state: State
    advice: Advice
    orders: NetworkOrders  # if its moves are made


class Orchestrator:
    def __init__(self, fabric: Fabric, folder: Path) -> None:
        assert fabric.orchestration and fabric.telemetry
        self._fabric, self._telemetry = fabric, fabric.telemetry
        self._settings = settings = fabric.orchestration
        self._journal = Journal(folder)
        model = Path(settings.model) if settings.model else None
        self._device = inference_device() if settings.planner in ("kdno", "ddpg") else None
        self._decider = Decider(fabric, settings.planner, model, settings.cycle_s / 2, self._device)
        self._learned = agent.learned_file(folder, model)
        self._driver = open_driver(settings)
        self._mover = Mover(self._driver, self._journal, settings.migration_timeout_s)
        self._cycle: _Cycle | None = None
        self._lessons = 0
        warm_up()

    def close(self) -> None:
        self._journal.close()

    def decide(self, conditions: Conditions) -> NetworkOrders:
        """When acting, the moves are queued. Otherwise the orders suit the VMs where they are."""
        inventory = self._reachable(self._driver.inventory(), conditions)
        inventory.problems += _unmatched(inventory, conditions.forecasts)
        ages_s, forecasts = self._journal.moved_s_ago(), self._forecasts(conditions)
        state = state_for(self._settings, self._telemetry, inventory, forecasts, ages_s)
        lit = feasible_part(conditions.network, conditions.lit)
        state = state.model_copy(update={"circuits": tuple(rack_pairs(self._fabric, lit))})
        problem = problem_of(state, conditions.network, lit)
        self._load_learned_agent()
        decision = self._decider.decide(problem)
        report = explain(problem, decision, self._decider.name)
        number = self._journal.remember(state, report)
        held = bool(report.moves) and not conditions.acting
        if held and self._cycle and _same_moves(self._cycle.advice, report.moves):
            number = self._cycle.advice.id  # so that an operator has time to approve it
        advice = Advice(**dict(report), id=number, time_s=time.time(), awaits_approval=held)
        self._cycle = _Cycle(inventory, state, advice, self._orders(problem, decision.action))
        if held:
            unmoved = replace(problem, max_moves=0)
            return self._orders(unmoved, self._decider.decide(unmoved).action)
        self._journal.enqueue(report.moves, self._decider.name)
        return self._cycle.orders

    def approve(self, number: int, who: str) -> NetworkOrders:
        cycle = self._cycle
        if not (cycle and cycle.advice.id == number and cycle.advice.awaits_approval):
            raise InputError(f"id: decision {number} does not await approval")
        if time.time() - cycle.advice.time_s > self._settings.cycle_s + ADVICE_LASTS_S:
            raise InputError(f"id: decision {number} is too old; wait for the next")
        now = self._driver.inventory()
        if _placement(now) != _placement(cycle.inventory):
            raise InputError(f"id: VMs have moved since decision {number}; wait for the next")
        self._journal.enqueue(cycle.advice.moves, who)
        cycle.advice.awaits_approval = False
        return cycle.orders

    def advance(self) -> bool:
        return self._mover.advance()

    def cancel(self, why: str) -> None:
        """A migration that is running goes on."""
        self._journal.cancel_waiting(why)

    def state(self) -> dict[str, object]:
        if not self._cycle:
            raise RunError("no decision has been made yet")
        return self._cycle.state.model_dump(mode="json")

    def status(self) -> Status:
        status = Status(driver=self._settings.driver, acting=False, lessons=self._lessons)
        status.migrations = self._journal.latest(MIGRATIONS_SHOWN)
        if cycle := self._cycle:
            status.decision = cycle.advice
            status.servers = _server_views(cycle, status)
            status.problems = cycle.inventory.problems + self._unknown_names(cycle.inventory)
            status.problems += [f"{vm}: {why}" for vm, why in cycle.advice.breaches.items()]
        return status

    def _forecasts(self, conditions: Conditions) -> SeriesForecasts:
        seen = conditions.forecasts
        age_s = time.time() - seen.start_s
        if age_s > self._telemetry.lateness_s + STALE_PERIODS * seen.period_s:
            raise RunError(f"the forecasts are {age_s:.0f} s old")
        present = np.clip(int(age_s // seen.period_s), 0, seen.median.shape[1] - 1)
        scale = np.array([conditions.scale if key.metric == "traffic" else 1 for key in seen.keys])
        median, upper = (part[:, present:] / scale[:, None] for part in (seen.median, seen.upper))
        return SeriesForecasts(
            seen.keys, median, upper, frozenset(compress(seen.keys, np.isnan(seen.latest)))
        )

    def _reachable(self, inventory: Inventory, conditions: Conditions) -> Inventory:
        """No VM can migrate into or out of a rack whose links are all down or drained."""
        linked = conditions.network.fixed.sum(1) > 0
        for name, server in inventory.servers.items():
            server.accepting &= bool(linked[self._fabric.index[self._settings.servers[name].rack]])
        for vm in inventory.vms.values():
            vm.movable &= bool(linked[self._fabric.index[self._settings.servers[vm.server].rack]])
        return inventory

    def _load_learned_agent(self) -> None:
        if self._settings.learn and self._learned.exists():
            learned = agent.load_agent(self._learned)
            self._decider.agent = agent.agent_of(learned, self._device)
            self._lessons = learned.notes["lessons"]

    def _orders(self, problem: Problem, action: Action) -> NetworkOrders:
        assert action.optical is not None
        needed, addresses = needed_circuits(problem, action), self._telemetry.vms
        joined = {ends for a, b, _ in needed for ends in ((a, b), (b, a))}
        near, far = problem.flow_racks(action.placement)
        flows = [f for f in np.argsort(-problem.bytes) if (near[f], far[f]) in joined]
        steered = {
            (source, destination): bool(action.optical[flow])
            for flow in flows[:MOST_STEERED]
            for source, destination in product(
                *(addresses.get(problem.vms[end[flow]], ()) for end in (problem.src, problem.dst))
            )
            if source.version == destination.version
        }
        bytes_s = problem.rack_matrix(action.placement) / self._telemetry.period_s
        return NetworkOrders(tuple(rack_pairs(self._fabric, needed)), bytes_s, steered)

    def _unknown_names(self, inventory: Inventory) -> list[str]:
        rules = self._settings
        named = set(rules.pinned).union(*rules.affinity, *rules.anti_affinity)
        return [
            f"a rule names {vm}, which is not running" for vm in sorted(named - {*inventory.vms})
        ]


def _unmatched(inventory: Inventory, forecasts: Snapshot) -> list[str]:
    measured = {key.vm for key in forecasts.keys if key.metric == "cpu"}
    if inventory.vms and measured and measured.isdisjoint(inventory.vms):
        ours, theirs = min(inventory.vms), min(measured)
        return [f"no VM has a forecast: the driver has names like {ours}, telemetry like {theirs}"]
    return []


def _placement(inventory: Inventory) -> dict[str, str]:
    return {name: vm.server for name, vm in inventory.vms.items()}


def _same_moves(advice: Advice, moves: list[Move]) -> bool:
    old, new = ([(m.vm, m.source, m.target) for m in each] for each in (advice.moves, moves))
    return advice.awaits_approval and old == new


def _server_views(cycle: _Cycle, status: Status) -> dict[str, ServerView]:
    """The cycle's inventory, with the migrations that have finished since."""
    placement = _placement(cycle.inventory)
    for migration in reversed(status.migrations):
        if migration.state == "done" and (migration.ended_s or 0) > cycle.advice.time_s:
            placement[migration.vm] = migration.target
    views = {
        name: ServerView(
            **server.model_dump(include={"rack", "cpu_limit", "io_limit"}),
            maintenance=name in cycle.state.maintenance,
        )
        for name, server in cycle.state.servers.items()
    }
    for name, vm in cycle.state.vms.items():
        view = views[placement[name]]
        view.vms.append(name)
        view.cpu_load, view.io_load = view.cpu_load + vm.cpu_load, view.io_load + vm.io_load
    return views
