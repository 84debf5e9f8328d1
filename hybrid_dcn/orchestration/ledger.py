"""An action being edited, with Eq. 1's terms kept up to date: the core of every search here.

The kernels allocate nothing, so they run without Numba's reference counting, which would
otherwise take most of their time.
"""

from __future__ import annotations

from collections import defaultdict
from typing import Any, NamedTuple

import numpy as np
from numba import njit

from hybrid_dcn.orchestration.cost import circuit_budget
from hybrid_dcn.orchestration.legal import breaches
from hybrid_dcn.orchestration.problem import (
    HOT_SPOT_COST,
    LEEWAY,
    MOVE_COST,
    REWIRE_COST,
    Action,
    Problem,
)
from hybrid_dcn.planning.decode import joining, rules_of
from hybrid_dcn.planning.network import Circuit

kernel = njit(cache=True, _nrt=False, error_model="numpy")
Record = Any  # one element of a structured array
NOWHERE = -1


def _record(whole: str, real: str = "", **vectors: int) -> np.dtype:
    fields: list[Any] = [(name, "i8") for name in whole.split()]
    fields += [(name, "f8") for name in real.split()]
    return np.dtype(fields + [(name, "f8", size) for name, size in vectors.items()], align=True)


# `mate` leads round the VM's affinity group, and `neighbour` along the VMs of its server.
VM = _record("server home fixed mate neighbour talks talks_end rivals rivals_end", need=5, load=2)
SERVER = _record("rack closed maintenance count first", free=5, load=2, limit=2)
RACK = _record("ports ports_end servers servers_end", "sent budget")
PAIR = _record("lit limits limits_end", "sent budget old_budget")
PORT = _record("rack ocs side far_side mate locked", "budget")
TALK = _record("peer", "sent received")
TOTALS = _record("degraded congested moved rewired max_moves", "excess strain")


class Ledger(NamedTuple):
    """Fields named `x` and `x_end` delimit a slice of `talks`, `ports` or `lists`."""

    vms: np.ndarray
    servers: np.ndarray
    racks: np.ndarray
    pairs: np.ndarray  # [racks, racks]
    ports: np.ndarray
    talks: np.ndarray
    lists: np.ndarray  # each rack's servers, each VM's rivals, each pair's limits
    room: np.ndarray  # [limits] how many more circuits each allows
    totals: np.ndarray  # [1]


def open_ledger(problem: Problem, action: Action) -> Ledger:
    """`action` must be legal. VMs that break a rule in it stay where they are."""
    rules, racks = rules_of(problem.network), problem.network.racks
    by_rack = np.argsort(problem.rack, kind="stable")
    rivals = [rival for each in problem.rivals for rival in each]
    ledger = Ledger(
        vms=np.zeros(len(problem.vms), VM),
        servers=_servers(problem),
        racks=np.zeros(racks, RACK),
        pairs=np.zeros((racks, racks), PAIR),
        ports=_ports(problem),
        talks=np.zeros(2 * len(problem.src), TALK),
        lists=np.concatenate([by_rack, np.array(rivals, np.int64), rules.member]),
        room=rules.room.copy(),
        totals=np.zeros(1, TOTALS),
    )
    _describe_vms(problem, ledger)
    ledger.vms["fixed"][list(breaches(problem, action.placement))] = True
    ledger.racks["budget"], ledger.totals["max_moves"] = (
        problem.electrical_budget,
        problem.max_moves,
    )
    _delimit(ledger.racks, "servers", np.bincount(problem.rack, minlength=racks))
    _delimit(ledger.racks, "ports", np.bincount(ledger.ports["rack"], minlength=racks))
    if len(rules.room):
        _delimit(ledger.pairs.ravel(), "limits", np.diff(rules.first), len(by_rack) + len(rivals))
    ledger.pairs["old_budget"] = circuit_budget(problem, problem.circuits)
    ledger.totals["rewired"] = np.count_nonzero(ledger.pairs["old_budget"])
    _fill(ledger, action.placement.astype(np.int64), _mates(problem, ledger.ports, action.circuits))
    return ledger


def action_of(problem: Problem, placement: np.ndarray, ports: np.ndarray) -> Action:
    circuits = [
        joining(problem.network, int(port["rack"]), int(ports[mate]["rack"]), int(port["ocs"]))
        for nth, (port, mate) in enumerate(zip(ports, ports["mate"], strict=True))
        if mate != NOWHERE and (port["side"], nth) < (ports[mate]["side"], mate)
    ]
    return Action(placement.copy(), tuple(sorted(circuits)))


def _delimit(records: np.ndarray, name: str, counts: Any, start: int = 0) -> None:
    records[f"{name}_end"] = start + np.cumsum(counts)
    records[name] = records[f"{name}_end"] - counts


def _servers(problem: Problem) -> np.ndarray:
    servers = np.zeros(len(problem.servers), SERVER)
    servers["rack"], servers["closed"], servers["first"] = problem.rack, problem.closed, NOWHERE
    servers["maintenance"] = problem.maintenance
    servers["free"] = problem.room
    servers["limit"] = problem.limit * LEEWAY + 1e-12  # above what rounding leaves in a sum
    return servers


def _ports(problem: Problem) -> np.ndarray:
    rules = rules_of(problem.network)
    counts = rules.ports.transpose(2, 0, 1)
    rack, ocs, side = np.repeat(np.nonzero(counts), counts[counts > 0], axis=1)
    ports = np.zeros(len(rack), PORT)
    ports["rack"], ports["ocs"], ports["side"], ports["mate"] = rack, ocs, side, NOWHERE
    ports["far_side"] = side ^ rules.far_side[ocs]
    gbps = np.array([optics.gbps for optics in problem.network.optics])
    ports["budget"] = gbps[ocs] * problem.budget_per_gbps
    return ports


def _describe_vms(problem: Problem, ledger: Ledger) -> None:
    vms, talks = ledger.vms, ledger.talks
    vms["server"], vms["home"], vms["fixed"] = NOWHERE, problem.home, problem.fixed
    vms["need"], vms["load"], vms["mate"] = problem.footprint, problem.load, np.arange(len(vms))
    for group in problem.together:
        vms["mate"][list(group)] = np.roll(group, 1)
    _delimit(vms, "rivals", list(map(len, problem.rivals)), len(problem.servers))
    owner, none = np.concatenate([problem.src, problem.dst]), 0 * problem.bytes
    size = np.concatenate([problem.bytes, problem.bytes])
    order = np.lexsort((-size, owner))  # each VM's heaviest peer first
    talks["peer"] = np.concatenate([problem.dst, problem.src])[order]
    talks["sent"] = np.concatenate([problem.bytes, none])[order]
    talks["received"] = np.concatenate([none, problem.bytes])[order]
    _delimit(vms, "talks", np.bincount(owner, minlength=len(vms)))


def _mates(problem: Problem, ports: np.ndarray, circuits: tuple[Circuit, ...]) -> np.ndarray:
    """Gives each circuit its two ports, and locks those of the pinned ones."""
    idle = defaultdict(list)
    for nth, key in enumerate(ports[["rack", "ocs", "side"]].tolist()):
        idle[key].append(nth)
    mates, pinned = np.full(len(ports), NOWHERE), list(problem.network.pinned)
    for circuit in circuits:
        near = idle[circuit.a, circuit.ocs, 0].pop()
        far = idle[circuit.b, circuit.ocs, int(ports[near]["far_side"])].pop()
        mates[near], mates[far] = far, near
        if circuit in pinned:
            pinned.remove(circuit)
            ports["locked"][[near, far]] = True
    return mates


@kernel
def _fill(ledger: Ledger, placement: np.ndarray, mates: np.ndarray) -> None:
    for port in range(len(mates)):
        if mates[port] > port:
            plug(ledger, port, mates[port])
    for vm in range(len(placement)):
        place(ledger, vm, placement[vm])


@kernel
def cost(ledger: Ledger) -> float:
    totals = ledger.totals[0]
    expenses = MOVE_COST * totals.moved + REWIRE_COST * (totals.rewired > 0)
    return HOT_SPOT_COST * (totals.degraded + totals.congested) + expenses


@kernel
def overloaded(server: Record) -> bool:
    return server.load[0] > server.limit[0] or server.load[1] > server.limit[1]


@kernel
def place(ledger: Ledger, index: int, target: int) -> None:
    """Put one VM on a server, or NOWHERE, whatever the rules say."""
    vm, totals = ledger.vms[index], ledger.totals[0]
    for sign, at in ((-1, vm.server), (1, target)):
        if at == NOWHERE:
            continue
        server = ledger.servers[at]
        _count_server(totals, server, -1)
        server.count += sign
        for resource in range(len(vm.need)):
            server.free[resource] -= sign * vm.need[resource]
        for kind in range(2):
            server.load[kind] += sign * vm.load[kind]
        _count_server(totals, server, 1)
        totals.moved += sign * (at != vm.home)
        for nth in range(vm.talks, vm.talks_end):
            talk = ledger.talks[nth]
            peer_at = ledger.vms[talk.peer].server
            far = server.rack if peer_at == NOWHERE else ledger.servers[peer_at].rack
            if far != server.rack:
                a, b = (server.rack, far) if talk.sent else (far, server.rack)
                added = sign * (talk.sent + talk.received)
                _carry(totals, ledger.racks[a], ledger.pairs[a, b], added)
    _relink(ledger.vms, ledger.servers, index, target)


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
def shift(ledger: Ledger, index: int, target: int) -> None:
    """Move a VM with its affinity group."""
    vm = index
    while True:
        place(ledger, vm, target)
        vm = ledger.vms[vm].mate
        if vm == index:
            return


@kernel
def settled(ledger: Ledger, index: int) -> bool:
    """Whether a VM and its affinity group, having just been moved, keep every rule."""
    at = ledger.vms[index].server
    server, totals, member = ledger.servers[at], ledger.totals[0], index
    for free in server.free:
        if free < 0:
            return False
    if totals.moved > totals.max_moves:
        return False
    while True:
        vm = ledger.vms[member]
        if vm.fixed or server.maintenance or (server.closed and at != vm.home):
            return False
        for nth in range(vm.rivals, vm.rivals_end):
            if ledger.vms[ledger.lists[nth]].server == at:
                return False
        member = vm.mate
        if member == index:
            return True


@kernel
def troubled(ledger: Ledger, index: int) -> bool:
    """Whether a VM is degraded, or its traffic crosses a congested port."""
    vm = ledger.vms[index]
    here = ledger.servers[vm.server].rack
    for nth in range(vm.talks, vm.talks_end):
        talk = ledger.talks[nth]
        far = ledger.servers[ledger.vms[talk.peer].server].rack
        a, b = (here, far) if talk.sent else (far, here)
        rack, pair = ledger.racks[a], ledger.pairs[a, b]
        if a != b and (pair.sent > pair.budget if pair.lit else rack.sent > rack.budget):
            return True
    return overloaded(ledger.servers[vm.server])


@kernel
def _light(ledger: Ledger, near: int, far: int, sign: int) -> None:
    totals, one, other = ledger.totals[0], ledger.ports[near], ledger.ports[far]
    one.mate, other.mate = (far, near) if sign > 0 else (NOWHERE, NOWHERE)
    for a, b in ((one.rack, other.rack), (other.rack, one.rack)):
        pair = ledger.pairs[a, b]
        sent = pair.sent
        _carry(totals, ledger.racks[a], pair, -sent)
        totals.rewired -= abs(pair.budget - pair.old_budget) > 1e-6 * one.budget
        pair.lit += sign
        pair.budget += sign * one.budget
        totals.rewired += abs(pair.budget - pair.old_budget) > 1e-6 * one.budget
        _carry(totals, ledger.racks[a], pair, sent)
        for nth in range(pair.limits, pair.limits_end):
            ledger.room[ledger.lists[nth]] -= sign


@kernel
def plug(ledger: Ledger, near: int, far: int) -> bool:
    """Join two idle ports, if the optics allow it."""
    if NOWHERE in (near, far):
        return False
    one, other = ledger.ports[near], ledger.ports[far]
    if one.rack == other.rack or one.ocs != other.ocs or one.far_side != other.side:
        return False
    pair = ledger.pairs[min(one.rack, other.rack), max(one.rack, other.rack)]
    for nth in range(pair.limits, pair.limits_end):
        if ledger.room[ledger.lists[nth]] <= 0:
            return False
    _light(ledger, near, far, 1)
    return True


@kernel
def rejoin(ledger: Ledger, a: int, b: int, c: int, d: int) -> bool:
    """Join port a to b and c to d, in place of their circuits. Says whether a and b were joined.

    Where a was joined to c and b to d, `rejoin(a, c, b, d)` undoes it.
    """
    for port in (a, b, c, d):
        if port != NOWHERE and ledger.ports[port].mate != NOWHERE:
            _light(ledger, port, ledger.ports[port].mate, -1)
    joined = plug(ledger, a, b)
    plug(ledger, c, d)
    return joined
