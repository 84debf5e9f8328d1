"""What to do in the next period, given the last ones."""

from __future__ import annotations

import pickle
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np

from hybrid_dcn.planning.decision import HISTORY_PERIODS, Decision, Situation
from hybrid_dcn.planning.decode import Topology, Wiring, count_moves, feasible_part
from hybrid_dcn.planning.matching import mesh
from hybrid_dcn.planning.network import Network
from hybrid_dcn.planning.outlook import Outlook
from hybrid_dcn.planning.plan import Plan
from hybrid_dcn.planning.planners import Planner
from hybrid_dcn.planning.score import port_bound_s
from hybrid_dcn.planning.splits import Tuning
from hybrid_dcn.planning.task import Task, deliverable
from topologies import Control

Z = dict(sharp=25.0, toll=0.03, move=1.04, reroute=1.015, K=32, Ks=10, cost=0.02, effort=1.0)
SCENARIO_CELLS = 100_000  # scenarios times racks squared; large fabrics hedge over fewer
LEAST_SCENARIOS = 3
PREDICTABLE = 0.45  # circuits follow the traffic only below this chance of a surprise
LEAST_HORIZON_PERIODS = 4
LONGEST_PAYBACK = 50  # a pattern that fills the history is trusted for this many changes' time


class Policy:
    """Hedges over likely matrices, and moves circuits only when that pays for the change.

    It keeps nothing between decisions but caches.
    """

    def __init__(self, control: Control) -> None:
        model = Path(control.model) if control.model else None
        self._planner = Planner(control.planner, control.routing, control.objective, model)
        self._networks: dict[bytes, Network] = {}

    def warm_up(self, network: Network) -> None:
        self._planner.warm_up(self._known(network))
        Planner("static", self._planner.routing).warm_up(network)

    def decide(self, situation: Situation) -> Decision:
        network = self._known(situation.network)
        outlook = Outlook.of(network, deliverable(network, situation.history))
        lit = feasible_part(network, situation.lit)
        count = int(np.clip(SCENARIO_CELLS // network.racks**2, LEAST_SCENARIOS, Z["K"]))
        # Plans are judged on other draws than they are fitted to, so that luck is no gain.
        fit, judge = (self._task(outlook, lit, count, seed) for seed in (0, 1))
        standing = fit.route(lit)
        if situation.current is not None:
            gain = _ratio(judge.score(situation.current), judge.score(standing))
            standing = standing if gain > Z["reroute"] else situation.current
        else:
            gain = 1.0
        search = self._task(outlook, lit, min(count, Z["Ks"]), seed=2)
        circuits, reason = self._aim(outlook, search, situation, judge, standing)
        if circuits != lit:
            plan, drain = fit.route(circuits), fit.route(_common(situation.lit, circuits))
            worth = _payoff(situation, outlook, *map(judge.score, (standing, drain, plan)))
            forced = lit != tuple(sorted(situation.lit))
            if (
                worth > Z["move"]
                or (worth > 0.9 and not count_moves(circuits, lit) and not lit)
                or (forced and worth > 1)
            ):
                return Decision(plan, drain, reason, gain * worth)
        if standing is situation.current:
            return Decision(None, None, "no change would pay")
        if lit != tuple(sorted(situation.lit)):
            drain = fit.route(_common(situation.lit, lit))
            return Decision(standing, drain, "the pins or the ports have changed")
        return Decision(standing, None, "new routes over the same circuits", gain)

    def _aim(
        self, outlook: Outlook, task: Task, situation: Situation, judge: Task, standing: Plan
    ) -> tuple[Topology, str]:
        """The circuits to consider moving to, and why."""
        network, name = task.network, self._planner.name
        if name == "static":
            return tuple(sorted(network.pinned)), "no circuits are planned"
        if not Wiring(network).open_pairs().any():
            return task.lit, ""
        if name == "mesh" or not len(outlook.past) or outlook.surprise > PREDICTABLE:
            keep = name == "mesh" or len(outlook.past) < 4
            return mesh(network, task.lit if keep else ()), "a mesh suits unknown traffic"
        if judge.objective is judge.__class__.objective and judge.score(standing) < Z["move"]:
            return task.lit, ""
        return self._planner.solve(task).circuits, "the traffic has a new pattern"

    def _task(self, outlook: Outlook, lit: Topology, count: int, seed: int) -> Task:
        network = outlook.network
        scenarios = deliverable(network, outlook.scenarios(count, seed))
        bound_s = port_bound_s(network, scenarios)[:, None, None]
        task = self._planner.task(network, scenarios / np.where(bound_s > 0, bound_s, 1), lit)
        circuits = max(1, Wiring(network).free.sum() // 2)
        return replace(
            task,
            tuning=Tuning(Z["sharp"], Z["toll"]),
            move_cost=Z["cost"] / circuits,
            effort=Z["effort"] * float(np.clip(network.racks / 32, 0.2, 1)),
        )

    def _known(self, network: Network) -> Network:
        """An equal network seen lately, since what is worked out for one is cached by identity."""
        if len(self._networks) > 4:
            self._networks.clear()
        return self._networks.setdefault(pickle.dumps(network), network)


def _common(before: Topology, after: Topology) -> Topology:
    return tuple(sorted((Counter(before) & Counter(after)).elements()))


def _ratio(before: float, after: float) -> float:
    return before / after if after > 0 else 1.0


def _payoff(
    situation: Situation, outlook: Outlook, standing: float, drained: float, moved: float
) -> float:
    """The work done by moving, over that done by standing still, while the pattern should last.

    A pattern is expected to last as long again as it has so far.
    """
    age = len(outlook.alike)
    horizon_s = max(age, LEAST_HORIZON_PERIODS) * situation.period_s
    if age >= HISTORY_PERIODS * 3 // 4 or not age:
        horizon_s = max(horizon_s, LONGEST_PAYBACK * situation.change_s)
    dark = min(situation.change_s / horizon_s, 1)
    return dark * _ratio(standing, drained) + (1 - dark) * _ratio(standing, moved)
