"""Assigning circuits, given as pairs of racks, to the optical switches.

A *bank* is one side of one switch. A circuit takes a port in some bank at one rack, and a port in
the opposite bank at the other; on a switch without sides, a bank is its own opposite. This is edge
colouring with a switch as each colour, and first-fit often fails at it.

When two racks have no free ports that face each other, `_Assignment.insert` follows a Kempe chain:
the circuit takes a bank that is free at one end and evicts a circuit at the other, the evicted one
takes the port that its rack still has free, and so on until one fits. The result is exact in the
cases that theory settles:

- The circuits form a bipartite graph, and each switch has as many ports on every rack. By König's
  theorem a chain cannot return to its start, so the first one succeeds.
- Each switch has an even number of ports on every rack, or as many on each of its sides. As in
  Petersen's 2-factor theorem, `_by_orientation` reduces this to the bipartite case.

Otherwise the problem is NP-complete (Holyer, 1981). A chain that gets stuck then forces its circuit
onto a random switch and goes on, for a bounded number of steps.

Lit circuits start where they are. Those that are no longer wanted stay until their ports are
needed, so that of several parallel circuits, the one in the way is the one to go. The cheapest of
several chains is used, and moved circuits are then put back wherever that moves no more. Equal
inputs give equal results.
"""

from __future__ import annotations

import random
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace

import numpy as np

from hybrid_dcn.domain.network import Circuit, Network, Optics

Pair = tuple[int, int]  # of racks, the lower first
_Placed = tuple[int, int, int]  # two racks, and the first one's bank

SEARCH_STEPS = 200_000  # evictions, about 2 s, before circuits that may not fit are given up
STEPS_A_PORT = 200  # the same on a small fabric
CHAIN_TRIES = 2_000  # shared among the new circuits; more tries move fewer lit circuits
MOST_TRIES = 24  # for one circuit
ANSWERS_KEPT = 8  # the controller asks about the same pins every period
_answers: dict[object, tuple[list[Circuit], list[Pair]]] = {}


def assign(
    network: Network, pairs: Iterable[Pair], lit: Collection[Circuit] = ()
) -> tuple[list[Circuit], list[Pair]]:
    """Circuits for these pairs beside the network's pinned ones, and the pairs that do not fit.

    Where not all fit, earlier pairs come first. As few of `lit` as possible change switches.
    """
    if not (pairs := list(pairs)):
        return [], []
    ports = _free_ports(network)
    wanted, left_out = _within_totals(network, ports, pairs)
    staying = sorted((Counter(lit) - Counter(network.pinned)).elements())
    kinds = [(optics.gbps, optics.b_ports is None) for optics in network.optics]
    question = (*kinds, ports.tobytes(), tuple(wanted), tuple(staying))
    if question not in _answers:
        if len(_answers) >= ANSWERS_KEPT:
            _answers.clear()
        _answers[question] = _solve(network, ports, wanted, staying)
    circuits, unplaced = _answers[question]
    return list(circuits), left_out + unplaced


def _solve(
    network: Network, ports: np.ndarray, pairs: list[Pair], lit: list[Circuit]
) -> tuple[list[Circuit], list[Pair]]:
    assignment = _Assignment(network, ports, lit)
    assignment.keep_lit(pairs)
    if left_out := assignment.insert_all(pairs):
        if (exact := _by_orientation(network, ports, pairs)) is not None:
            return exact, []
        if lit:  # a lit circuit that comes late must not keep an earlier one out
            assignment = _Assignment(network, ports, lit)
            left_out = assignment.insert_all(pairs)
    assignment.restore_lit()
    return assignment.circuits(), left_out


def reassigned(
    network: Network, circuits: Collection[Circuit], lit: Collection[Circuit]
) -> tuple[Circuit, ...]:
    """The same circuits at the same rates, on the switches that leave most of `lit` as it is."""
    movable, result = Counter(circuits) - Counter(network.pinned), list(network.pinned)
    for gbps in {optics.gbps for optics in network.optics}:
        own = [each for each in movable.elements() if network.optics[each.ocs].gbps == gbps]
        if own and lit:
            pairs = [(min(a, b), max(a, b)) for a, b, _ in own]
            found, left_out = assign(only_rate(network, gbps), pairs, lit)
            if not left_out and _made(lit, found) < _made(lit, own):
                own = found
        result += own
    return tuple(sorted(result))


def only_rate(network: Network, gbps: float) -> Network:
    """With no ports left free on the switches of other rates."""
    free = _free_ports(network)
    optics = (
        each
        if each.gbps == gbps
        else replace(
            each,
            ports=each.ports - sides[0],
            b_ports=None if each.b_ports is None else each.b_ports - sides[1],
        )
        for each, sides in zip(network.optics, free, strict=True)
    )
    return replace(network, optics=tuple(optics))


def _made(lit: Iterable[Circuit], circuits: Iterable[Circuit]) -> int:
    return (Counter(circuits) - Counter(lit)).total()


def _free_ports(network: Network) -> np.ndarray:
    """[switches, 2 sides, racks], less those of the pinned circuits."""
    ports = np.zeros((len(network.optics), 2, network.racks), np.int64)
    for sides, optics in zip(ports, network.optics, strict=True):
        sides[0], sides[1] = optics.ports, 0 if optics.b_ports is None else optics.b_ports
    for a, b, ocs in network.pinned:
        ports[ocs, 0, a] -= 1
        ports[ocs, int(network.optics[ocs].b_ports is not None), b] -= 1
    return ports


def _within_totals(
    network: Network, ports: np.ndarray, pairs: Iterable[Pair]
) -> tuple[list[Pair], list[Pair]]:
    """The pairs that each rack's total of ports and the conflict limits allow, and the rest."""
    free, room = ports.sum(axis=(0, 1)).tolist(), [limit for _, limit in network.limits]
    limits_of = defaultdict(list)
    for nth, (among, _) in enumerate(network.limits):
        room[nth] -= sum((min(a, b), max(a, b)) in among for a, b, _ in network.pinned)
        for pair in among:
            limits_of[pair].append(nth)
    wanted, left_out = [], []
    for a, b in pairs:
        limits = limits_of.get((a, b), ())
        if a != b and free[a] > 0 and free[b] > 0 and all(room[nth] > 0 for nth in limits):
            wanted.append((a, b))
            free[a], free[b] = free[a] - 1, free[b] - 1
            for nth in limits:
                room[nth] -= 1
        else:
            left_out.append((a, b))
    return wanted, left_out


def _by_orientation(
    network: Network, ports: np.ndarray, pairs: Sequence[Pair]
) -> list[Circuit] | None:
    """Directs the circuits so that each rack sends as many as it receives, to within one.

    Each rack then becomes a sender and a receiver with half of its ports, which is bipartite.
    None if the ports cannot be halved in that way.
    """
    racks, degree = network.racks, np.bincount(np.ravel(pairs), minlength=network.racks)
    halves = [
        int((sides[0] // 2 if optics.b_ports is None else sides.min(axis=0))[degree > 0].min())
        for optics, sides in zip(network.optics, ports, strict=True)
    ]
    if degree.max() > 2 * sum(halves):
        return None
    neighbours: list[list[int]] = [[] for _ in range(racks)]
    for a, b in pairs:
        neighbours[a].append(b)
        neighbours[b].append(a)
    directed = []
    for closed in (False, True):  # first the trails between racks of odd degree, then the cycles
        for first in range(racks):
            here = first
            if closed or len(neighbours[first]) % 2:
                while neighbours[here]:
                    onward = neighbours[here].pop()
                    neighbours[onward].remove(here)
                    directed.append((here, racks + onward))
                    here = onward
    senders = np.repeat([1, 0], racks)
    optics = tuple(
        Optics(each.gbps, half * senders, half * senders[::-1])
        for each, half in zip(network.optics, halves, strict=True)
    )
    doubled = replace(network, racks=2 * racks, optics=optics, pinned=())
    assignment = _Assignment(doubled, _free_ports(doubled), ())
    assignment.insert_all(directed)
    return [network.circuit(a, b - racks, ocs) for a, b, ocs in assignment.circuits()]


class _Assignment:
    """Circuits placed in banks. Sets of banks are bit masks, with faster switches in lower bits."""

    def __init__(self, network: Network, ports: np.ndarray, lit: Iterable[Circuit]) -> None:
        optics, racks = network.optics, range(network.racks)
        self._network, self._rng = network, random.Random(0)
        self._steps_left = min(STEPS_A_PORT * int(ports.sum()), SEARCH_STEPS)
        self._switches = sorted(range(len(optics)), key=lambda ocs: -optics[ocs].gbps)
        self._far = [
            (2 * nth + side) ^ (optics[ocs].b_ports is not None)
            for nth, ocs in enumerate(self._switches)
            for side in (0, 1)
        ]
        self._side_a = sum(1 << bank for bank, far in enumerate(self._far) if far > bank)
        by_rack = ports[self._switches].reshape(-1, network.racks).T
        self._room: list[list[int]] = by_rack.tolist()
        self._all = [sum(1 << bank for bank in np.flatnonzero(r > 0).tolist()) for r in by_rack]
        self._free = self._all.copy()
        self._partners: list[dict[int, list[int]]] = [defaultdict(list) for _ in racks]  # by bank
        self._banks: list[dict[int, list[int]]] = [defaultdict(list) for _ in racks]  # by partner
        self._lit: dict[Pair, list[int]] = defaultdict(list)  # banks at the first of the two racks
        first_bank = {ocs: 2 * nth for nth, ocs in enumerate(self._switches)}
        for a, b, ocs in lit:
            self._lit[a, b].append(first_bank[ocs])
            self._lit[b, a].append(self._far[first_bank[ocs]])
        self._surplus: list[dict[int, int]] = [{} for _ in racks]  # circuits to spare, by partner
        self._kept: Counter[Pair] = Counter()
        self._made = 0  # circuits placed where none is lit
        self._log: list[tuple[int, int, int, int, bool]] = []

    def keep_lit(self, pairs: Sequence[Pair]) -> None:
        for (a, b), wanted in Counter(pairs).items():
            for bank in self._lit.get((a, b), ()):
                if self._room[a][bank] > 0 and self._room[b][self._far[bank]] > 0:
                    self._change(a, b, bank, 1, surplus=self._kept[a, b] >= wanted)
                    self._kept[a, b] += 1

    def insert_all(self, pairs: Sequence[Pair]) -> list[Pair]:
        """Returns those that do not fit."""
        new = []
        for pair in pairs:
            if self._kept.get(pair):
                self._kept[pair] -= 1
            else:
                new.append(pair)
        tries = min(CHAIN_TRIES // max(len(new), 1) + 2, MOST_TRIES) if self._lit else 1
        return [pair for pair in new if not self.insert(*pair, tries)]

    def insert(self, a: int, b: int, tries: int) -> bool:
        self._log.clear()
        if not self._all[a] & self._opposite(self._all[b]):
            return False
        made, best, most_made = self._made, None, len(self._far) * len(self._all)
        for nth in range(tries):
            if self._chain([(b, a) if nth % 2 else (a, b)], most_made + made, may_force=False):
                if tries == 1 or self._made <= made + 1:
                    return True
                best, most_made = self._log.copy(), self._made - made - 1
            self._undo()
        for change in best or ():
            self._change(*change)
        if best or self._chain([(a, b)], np.inf, may_force=True):
            return True
        self._undo()
        return False

    def restore_lit(self) -> None:
        """Puts moved circuits back where they are lit, whenever no more are then moved."""
        tries = CHAIN_TRIES
        for _ in range(MOST_TRIES):
            for (a, b), lit in self._lit.items():
                placed = self._banks[a][b]
                if a > b or not tries or all(placed.count(n) <= lit.count(n) for n in placed):
                    continue
                here, there = Counter(placed) - Counter(lit), Counter(lit) - Counter(placed)
                if there and self._all[a] >> (bank := self._rng.choice(list(there))) & 1:
                    tries, made = tries - 1, self._made
                    self._log.clear()
                    self._change(a, b, self._rng.choice(list(here)), -1)
                    usable = self._all[b] >> self._far[bank] & 1
                    done = usable and self._chain(self._force(a, b, bank), made + 1, False)
                    if not done or self._made > made:
                        self._undo()

    def circuits(self) -> list[Circuit]:
        found = []
        for a, partners in enumerate(self._banks):
            for b, banks in partners.items():
                if a < b:
                    lit = self._lit.get((a, b), ())
                    by_use = sorted(banks, key=lit.__contains__)
                    for bank in by_use[self._surplus[a].get(b, 0) :]:
                        ends = (b, a) if bank % 2 else (a, b)
                        found.append(self._network.circuit(*ends, self._switches[bank // 2]))
        return found

    def _chain(self, waiting: list[Pair], most_made: float, may_force: bool) -> bool:
        """Places the waiting circuits. It fails once more than `most_made` are not lit."""
        placed: Counter[_Placed] = Counter()  # by this chain, which never evicts them again
        hole, next_hole = 0, 0  # the banks that the chain alternates between, once it has them
        while waiting and self._made <= most_made:
            a, b = waiting.pop()
            if self._place(a, b):
                hole = next_hole = 0
                continue
            options = (hole or self._open(a)) & self._opposite(self._all[b])
            bank = self._any(options) if options else 0
            far, partners = self._far[bank], self._partners[b][self._far[bank]] if options else []
            victims = [c for c in partners if placed[b, c, far] < partners.count(c) and c != a]
            if victims:
                ends = self._opposite(self._open(b))
                c = self._rng.choice([c for c in victims if self._open(c) & ends] or victims)
                self._change(b, c, far, -1)
                self._force(a, b, bank)
                placed.update(((a, b, bank), (b, a, far)))
                waiting.append((b, c))
                hole, next_hole = next_hole & self._free[b], 1 << bank
            elif may_force and self._steps_left > 0:
                waiting += self._force(a, b, self._any(self._all[a] & self._opposite(self._all[b])))
                self._rng.shuffle(waiting)
                placed.clear()
                hole = next_hole = 0
            else:
                return False
            self._steps_left -= may_force
        return not waiting and self._made <= most_made

    def _place(self, a: int, b: int) -> bool:
        """Where no wanted circuit has to move: if possible where it is lit, or on free ports."""
        if self._surplus[a].get(b):
            bank = self._banks[a][b][0]
            self._change(a, b, bank, -1, surplus=True)
            self._change(a, b, bank, 1)
            return True
        options = self._open(a) & self._opposite(self._open(b))
        if not options:
            return False
        lit, placed = self._lit.get((a, b), ()), self._banks[a][b]
        as_lit = sum(1 << bank for bank in set(lit) if placed.count(bank) < lit.count(bank))
        options = options & as_lit or options
        self._force(a, b, (options & -options).bit_length() - 1)
        return True

    def _force(self, a: int, b: int, bank: int) -> list[Pair]:
        """Places the circuit in this bank. Returns the wanted circuits that it evicts."""
        evicted = []
        for rack, side in ((a, bank), (b, self._far[bank])):
            if self._room[rack][side] <= 0:
                partners = self._partners[rack][side]
                spare = [other for other in partners if self._surplus[rack].get(other)]
                other = self._rng.choice(spare or partners)
                self._change(rack, other, side, -1, surplus=bool(spare))
                evicted += [] if spare else [(rack, other)]
        self._change(a, b, bank, 1)
        return evicted

    def _open(self, rack: int) -> int:
        """The banks in which the rack has a free port, or a circuit to spare."""
        banks = self._free[rack]
        for other in self._surplus[rack]:
            for bank in self._banks[rack][other]:
                banks |= 1 << bank
        return banks

    def _opposite(self, banks: int) -> int:
        a, b = banks & self._side_a, banks & self._side_a << 1
        return banks ^ a ^ b | a << 1 | b >> 1

    def _any(self, banks: int) -> int:
        for _ in range(self._rng.randrange(banks.bit_count())):
            banks &= banks - 1
        return (banks & -banks).bit_length() - 1

    def _change(self, a: int, b: int, bank: int, count: int, surplus: bool = False) -> None:
        """Adds (1) or removes (-1) one circuit."""
        self._log.append((a, b, bank, count, surplus))
        others = self._banks[a][b].count(bank) - (count < 0)
        self._made += count * (others >= self._lit.get((a, b), ()).count(bank))
        for rack, other, side in ((a, b, bank), (b, a, self._far[bank])):
            edit = list.append if count > 0 else list.remove
            edit(self._partners[rack][side], other)
            edit(self._banks[rack][other], side)
            self._room[rack][side] -= count
            if self._room[rack][side] == (count < 0):
                self._free[rack] ^= 1 << side
            if surplus and (spare := self._surplus[rack].pop(other, 0) + count):
                self._surplus[rack][other] = spare

    def _undo(self) -> None:
        for a, b, bank, count, surplus in self._log[::-1]:
            self._change(a, b, bank, -count, surplus)
        self._log.clear()
