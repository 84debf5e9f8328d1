"""Slot tables: which trunk each bucket of a select group sends to.

A flow's hash picks its slot. Keeping slots where they are keeps flows on their paths. Open
vSwitch uses the same hash at every hop, so a switch sees only the slots that those upstream sent
it; its table must split those in the planned ratio too.
"""

from __future__ import annotations

import numpy as np

from hybrid_dcn.base.green_threads import yield_to_sockets
from hybrid_dcn.dataplane.routes import heights
from hybrid_dcn.dataplane.trunks import NOWHERE, Trunks

TOLERANCE = 0.02  # of a group's traffic; a better split is not worth moving flows for
MOST_SWAPS = 48

Tables = list[np.ndarray]  # for each switch, [racks, slots] of trunks; NOWHERE in an empty group


def empty_tables(trunks: Trunks, slots: np.ndarray) -> Tables:
    return [np.full((trunks.racks, count), NOWHERE, np.int32) for count in slots]


def routes_of(trunks: Trunks, tables: Tables) -> np.ndarray:
    cells = [(table + 1) * trunks.racks + np.arange(trunks.racks)[:, None] for table in tables]
    size = (len(trunks.ports) + 1) * trunks.racks
    return np.bincount(np.concatenate(cells, axis=None), minlength=size).reshape(-1, trunks.racks)[
        1:
    ]


def lay_out(
    trunks: Trunks, peers: np.ndarray, routes: np.ndarray, old: Tables, demand: np.ndarray | None
) -> Tables:
    """Tables that give each trunk its count of slots, and differ from `old` in few."""
    held = routes_of(trunks, old)
    tables = [table.copy() for table in old]
    for node, table in enumerate(tables):
        own = trunks.of(node)
        racks = np.flatnonzero((routes[own] != held[own]).any(axis=0))
        if len(racks):
            yield_to_sockets()
            order = np.random.default_rng(node).permutation(table.shape[1])
            cells = np.ix_(racks, order)
            table[cells] = _refill(table[cells], routes[own, racks].T, own.start)
    height = heights(trunks, peers, routes)
    if demand is not None:
        _balance_downstream(trunks, peers, height, tables, demand)
    return tables


def _refill(table: np.ndarray, counts: np.ndarray, first_trunk: int) -> np.ndarray:
    """Free each trunk's surplus slots, and give the free ones to the trunks that are short."""
    short = counts.astype(np.int64)
    for column in np.unique(table[table != NOWHERE]) - first_trunk:
        has = table == first_trunk + column
        table[has & (has.cumsum(axis=1) > counts[:, [column]])] = NOWHERE
        short[:, column] = np.maximum(counts[:, column] - has.sum(axis=1), 0)
    free = (table == NOWHERE) & counts.any(axis=1, keepdims=True)
    table[free] = np.repeat(np.arange(short.size) % short.shape[1] + first_trunk, short.ravel())
    return table


def _balance_downstream(
    trunks: Trunks, peers: np.ndarray, height: np.ndarray, tables: Tables, demand: np.ndarray
) -> None:
    """Follow the demand's hashes from the sources down, mending each table that they reach."""
    sizes = np.array([table.shape[1] for table in tables])
    hashes = sizes.max()
    load = np.zeros((trunks.nodes, trunks.racks, hashes), np.float32)
    load[: trunks.racks] = (demand / max(demand.max(), 1e-30) + 1e-4)[:, :, None]
    stacked = np.stack([np.tile(table, hashes // table.shape[1]) for table in tables])
    for level in range(height.max(), 0, -1):
        for size in np.unique(sizes):
            node, rack = np.nonzero((height == level) & (sizes == size)[:, None])
            yield_to_sockets()
            arriving, rows = load[node, rack], stacked[node, rack, :size]
            _swap_slots(rows, arriving.reshape(len(node), hashes // size, size).sum(axis=1))
            stacked[node, rack] = rows = np.tile(rows, hashes // size)
            cells = (peers[rows] * trunks.racks + rack[:, None]) * hashes + np.arange(hashes)
            np.add.at(load.reshape(-1), cells.ravel(), arriving.ravel())
    tables[:] = [table[:, :size].copy() for table, size in zip(stacked, sizes, strict=True)]


def _swap_slots(table: np.ndarray, load: np.ndarray) -> None:
    """Swap busy slots for idle ones until each trunk's share of the load is its share of slots."""
    excess = load - load.mean(axis=1, keepdims=True)
    allowed = TOLERANCE * load.sum(axis=1)
    rows = np.flatnonzero((np.ptp(table, axis=1) > 0) & (np.abs(excess).sum(axis=1) > 2 * allowed))
    for _ in range(MOST_SWAPS):
        if not len(rows):
            return
        yield_to_sockets()
        trunk, weight = table[rows] - table[rows].min(axis=1, keepdims=True), excess[rows]
        width, nth = trunk.max() + 1, np.arange(len(rows))
        cells = (nth[:, None] * width + trunk).ravel()
        over = np.bincount(cells, weight.ravel(), len(rows) * width).reshape(-1, width)
        busy = np.where(trunk == over.argmax(axis=1)[:, None], weight, -np.inf).argmax(axis=1)
        idle = np.where(trunk == over.argmin(axis=1)[:, None], weight, np.inf).argmin(axis=1)
        moved = weight[nth, busy] - weight[nth, idle]
        helps = (moved > 0) & (moved < np.ptp(over, axis=1))
        helps &= np.abs(over).max(axis=1) > allowed[rows]
        rows, busy, idle = rows[helps], busy[helps], idle[helps]
        table[rows, busy], table[rows, idle] = table[rows, idle], table[rows, busy]
