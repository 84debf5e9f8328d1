"""Gives each flow one path, so that the slowest flows are as fast as they can be.

Theory of operation. A link's *load* is the total weight of its flows, so load over rate is the time
that each needs for a unit of its work. A link costs load³ / rate², the load-weighted square of that
time, and a flow takes the path that adds least to the total. This is the online routing rule of
Aspnes and others, with a polynomial in place of their exponential: it prefers a shared fast link to
an idle slow one until sharing would be about as slow. Flows are taken out and put back in turn,
and then a few at a time, which escapes the ties that stop single moves.
"""

from __future__ import annotations

import heapq
from typing import NamedTuple

import numpy as np

from hybrid_dcn.base.compiling import compiled
from hybrid_dcn.domain.placement import MOST_HOPS

KEEP = 0.9  # a flow leaves its path only for one that costs less than this share of it
KEEP_ALL = 0.98  # the same for the total, when flows that stand on their best paths are reshuffled
RESHUFFLED = 4
UNREACHABLE_S = 1e9


class Links(NamedTuple):
    """Directed links. Parallel ones stay apart, since a flow takes just one of them."""

    tail: np.ndarray
    head: np.ndarray
    gbps: np.ndarray  # what large flows may count on
    managed: np.ndarray  # [nodes]; the others can only hand a packet to its rack


class _Search(NamedTuple):
    first_out: np.ndarray  # linked lists of each switch's links
    next_out: np.ndarray
    first_in: np.ndarray
    next_in: np.ndarray
    load: np.ndarray
    cost: np.ndarray  # [nodes] of the best path found so far
    came_by: np.ndarray
    depth: np.ndarray


@compiled()
def _prepare(links: Links, weight: np.ndarray, paths: np.ndarray) -> _Search:
    nodes, count = len(links.managed), len(links.tail)
    first_out, first_in = np.full(nodes, -1), np.full(nodes, -1)
    next_out, next_in = np.empty(count, np.int64), np.empty(count, np.int64)
    for link in range(count):
        next_out[link], first_out[links.tail[link]] = first_out[links.tail[link]], link
        next_in[link], first_in[links.head[link]] = first_in[links.head[link]], link
    load = np.zeros(count)
    for flow in range(len(paths)):
        _add(load, paths[flow], weight[flow])
    came_by, depth = np.empty(nodes, np.int64), np.empty(nodes, np.int64)
    return _Search(first_out, next_out, first_in, next_in, load, np.empty(nodes), came_by, depth)


@compiled(inline="always")
def _add(load: np.ndarray, path: np.ndarray, weight: float) -> None:
    for link in path:
        if link >= 0:
            load[link] += weight


@compiled(inline="always")
def _extra(load: float, gbps: float, weight: float) -> float:
    """What a flow adds to a link's cost, for each unit of its weight."""
    return (3 * load * (load + weight) + weight * weight) / (gbps * gbps)


@compiled()
def _path_cost(links: Links, load: np.ndarray, path: np.ndarray, weight: float) -> float:
    total = 0.0 if path[0] >= 0 else np.inf
    for link in path:
        if link >= 0:
            total += _extra(load[link], links.gbps[link], weight)
    return total


@compiled()
def _improve(
    links: Links, search: _Search, src: int, dst: int, weight: float, path: np.ndarray, limit: float
) -> bool:
    """Dijkstra. Overwrites `path` if there is one that costs less than `limit`."""
    load, cost, last_hop = search.load, search.cost, np.inf
    link = search.first_in[dst]
    while link >= 0:
        last_hop = min(last_hop, _extra(load[link], links.gbps[link], weight))
        link = search.next_in[link]
    cost[:] = np.inf
    cost[src], cost[dst], search.depth[src], search.came_by[dst] = 0.0, limit, 0, -1
    queue = [(0.0, src)]
    while queue:
        so_far, node = heapq.heappop(queue)
        if so_far + last_hop >= cost[dst]:
            break
        link = search.first_out[node] if so_far == cost[node] else -1
        onward = links.managed[node] and search.depth[node] < MOST_HOPS - 1
        while link >= 0:
            head = links.head[link]
            total = so_far + _extra(load[link], links.gbps[link], weight)
            if total < cost[head] and (head == dst or (onward and total + last_hop < cost[dst])):
                cost[head], search.came_by[head] = total, link
                search.depth[head] = search.depth[node] + 1
                if head != dst:
                    heapq.heappush(queue, (total, head))
            link = search.next_out[link]
    if search.came_by[dst] < 0:
        return False
    path[:], node = -1, dst
    for hop in range(search.depth[dst] - 1, -1, -1):
        path[hop] = search.came_by[node]
        node = links.tail[path[hop]]
    return True


@compiled()
def place(
    links: Links,
    src: np.ndarray,
    dst: np.ndarray,
    weight: np.ndarray,
    paths: np.ndarray,
    passes: int,
    shuffles: int,
) -> np.ndarray:
    """Improves `paths`, rows of links padded with -1. Gives each flow's time for a Gbit."""
    search, order = _prepare(links, weight, paths), np.argsort(-weight, kind="mergesort")
    load = search.load
    for _ in range(passes):
        moved = False
        for flow in order:
            path, share = paths[flow], weight[flow]
            _add(load, path, -share)
            limit = KEEP * _path_cost(links, load, path, share)
            moved |= _improve(links, search, src[flow], dst[flow], share, path, limit)
            _add(load, path, share)
        if not moved:
            break
    if shuffles and len(paths) > 1:
        _reshuffle(links, search, src, dst, weight, paths, shuffles)
    seconds = np.full(len(paths), UNREACHABLE_S)
    for flow in range(len(paths)):
        if paths[flow, 0] >= 0:
            seconds[flow] = 0.0
            for link in paths[flow]:
                if link >= 0:
                    seconds[flow] = max(seconds[flow], load[link] / links.gbps[link])
    return seconds


@compiled()
def _reshuffle(
    links: Links,
    search: _Search,
    src: np.ndarray,
    dst: np.ndarray,
    weight: np.ndarray,
    paths: np.ndarray,
    shuffles: int,
) -> None:
    """Takes out a few flows at random and puts them back, keeping whatever is no worse."""
    np.random.seed(0)
    load, trial = search.load, paths.copy()
    start = total = (load**3 / links.gbps**2).sum()
    for _ in range(shuffles):
        some = np.random.permutation(len(paths))[:RESHUFFLED]
        before, old_load = trial[some], load.copy()
        for flow in some:
            _add(load, trial[flow], -weight[flow])
        # Slightly different rates break ties another way each time.
        jittered = links.gbps * (1 + 0.02 * np.random.random(len(load)))
        noisy = Links(links.tail, links.head, jittered, links.managed)
        for flow in some:
            _improve(noisy, search, src[flow], dst[flow], weight[flow], trial[flow], np.inf)
            _add(load, trial[flow], weight[flow])
        cost = (load**3 / links.gbps**2).sum()
        if cost <= total * (1 + 1e-9):
            total = cost
        else:
            _copy_rows(trial, some, before)
            _copy(load, old_load)
    if total < KEEP_ALL * start:
        _copy_rows(paths, np.arange(len(paths)), trial)
    load[:] = 0.0
    for flow in range(len(paths)):
        _add(load, paths[flow], weight[flow])


# Numba takes seconds to compile each assignment of an array to a slice.
@compiled(inline="always")
def _copy(target: np.ndarray, source: np.ndarray) -> None:
    for nth in range(len(source)):
        target[nth] = source[nth]


@compiled(inline="always")
def _copy_rows(target: np.ndarray, rows: np.ndarray, source: np.ndarray) -> None:
    for nth in range(len(rows)):
        _copy(target[rows[nth]], source[nth])


@compiled()
def use_idle_paths(
    links: Links,
    src: np.ndarray,
    dst: np.ndarray,
    paths: np.ndarray,
    candidates: np.ndarray,
    spare: np.ndarray,
    least_share: float,
) -> None:
    """Moves each candidate that shares a link to an idle path of `spare` links, if there is one.

    Those that stay then take over its share. The path must be `least_share` as fast as that was.
    """
    flows_on = _prepare(links, np.ones(len(paths)), paths).load
    search = _prepare(links, np.ones(0), paths[:0])
    for link in range(len(spare)):
        search.load[link] = 0.0 if spare[link] and not flows_on[link] else np.inf
    found = np.empty(MOST_HOPS, paths.dtype)
    for flow in candidates:
        gbps, shared = np.inf, False
        for link in paths[flow]:
            if link >= 0 and links.gbps[link] / flows_on[link] < gbps:
                gbps, shared = links.gbps[link] / flows_on[link], flows_on[link] > 1
        if not (shared and _improve(links, search, src[flow], dst[flow], 1.0, found, np.inf)):
            continue
        idle_gbps = np.inf
        for link in found:
            if link >= 0:
                idle_gbps = min(idle_gbps, links.gbps[link])
        if idle_gbps >= least_share * gbps:
            _add(flows_on, paths[flow], -1.0)
            _add(flows_on, found, 1.0)
            _add(search.load, found, np.inf)
            _copy(paths[flow], found)


@compiled()
def fair_rates(capacity: np.ndarray, paths: np.ndarray) -> np.ndarray:
    """Max-min fair, by progressive filling. A flow with no path gets nothing."""
    left, flows_on = capacity.copy(), np.zeros(len(capacity))
    rates, rising = np.zeros(len(paths)), paths[:, 0] >= 0
    for flow in range(len(paths)):
        _add(flows_on, paths[flow], 1.0)
    while rising.any():
        level = np.inf
        for link in range(len(left)):
            if flows_on[link] > 0.5:
                level = min(level, left[link] / flows_on[link])
        full = left <= flows_on * level * 1.001  # near ties settle together, in fewer rounds
        for flow in range(len(paths)):
            stops = False
            for link in paths[flow]:
                stops |= rising[flow] and link >= 0 and full[link]
            if stops:
                rates[flow], rising[flow] = level, False
                _add(left, paths[flow], -level)
                _add(flows_on, paths[flow], -1.0)
    return rates
