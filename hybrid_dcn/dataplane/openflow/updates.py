"""The steps from the planned routes that the switches hold to others, with no packet lost.

A switch with no planned route to a rack sends that rack's packets by the fixed links. If they came
from the very switch that its fixed route leads to, they must leave by the port that they came in
on. The full pipeline does that with IN_PORT. The others cannot, so for them this must always hold:

    while X has no planned route to a rack, no switch that is X's fixed next hop
    to that rack has a planned route to it through X.

`withdrawal` keeps it by withdrawing routes from the sources downward. `planned_update` keeps it by
counting X's fixed route as one that X must give up before such a neighbour may turn towards X.
Withdrawing never makes a loop, since what takes the fixed links stays on them.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from hybrid_dcn.dataplane.openflow.slots import Tables, lay_out, routes_of
from hybrid_dcn.dataplane.openflow.switch_tables import SwitchTables
from hybrid_dcn.dataplane.order import Round, came_from, safe_rounds
from hybrid_dcn.dataplane.routes import planned_routes
from hybrid_dcn.dataplane.trunks import NOWHERE, Trunks
from hybrid_dcn.domain.requests import Install


class Stage(NamedTuple):
    """In each round, its rows of `tables` are written."""

    rounds: list[Round]
    tables: Tables


def planned_update(
    trunks: Trunks,
    peers: np.ndarray,
    switches: Sequence[SwitchTables],
    held: Tables,
    wanted: Install,
    stuck: np.ndarray,
    allowed: np.ndarray,
) -> Iterator[Stage]:
    """Write each stage before taking the next. `held` has the switches' own, changing, tables.

    `allowed` is `peers` less the trunks that work, but are to get no planned traffic.
    """
    slots = np.array([table.shape[1] for table in held])
    routes = planned_routes(trunks, allowed, slots, wanted.plan)
    fallback, left = _fallback(trunks, switches), np.zeros(trunks.racks, bool)
    if wanted.demand is not None:
        transit = wanted.demand.mean(axis=0)
        for switch in switches:
            own = wanted.demand[switch.node] if switch.node < trunks.racks else 0
            switch.traffic = own + transit
    if fallback.any():
        absent = _with_senders(trunks, peers, routes, fallback, ~_routed(trunks, routes))
        routes = routes * ~absent[trunks.node]
        plain = trunks.reduce(np.logical_or, fallback)
        if (ending := absent & plain & _routed(trunks, routes_of(trunks, held))).any():
            yield withdrawal(trunks, peers, switches, held, ending)
            left = (ending & _routed(trunks, routes_of(trunks, held))).any(axis=0)
    old = routes_of(trunks, held)
    given_up = fallback & ~_routed(trunks, old)[trunks.node] & (routes == 0)
    rounds = safe_rounds(trunks, peers, old + given_up, routes, stuck)
    tables = lay_out(trunks, peers, routes, held, wanted.demand)
    yield Stage([step._replace(rows=step.rows & ~left) for step in rounds], tables)


def withdrawal(
    trunks: Trunks,
    peers: np.ndarray,
    switches: Sequence[SwitchTables],
    held: Tables,
    rows: np.ndarray,
) -> Stage:
    """Empty these [nodes, racks] rows, and any others that must go first.

    A row that waits for a switch which cannot be written is in no round, unless it is dropping
    packets already.
    """
    routes, fallback = routes_of(trunks, held), _fallback(trunks, switches)
    writable, down = np.zeros((trunks.nodes, 1), bool), np.zeros((len(trunks.ports), 1), bool)
    for switch in switches:
        writable[switch.node], own = True, trunks.of(switch.node)
        down[own, 0] = [not switch.connection.ports.get(p.number) for p in trunks.ports[own]]
    dropping = rows & _routed(trunks, routes * down)
    waiting = _with_senders(trunks, peers, routes, fallback, rows) & writable
    rounds: list[Round] = []
    while True:
        blocked = trunks.reduce(np.logical_or, fallback & came_from(trunks, peers, routes > 0))
        free = waiting & (dropping | ~blocked)
        if not free.any():
            return Stage(rounds, [np.full_like(table, NOWHERE) for table in held])
        rounds.append(Round(free, wait_first=bool(rounds)))
        waiting, routes = waiting & ~free, routes * ~free[trunks.node]


def rows_using(trunks: Trunks, held: Tables, used: Sequence[int]) -> np.ndarray:
    """[nodes, racks]: the rows that give any of these trunks a share."""
    return np.array([np.isin(table, used).any(axis=1) for table in held])


def _fallback(trunks: Trunks, switches: Sequence[SwitchTables]) -> np.ndarray:
    """[trunks, racks]: the fixed routes of the switches that cannot send a packet back."""
    fallback = np.zeros(trunks.shape, bool)
    for switch in switches:
        if not switch.pipeline.fast_failover:
            fallback[trunks.of(switch.node)] = switch.fixed > 0
    return fallback


def _routed(trunks: Trunks, routes: np.ndarray) -> np.ndarray:
    return trunks.reduce(np.logical_or, routes > 0)


def _with_senders(
    trunks: Trunks, peers: np.ndarray, routes: np.ndarray, fallback: np.ndarray, rows: np.ndarray
) -> np.ndarray:
    """`rows`, with every row that would break the invariant if they were empty."""
    rows, facing = rows.copy(), fallback & came_from(trunks, peers, routes > 0)
    while True:
        trunk, rack = np.nonzero(facing & rows[trunks.node])
        if rows[peers[trunk], rack].all():
            return rows
        rows[peers[trunk], rack] = True
