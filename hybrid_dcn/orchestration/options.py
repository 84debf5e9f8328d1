"""The edit agent's input: a window of the edits that it could make next, one row of features each.

An edit moves a VM, joins two ports, or stops. A row tells how full the servers and ports that the
edit touches are, before and after it, as shares of their limits. So its meaning is the same in a
cluster of any size.
"""

from __future__ import annotations

import numpy as np

from hybrid_dcn.base.compiling import compiled
from hybrid_dcn.orchestration.cost_state import (
    NOWHERE,
    CostState,
    is_degraded_or_congested,
    keeps_rules,
    move_group,
    overloaded,
    reconnect,
)
from hybrid_dcn.orchestration.kernels import Record, kernel

STOP, MOVE, JOIN = 0, 1, 2
TARGETS = 8  # servers offered to each VM
JOINS = 8
MOST_PEERS = 16  # the racks of only so many of a VM's peers are looked at

_GENERAL, _SERVER, _RACK = 8, 4, 5
_SERVERS_AT = _GENERAL  # source and target, before and then after
_RACKS_AT = _SERVERS_AT + 4 * _SERVER  # likewise
_OTHERS_AT = _RACKS_AT + 4 * _RACK  # the change, summed over the other racks
FEATURES = _OTHERS_AT + _RACK


@compiled()
def list_edits(
    costs: CostState, cursor: int, span: int, edits: np.ndarray, rows: np.ndarray
) -> tuple[int, int]:
    """Fills `edits` (kind, VM or port, server or port) and `rows`, for `span` VMs from `cursor`.

    Returns how many edits there are, and how many VMs that took. The first edit is to stop, and
    unused rows repeat it.
    """
    rows[:] = 0
    edits[:] = STOP
    scratch = np.empty(max(TARGETS, MOST_PEERS + 2), np.int64)
    count, seen = _offer_joins(costs, cursor, edits, rows, scratch), 0
    targets = np.empty(TARGETS, np.int64)
    while seen < span and count + min(TARGETS, len(costs.servers) - 1) <= len(edits):
        vm = (cursor + seen) % len(costs.vms)
        seen += 1
        if not costs.vms[vm].fixed and is_degraded_or_congested(costs, vm):
            for nth in range(_choose_targets(costs, vm, cursor, targets)):
                if _describe_move(costs, vm, targets[nth], rows[count], scratch):
                    edits[count, 0], edits[count, 1], edits[count, 2] = MOVE, vm, targets[nth]
                    count += 1
    totals = costs.totals[0]
    for nth in range(len(rows)):
        rows[nth, edits[nth, 0]] = 1
        rows[nth, 3] = totals.rewired > 0
        rows[nth, 4] = 1 / (1 + totals.max_moves - totals.moved)
    return count, seen


@kernel
def apply(costs: CostState, kind: int, what: int, where: int) -> None:
    """Each VM is moved, and each port joined, once at most, so that every episode ends."""
    if kind == MOVE:
        move_group(costs, what, where)
        costs.vms[what].fixed = True
    elif kind == JOIN:
        near, far = costs.ports[what], costs.ports[where]
        reconnect(costs, what, where, near.far_port, far.far_port)
        near.locked = far.locked = True


@kernel
def _utilisation(server: Record, vm: Record, sign: int) -> float:
    """The larger of the server's two loads over its limit, with the VM added or taken away."""
    cpu = (server.load[0] + sign * vm.load[0]) / server.limit[0]
    return min(max(cpu, (server.load[1] + sign * vm.load[1]) / server.limit[1]), 3.0)


@kernel
def _add_new(items: np.ndarray, count: int, item: int) -> int:
    for nth in range(count):
        if items[nth] == item:
            return count
    if item == NOWHERE or count == len(items):
        return count
    items[count] = item
    return count + 1


@kernel
def _choose_targets(costs: CostState, index: int, cursor: int, targets: np.ndarray) -> int:
    """Every server if they are few; else the lowest of the racks that suit the VM's traffic."""
    vm, count = costs.vms[index], 0
    if len(costs.servers) <= TARGETS + 1:
        for server in range(len(costs.servers)):
            count = _add_new(targets, count, server if server != vm.server else NOWHERE)
        return count
    count = _add_new(targets, count, _least_loaded(costs, vm, costs.servers[vm.server].rack))
    for nth in range(vm.flows, min(vm.flows_end, vm.flows + 4)):
        rack = costs.servers[costs.vms[costs.flows[nth].peer].server].rack
        count = _add_new(targets, count, _least_loaded(costs, vm, rack))
        for port in range(costs.racks[rack].ports, costs.racks[rack].ports_end):
            far_port = costs.ports[port].far_port
            if far_port != NOWHERE and count < TARGETS - 2:
                count = _add_new(
                    targets, count, _least_loaded(costs, vm, costs.ports[far_port].rack)
                )
    for nth in range(len(costs.racks)):
        if count < TARGETS:
            rack = (7 * index + cursor + nth) % len(costs.racks)
            count = _add_new(targets, count, _least_loaded(costs, vm, rack))
    return count


@kernel
def _least_loaded(costs: CostState, vm: Record, rack: int) -> int:
    best, least = NOWHERE, np.inf
    for nth in range(costs.racks[rack].servers, costs.racks[rack].servers_end):
        index = costs.indices[nth]
        server = costs.servers[index]
        fits = index != vm.server and not server.closed
        for resource in range(len(vm.need)):
            fits &= vm.need[resource] <= server.free[resource]
        utilisation = _utilisation(server, vm, 1)
        if fits and utilisation < least:
            best, least = index, utilisation
    return best


@kernel
def _describe_move(
    costs: CostState, index: int, target: int, row: np.ndarray, racks: np.ndarray
) -> bool:
    vm, moved = costs.vms[index], costs.totals[0].moved
    source = vm.server
    move_group(costs, index, target)
    legal = keeps_rules(costs, index)
    if legal:
        racks[0], racks[1], count = costs.servers[source].rack, costs.servers[target].rack, 2
        for nth in range(vm.flows, vm.flows_end):
            peer = costs.vms[costs.flows[nth].peer]
            count = _add_new(racks, count, costs.servers[peer.server].rack)
        row[5], row[6] = costs.totals[0].moved - moved, racks[0] == racks[1]
        row[7] = costs.servers[target].free[0] >= vm.need[0]
        _view_racks(costs, racks[:count], row, 1)
        _view_servers(costs, source, target, row, 1)
    move_group(costs, index, source)
    if legal:
        _view_racks(costs, racks[:count], row, 0)
        _view_servers(costs, source, target, row, 0)
    return legal


@kernel
def _view_servers(costs: CostState, source: int, target: int, row: np.ndarray, after: int) -> None:
    for nth, index in enumerate((source, target)):
        server, at = costs.servers[index], _SERVERS_AT + (2 * after + nth) * _SERVER
        row[at] = _utilisation(server, costs.vms[0], 0) - 1
        row[at + 1], row[at + 2] = overloaded(server), min(server.count, 12) / 3
        resident, lowest = server.first_vm, 0.0 if server.count == 0 else 3.0
        while resident != NOWHERE:  # how it would be if the right VM left
            lowest = min(lowest, _utilisation(server, costs.vms[resident], -1))
            resident = costs.vms[resident].next_on_server
        row[at + 3] = lowest > 1


@kernel
def _view_racks(costs: CostState, racks: np.ndarray, row: np.ndarray, after: int) -> None:
    for nth, index in enumerate(racks):
        if nth == 1 and index == racks[0]:
            continue
        at = _RACKS_AT + (2 * after + nth) * _RACK if nth < 2 else _OTHERS_AT
        sign = 1 if after or nth < 2 else -1
        for offset, value in enumerate(_view_rack(costs, index)):
            row[at + offset] += sign * value


@kernel
def _view_rack(costs: CostState, index: int) -> tuple[float, float, float, float, float]:
    """The electrical port now, the same if a circuit took its largest part, and the circuits."""
    rack, total, largest, full = costs.racks[index], 0.0, 0.0, 0.0
    for pair in costs.pairs[index]:
        if not pair.lit or rack.ports_end - rack.ports == 1:
            total, largest = total + pair.sent, max(largest, pair.sent)
        if pair.lit:
            full += pair.sent > pair.budget
    now = rack.sent / rack.budget
    ideal = (total - largest) / rack.budget if rack.ports_end > rack.ports else now
    return min(now, 4.0) / 2, 1.0 * (now > 1), min(ideal, 4.0) / 2, 1.0 * (ideal > 1), full


@kernel
def _offer_joins(
    costs: CostState, cursor: int, edits: np.ndarray, rows: np.ndarray, racks: np.ndarray
) -> int:
    """From each congested rack to the racks that it sends the most to without a circuit."""
    count = 1
    for nth in range(len(costs.racks)):
        a, threshold = (cursor + nth) % len(costs.racks), np.inf
        for _ in range(3 if costs.racks[a].sent > costs.racks[a].budget else 0):
            b, most = NOWHERE, 1e-3 * costs.racks[a].budget
            for other, pair in enumerate(costs.pairs[a]):
                if not pair.lit and most < pair.sent < threshold:
                    b, most = other, pair.sent
            if b == NOWHERE or count > JOINS:
                break
            threshold, near = most, _idlest_port(costs, a, NOWHERE)
            far = _idlest_port(costs, b, near)
            if NOWHERE not in (near, far) and _describe_join(costs, near, far, rows[count], racks):
                edits[count, 0], edits[count, 1], edits[count, 2] = JOIN, near, far
                count += 1
    return count


@kernel
def _idlest_port(costs: CostState, rack: int, facing: int) -> int:
    best, least = NOWHERE, np.inf
    for index in range(costs.racks[rack].ports, costs.racks[rack].ports_end):
        port, carried = costs.ports[index], -1.0
        if port.far_port != NOWHERE:
            other = costs.ports[port.far_port].rack
            carried = costs.pairs[rack, other].sent + costs.pairs[other, rack].sent
        fits = facing == NOWHERE or (
            port.ocs == costs.ports[facing].ocs and port.side == costs.ports[facing].far_side
        )
        if fits and not port.locked and carried < least:
            best, least = index, carried
    return best


@kernel
def _describe_join(
    costs: CostState, near: int, far: int, row: np.ndarray, racks: np.ndarray
) -> bool:
    old_near, old_far, count = costs.ports[near].far_port, costs.ports[far].far_port, 0
    for port in (near, far, old_near, old_far):
        count = _add_new(racks, count, NOWHERE if port == NOWHERE else costs.ports[port].rack)
    legal = reconnect(costs, near, far, old_near, old_far)
    if legal:
        _view_racks(costs, racks[:count], row, 1)
    reconnect(costs, near, old_near, far, old_far)
    if legal:
        _view_racks(costs, racks[:count], row, 0)
    return legal
