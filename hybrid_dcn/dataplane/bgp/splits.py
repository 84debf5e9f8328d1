"""From a plan's weights to the next hops that a router can take for one prefix."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from hybrid_dcn.dataplane.bgp.messages import NextHop

Route = tuple[NextHop, ...]  # empty: the router keeps to its own paths
OWN_PATHS = 0xFFFFFFFF  # their path id. A circuit's is the number of its port.
FRR_TOTAL = 100  # FRR 8 scales a route's link bandwidths to whole weights that total this


class Abilities(NamedTuple):
    most_next_hops: int  # 1 without add-path
    weights: bool  # it obeys link bandwidth
    recursive_weights: bool  # also on a next hop that it resolves through another route


class OwnPaths(NamedTuple):
    """The router's own paths to a rack. A route names them all at once, by that rack's loopback.

    To name one spine would be unsafe: the route would stay when that spine lost the rack.
    """

    weight: int  # of them together
    links: int  # how many there are
    loopback: bytes | None


def fit(circuits: Sequence[NextHop], own: OwnPaths, able: Abilities) -> Route:
    """The route that comes nearest to these weights."""
    if not own.weight and len(circuits) == 1:
        return (circuits[0]._replace(weight=0),)
    circuits = sorted(circuits, key=lambda hop: -hop.weight)[: able.most_next_hops]
    if not own.weight or not own.loopback or len(circuits) + own.links > able.most_next_hops:
        if own.weight >= sum(hop.weight for hop in circuits):
            return ()
        return _split(circuits, able)
    each = own.weight / own.links
    if not able.weights:
        hops = _split([*circuits, NextHop(OWN_PATHS, own.loopback, max(round(each), 1))], able)
    elif able.recursive_weights:
        hops = (*circuits, NextHop(OWN_PATHS, own.loopback, max(round(each), 1)))
    else:
        hops = _beside_unweighted(circuits, each, own.loopback)
    return hops if any(hop.path_id != OWN_PATHS for hop in hops) else ()


def _split(hops: Sequence[NextHop], able: Abilities) -> Route:
    """A router that ignores weights splits evenly, so a light next hop would get far too much."""
    if able.weights and len(hops) > 1:
        return tuple(hops)
    least = max(hop.weight for hop in hops) / 2
    return tuple(hop._replace(weight=0) for hop in hops if hop.weight >= least)


def _beside_unweighted(circuits: Sequence[NextHop], each: float, loopback: bytes) -> Route:
    """FRR 8 gives each of the own paths weight 1, whatever we ask.

    So each circuit gets its ratio to one of them, and the own paths' bandwidth fills the total.
    """
    unit = max(each, sum(hop.weight for hop in circuits) / (FRR_TOTAL - 1 - len(circuits) / 2))
    scaled = (NextHop(path_id, address, round(n / unit)) for path_id, address, n in circuits)
    hops = [hop for hop in scaled if hop.weight]
    return (*hops, NextHop(OWN_PATHS, loopback, FRR_TOTAL - sum(hop.weight for hop in hops)))
