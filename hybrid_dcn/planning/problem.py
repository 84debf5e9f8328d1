"""One planning problem: a network, the demand to serve, and how plans are routed and judged."""

from __future__ import annotations

import math
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

import numpy as np
import rustworkx as rx

from hybrid_dcn.domain.network import Circuit, Network
from hybrid_dcn.domain.plan import Plan
from hybrid_dcn.planning import dense
from hybrid_dcn.planning.connectivity import connected
from hybrid_dcn.planning.decode import Draft, Topology, count_moves
from hybrid_dcn.planning.ecmp import ecmp_bottlenecks_s, ecmp_plan, pack
from hybrid_dcn.planning.graph import FAR, fixed_graph
from hybrid_dcn.planning.joint import TRIAL_ROUNDS, Budget, Candidate, JointSearch
from hybrid_dcn.planning.objectives import Objective, bottleneck
from hybrid_dcn.planning.pricing import Tuning
from hybrid_dcn.planning.routing import ROUNDS, finish, round_s, route
from hybrid_dcn.planning.score import bottlenecks_s, port_bound_s
from hybrid_dcn.planning.search import Beam, algorithm_1, few_topologies
from hybrid_dcn.planning.splits import EXACT
from topologies.fabric import Routing

SEARCH_S = 0.05  # modelled seconds that a search takes by default
LARGE_RACKS, LARGE_SEARCH_S = 80, 0.032  # beyond this the few trials that fit gain little
LEAST_SEARCH_ROUNDS = 60  # on the largest fabrics it takes this many rounds of routing instead
SIMULATED_SEARCH_S = 0.3  # for any objective but the bottleneck
SIMULATED_MATRICES = 3  # that such an objective scores; each costs a simulation
QUICK_ROUNDS = 30  # of routing, where topologies are only to be ranked
FINISH_ROUNDS = 170  # finishing a plan takes about as long as this many rounds
CHEAP_ROUNDS_S = 0.01  # below this a plan gets twice its rounds, which gains up to 1%
CLOSE_SECOND = 1.03  # a trial this near the best is finished too, since it may overtake it
NEAR_BOUND = 1.01  # a finished plan this near the port bound is not worth another start
HEDGED = Tuning(sharpness=40.0, toll=0.03)  # for uncertain traffic: flatter loads, shorter paths
EVEN_SHARES = (12.0, 3.0, 0.7, 0.0)  # of the dense targets: even capacity for each unit of need
PART_WAY = (0.25, 0.5)  # from the lit capacities to the best target, which moves fewer circuits
AT_BOUND = 1.005  # once a dense target is this near the port bound, no other is routed
SHORT_PATH_TOLLS = (0.3, 3.0)  # flow completion times may prefer these to the least bottleneck


@dataclass(frozen=True, eq=False)
class PlanProblem:
    network: Network
    demands: np.ndarray  # [matrices, racks, racks], equally likely; see `deliverable`
    routing: Routing = "weighted"
    objective: Objective = bottleneck
    tuning: Tuning = EXACT
    rounds: int = ROUNDS
    lit: Topology = ()
    move_cost: float = 0.0  # the share of the score that each circuit beyond `lit` must earn
    effort: float = 1.0  # times the default amount of search
    deadline: float = math.inf  # on `time.perf_counter`

    @cached_property
    def demand(self) -> np.ndarray:
        return self.demands.mean(axis=0)

    def route(self, circuits: Iterable[Circuit]) -> Plan:
        if self.routing == "ecmp":
            return ecmp_plan(self.network, circuits)
        tunings = [self.tuning]
        if self.objective is not bottleneck:
            tunings += [self.tuning._replace(toll=toll) for toll in SHORT_PATH_TOLLS]
        network, demands = self.network, self.demands
        return self.best([route(network, circuits, demands, each, self.rounds) for each in tunings])

    def score(self, plan: Plan) -> float:
        if self.objective is bottleneck:
            return float(bottlenecks_s(plan, self.demands).mean())
        some = self.demands[:SIMULATED_MATRICES]
        return float(np.mean([self.objective(self.network, plan, demand) for demand in some]))

    def best(self, plans: Sequence[Plan]) -> Plan:
        return plans[0] if len(plans) == 1 else min(plans, key=self.score)

    def scores(self, topologies: Sequence[Topology]) -> np.ndarray:
        """For a search: under weighted routing each topology gets fewer rounds than a plan does."""
        network, demands = self.network, self.demands
        if self.routing == "ecmp" and self.objective is bottleneck and len(demands) == 1:
            return ecmp_bottlenecks_s(network, self.demand, pack(topologies))
        if self.routing == "ecmp":
            plans = (ecmp_plan(network, circuits) for circuits in topologies)
        else:
            plans = (route(network, c, demands, self.tuning, QUICK_ROUNDS) for c in topologies)
        return np.array([self.score(plan) for plan in plans])

    def refine(self, starts: Iterable[Topology]) -> Plan:
        """The best plan that a search from these topologies finds within the budget."""
        if dense.is_dense(self.network):
            return self._best_dense()
        if self.routing == "ecmp":
            return self.route(connected(self.network, self._climb(list(dict.fromkeys(starts)))))
        if self.objective is bottleneck:
            return self.best(self._joint_plans(starts))
        starts = list(dict.fromkeys(starts))
        best = self.best([*self._joint_plans(starts), *map(self.route, starts)])
        return self.best([best, self.route(connected(self.network, self._climb([best.circuits])))])

    def refined_circuits(self, starts: Iterable[Topology]) -> Topology:
        """As `refine`, for a caller that will route them anew."""
        if (
            self.routing == "ecmp"
            or self.objective is not bottleneck
            or dense.is_dense(self.network)
        ):
            return self.refine(starts).circuits
        return self._search(starts, self._budget())[0].circuits

    def every_topology(self) -> tuple[Topology, ...]:
        """All of them, if under ECMP that is no more work than a search; otherwise none."""
        if self.routing == "ecmp":
            for idle_ports in (True, False):
                found = few_topologies(self.network, idle_ports, 1000)
                if found and len(found) <= self._affordable_scores():
                    return found
        return ()

    def _best_dense(self) -> Plan:
        """Routes a few targets for the capacities in full, and assigns the best to the switches."""
        network, lit = self.network, dense.to_pooled(self.network, self.lit)
        pool = replace(self, network=dense.pooled(network))
        bound_s = port_bound_s(network, self.demands).mean() if self.objective is bottleneck else 0
        scored: list[tuple[float, Plan]] = []

        def attempt(circuits: Topology) -> None:
            plan = pool.route(connected(pool.network, circuits))
            moves = count_moves(lit, plan.circuits) if self.move_cost else 0
            scored.append((pool.score(plan) * (1 + self.move_cost * moves), plan))
            scored.sort(key=lambda each: each[0])

        if len(lit) > len(network.pinned):
            attempt(lit)
        attempt(dense.uniform(network))
        need = dense.direct_first(network, self.demand)
        for share in EVEN_SHARES:
            if scored[0][0] > bound_s * AT_BOUND and time.perf_counter() < self.deadline:
                attempt(dense.lit_for(network, need + share * need.mean()))
        if self.move_cost and len(lit) > len(network.pinned) and scored[0][1].circuits != lit:
            now, best = (dense.wired(pool.network, c) for c in (lit, scored[0][1].circuits))
            for part in PART_WAY:
                attempt(dense.lit_for(network, now + part * (best - now)))
        plan = scored[0][1]
        circuits = dense.from_pooled(network, plan.circuits, self.lit)
        if dense.to_pooled(network, circuits) == plan.circuits:
            return replace(plan, circuits=circuits)
        return self.route(connected(network, circuits))

    def _round_s(self) -> float:
        """As if every port were lit."""
        fixed = fixed_graph(self.network)
        arcs = len(fixed.head) + int(Draft(self.network).free.sum()) + 2 * len(self.network.pinned)
        return round_s(arcs, self.network.racks, len(self.demands))

    def _budget(self) -> Budget:
        one_round_s = self._round_s()
        usual_s = SEARCH_S if self.network.racks <= LARGE_RACKS else LARGE_SEARCH_S
        work_s = self.effort * max(usual_s, LEAST_SEARCH_ROUNDS * one_round_s)
        return Budget(work_s, self.deadline - FINISH_ROUNDS * one_round_s)

    def _search(self, starts: Iterable[Topology], budget: Budget) -> list[Candidate]:
        search = JointSearch(
            self.network, self.demands, self.tuning, budget, self.lit, self.move_cost
        )
        return search.run(starts)

    def _joint_plans(self, starts: Iterable[Topology]) -> list[Plan]:
        one_round_s, starts, budget = self._round_s(), iter(starts), self._budget()
        first, *others = self._search(starts, budget)
        left_rounds = (self.deadline - time.perf_counter()) / one_round_s - FINISH_ROUNDS / 2
        most = self.rounds * (2 if self.rounds * one_round_s < CHEAP_ROUNDS_S else 1)
        rounds = int(np.clip(left_rounds, 0, most - TRIAL_ROUNDS))
        plans = [finish(first.circuits, first.splits, rounds)]
        plan_s = FINISH_ROUNDS * one_round_s
        if self.move_cost or budget.late() or plan_s > SEARCH_S:
            return plans
        if not budget.left():
            close = (other for other in others if other.score < first.score * CLOSE_SECOND)
            return plans + [finish(*c[:2], rounds) for c in close if plan_s < SEARCH_S / 5]
        # The search ended at the bound. If whole weights then miss it, other starts may not.
        bound_s = port_bound_s(self.network, self.demands).mean() * NEAR_BOUND
        while self.score(plans[-1]) > bound_s and (start := next(starts, None)) is not None:
            plans.append(self.route(start))
        return plans

    def _affordable_scores(self) -> float:
        network, matrices = self.network, len(self.demands)
        each_s = 5 * self._round_s() / matrices if self.routing == "ecmp" else 70 * self._round_s()
        if self.objective is bottleneck:
            return self.effort * SEARCH_S / (each_s + (1e-4 if matrices > 1 else 2e-5))
        each_s += min(matrices, SIMULATED_MATRICES) * (1e-4 + 4e-6 * network.racks**2)
        return self.effort * SIMULATED_SEARCH_S / each_s

    def _climb(self, starts: list[Topology]) -> Topology:
        def scores(topologies: Sequence[Topology]) -> np.ndarray:
            if not self.move_cost:
                return self.scores(topologies)
            moves = np.array([count_moves(self.lit, circuits) for circuits in topologies])
            return self.scores(topologies) * (1 + self.move_cost * moves)

        start = starts[int(np.argmin(scores(starts)))]
        if len(starts) >= len(self.every_topology()) > 0:
            return start
        beam = Beam(depth=int(min(self._affordable_scores() / Beam.width + 1, 1e9)))
        idle_ports = self.routing == "ecmp"  # a circuit can draw more shortest paths than it holds
        return algorithm_1(self.network, scores, start, beam, 0, idle_ports, self.deadline)


def deliverable(network: Network, demand: np.ndarray) -> np.ndarray:
    """Without the bytes that stay in a rack, or that no choice of circuits could carry."""
    return demand * _joinable(network)


@lru_cache(maxsize=4)
def _joinable(network: Network) -> np.ndarray:
    racks, reach = network.racks, fixed_graph(network).fixed_hops[:, : network.racks] < FAR
    if not reach.all():
        links = reach | Draft(network).open_pairs()
        links |= network.capacity(network.pinned)[:racks, :racks] > 0
        for part in rx.connected_components(rx.PyGraph.from_adjacency_matrix(links.astype(float))):
            reach[np.ix_(list(part), list(part))] = True
    return reach & ~np.eye(racks, dtype=bool)
