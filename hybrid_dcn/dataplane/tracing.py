"""Follows any data plane's next hops from one rack to another."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import TypeVar

from hybrid_dcn.dataplane.state import Hop, Path
from hybrid_dcn.domain.wiring import Wiring
from topologies import Fabric, Port

_Label = TypeVar("_Label", bound=Hashable)


def far_ends(fabric: Fabric, wires: Wiring) -> dict[Port, Port]:
    """The port at the other end of each fixed link and of each of these circuits."""
    ends = [*((link.a, link.b) for link in fabric.links), *wires]
    return dict(ends) | {b: a for a, b in ends}


def follow(
    src: str,
    dst: str,
    far: Mapping[Port, Port],
    next_hops: Callable[[str, _Label], Iterable[tuple[Port, float, _Label]]],
    label: _Label,
) -> Path:
    """`next_hops(switch, label)` gives each port, its share of the flows, and their next label.

    A label is whatever else a switch forwards on. It is None where the destination alone decides.
    """

    def choices(switch: str, label: _Label) -> list[tuple[Port, float, _Label]]:
        return [] if switch == dst else [hop for hop in next_hops(switch, label) if hop[0] in far]

    longest = 2 * len({port.switch for port in far})
    sent: defaultdict[Port, float] = defaultdict(float)
    held, arrived = {(src, label): 1.0}, 0.0
    for _ in range(longest):
        onward: defaultdict[tuple[str, _Label], float] = defaultdict(float)
        for (switch, held_label), share in held.items():
            arrived += share * (switch == dst)
            for port, part, next_label in choices(switch, held_label):
                sent[port] += share * part
                onward[far[port].switch, next_label] += share * part
        held = onward
    likeliest = [src]
    while len(likeliest) <= longest and (options := choices(likeliest[-1], label)):
        port, _, label = max(options, key=lambda option: option[1])
        likeliest.append(far[port].switch)
    hops = tuple(Hop(port, far[port], share) for port, share in sent.items())
    return Path(tuple(likeliest), hops, round(arrived, 9))
