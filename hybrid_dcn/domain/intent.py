"""What the operator has asked for, and the network that this leaves the planner."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from typing import TypeVar

import numpy as np

from hybrid_dcn.base.errors import InputError
from hybrid_dcn.base.text import some
from hybrid_dcn.domain.assignment import assign
from hybrid_dcn.domain.network import Circuit, CircuitLimit, Network
from hybrid_dcn.domain.wiring import RackPair
from topologies import Fabric, Port
from topologies.base import Strict
from topologies.fabric import Mode

# Every bucket is sent to a switch, so large fabrics get fewer a group.
FABRIC_BUCKETS = 1 << 21
FEWEST_SLOTS = 32

_VERBS = {
    "pinned": ("pin", "unpin"),
    "forbidden": ("forbid", "allow"),
    "drained": ("drain", "undrain"),
}
_Item = TypeVar("_Item", str, RackPair)


class Intent(Strict):
    mode: Mode | None = None  # None: the fabric file's
    frozen: bool = False
    pinned: tuple[RackPair, ...] = ()
    forbidden: tuple[RackPair, ...] = ()
    drained: tuple[str, ...] = ()  # switches, and ports; a link is named by either end

    def drained_ports(self, fabric: Fabric) -> frozenset[Port]:
        drained = set(self.drained)
        if not drained:
            return frozenset()
        named = {port for port in fabric.port_gbps if {port.switch, str(port)} & drained}
        links = ((link.a, link.b) for link in fabric.links if {link.a, link.b} & named)
        return frozenset(named.union(*links))

    def check(self, fabric: Fabric, changed: Collection[str]) -> None:
        """Only what is being `changed`: an old pin must not stand in the way of a freeze."""
        for key in {"pinned", "forbidden"}.intersection(changed):
            for a, b in getattr(self, key):
                if a == b or a not in fabric.racks or b not in fabric.racks:
                    raise InputError(f"{key}: {a!r} and {b!r} are not two different racks")
        if "drained" in changed:
            for name in set(self.drained) - set(fabric.nodes) - set(map(str, fabric.port_gbps)):
                raise InputError(f"drained: {name!r} is not a switch, or a port that links one")

    def edited(self, fabric: Fabric, fields: Mapping[str, object]) -> Intent:
        """With these fields replaced. Raises InputError for what the fabric cannot give."""
        intent = Intent.model_validate(self.model_dump() | dict(fields))
        pins, ports = len(intent.pinned), len(fabric.circuit_ports)
        if "pinned" in fields and pins > ports:  # fitting each is slow, so these stop here
            raise InputError(f"pinned: {pins} circuits cannot be pinned on {ports} optical ports")
        intent.check(fabric, fields)
        if added := unordered(intent.pinned) - unordered(self.pinned):
            # The old pins go first. They keep their ports even while a drain darkens them.
            old = list((unordered(intent.pinned) - added).elements())
            for out in {frozenset[Port](), intent.drained_ports(fabric)}:
                network = pin(fabric, network_for(fabric, intent, out), old, ())[0]
                for a, b in pin(fabric, network, added.elements(), ())[1]:
                    cause = "it is forbidden, or no two optical ports that could join them are left"
                    raise InputError(f"pinned: {a} - {b} cannot be pinned: {cause}")
        return intent

    def describe(self, before: Intent) -> str:
        """The commands that lead from `before` to this, such as "drain s0; freeze"."""
        said = [f"mode {self.mode or 'as in the fabric file'}"] * (self.mode != before.mode)
        said += ["freeze" if self.frozen else "unfreeze"] * (self.frozen != before.frozen)
        for key, verbs in _VERBS.items():
            new, old = unordered(getattr(self, key)), unordered(getattr(before, key))
            steps = zip(verbs, (new - old, old - new), strict=True)
            said += [f"{verb} {some(list(items.elements()))}" for verb, items in steps if items]
        return "; ".join(said)


def unordered(items: Iterable[_Item]) -> Counter[_Item]:
    """Counts names, or circuits. A circuit is the same whichever rack is named first."""
    return Counter(item if isinstance(item, str) else (min(item), max(item)) for item in items)


def live_slots(fabric: Fabric) -> np.ndarray:
    """How many buckets each switch's select groups have."""
    affordable = max(FABRIC_BUCKETS // (len(fabric.nodes) * len(fabric.racks)), FEWEST_SLOTS)
    most = 1 << affordable.bit_length() - 1
    return np.array([min(switch.slots, most) for switch in fabric.nodes.values()])


def rack_indices(fabric: Fabric, pairs: Iterable[RackPair]) -> list[tuple[int, int]]:
    """Each pair with its lower rack first. Racks that have left the fabric are passed over."""
    known = [(a, b) for a, b in pairs if a in fabric.racks and b in fabric.racks]
    ends = [(fabric.index[a], fabric.index[b]) for a, b in known]
    return [(min(pair), max(pair)) for pair in ends]


def network_for(fabric: Fabric, intent: Intent, unusable: Collection[Port]) -> Network:
    network = Network.of(fabric, unusable)
    forbidden = frozenset(rack_indices(fabric, intent.forbidden))
    limits = (*network.limits, CircuitLimit(forbidden, 0)) if forbidden else network.limits
    return replace(network, slots=live_slots(fabric), limits=limits)


def pin(
    fabric: Fabric, network: Network, pairs: Iterable[RackPair], lit: Collection[Circuit]
) -> tuple[Network, list[RackPair]]:
    """The network with these pairs pinned too, and the pairs that found no room."""
    circuits, left_out = assign(network, rack_indices(fabric, pairs), lit)
    names = network.names
    pinned = replace(network, pinned=(*network.pinned, *circuits))
    return pinned, [(names[a], names[b]) for a, b in left_out]


def hold(network: Network, circuits: Iterable[Circuit], switches: Collection[int]) -> Network:
    """The network in which these optical switches have their part of `circuits`, and no other."""
    held = tuple(circuit for circuit in circuits if circuit.ocs in switches)
    optics = list(network.optics)
    for ocs in switches:
        ends = np.array([(a, b) for a, b, on in held if on == ocs], int).reshape(-1, 2)
        a, b = (np.bincount(side, minlength=network.racks) for side in ends.T)
        sided = optics[ocs].b_ports is not None
        optics[ocs] = replace(
            optics[ocs], ports=a if sided else a + b, b_ports=b if sided else None
        )
    return replace(network, optics=tuple(optics), pinned=held)
