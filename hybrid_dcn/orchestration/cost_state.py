"""Eq. 1's cost, kept up to date while a search edits an action. Every search here runs on it.

Scoring an action from scratch takes time in proportion to the cluster. An edit touches little, so
`CostState` holds the action together with running sums: each server's load, the bytes that each
rack sends to each other, and `totals`, which counts the degraded VMs, the congested ports, the
moves and the changed circuits. `cost` reads only `totals`.

There are two edits. `place` moves a VM, and takes time in proportion to its flows. `reconnect`
changes circuits. Each follows one pattern: take a server's or a port's contribution out of
`totals`, change it, and put the contribution back. The opposite edit undoes it.

These hold between edits:

- A pair of racks with a circuit sends all its bytes over it; `racks.sent` sums the other pairs.
- A flow counts only while both its VMs are placed, so placing a VM never lowers the cost. The
  exhaustive search prunes by that.
- `servers.first_vm` and `vms.next_on_server` list each server's VMs. `vms.next_in_group` is a ring
  through each affinity group.
- Once every VM is placed, `cost` equals what cost.py and risk.py compute from scratch.

`place` checks no rule: a search moves first, asks `keeps_rules`, and undoes the move if it must.
With forecasts for the periods ahead, cost_state_risk.py keeps `totals.risk` in the same way.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from hybrid_dcn.orchestration.cost_state_risk import load_ahead, send_ahead, switch_ahead
from hybrid_dcn.orchestration.kernels import Record, kernel
from hybrid_dcn.orchestration.problem import MOST_AHEAD

NOWHERE = -1


def _record(whole: str, real: str = "", **arrays: int | tuple[int, ...]) -> np.dtype:
    fields: list[tuple[str, str] | tuple[str, str, int | tuple[int, ...]]] = [
        (name, "i8") for name in whole.split()
    ]
    fields += [(name, "f8") for name in real.split()]
    return np.dtype(fields + [(name, "f8", size) for name, size in arrays.items()], align=True)


_AHEAD, _LOADS_AHEAD = (MOST_AHEAD, 2), (2, MOST_AHEAD, 2)  # as `risk.summable` gives them
VM = _record(
    "server home fixed next_in_group next_on_server flows flows_end kept_apart kept_apart_end",
    need=5,
    load=2,
    ahead=_LOADS_AHEAD,
)
SERVER = _record(
    "rack closed maintenance count first_vm", "risk", free=5, load=2, limit=2, ahead=_LOADS_AHEAD
)
RACK = _record("ports ports_end servers servers_end", "sent budget risk", ahead=_AHEAD)
PAIR = _record("lit limits limits_end", "sent budget old_budget risk")
PORT = _record("rack ocs side far_side far_port locked", "budget")
FLOW = _record("peer outgoing", "bytes", ahead=_AHEAD)
TOTALS = _record(
    "degraded congested moved rewired max_moves periods last_moved",
    "excess utilisation risk move_cost rewire_cost",
    weights=MOST_AHEAD,
)


class CostState(NamedTuple):
    """Record arrays. Fields `x` and `x_end` delimit a slice of `flows`, `ports` or `indices`."""

    vms: np.ndarray
    servers: np.ndarray
    racks: np.ndarray
    pairs: np.ndarray  # [racks, racks]
    pairs_ahead: np.ndarray  # [racks, racks, periods, 2]; apart, so that `pairs` stays small
    ports: np.ndarray
    flows: np.ndarray  # each is listed twice, once at each of its VMs
    indices: np.ndarray  # each rack's servers, the VMs kept apart from each VM, each pair's limits
    limit_room: np.ndarray  # [conflict limits] how many more circuits each allows
    totals: np.ndarray  # [1]


@kernel
def fill(costs: CostState, placement: np.ndarray, far_ports: np.ndarray) -> None:
    """Applies a whole action to an empty state."""
    for port in range(len(far_ports)):
        if far_ports[port] > port:
            connect(costs, port, far_ports[port])
    for vm in range(len(placement)):
        place(costs, vm, placement[vm])


@kernel
def cost(costs: CostState) -> float:
    """`risk.expected_cost` in units of one hot spot, so that searches need no other scale."""
    totals = costs.totals[0]
    hot_spots = totals.risk if totals.periods else 1.0 * (totals.degraded + totals.congested)
    return hot_spots + totals.move_cost * totals.moved + totals.rewire_cost * (totals.rewired > 0)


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
        for nth in range(vm.flows, vm.flows_end):
            flow = costs.flows[nth]
            peer_at = costs.vms[flow.peer].server
            far = server.rack if peer_at == NOWHERE else costs.servers[peer_at].rack
            if far != server.rack:
                a, b = (server.rack, far) if flow.outgoing else (far, server.rack)
                rack, pair = costs.racks[a], costs.pairs[a, b]
                _add_traffic(totals, rack, pair, sign * flow.bytes)
                if totals.periods:
                    send_ahead(totals, rack, pair, costs.pairs_ahead[a, b], flow.ahead, sign)
    _relink(costs.vms, costs.servers, index, target)


@kernel
def _relink(vms: np.ndarray, servers: np.ndarray, index: int, target: int) -> None:
    vm = vms[index]
    if vm.server != NOWHERE:
        before = servers[vm.server].first_vm
        if before == index:
            servers[vm.server].first_vm = vm.next_on_server
        else:
            while vms[before].next_on_server != index:
                before = vms[before].next_on_server
            vms[before].next_on_server = vm.next_on_server
    if target != NOWHERE:
        vm.next_on_server, servers[target].first_vm = servers[target].first_vm, index
    vm.server = target


@kernel
def _count_server(totals: Record, server: Record, sign: int) -> None:
    totals.degraded += sign * server.count * overloaded(server)
    totals.utilisation += sign * min(server.load[0] / server.limit[0], 2.0) ** 2


@kernel
def _count_port(totals: Record, sent: float, budget: float, sign: int) -> None:
    """`excess` gives a search a slope where the count of congested ports is flat."""
    totals.utilisation += sign * min(sent / budget, 4.0)
    if sent > budget:
        totals.congested += sign
        totals.excess += sign * (1 - budget / sent)


@kernel
def _add_traffic(totals: Record, rack: Record, pair: Record, added: float) -> None:
    """To the pair's circuit if it has one, and otherwise to the rack's electrical port."""
    sent, budget = (pair.sent, pair.budget) if pair.lit else (rack.sent, rack.budget)
    _count_port(totals, sent, budget, -1)
    _count_port(totals, sent + added, budget, 1)
    pair.sent += added
    if not pair.lit:
        rack.sent += added


@kernel
def move_group(costs: CostState, index: int, target: int) -> None:
    """Move a VM with its affinity group."""
    vm = index
    while True:
        place(costs, vm, target)
        vm = costs.vms[vm].next_in_group
        if vm == index:
            return


@kernel
def keeps_rules(costs: CostState, index: int) -> bool:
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
        for nth in range(vm.kept_apart, vm.kept_apart_end):
            if costs.vms[costs.indices[nth]].server == at:
                return False
        member = vm.next_in_group
        if member == index:
            return True


@kernel
def is_degraded_or_congested(costs: CostState, index: int) -> bool:
    """Whether a VM is degraded, or its traffic crosses a congested port."""
    vm = costs.vms[index]
    here = costs.servers[vm.server].rack
    for nth in range(vm.flows, vm.flows_end):
        flow = costs.flows[nth]
        far = costs.servers[costs.vms[flow.peer].server].rack
        a, b = (here, far) if flow.outgoing else (far, here)
        rack, pair = costs.racks[a], costs.pairs[a, b]
        if a != b and (pair.sent > pair.budget if pair.lit else rack.sent > rack.budget):
            return True
    return overloaded(costs.servers[vm.server])


@kernel
def _switch_circuit(costs: CostState, near: int, far: int, sign: int) -> None:
    """Lights a circuit, or with a negative sign darkens it. The pair's bytes follow."""
    totals, one, other = costs.totals[0], costs.ports[near], costs.ports[far]
    one.far_port, other.far_port = (far, near) if sign > 0 else (NOWHERE, NOWHERE)
    for a, b in ((one.rack, other.rack), (other.rack, one.rack)):
        pair = costs.pairs[a, b]
        sent = pair.sent
        _add_traffic(totals, costs.racks[a], pair, -sent)
        totals.rewired -= abs(pair.budget - pair.old_budget) > 1e-6 * one.budget
        pair.lit += sign
        pair.budget += sign * one.budget
        totals.rewired += abs(pair.budget - pair.old_budget) > 1e-6 * one.budget
        _add_traffic(totals, costs.racks[a], pair, sent)
        if totals.periods:
            switch_ahead(totals, costs.racks[a], pair, costs.pairs_ahead[a, b], sign)
        for nth in range(pair.limits, pair.limits_end):
            costs.limit_room[costs.indices[nth]] -= sign


@kernel
def connect(costs: CostState, near: int, far: int) -> bool:
    """Join two idle ports, if the optics allow it."""
    if NOWHERE in (near, far):
        return False
    one, other = costs.ports[near], costs.ports[far]
    if one.rack == other.rack or one.ocs != other.ocs or one.far_side != other.side:
        return False
    pair = costs.pairs[min(one.rack, other.rack), max(one.rack, other.rack)]
    for nth in range(pair.limits, pair.limits_end):
        if costs.limit_room[costs.indices[nth]] <= 0:
            return False
    _switch_circuit(costs, near, far, 1)
    return True


@kernel
def reconnect(costs: CostState, a: int, b: int, c: int, d: int) -> bool:
    """Join port a to b and c to d, in place of their circuits. Says whether a and b were joined.

    Where a was joined to c and b to d, `reconnect(a, c, b, d)` undoes it.
    """
    for port in (a, b, c, d):
        if port != NOWHERE and costs.ports[port].far_port != NOWHERE:
            _switch_circuit(costs, port, costs.ports[port].far_port, -1)
    joined = connect(costs, a, b)
    connect(costs, c, d)
    return joined
