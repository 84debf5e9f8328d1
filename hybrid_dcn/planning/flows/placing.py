"""Places the large flows over given circuits, and scores circuits by how well that goes."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache

import numpy as np

from hybrid_dcn.domain.demand import ANY_BUCKET, FlowState, LargeFlows
from hybrid_dcn.domain.network import Circuit, Network
from hybrid_dcn.domain.placement import MOST_HOPS, NO_HOP, PARALLEL, Placement, find, repeats
from hybrid_dcn.planning.flows.kernels import Links, place, use_idle_paths
from hybrid_dcn.planning.score import optical_gbps

# One fixed path between any two racks is kept nearly free, so that small requests do not queue
# behind large flows. They count on this share of its rate, and so seldom take it.
RESERVED_SHARE = 0.4
MOST_RESERVED = 0.15  # of a rack's ports' rate; a link that is more than this is too dear to keep
LEAST_ROOM = 0.1  # of a link, however much other traffic it has
IDLE_PATH_SHARE = 1 / 4  # lower fills more links, but slows the flow that has to use them
TURN_S = 2.0  # the flow on a slow path gives way once it is this much of its sending behind
PASSES = 4
SHUFFLE_WORK = 12_000  # links searched in all; beyond small fabrics, ties hardly matter
MOST_SHUFFLES = 200
SLOWNESS_POWER = 2  # 1 scores the mean flow, and a high one only the slowest


class Placer:
    def __init__(self, network: Network, state: FlowState) -> None:
        self.network, self.flows, self._other_load = network, state.large, state.other_load
        tail, head = np.nonzero(state.fixed_links * (network.fixed > 0))
        count = state.fixed_links[tail, head]
        self._gbps = (network.fixed[tail, head] / count).repeat(count)
        self._tail, self._head = tail.repeat(count), head.repeat(count)
        self._reserved = _reserved_arcs(network)[self._tail, self._head]
        self._usable_gbps = self._gbps * np.where(self._reserved, RESERVED_SHARE, 1)
        self._usable_gbps *= self._room(self._tail, self._head)
        self._optical_gbps = np.array([optics.gbps for optics in network.optics])
        self.slowness = cache(self._slowness)

    def _slowness(self, circuits: Sequence[Circuit]) -> tuple[float, np.ndarray]:
        """A mean of the flows' times that leans to the slowest, and each flow's own time."""
        flows = self.flows
        paths = np.full((len(flows.src), MOST_HOPS), NO_HOP)
        seconds = place(self._links(circuits), flows.src, flows.dst, flows.weight, paths, 2, 0)
        mean = flows.weight @ seconds**SLOWNESS_POWER / flows.weight.sum()
        return float(mean ** (1 / SLOWNESS_POWER)), seconds

    def placement(self, circuits: Sequence[Circuit], current: Placement) -> Placement:
        """Flows stay on their `current` paths unless others are clearly better."""
        flows = LargeFlows(*(column[self.flows.expected] for column in self.flows))
        links, fixed = self._links(circuits), len(self._tail)
        rates = np.r_[self._gbps, links.gbps[fixed:]]
        hops = _hops_of(links, rates)
        links.gbps[fixed:] *= self._room(links.tail[fixed:], links.head[fixed:])
        before = self._links_of(flows.src, current.hops_of(flows), links, hops)
        paths, shuffles = before.copy(), min(SHUFFLE_WORK // max(len(hops), 1), MOST_SHUFFLES)
        place(links, flows.src, flows.dst, flows.weight, paths, PASSES, shuffles)
        lasting = np.flatnonzero(flows.lasting & (flows.bucket != ANY_BUCKET))
        stays = (paths != before).any(axis=1) & (before[:, 0] != NO_HOP)
        ahead = flows.sent_bytes + stays * TURN_S * flows.bytes_per_s[lasting].sum() / max(
            len(lasting), 1
        )
        spare = np.r_[~self._reserved, np.ones(len(rates) - fixed, bool)]
        by_turn = lasting[np.argsort(-ahead[lasting], kind="stable")]
        use_idle_paths(links, flows.src, flows.dst, paths, by_turn, spare, IDLE_PATH_SHARE)
        speed = np.where(paths == NO_HOP, np.inf, np.r_[rates, 0][paths]).min(axis=1)
        rows = np.lexsort(((paths != NO_HOP).sum(axis=1), -speed, flows.dst, flows.src))
        rows = rows[paths[rows, 0] != NO_HOP]
        taken = np.r_[hops, NO_HOP][paths[rows]]
        return Placement(flows.src[rows], flows.dst[rows], flows.bucket[rows], taken)

    def _room(self, tail: np.ndarray, head: np.ndarray) -> np.ndarray:
        return np.maximum(1 - self._other_load[tail, head], LEAST_ROOM)

    def _links(self, circuits: Sequence[Circuit]) -> Links:
        a, b, ocs = np.array(circuits, np.int64).reshape(-1, 3).T
        gbps = self._optical_gbps[ocs]
        tail, head = np.concatenate((self._tail, a, b)), np.concatenate((self._head, b, a))
        return Links(
            tail, head, np.concatenate((self._usable_gbps, gbps, gbps)), self.network.managed
        )

    def _links_of(
        self, src: np.ndarray, taken: np.ndarray, links: Links, hops: np.ndarray
    ) -> np.ndarray:
        """The links of these paths; none for a path that has lost one."""
        span, tails = len(self.network.names) * PARALLEL, np.c_[src, taken[:, :-1] // PARALLEL]
        found = find(links.tail * span + hops, tails * span + taken)
        whole = ((found >= 0) | (taken == NO_HOP)).all(axis=1)
        return np.where(whole[:, None] & (taken != NO_HOP), found, NO_HOP)


def _hops_of(links: Links, rates: np.ndarray) -> np.ndarray:
    order, nth = np.argsort(-rates, kind="stable"), np.empty(len(rates), np.int64)
    nth[order] = repeats((links.tail << 16 | links.head)[order])
    return links.head * PARALLEL + nth


def _reserved_arcs(network: Network) -> np.ndarray:
    """[nodes, nodes]: a breadth-first tree of the fixed links from the last core or spine."""
    fixed, nodes = network.fixed > 0, len(network.names)
    tree, reached = np.zeros_like(fixed), np.arange(nodes) == nodes - 1
    while (new := fixed[reached].any(axis=0) & ~reached).any():
        children = np.flatnonzero(new)
        tree[children, (fixed[children] & reached).argmax(axis=1)] = True
        reached |= new
    while (idle := np.asarray(tree.any(axis=1) & ~tree.any(axis=0)))[network.racks :].any():
        tree[network.racks :][idle[network.racks :]] = False  # switches that lead to no rack
    uplinks, dear = network.fixed[: network.racks], np.zeros_like(fixed)
    ports_gbps = uplinks.sum(axis=1) + optical_gbps(network)
    dear[: network.racks] = uplinks > MOST_RESERVED * ports_gbps[:, None]
    return (tree | tree.T) & ~(dear & tree).any()
