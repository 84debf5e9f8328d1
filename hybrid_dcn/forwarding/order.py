"""The order in which to go from one set of routes to another so that no packet loops."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from hybrid_dcn.breathing import breathe
from hybrid_dcn.forwarding.lanes import NOWHERE, Lanes


class Round(NamedTuple):
    """Groups that may change together, once every earlier round's barriers have come back."""

    rows: np.ndarray  # [nodes, racks] bool
    wait_first: bool  # a link reverses: packets still on it would be sent back, and so dropped


def safe_rounds(
    lanes: Lanes, peers: np.ndarray, old: np.ndarray, new: np.ndarray, stuck: np.ndarray
) -> list[Round]:
    """The first round only narrows or reweights groups, and is safe whatever the others hold.

    A loop needs a lane that only the new routes use. Such a lane opens only when no switch
    downstream of it, by the new routes, still has a lane that only the old ones use. Nothing is
    known of a `stuck` switch, so a group that would open a way through one is in no round.
    """
    was, now = old > 0, new > 0
    opens = now & ~was & lanes.managed[lanes.node, None]
    closes = lanes.reduce(np.logical_or, was & ~now) & lanes.managed[:, None]
    never = lanes.nodes + 1
    unknown = never * (stuck[:, None] & ~np.eye(lanes.nodes, lanes.racks, dtype=bool))
    clear = unknown  # the turn after which all is new from this switch onward
    while True:
        breathe()
        ahead = clear[peers]
        turn = lanes.reduce(np.maximum, np.where(opens, ahead + 1, 0)).clip(max=never)
        later = np.maximum(turn * closes, lanes.reduce(np.maximum, ahead * now))
        if (later <= clear).all():
            break
        clear = np.maximum(clear, later)
    reverses = lanes.reduce(np.logical_or, opens & _came_from(lanes, peers, was))
    rounds = (turn == nth for nth in range(turn[turn < never].max() + 1))
    return [Round(rows, bool((rows & reverses).any())) for rows in rounds]


def _came_from(lanes: Lanes, peers: np.ndarray, used: np.ndarray) -> np.ndarray:
    """[lanes, racks]: whether the switch at the far end sends that rack's packets this way."""
    lit = np.flatnonzero(peers != NOWHERE)
    ends = lanes.node[lit], peers[lit]
    arcs, arc = np.unique(ends[0] * lanes.nodes + ends[1], return_inverse=True)
    arc_used = np.zeros((len(arcs), lanes.racks), bool)
    np.logical_or.at(arc_used, arc, used[lit])
    came = np.zeros_like(used)
    came[lit] = arc_used[np.searchsorted(arcs, ends[1] * lanes.nodes + ends[0])]
    return came
