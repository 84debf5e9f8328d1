"""KD-NO's Eqs. 1 to 15 as a mixed-integer program on HiGHS, with circuits as variables."""

from __future__ import annotations

import logging
from collections import Counter
from collections.abc import Sequence
from contextlib import closing
from copy import copy

import numpy as np
from numpy.typing import ArrayLike
from scipy import optimize, sparse

from hybrid_dcn.base.errors import InputError, RunError
from hybrid_dcn.base.worker import Worker
from hybrid_dcn.domain.network import Circuit
from hybrid_dcn.orchestration.cost import circuit_budget
from hybrid_dcn.orchestration.legal import breaches, repair
from hybrid_dcn.orchestration.problem import (
    Action,
    Problem,
)

log = logging.getLogger(__name__)

MAX_VARIABLES, IN_PROCESS_SIZE = 2_500_000, 5000
GRACE_S = 10

Term = tuple[ArrayLike, np.ndarray]  # coefficients and the variables that they multiply


class _Program:
    """Variables and rows in blocks, as arrays of their indices."""

    def __init__(self) -> None:
        self._columns: list[np.ndarray] = []  # of cost, lower bound, upper bound, integrality
        self._entries: list[np.ndarray] = []  # of row, column, coefficient
        self._limits: list[np.ndarray] = []
        self._width = self._height = 0

    def variables(
        self,
        *shape: int,
        cost: ArrayLike = 0,
        low: ArrayLike = 0,
        high: ArrayLike = 1,
        whole: bool = True,
    ) -> np.ndarray:
        indices = self._width + np.arange(np.prod(shape, dtype=int)).reshape(shape)
        self._columns.append(_stacked(cost, low, high, whole, indices)[:4])
        self._width += indices.size
        return indices

    def rows(self, *shape: int, most: ArrayLike = 0, least: ArrayLike = -np.inf) -> np.ndarray:
        indices = self._height + np.arange(np.prod(shape, dtype=int)).reshape(shape)
        self._limits.append(_stacked(least, most, indices)[:2])
        self._height += indices.size
        return indices

    def add(self, rows: np.ndarray, *terms: Term) -> None:
        """Rows, coefficients and variables are broadcast against each other."""
        self._entries += [_stacked(rows, variables, factor) for factor, variables in terms]

    def solve(self, limit_s: float) -> tuple[np.ndarray | None, bool]:
        cost, low, high, whole = np.hstack(self._columns)
        row, column, value = np.hstack(self._entries)
        places = row.astype(np.int32), column.astype(np.int32)
        matrix = sparse.csr_array((value, places), shape=(self._height, self._width))
        result = optimize.milp(
            cost,
            integrality=whole,
            bounds=optimize.Bounds(low, high),
            constraints=optimize.LinearConstraint(matrix, *np.hstack(self._limits)),
            options={"time_limit": limit_s, "mip_rel_gap": 0},
        )
        return None if result.x is None else result.x.round(), result.success


def _stacked(*arrays: ArrayLike) -> np.ndarray:
    return np.array([array.ravel() for array in np.broadcast_arrays(*arrays)], float)


def solve(
    problem: Problem, limit_s: float, rewire: bool = True, excluded: Sequence[np.ndarray] = ()
) -> tuple[Action | None, bool]:
    """The best action found in the time, and whether it is proved optimal.

    None of the `excluded` placements is chosen.
    """
    options = _circuit_options(problem) if rewire else sorted(set(problem.circuits))
    size = len(problem.vms) * len(problem.servers) + len(problem.src) * len(options)
    if 2 * size > MAX_VARIABLES:
        cause = f"this state needs {2 * size:,} variables, and at most {MAX_VARIABLES:,} fit"
        raise InputError(f"milp: {cause}; use the planner kdno")
    program = _Program()
    on_server = _placement(program, problem)
    for placement in excluded:
        chosen = on_server[np.arange(len(placement)), placement]
        program.add(program.rows(1, most=len(placement) - 1), (1, chosen))
    _overloads(program, problem, on_server)
    lit = _circuits(program, problem, options, rewire)
    optical = _ports(program, problem, on_server, options, lit)
    values, optimal = _run(program, limit_s) if size > IN_PROCESS_SIZE else program.solve(limit_s)
    if values is None:
        return None, False
    circuits = [options[nth] for nth in np.arange(len(lit)).repeat(values[lit].astype(int))]
    return Action(values[on_server].argmax(1), tuple(circuits), values[optical] > 0), optimal


def _run(program: _Program, limit_s: float) -> tuple[np.ndarray | None, bool]:
    """On a large program HiGHS overruns its limit by minutes, so it gets a process to be ended."""
    with closing(Worker(copy, program)) as worker:
        try:
            values, optimal = worker.remote(limit_s + GRACE_S).solve(limit_s)
        except RunError as error:
            log.warning("HiGHS gave no solution: %s", error)
            return None, False
    return values, optimal


def _placement(program: _Program, problem: Problem) -> np.ndarray:
    """Eqs. 2 to 5 and 10, and the operator's rules. A breach that no repair ends may stay."""
    vms, servers = len(problem.vms), len(problem.servers)
    repaired = repair(problem)
    stuck = np.isin(np.arange(vms), list(breaches(problem, repaired)))
    kept = np.eye(servers, dtype=bool)[repaired]
    away = problem.home[:, None] != np.arange(servers)
    free = ~(problem.fixed | stuck)[:, None] & ~np.where(away, problem.closed, problem.maintenance)
    x = program.variables(vms, servers, cost=problem.weights.move * away, high=kept | free)
    program.add(program.rows(vms, 1, most=1, least=1), (1, x))
    room = np.maximum(problem.room, problem.per_server(repaired, problem.footprint))
    shares = np.minimum(problem.footprint[:, None] / room, 2)
    program.add(program.rows(*room.shape, most=1), (shares, x[..., None]))
    program.add(program.rows(1, most=problem.max_moves), (away, x))
    for group in map(list, problem.together):
        if len(set(repaired[group])) == 1:
            rows = program.rows(len(group) - 1, servers, least=0)
            program.add(rows, (1, x[group[1:]]), (-1, x[group[0]]))
    for group in map(list, problem.apart):
        program.add(program.rows(servers, most=np.maximum(kept[group].sum(0), 1)), (1, x[group]))
    return x


def _overloads(program: _Program, problem: Problem, on_server: np.ndarray) -> None:
    """Eqs. 12 to 14. Only VMs that are not degraded count against a limit, so no big M is due."""
    vms, servers = on_server.shape
    overloaded = program.variables(servers)
    degraded = program.variables(vms, servers, cost=problem.weights.hot_spot, whole=False)
    program.add(program.rows(vms, servers), (1, degraded), (-1, on_server))
    program.add(program.rows(vms, servers), (1, degraded), (-1, overloaded))
    program.add(program.rows(vms, servers, most=1), (1, on_server), (-1, degraded), (1, overloaded))
    shares = np.minimum(problem.load[:, None] / np.maximum(problem.limit, 1e-12), 2)
    healthy = (shares, on_server[..., None]), (-shares, degraded[..., None])
    program.add(program.rows(servers, 2, most=1), *healthy, (1, overloaded[:, None]))


def _circuit_options(problem: Problem) -> list[Circuit]:
    options = []
    for ocs, optics in enumerate(problem.network.optics):
        far = optics.ports if optics.b_ports is None else optics.b_ports
        possible = np.outer(optics.ports, far)
        possible = np.triu(possible, 1) + (optics.b_ports is not None) * np.tril(possible, -1)
        options += [Circuit(a, b, ocs) for a, b in np.argwhere(possible).tolist()]
    return options


def _circuits(
    program: _Program, problem: Problem, options: list[Circuit], rewire: bool
) -> np.ndarray:
    """In place of Eqs. 6 and 11: how many of each circuit there are, within the ports."""
    network = problem.network
    now, pinned = Counter(problem.circuits), Counter(network.pinned)
    old = np.array([now[option] for option in options])
    most = np.array([network.optics[ocs].ports[a] for a, _, ocs in options])
    lit = program.variables(len(options), low=[pinned[option] for option in options], high=most)
    changed = program.variables(1, cost=problem.weights.rewire, high=rewire)
    for sign in 1, -1:
        program.add(program.rows(len(options), most=sign * old), (sign, lit), (-most, changed))
    a, b, on = np.array(options, int).reshape(-1, 3).T
    for ocs, optics in enumerate(network.optics):
        near = program.rows(network.racks, most=optics.ports)
        far = near if optics.b_ports is None else program.rows(network.racks, most=optics.b_ports)
        program.add(np.stack([near[a], far[b]]), (on == ocs, lit))
    for pairs, limit in network.limits:
        among = [(min(option[:2]), max(option[:2])) in pairs for option in options]
        program.add(program.rows(1, most=limit), (among, lit))
    return lit


def _ports(
    program: _Program,
    problem: Problem,
    on_server: np.ndarray,
    options: list[Circuit],
    lit: np.ndarray,
) -> np.ndarray:
    """Eqs. 7 to 9 and 15. Returns the variables that say which flows go by circuit."""
    flows, racks = len(problem.src), problem.network.racks
    in_rack = program.variables(len(problem.vms), racks, whole=False)
    rows = program.rows(*in_rack.shape, least=0)
    program.add(rows, (-1, in_rack))
    program.add(rows[:, problem.rack], (1, on_server))

    ends = np.array(options, int).reshape(-1, 3)[:, :2]
    ports, port_of = np.unique(np.vstack([ends, ends[:, ::-1]]), axis=0, return_inverse=True)
    port_of = port_of.reshape(2, -1)
    optical, by_port = program.variables(flows), program.variables(flows, len(ports), whole=False)
    rows = program.rows(flows, least=0)
    program.add(rows, (-1, optical))
    program.add(rows[:, None], (1, by_port))
    for side, vms in enumerate((problem.src, problem.dst)):
        rows = program.rows(flows, racks)
        program.add(rows, (-1, in_rack[vms]))
        program.add(rows[:, ports[:, side]], (1, by_port))
    rows = program.rows(flows, len(ports))
    program.add(rows, (1, by_port))
    program.add(rows[:, port_of], (-1, lit))

    electrical, rows = program.variables(flows, racks, whole=False), program.rows(flows, racks)
    program.add(rows, (1, in_rack[problem.src]), (-1, in_rack[problem.dst]), (-1, electrical))
    program.add(rows[:, ports[:, 0]], (-1, by_port))
    shares = np.minimum(problem.bytes[:, None] / problem.electrical_budget, 2)
    _congestion(program, problem, shares, electrical, most=1)

    budgets = np.array([circuit_budget(problem, [option])[option[:2]] for option in options])
    unit = budgets.max(initial=1)
    shares = problem.bytes[:, None] / unit
    rows = _congestion(program, problem, shares, by_port, most=0)
    program.add(rows[port_of], (-budgets / unit, lit))
    return optical


def _congestion(
    program: _Program, problem: Problem, shares: np.ndarray, uses: np.ndarray, most: float
) -> np.ndarray:
    """One row a port. A congested port is excused its flows."""
    congested = program.variables(uses.shape[1], cost=problem.weights.hot_spot)
    rows = program.rows(uses.shape[1], most=most)
    program.add(rows, (shares, uses), (-np.maximum(shares.sum(0) - most, 0), congested))
    return rows
