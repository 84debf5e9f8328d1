"""Simulated annealing of circuits against a model that is thousands of times cheaper than routing.

The state is a pairing of ports (`_Ports.mate`). A move takes two ports of one optical switch, joins
them, and joins the two ports that they leave, so every state respects the ports and sides. A move
that would break a conflict limit gets a gain of minus infinity. Fixed links between racks and
pinned circuits appear as ports that cannot move. Three moves in four aim at one of the rack's
heaviest partners, or at a neighbour of one.

The model credits each pair for the part of its demand that fits on its own links, and less for the
part that fits through one other rack with capacity to spare. `_join` keeps each pair's direct and
two-hop capacity up to date, so a move costs time in proportion to the racks' ports, and not to the
fabric. Moves are accepted by the Metropolis rule, as the temperature falls linearly to zero.

The model ignores longer paths and competition for a relay. Its result is therefore only a proposal,
which `joint.py` routes, and keeps only if it scores better.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from hybrid_dcn.base.compiling import compiled
from hybrid_dcn.domain.network import Network
from hybrid_dcn.planning.decode import Draft, Rules, Topology
from hybrid_dcn.planning.graph import circuit_table
from hybrid_dcn.planning.search import IDLE, loose_ends

PARTNERS = 12  # the heaviest of a rack's pairs, which moves aim at
IMMOVABLE = -1  # the bank of a port whose link cannot move
RELAY_SHARE = 0.65  # of a rack's spare capacity, what one relayed pair can count on
OUTLET_SHARE = 0.1  # of a rack's traffic, the credit for any link to a rack with spare capacity
# Fields of a pair's record, which is kept at [low rack, high rack].
OUT, BACK, OUT_WORTH, BACK_WORTH, DIRECT, RELAYED, LIT, CIRCUITS = range(8)


class Schedule(NamedTuple):
    moves: int
    heat: float  # the first temperature, as a share of a port's mean worth
    seed: int


class _Ports(NamedTuple):
    """Every rack's ports to other racks, sorted by rack."""

    start: np.ndarray
    rack: np.ndarray
    bank: np.ndarray  # twice the optical switch, plus its side
    gbps: np.ndarray
    mate: np.ndarray  # the port at the other end, or IDLE


class _Model(NamedTuple):
    pairs: np.ndarray  # [racks, racks, 8]
    relay: np.ndarray  # [racks] the share of a path through this rack that is there to be used
    outlet: np.ndarray  # [racks] what the rack gains from any link to a rack with room
    relayed_worth: float
    keep_worth: float


def anneal(
    network: Network,
    start: Topology,
    gbps: np.ndarray,
    worth: np.ndarray,
    schedule: Schedule,
    lit: Topology = (),
    keep_share: float = 0.0,
) -> Topology:
    """`gbps[a, b]` is the rate that a pair needs, and `worth[a, b]` how much each Gbit/s matters.

    Leaving a circuit of `lit` alone earns `keep_share` of all the traffic's worth.
    """
    ports, racks = _ports(network, start), network.racks
    if (ports.bank == IMMOVABLE).all():
        return start
    wanted = gbps * worth
    partners = np.argpartition(-(wanted + wanted.T), min(PARTNERS, racks - 1))[:, :PARTNERS].copy()
    model = _model(network, ports, gbps, worth, lit, keep_share * wanted.sum())
    heat = schedule.heat * wanted.sum() / len(ports.rack)
    _anneal(ports, model, Draft(network).rules, partners, schedule.moves, heat, schedule.seed)
    near = np.flatnonzero((ports.bank != IMMOVABLE) & (ports.bank % 2 == 0) & (ports.mate != IDLE))
    near = near[(ports.bank[ports.mate[near]] % 2 == 1) | (ports.mate[near] > near)]
    rows = np.stack((ports.rack[near], ports.rack[ports.mate[near]], ports.bank[near] // 2), 1)
    return tuple(sorted([*network.pinned, *(network.circuit(*row) for row in rows.tolist())]))


def _ports(network: Network, topology: Topology) -> _Ports:
    rates = np.array([optics.gbps for optics in network.optics])
    far_side = np.array([optics.b_ports is not None for optics in network.optics], np.int64)
    loose = circuit_table(loose_ends(network, topology))
    fixed = network.capacity(network.pinned)[: network.racks, : network.racks]
    fixed_ends = np.argwhere(np.triu(fixed) > 0)
    rack = np.concatenate((loose[:, :2], fixed_ends)).ravel()
    banks = np.stack((2 * loose[:, 2], 2 * loose[:, 2] + far_side[loose[:, 2]]), axis=1)
    bank = np.concatenate((banks.ravel(), np.full(fixed_ends.size, IMMOVABLE)))
    gbps = np.concatenate((rates[loose[:, 2]], fixed[tuple(fixed_ends.T)])).repeat(2)
    order = np.argsort(rack, kind="stable")[np.count_nonzero(rack == IDLE) :]
    place = np.full(len(rack), IDLE)
    place[order] = np.arange(len(order))
    start = rack[order].searchsorted(np.arange(network.racks + 1))
    return _Ports(start, rack[order], bank[order], gbps[order], place[order ^ 1])


def _model(
    network: Network,
    ports: _Ports,
    gbps: np.ndarray,
    worth: np.ndarray,
    lit: Topology,
    keep_worth: float,
) -> _Model:
    racks = network.racks
    pairs = np.zeros((racks, racks, 8), np.float32)
    for field, values in enumerate((gbps, gbps.T, worth, worth.T)):
        pairs[:, :, field] = values
    np.add.at(pairs, (*np.sort(circuit_table(lit)[:, :2]).T, LIT), 1)
    capacity = np.bincount(ports.rack, ports.gbps, racks) + network.fixed[:racks, racks:].sum(1)
    busy = np.maximum(gbps.sum(axis=0), gbps.sum(axis=1)) / np.maximum(capacity, 1e-9)
    relay = RELAY_SHARE * np.maximum(1 - busy, 0.1)
    wanted = gbps * worth
    outlet = OUTLET_SHARE * (wanted.sum(axis=0) + wanted.sum(axis=1)) / np.maximum(capacity, 1e-9)
    far_hops = max(2.5, np.log(racks) / np.log(max(len(ports.rack) / racks, 2)))
    return _Model(pairs, relay, outlet, (far_hops - 2) / (far_hops - 1), float(keep_worth))


@compiled(fastmath=True, inline="always")
def _served(pairs: np.ndarray, a: int, b: int, relayed_worth: float) -> float:
    direct, relayed = pairs[a, b, DIRECT], pairs[a, b, RELAYED]
    out, back = min(pairs[a, b, OUT], direct), min(pairs[a, b, BACK], direct)
    out += relayed_worth * min(pairs[a, b, OUT] - out, relayed)
    back += relayed_worth * min(pairs[a, b, BACK] - back, relayed)
    return out * pairs[a, b, OUT_WORTH] + back * pairs[a, b, BACK_WORTH]


@compiled(fastmath=True, inline="always")
def _add(pairs: np.ndarray, a: int, b: int, field: int, gbps: float, relayed_worth: float) -> float:
    low, high = min(a, b), max(a, b)
    before = _served(pairs, low, high, relayed_worth)
    pairs[low, high, field] += gbps
    return _served(pairs, low, high, relayed_worth) - before


@compiled(fastmath=True, _nrt=False)
def _join(ports: _Ports, model: _Model, rules: Rules, near: Any, far: Any, sign: Any) -> float:
    """Makes (1) or breaks (-1) the link between two ports. Returns the model's gain."""
    if near == IDLE or far == IDLE:
        return 0.0
    pairs, relay, mate, rack = model.pairs, model.relay, ports.mate, ports.rack
    a, b, gbps = min(rack[near], rack[far]), max(rack[near], rack[far]), ports.gbps[near]
    mate[near] = mate[far] = IDLE
    gain = _add(pairs, a, b, DIRECT, sign * gbps, model.relayed_worth)
    gain += sign * gbps * (model.outlet[a] * relay[b] + model.outlet[b] * relay[a])
    for side in range(2):
        via, end = (a, b) if side else (b, a)
        for port in range(ports.start[via], ports.start[via + 1]):
            if mate[port] != IDLE and rack[mate[port]] != end:
                through = sign * min(gbps, ports.gbps[port]) * relay[via]
                gain += _add(pairs, end, rack[mate[port]], RELAYED, through, model.relayed_worth)
    if sign > 0:
        mate[near], mate[far] = far, near
    if ports.bank[near] == IMMOVABLE:
        return gain
    gain -= model.keep_worth * min(pairs[a, b, CIRCUITS], pairs[a, b, LIT])
    pairs[a, b, CIRCUITS] += sign
    gain += model.keep_worth * min(pairs[a, b, CIRCUITS], pairs[a, b, LIT])
    if len(rules.room):
        for use in range(rules.first[a * len(pairs) + b], rules.first[a * len(pairs) + b + 1]):
            rules.room[rules.member[use]] -= sign
            gain -= 1e30 if sign > 0 and rules.room[rules.member[use]] < 0 else 0.0
    return gain


@compiled(fastmath=True)
def _anneal(
    ports: _Ports,
    model: _Model,
    rules: Rules,
    partners: np.ndarray,
    moves: int,
    heat: float,
    seed: int,
) -> None:
    mate, rack, bank, start = ports.mate, ports.rack, ports.bank, ports.start
    first_mates, state = mate.copy(), np.uint64(seed + 1)
    for port in range(len(mate)):
        mate[port] = IDLE
    for port in range(len(mate)):
        if first_mates[port] > port:
            _join(ports, model, rules, port, first_mates[port], np.int64(1))
    for move in range(moves):
        state = state * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
        bits = np.int64(state >> np.uint64(4))
        one, other = (bits >> 40) % len(mate), (bits >> 20 & 0xFFFFF) % len(mate)
        if bits >> 18 & 3:  # mostly toward a heavy partner, or a neighbour of one
            target = partners[rack[one], (bits >> 12 & 63) % partners.shape[1]]
            if start[target] == start[target + 1]:
                continue
            other = start[target] + other % (start[target + 1] - start[target])
            if bits >> 18 & 1 and mate[other] != IDLE:
                target = rack[mate[other]]
                other = start[target] + (bits >> 30) % (start[target + 1] - start[target])
        left, other_left = mate[one], mate[other]
        if bank[one] == IMMOVABLE or bank[other] != bank[one] ^ rules.far_side[bank[one] // 2]:
            continue
        if rack[one] == rack[other] or (left != IDLE and rack[left] == rack[other]):
            continue
        if left != IDLE and other_left != IDLE and rack[left] == rack[other_left]:
            continue
        ends = ((one, left), (other, other_left), (one, other), (left, other_left))
        gain = 0.0
        for step in range(4):
            gain += _join(ports, model, rules, ends[step][0], ends[step][1], step // 2 * 2 - 1)
        if gain < heat * (1 - move / moves) * np.log(((bits & 0xFFF) + 1) / 4096):
            for step in range(3, -1, -1):
                _join(ports, model, rules, ends[step][0], ends[step][1], 1 - step // 2 * 2)
