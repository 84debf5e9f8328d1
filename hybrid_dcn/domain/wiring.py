"""Circuits as pairs of ports, which is how switches and optics know them."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable

from hybrid_dcn.domain.network import Circuit
from topologies import Fabric, Port

Wire = tuple[Port, Port]  # sorted
Wiring = frozenset[Wire]
RackPair = tuple[str, str]


def wire(a: Port, b: Port) -> Wire:
    return (a, b) if a < b else (b, a)


def ports_of(wires: Iterable[Wire]) -> frozenset[Port]:
    return frozenset(port for ends in wires for port in ends)


def standing_wires(fabric: Fabric) -> Wiring:
    """The fixed links that are patched through an optical switch."""
    return frozenset(wire(link.a, link.b) for link in fabric.links if link.via)


def circuit_of(fabric: Fabric, ends: Wire) -> Circuit | None:
    """None for a patch that no plan could use, such as one from a rack to itself."""
    names = {fabric.circuit_ports.get(port) for port in ends}
    name = names.pop()
    if names or name is None or ends[0].switch == ends[1].switch:
        return None
    (side_a, a), (side_b, b) = sorted(_end(fabric, port)[1:] for port in ends)
    if side_a and side_a == side_b:
        return None
    return Circuit(a, b, list(fabric.ocs).index(name))


def circuits_of(fabric: Fabric, wires: Iterable[Wire]) -> tuple[Circuit, ...]:
    return tuple(sorted(filter(None, (circuit_of(fabric, ends) for ends in wires))))


def rack_pairs(fabric: Fabric, circuits: Iterable[Circuit]) -> list[RackPair]:
    names = list(fabric.racks)
    return [(names[min(a, b)], names[max(a, b)]) for a, b, _ in circuits]


def rewire(
    fabric: Fabric, lit: Wiring, circuits: Iterable[Circuit], unusable: Collection[Port]
) -> Wiring:
    """Ports for these circuits. One that is already lit keeps the ports that it has."""
    missing, wires = Counter(circuits), set()
    for ends in sorted(lit):
        circuit = circuit_of(fabric, ends)
        if circuit and missing[circuit] > 0:
            missing[circuit] -= 1
            wires.add(ends)
    taken, busy = ports_of(wires), ports_of(lit)
    free = defaultdict(list)
    for port in sorted(fabric.circuit_ports, key=lambda port: (port in busy, port)):
        if port not in taken and port not in unusable:
            free[_end(fabric, port)].append(port)
    names = list(fabric.ocs)
    for a, b, ocs in sorted(missing.elements()):
        sides = ("", "") if (names[ocs], "", a) in free else ("a", "b")
        wires.add(wire(free[names[ocs], sides[0], a].pop(0), free[names[ocs], sides[1], b].pop(0)))
    return frozenset(wires)


def _end(fabric: Fabric, port: Port) -> tuple[str, str, int]:
    ocs = fabric.circuit_ports[port]
    return ocs, fabric.ocs[ocs].ports[port].side or "", fabric.index[port.switch]
