"""An action being edited, with Eq. 1's terms kept up to date: the core of every search here."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from hybrid_dcn.orchestration.cost_state_risk import load_ahead, send_ahead, switch_ahead
from hybrid_dcn.orchestration.kernels import Record, kernel
from hybrid_dcn.orchestration.problem import HOT_SPOT_COST, MOST_AHEAD, MOVE_COST, REWIRE_COST

NOWHERE = -1


def _record(whole: str, real: str = "", **arrays: int | tuple[int, ...]) -> np.dtype:
    fields: list[Any] = [(name, "i8") for name in whole.split()]
    fields += [(name, "f8") for name in real.split()]
    return np.dtype(fields + [(name, "f8", size) for name, size in arrays.items()], align=True)


_AHEAD, _LOADS_AHEAD = (MOST_AHEAD, 2), (2, MOST_AHEAD, 2)  # as `risk.summable` gives them
# `mate` leads round the VM's affinity group, and `neighbour` along the VMs of its server.
VM = _record(
    "server home fixed mate neighbour peer_traffic peer_traffic_end rivals rivals_end",
    need=5,
    load=2,
    ahead=_LOADS_AHEAD,
)
SERVER = _record(
    "rack closed maintenance count first", "risk", free=5, load=2, limit=2, ahead=_LOADS_AHEAD
)
RACK = _record("ports ports_end servers servers_end", "sent budget risk", ahead=_AHEAD)
PAIR = _record("lit limits limits_end", "sent budget old_budget risk")
PORT = _record("rack ocs side far_side mate locked", "budget")
PEER_TRAFFIC = _record("peer outgoing", "bytes", ahead=_AHEAD)
TOTALS = _record(
    "degraded congested moved rewired max_moves periods displaced",
    "excess strain risk",
    weights=MOST_AHEAD,
)


class CostState(NamedTuple):
    """Fields named `x` and `x_end` delimit a slice of `peer_traffic`, `ports` or `lists`."""

    vms: np.ndarray
    servers: np.ndarray
    racks: np.ndarray
    pairs: np.ndarray  # [racks, racks]
    pairs_ahead: np.ndarray  # [racks, racks, periods, 2]; apart, so that `pairs` stays small
    ports: np.ndarray
    peer_traffic: np.ndarray
    lists: np.ndarray  # each rack's servers, each VM's rivals, each pair's limits
    room: np.ndarray  # [limits] how many more circuits each allows
    totals: np.ndarray  # [1]


@kernel
def fill(costs: CostState, placement: np.ndarray, mates: np.ndarray) -> None:
    for port in range(len(mates)):
        if mates[port] > port:
            plug(costs, port, mates[port])
    for vm in range(len(placement)):
        place(costs, vm, placement[vm])


@kernel
def cost(costs: CostState) -> float:
    """As `risk.expected_cost`."""
    totals = costs.totals[0]
    hot_spots = (
        totals.risk if totals.periods else HOT_SPOT_COST * (totals.degraded + totals.congested)
    )
    return hot_spots + MOVE_COST * totals.moved + REWIRE_COST * (totals.rewired > 0)


@kernel
def overloaded(server: Record) -> bool:
    return server.load[0] > server.limit[0] or server.load[1] > server.limit[1]


@kernel
def place(costs: CostState, index: int, target: int) -> None:
    """Put one VM on a server, or NOWHERE, whatever the rules say."""
    vm, totals = costs.vms[index], costs.totals[0]
    for sign, at in ((-1, vm.server), (1, target)):
        if at == NOWHERE:
            continue
        server = costs.servers[at]
        _count_server(totals, server, -1)
        server.count += sign
        for resource in range(len(vm.need)):
            server.free[resource] -= sign * vm.need[resource]
        for kind in range(2):
            server.load[kind] += sign * vm.load[kind]
        _count_server(totals, server, 1)
        if totals.periods:
            load_ahead(totals, server, vm, sign)
        totals.moved += sign * (at != vm.home)
        for nth in range(vm.peer_traffic, vm.peer_traffic_end):
            exchange = costs.peer_traffic[nth]
            peer_at = costs.vms[exchange.peer].server
            far = server.rack if peer_at == NOWHERE else costs.servers[peer_at].rack
            if far != server.rack:
                a, b = (server.rack, far) if exchange.outgoing else (far, server.rack)
                rack, pair = costs.racks[a], costs.pairs[a, b]
                _carry(totals, rack, pair, sign * exchange.bytes)
                if totals.periods:
                    send_ahead(totals, rack, pair, costs.pairs_ahead[a, b], exchange.ahead, sign)
    _relink(costs.vms, costs.servers, index, target)


@kernel
def _relink(vms: np.ndarray, servers: np.ndarray, index: int, target: int) -> None:
    vm = vms[index]
    if vm.server != NOWHERE:
        before = servers[vm.server].first
        if before == index:
            servers[vm.server].first = vm.neighbour
        else:
            while vms[before].neighbour != index:
                before = vms[before].neighbour
            vms[before].neighbour = vm.neighbour
    if target != NOWHERE:
        vm.neighbour, servers[target].first = servers[target].first, index
    vm.server = target


@kernel
def _count_server(totals: Record, server: Record, sign: int) -> None:
    totals.degraded += sign * server.count * overloaded(server)
    totals.strain += sign * min(server.load[0] / server.limit[0], 2.0) ** 2


@kernel
def _count_port(totals: Record, sent: float, budget: float, sign: int) -> None:
    """`excess` gives a search a slope where the count of congested ports is flat."""
    totals.strain += sign * min(sent / budget, 4.0)
    if sent > budget:
        totals.congested += sign
        totals.excess += sign * (1 - budget / sent)


@kernel
def _carry(totals: Record, rack: Record, pair: Record, added: float) -> None:
    sent, budget = (pair.sent, pair.budget) if pair.lit else (rack.sent, rack.budget)
    _count_port(totals, sent, budget, -1)
    _count_port(totals, sent + added, budget, 1)
    pair.sent += added
    if not pair.lit:
        rack.sent += added


@kernel
def shift(costs: CostState, index: int, target: int) -> None:
    """Move a VM with its affinity group."""
    vm = index
    while True:
        place(costs, vm, target)
        vm = costs.vms[vm].mate
        if vm == index:
            return


@kernel
def settled(costs: CostState, index: int) -> bool:
    """Whether a VM and its affinity group, having just been moved, keep every rule."""
    at = costs.vms[index].server
    server, totals, member = costs.servers[at], costs.totals[0], index
    for free in server.free:
        if free < 0:
            return False
    if totals.moved > totals.max_moves:
        return False
    while True:
        vm = costs.vms[member]
        if vm.fixed or server.maintenance or (server.closed and at != vm.home):
            return False
        for nth in range(vm.rivals, vm.rivals_end):
            if costs.vms[costs.lists[nth]].server == at:
                return False
        member = vm.mate
        if member == index:
            return True


@kernel
def is_degraded_or_congested(costs: CostState, index: int) -> bool:
    """Whether a VM is degraded, or its traffic crosses a congested port."""
    vm = costs.vms[index]
    here = costs.servers[vm.server].rack
    for nth in range(vm.peer_traffic, vm.peer_traffic_end):
        exchange = costs.peer_traffic[nth]
        far = costs.servers[costs.vms[exchange.peer].server].rack
        a, b = (here, far) if exchange.outgoing else (far, here)
        rack, pair = costs.racks[a], costs.pairs[a, b]
        if a != b and (pair.sent > pair.budget if pair.lit else rack.sent > rack.budget):
            return True
    return overloaded(costs.servers[vm.server])


@kernel
def _light(costs: CostState, near: int, far: int, sign: int) -> None:
    totals, one, other = costs.totals[0], costs.ports[near], costs.ports[far]
    one.mate, other.mate = (far, near) if sign > 0 else (NOWHERE, NOWHERE)
    for a, b in ((one.rack, other.rack), (other.rack, one.rack)):
        pair = costs.pairs[a, b]
        sent = pair.sent
        _carry(totals, costs.racks[a], pair, -sent)
        totals.rewired -= abs(pair.budget - pair.old_budget) > 1e-6 * one.budget
        pair.lit += sign
        pair.budget += sign * one.budget
        totals.rewired += abs(pair.budget - pair.old_budget) > 1e-6 * one.budget
        _carry(totals, costs.racks[a], pair, sent)
        if totals.periods:
            switch_ahead(totals, costs.racks[a], pair, costs.pairs_ahead[a, b], sign)
        for nth in range(pair.limits, pair.limits_end):
            costs.room[costs.lists[nth]] -= sign


@kernel
def plug(costs: CostState, near: int, far: int) -> bool:
    """Join two idle ports, if the optics allow it."""
    if NOWHERE in (near, far):
        return False
    one, other = costs.ports[near], costs.ports[far]
    if one.rack == other.rack or one.ocs != other.ocs or one.far_side != other.side:
        return False
    pair = costs.pairs[min(one.rack, other.rack), max(one.rack, other.rack)]
    for nth in range(pair.limits, pair.limits_end):
        if costs.room[costs.lists[nth]] <= 0:
            return False
    _light(costs, near, far, 1)
    return True


@kernel
def rejoin(costs: CostState, a: int, b: int, c: int, d: int) -> bool:
    """Join port a to b and c to d, in place of their circuits. Says whether a and b were joined.

    Where a was joined to c and b to d, `rejoin(a, c, b, d)` undoes it.
    """
    for port in (a, b, c, d):
        if port != NOWHERE and costs.ports[port].mate != NOWHERE:
            _light(costs, port, costs.ports[port].mate, -1)
    joined = plug(costs, a, b)
    plug(costs, c, d)
    return joined
