"""Finds the large flows, and sends each along the path that the plan gives it.

Theory of operation. A busy rack pair gets a *path table* at its source: a select group of
`BUCKETS` buckets, put in front of the plan for entering traffic alone. A flow's hash picks its
bucket, so the buckets' counters show the pair's flows, and retargeting a bucket moves one. No
packet reaches the controller, and a table is the same size however many flows there are.

A bucket that is not placed follows the plan. A placed one gives the packet its rack's fixed-only
label, and a *tag* as source MAC that names the rest of its path. The next switch has a rule for
that tag, which swaps it for the tag of what then remains. A packet whose tag matches no rule, or
whose next link is dark, takes the fixed links. Every match shortens the path that is left and the
fixed routes have no loop, so no mixture of old and new entries can make one.

A plan's `entry` splits are tables too, whose buckets give just the first hop.

Tag rules and tables are written before what leads to them, and deleted a while after.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
from functools import lru_cache
from hashlib import blake2b
from itertools import chain

import numpy as np

from hybrid_dcn.base.clock import Clock
from hybrid_dcn.base.green_threads import yield_to_sockets
from hybrid_dcn.base.tasks import Task, Until
from hybrid_dcn.dataplane.openflow.labels import TAG_GROUPS, Label
from hybrid_dcn.dataplane.openflow.messages import (
    IN_PORT,
    Action,
    Bucket,
    FailoverGroup,
    PathGroup,
    Rule,
)
from hybrid_dcn.dataplane.openflow.path_entries import entry_routes, entry_tables, sent_back
from hybrid_dcn.dataplane.openflow.rules import ROUTE, Entry
from hybrid_dcn.dataplane.openflow.switch_tables import SwitchTables
from hybrid_dcn.dataplane.paths import PathFinder
from hybrid_dcn.dataplane.routes import planned_routes
from hybrid_dcn.dataplane.trunks import Trunks
from hybrid_dcn.domain.demand import BUCKETS
from hybrid_dcn.domain.placement import PARALLEL, Hops
from hybrid_dcn.domain.plan import Plan
from hybrid_dcn.domain.requests import Install
from topologies import Fabric

TAGGED = ROUTE + 5
MOST_ENTRIES = 256  # path tables and tag rules on one switch, until it refuses some
TAG_KEPT_S = 1.0  # after its last use, for the packets that are still in queues
# Open vSwitch caches a select group's choices apart from what leads to the group, for 10 s. Once
# the group is deleted they all say "drop", and packets meet them if the group is then added again.
TABLE_KEPT_S = 12.0

Pair = tuple[int, int]
Tag = tuple[int, int, Hops]  # the switch that reads it, the destination rack, and the hops left
Write = Callable[[list[SwitchTables], Callable[[SwitchTables], None]], Task[None]]


class PathTables:
    def __init__(
        self, fabric: Fabric, clock: Clock, trunks: Trunks, labels: Mapping[str, Label]
    ) -> None:
        self._clock, self._trunks = clock, trunks
        self._labels = [labels[rack] for rack in fabric.racks]
        self._room = [MOST_ENTRIES] * trunks.nodes
        self._switches: dict[int, SwitchTables] = {}  # as last written to
        self._tags: defaultdict[int, dict[Tag, float]] = defaultdict(dict)  # when last wanted
        self._tag_groups: defaultdict[int, dict[Tag, int]] = defaultdict(dict)
        self._released: dict[Pair, float] = {}  # tables that nothing leads to, and since when
        self.counted: tuple[Pair, ...] = ()  # the pairs whose flows are to be found
        self.tables: dict[Pair, list[tuple[int, ...]]] = {}  # each bucket's trunks; () if unplaced
        self.placeable = self.deferred = False
        self._entry, self._drain_s = np.zeros(trunks.shape, np.int16), fabric.control.drain_s

    @property
    def has_stale_entries(self) -> bool:
        oldest = self._clock.now - TAG_KEPT_S
        tags = (at + TAG_KEPT_S for tags in self._tags.values() for at in tags.values())
        tables = (at + TABLE_KEPT_S for at in self._released.values())
        return any(end < oldest for end in chain(tags, tables))

    def shrink(self, node: int) -> None:
        """The switch refused an entry, and ours may be what filled it."""
        held = len(self._tags[node]) + sum(
            src == node for src, _ in (*self.tables, *self._released)
        )
        if held:
            self._room[node] = held // 2

    def update(
        self,
        switches: list[SwitchTables],
        wanted: Install | None,
        peers: np.ndarray,
        held_routes: Callable[[], np.ndarray],
        write: Write,
    ) -> Task[None]:
        """Called before the planned routes change, and again after if `deferred` is then set."""
        self.placeable = bool(switches) and all(switch.path_room > 0 for switch in switches)
        for switch in switches:
            if self._switches.get(switch.node) is not switch:  # it was swept when it connected
                self._tags[switch.node], self._tag_groups[switch.node] = {}, {}
        self._switches = {switch.node: switch for switch in switches}
        plan = wanted.plan if wanted else None
        placed = plan.placement.tables() if plan and plan.placement and self.placeable else {}
        counted = dict.fromkeys(self.counted if self.placeable else (), _UNPLACED)
        splits = self._entry.any() or (plan and plan.entry is not None)
        held = self.tables or self._released or any(self._tags.values())
        if not (placed or counted or splits or held):
            return
        finder, before, reverses = PathFinder(self._trunks, peers), self.tables, False
        if splits and wanted:
            reverses = self._choose_entries(plan, peers, held_routes())
            placed = entry_tables(self._trunks, finder, self._entry, wanted.demand) | placed
        tables, tags, room = self._fit(placed | counted | placed, finder)
        by_source = defaultdict(list)
        for pair in sorted({*before, *tables, *self._release(tables, room)}):
            by_source[pair[0]].append(pair)

        def write_tables(switch: SwitchTables) -> None:
            for pair in by_source[switch.node]:
                yield_to_sockets()
                self._write_table(switch, pair[1], tables.get(pair), finder)

        yield from write(switches, lambda s: self._write_tags(s, tags[s.node], finder, peers))
        yield from write(switches, write_tables)
        self.tables = {}
        for (src, dst), table in tables.items():
            found = {hops: finder.trunks(src, hops) for hops in set(table)}
            self.tables[src, dst] = [found[hops] for hops in table]
        if reverses:
            yield Until(deadline=self._clock.now + self._drain_s)

    def _release(self, used: Collection[Pair], room: list[int]) -> set[Pair]:
        """Keeps the newest unused tables in the `room` that is left. Returns those to delete."""
        now = self._clock.now
        unused = self._released | dict.fromkeys(self.tables, now)
        self._released = {}
        for pair, at in sorted(unused.items(), key=lambda item: -item[1]):
            if pair not in used and now - at <= (TABLE_KEPT_S if room[pair[0]] > 0 else TAG_KEPT_S):
                self._released[pair] = at
                room[pair[0]] -= 1
        return unused.keys() - self._released.keys()

    def _choose_entries(self, plan: Plan | None, peers: np.ndarray, held: np.ndarray) -> bool:
        """An entry hop must lead to a switch that sends nothing back, by its old routes or its new.

        True if the new routes reverse a link on which an old entry hop may still have packets.
        """
        trunks = self._trunks
        new = planned_routes(trunks, peers, np.full(trunks.nodes, BUCKETS), plan)
        reverses = sent_back(trunks, peers, self._entry, new).any()
        entry = entry_routes(trunks, peers, plan)
        unsafe = sent_back(trunks, peers, entry, new + held)
        self._entry, self.deferred = entry * ~unsafe[trunks.node], bool(unsafe.any())
        return bool(reverses)

    def _fit(
        self, wanted: dict[Pair, list[Hops]], finder: PathFinder
    ) -> tuple[dict[Pair, list[Hops]], defaultdict[int, dict[Tag, Hops]], list[int]]:
        """The tables that the switches have room for, in order, less the paths that are broken.

        Also each switch's tags, with the hop that leads to it, and the room that is left.
        """
        room = [0] * self._trunks.nodes
        for node, switch in self._switches.items():
            room[node] = min(self._room[node], switch.path_room)
        tables, tags = {}, defaultdict[int, dict[Tag, Hops]](dict)
        for (src, dst), table in wanted.items():
            if room[src] <= 0:
                continue
            room[src] -= 1
            dropped = set()
            for hops in set(table) - {()}:
                path = finder.trunks(src, hops)
                new = [t for t in self._tags_on(dst, hops, path) if t not in tags[t[0]]]
                if not path or any(room[node] <= 0 for node, _, _ in new):
                    dropped.add(hops)
                    continue
                for tag in new:
                    room[tag[0]] -= 1
                    tags[tag[0]][tag] = path[-len(tag[2]) - 1 :]
            tables[src, dst] = [() if hops in dropped else hops for hops in table]
        return tables, tags, room

    def _tags_on(self, dst: int, hops: Hops, path: tuple[int, ...]) -> Iterable[Tag]:
        """An Ethernet switch reads no tag: it hands the packet to the rack that its label names."""
        tags = ((hops[n - 1] // PARALLEL, dst, hops[n:]) for n in range(1, len(path)))
        return (tag for tag in tags if self._trunks.managed[tag[0]])

    def _write_tags(
        self, switch: SwitchTables, wanted: dict[Tag, Hops], finder: PathFinder, peers: np.ndarray
    ) -> None:
        now, held, groups = self._clock.now, self._tags[switch.node], self._tag_groups[switch.node]
        taken = set(groups.values())  # one that is deleted now goes only after the additions
        for tag in [tag for tag in held if tag not in wanted]:
            if held[tag] == np.inf:
                held[tag] = now
            elif held[tag] < now - TAG_KEPT_S:
                switch.installed.put(tag, ())
                del held[tag], groups[tag]
        free = (group for group in TAG_GROUPS if group not in taken)
        for tag, (arrival, *_) in wanted.items():
            held[tag] = np.inf
            group = groups[tag] = groups.get(tag) or next(free)
            own = self._trunks.of(switch.node)
            back = (peers[own] == self._trunks.node[arrival]) & (switch.fixed[:, tag[1]] > 0)
            switch.installed.put(tag, self._tag_entries(tag, group, back, finder))

    def _tag_entries(
        self, tag: Tag, group: int, back: np.ndarray, finder: PathFinder
    ) -> tuple[Entry, ...]:
        """`back` marks the fixed routes that lead to the switch that the packet came from."""
        node, dst, hops = tag
        label = self._labels[dst]
        untag = Action("eth_src", _tag_mac((node, dst, ())))
        otherwise = Action("output", IN_PORT) if back.any() else Action("group", label.fixed_group)
        buckets = (
            self._onward(node, dst, hops, finder),
            Bucket((untag, otherwise), watch_group=label.fixed_group),
        )
        match = ("eth_dst", label.fixed_mac), ("eth_src", _tag_mac(tag))
        return FailoverGroup(group, buckets), Rule(0, TAGGED, match, (Action("group", group),))

    def _write_table(
        self, switch: SwitchTables, dst: int, table: list[Hops] | None, finder: PathFinder
    ) -> None:
        label, installed = self._labels[dst], switch.installed
        planned = installed.groups.get(label.entry_group)
        if not isinstance(planned, FailoverGroup):
            return
        kept = table or (_UNPLACED if (switch.node, dst) in self._released else None)
        if kept:
            relabel, buckets = Action("eth_dst", label.fixed_mac), {}
            for hops in set(kept) - {()}:
                onward = self._onward(switch.node, dst, hops, finder)
                if hops[-1] // PARALLEL == dst:
                    buckets[hops] = onward._replace(actions=(relabel, *onward.actions))
                else:
                    buckets[hops] = self._into_plan(switch.node, hops[0], onward, finder)
            buckets[()] = Bucket((Action("group", label.entry_group),))
            group = PathGroup(label.path_group, tuple([buckets[hops] for hops in kept]))
        installed.put(("paths", dst), (group,) if kept else ())
        into = Bucket((Action("group", label.path_group),), watch_group=label.path_group)
        first = (into,) if table else ()
        installed.put_group(FailoverGroup(label.ingress_group, (*first, *planned.buckets)))

    def _into_plan(self, node: int, hop: int, onward: Bucket, finder: PathFinder) -> Bucket:
        """An entry hop: the packet keeps its planned label, and a circuit stamps it as usual."""
        (trunk,), output = finder.trunks(node, (hop,)), onward.actions[-1:]
        if self._trunks.optical[trunk]:
            output = Action("eth_src", self._labels[hop // PARALLEL].stamp_mac), *output
        return onward._replace(actions=output)

    def _onward(self, node: int, dst: int, hops: Hops, finder: PathFinder) -> Bucket:
        """A tag that no switch reads is the sender's own, since Ethernet switches learn it."""
        port = self._trunks.ports[finder.trunks(node, hops[:1])[0]].number
        following = hops[0] // PARALLEL
        read = following != dst and self._trunks.managed[following]
        tag = (following, dst, hops[1:]) if read else (node, dst, ())
        return Bucket((Action("eth_src", _tag_mac(tag)), Action("output", port)), watch_port=port)


_UNPLACED: list[Hops] = [()] * BUCKETS


@lru_cache(maxsize=1 << 15)
def _tag_mac(tag: Tag) -> str:
    node, dst, hops = tag
    digest = blake2b(np.array([node, dst, *hops], ">i4").tobytes(), digest_size=5).digest()
    return f"1e:{digest.hex(':')}"
