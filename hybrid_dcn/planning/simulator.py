"""Flow-level simulators: the paper's AIMD by round trip, and a max-min fair one.

Every flow starts at time zero, and is divided into subflows over the paths that the plan gives it.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from hybrid_dcn.base.compiling import compiled
from hybrid_dcn.domain.network import GBIT_PER_BYTE
from hybrid_dcn.domain.plan import Plan
from hybrid_dcn.planning.score import STRANDED_GBPS, arc_starts

SUBFLOWS = 12  # even splits over 2, 3, 4 or 6 paths are exact
ROUND_TRIPS = 200  # in the busiest link's transfer, when no round-trip time is given
WINDOW_SEGMENTS = 80  # a link's bandwidth-delay product: 10 Gbit/s for 100 us, in 1,500 bytes
BUFFER = 0.25  # of that product; a link that is offered more than both drops packets
MAX_STEPS = 10_000_000
EXACT_SUBFLOWS = 500  # with more, flows that end close together free their share together
MAX_MIN_EVENTS = 100  # in the busiest link's transfer, when they do
LEVEL_WITHIN = 1.01  # links whose fair shares are this close fix their users' rates together


class Flows(NamedTuple):
    src: np.ndarray
    dst: np.ndarray
    bytes: np.ndarray


class _Subflows(NamedTuple):
    flow: np.ndarray
    gbit: np.ndarray
    start: np.ndarray  # subflow `s` crosses `arcs[start[s]:start[s + 1]]`
    arcs: np.ndarray


def flows_of(demand: np.ndarray) -> Flows:
    """One flow for each pair of racks that has bytes, as in the paper."""
    src, dst = np.nonzero(demand)
    src, dst = src[src != dst], dst[src != dst]
    return Flows(src, dst, demand[src, dst].astype(float))


def aimd_s(plan: Plan, flows: Flows, rtt_s: float | None = None) -> np.ndarray:
    """Each flow's completion time under slow start, additive increase and halving on loss.

    Without `rtt_s`, the steps scale with the demand, so any volume takes the same time to simulate.
    """
    subflows, finish_s, busiest_s = _prepare(plan, flows)
    rtt_s = rtt_s or busiest_s / ROUND_TRIPS
    if busiest_s > rtt_s * MAX_STEPS:
        raise ValueError(f"this demand takes over {MAX_STEPS:,} round trips of {rtt_s} s")
    _aimd(subflows, plan.gbps, rtt_s, finish_s)
    return finish_s


def max_min_s(plan: Plan, flows: Flows) -> np.ndarray:
    """Each flow's completion time when the subflows always share the links max-min fairly."""
    subflows, finish_s, busiest_s = _prepare(plan, flows)
    owner = np.repeat(np.arange(len(subflows.flow)), np.diff(subflows.start))
    by_arc = np.argsort(subflows.arcs, kind="stable")
    first_user = subflows.arcs[by_arc].searchsorted(np.arange(len(plan.gbps) + 1))
    least_step_s = busiest_s / MAX_MIN_EVENTS if len(subflows.flow) > EXACT_SUBFLOWS else 0.0
    _max_min(subflows, plan.gbps, first_user, owner[by_arc], least_step_s, finish_s)
    return finish_s


def _prepare(plan: Plan, flows: Flows) -> tuple[_Subflows, np.ndarray, float]:
    src, dst = (np.ascontiguousarray(end, np.int64) for end in flows[:2])
    gbit, starts = flows.bytes * GBIT_PER_BYTE, arc_starts(plan)
    most, hops = len(src) * SUBFLOWS, 4
    tables = np.stack((plan.first_hops(), plan.weights))
    while True:  # ends, as no path has more hops than there are switches
        room = _Subflows(
            np.empty(most, np.int64),
            np.empty(most),
            np.zeros(most + 1, np.int64),
            np.empty(most * hops + len(starts), np.int32),
        )
        load, stranded = np.zeros(len(plan.gbps)), np.zeros(len(src))
        count = _divide(starts, plan.head, tables, src, dst, gbit, room, load, stranded)
        if count >= 0:
            break
        hops *= 2
    start = room.start[: count + 1]
    subflows = _Subflows(room.flow[:count], room.gbit[:count], start, room.arcs[: start[-1]])
    return subflows, stranded / STRANDED_GBPS, float((load / plan.gbps).max(initial=0))


@compiled(error_model="numpy")
def _divide(
    starts: np.ndarray,
    head: np.ndarray,
    tables: np.ndarray,
    src: np.ndarray,
    dst: np.ndarray,
    gbit: np.ndarray,
    out: _Subflows,
    load: np.ndarray,
    stranded: np.ndarray,
) -> int:
    """Divides each flow into subflows, and returns their number, or -1 if `out` is too small.

    Evenly spaced quantiles pick the paths, by `tables[0]` at the first hop and `tables[1]` after
    it. Subflows that pick the same path are merged.
    """
    count, arcs, start = 0, out.arcs, out.start
    for flow in range(len(src)):
        rack, offset = dst[flow], (0.5 + flow * 0.6180339887) % 1
        for part in range(SUBFLOWS if src[flow] != rack and gbit[flow] > 0 else 0):
            node, quantile, end = src[flow], (part + offset) / SUBFLOWS, start[count]
            if end + len(starts) > len(arcs):
                return -1
            for hop in range(len(starts)):
                total, weights = 0.0, tables[min(hop, 1)]
                for arc in range(starts[node], starts[node + 1]):
                    total += weights[arc, rack]
                if total == 0:
                    break
                arc, quantile = starts[node], min(quantile, 1 - 1e-9) * total
                while quantile >= weights[arc, rack]:
                    quantile -= weights[arc, rack]
                    arc += 1
                node, quantile, arcs[end] = head[arc], quantile / weights[arc, rack], arc
                load[arc] += gbit[flow] / SUBFLOWS
                end += 1
            if node != rack:
                stranded[flow] += gbit[flow] / SUBFLOWS
                continue
            hops = end - start[count]
            same = count > 0 and out.flow[count - 1] == flow
            same = same and start[count] - start[count - 1] == hops
            for at in range(start[count], end):
                same = same and arcs[at] == arcs[at - hops]
            if not same:
                out.flow[count], out.gbit[count], start[count + 1] = flow, 0.0, end
                count += 1
            out.gbit[count - 1] += gbit[flow] / SUBFLOWS
    return count


@compiled(error_model="numpy", fastmath=True)
def _aimd(subflows: _Subflows, gbps: np.ndarray, rtt_s: float, finish_s: np.ndarray) -> None:
    start, arcs, left, count = subflows.start, subflows.arcs, subflows.gbit, len(subflows.gbit)
    active, rate, segment = np.empty(count, np.int64), np.empty(count), np.empty(count)
    starting, offered, use = np.empty(count, np.int64), np.zeros(len(gbps)), np.empty(len(gbps))
    for sub in range(count):
        narrowest = gbps[arcs[start[sub]]]
        for at in range(start[sub], start[sub + 1]):
            narrowest = min(narrowest, gbps[arcs[at]])
        active[sub], starting[sub] = sub, 1
        rate[sub] = segment[sub] = narrowest / WINDOW_SEGMENTS
        for at in range(start[sub], start[sub + 1]):
            offered[arcs[at]] += rate[sub]
    now_s = 0.0
    while count:
        for arc in range(len(gbps)):
            use[arc], offered[arc] = offered[arc] / gbps[arc], 0.0
        kept = 0
        for place in range(count):
            sub, worst = active[place], 1.0
            begin, end = np.uint64(start[sub]), np.uint64(start[sub + 1])
            for at in range(begin, end):
                worst = max(worst, use[np.uint32(arcs[at])])
            sent = rate[sub] / worst * rtt_s
            if sent >= left[sub]:
                flow = subflows.flow[sub]
                finish_s[flow] = max(finish_s[flow], now_s + rtt_s * left[sub] / sent)
                continue
            left[sub] -= sent
            if worst > 1 + BUFFER:
                rate[sub], starting[sub] = rate[sub] / 2, 0
            else:
                rate[sub] += rate[sub] if starting[sub] else segment[sub]
            for at in range(begin, end):
                offered[np.uint32(arcs[at])] += rate[sub]
            active[kept] = sub
            kept += 1
        count, now_s = kept, now_s + rtt_s


@compiled(error_model="numpy")
def _max_min(
    subflows: _Subflows,
    gbps: np.ndarray,
    first_user: np.ndarray,
    users: np.ndarray,
    least_step_s: float,
    finish_s: np.ndarray,
) -> None:
    start, arcs, left = subflows.start, subflows.arcs, subflows.gbit
    rate, spare = np.empty(len(left)), np.empty(len(gbps))
    crossing, unfixed = first_user[1:] - first_user[:-1], np.empty(len(gbps), np.int64)
    now_s, running = 0.0, len(left)
    while running:
        for arc in range(len(gbps)):
            spare[arc], unfixed[arc] = gbps[arc], crossing[arc]
        for sub in range(len(left)):
            rate[sub] = 0.0 if left[sub] > 0 else 1.0
        waiting, step_s = running, np.inf
        while waiting:  # the links with the least to share fix their users' rates
            level = np.inf
            for arc in range(len(gbps)):
                if unfixed[arc] and spare[arc] < level * unfixed[arc]:
                    level = spare[arc] / unfixed[arc]
            for arc in range(len(gbps)):
                if unfixed[arc] and spare[arc] <= level * unfixed[arc] * LEVEL_WITHIN:
                    share = max(spare[arc] / unfixed[arc], level)
                    for user in range(first_user[arc], first_user[arc + 1]):
                        sub = users[user]
                        if rate[sub] == 0:
                            rate[sub], step_s = share, min(step_s, left[sub] / share)
                            waiting -= 1
                            for at in range(start[sub], start[sub + 1]):
                                spare[arcs[at]] -= share
                                unfixed[arcs[at]] -= 1
        step_s = max(step_s * (1 + 1e-9), least_step_s)
        for sub in range(len(left)):
            if 0 < left[sub] <= rate[sub] * step_s:
                flow = subflows.flow[sub]
                finish_s[flow] = max(finish_s[flow], now_s + left[sub] / rate[sub])
                running -= 1
                for at in range(start[sub], start[sub + 1]):
                    crossing[arcs[at]] -= 1
            left[sub] -= rate[sub] * step_s
        now_s += step_s
