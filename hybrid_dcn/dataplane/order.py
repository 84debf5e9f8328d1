"""The order in which to go from one set of routes to another so that no packet loops."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from hybrid_dcn.base.green_threads import yield_to_sockets
from hybrid_dcn.dataplane.trunks import NOWHERE, Trunks


class Round(NamedTuple):
    """Groups that may change together, once every earlier round's barriers have come back."""

    rows: np.ndarray  # [nodes, racks] bool
    wait_first: bool  # a link reverses: packets still on it would be sent back, and so dropped


def safe_rounds(
    trunks: Trunks, peers: np.ndarray, old: np.ndarray, new: np.ndarray, stuck: np.ndarray
) -> list[Round]:
    """The first round only narrows or reweights groups, and is safe whatever the others hold.

    A loop needs a trunk that only the new routes use. Such a trunk opens only when no switch
    downstream of it, by the new routes, still has a trunk that only the old ones use. Nothing is
    known of a `stuck` switch, so a group that would open a way through one is in no round.
    """
    was, now = old > 0, new > 0
    opens = now & ~was & trunks.managed[trunks.node, None]
    closes = trunks.reduce(np.logical_or, was & ~now) & trunks.managed[:, None]
    never = trunks.nodes + 1
    unknown = never * (stuck[:, None] & ~np.eye(trunks.nodes, trunks.racks, dtype=bool))
    clear = unknown  # the turn after which all is new from this switch onward
    while True:
        yield_to_sockets()
        ahead = clear[peers]
        turn = trunks.reduce(np.maximum, np.where(opens, ahead + 1, 0)).clip(max=never)
        later = np.maximum(turn * closes, trunks.reduce(np.maximum, ahead * now))
        if (later <= clear).all():
            break
        clear = np.maximum(clear, later)
    reverses = trunks.reduce(np.logical_or, opens & came_from(trunks, peers, was))
    rounds = (turn == nth for nth in range(turn[turn < never].max() + 1))
    return [Round(rows, bool((rows & reverses).any())) for rows in rounds]


def came_from(trunks: Trunks, peers: np.ndarray, used: np.ndarray) -> np.ndarray:
    """[trunks, racks]: whether the switch at the far end sends that rack's packets this way."""
    lit = np.flatnonzero(peers != NOWHERE)
    ends = trunks.node[lit], peers[lit]
    arcs, arc = np.unique(ends[0] * trunks.nodes + ends[1], return_inverse=True)
    arc_used = np.zeros((len(arcs), trunks.racks), bool)
    np.logical_or.at(arc_used, arc, used[lit])
    came = np.zeros_like(used)
    came[lit] = arc_used[np.searchsorted(arcs, ends[1] * trunks.nodes + ends[0])]
    return came
