"""Keeps every switch's rules true to the plan in force and the links that work.

The forwarder runs beside the control loop, so a failure or a drain is routed round even while the
loop is waiting. It keeps no queue of changes. Any news marks it stale, and it then converges: it
works out what each switch should hold now, and sends the difference from what it does hold.

A switch is *programmed* once its rules have been read back, and *complete* once it has confirmed
all of ours. One that disconnects, falls silent or refuses something drops out, and is read again
when it can be. Unless all its links are dark, it is then *stuck*: alive, with routes that we cannot
change. The others go on without it.

Each convergence writes the fixed routes first, then hosts, steered pairs and placed paths, and the
planned routes last. The invariants hold after every single message:

- The fixed routes have no loop, and a packet that has once taken them stays on them. So removing a
  planned route is always safe.
- Routes change in rounds, from the destination outward, with a barrier between (`order`).
- No planned route leads into a stuck switch. A fixed route does only as a last resort, and a new
  one only if we know what that switch holds.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from operator import methodcaller

import numpy as np

from hybrid_dcn.base.clock import Clock
from hybrid_dcn.base.tasks import YIELD_TURN, Task, Until
from hybrid_dcn.dataplane.crossings import find_crossings
from hybrid_dcn.dataplane.openflow.cabling import Cabling
from hybrid_dcn.dataplane.openflow.host_table import Section
from hybrid_dcn.dataplane.openflow.hosts import Hosts
from hybrid_dcn.dataplane.openflow.labels import make_labels
from hybrid_dcn.dataplane.openflow.links import Links
from hybrid_dcn.dataplane.openflow.messages import Action, PacketOut
from hybrid_dcn.dataplane.openflow.packets import PROBE, Frame
from hybrid_dcn.dataplane.openflow.path_tables import PathTables
from hybrid_dcn.dataplane.openflow.rules import Steer
from hybrid_dcn.dataplane.openflow.slots import Tables, empty_tables, routes_of
from hybrid_dcn.dataplane.openflow.switch_faults import SwitchFaults
from hybrid_dcn.dataplane.openflow.switch_tables import SwitchTables, Unfit, all_stamp, pipeline_for
from hybrid_dcn.dataplane.openflow.switches import Switches
from hybrid_dcn.dataplane.openflow.trial import Trials
from hybrid_dcn.dataplane.openflow.updates import planned_update, rows_using, withdrawal
from hybrid_dcn.dataplane.order import Round, safe_rounds
from hybrid_dcn.dataplane.routes import fixed_routes
from hybrid_dcn.dataplane.state import Crossing
from hybrid_dcn.dataplane.trunks import NOWHERE, Trunks
from hybrid_dcn.domain.host import Address
from hybrid_dcn.domain.intent import Intent, live_slots
from hybrid_dcn.domain.requests import Install
from hybrid_dcn.domain.wiring import Wire, Wiring, ports_of
from topologies import Fabric, Port

# After a restart, a switch that has not yet reconnected may know of a link that is down.
GATHER_S = 10.0
BARRIER_TIMEOUT_S = 60.0  # for a switch that is slow; the fence drops a silent one much sooner
# In drained links: a way that surely works beats one that may, which beats one that loses probes.
STUCK, SILENT = 16, 256
YIELD_EVERY = 1024  # routes


class Forwarder:
    def __init__(self, fabric: Fabric, clock: Clock, switches: Switches) -> None:
        self._fabric, self._clock, self._switches = fabric, clock, switches
        self.cabling = Cabling(fabric, clock, switches, self._is_complete, self.wake)
        self.links = Links(fabric, clock, switches, self.cabling)
        self.hosts = Hosts(
            fabric, clock, switches, self._write_hosts, lambda rack: rack in self.links.gone
        )
        self.trials = Trials(fabric, clock, switches)
        self.trunks, self.labels = Trunks(fabric), make_labels(fabric.racks)
        self.paths = PathTables(fabric, clock, self.trunks, self.labels)
        self.programmed: dict[str, SwitchTables] = {}
        self.faults = SwitchFaults(clock)
        self.unconfirmed: Counter[str] = Counter()  # the changes that each switch is working on
        self.stuck: frozenset[str] = frozenset()
        self.can_program = False
        self.crossings: tuple[Crossing, ...] | None = ()
        self.drained: frozenset[Port] = frozenset()
        self.ready = False  # every switch that is not gone holds what it should
        self.carrying: Wiring | None = None  # the circuits that the installed routes may use
        self.waited_s = 0.0  # in all, for links to empty before they reverse
        self.inherited = False  # the switches held an earlier controller's rules
        self._slots = live_slots(fabric)
        self._planned = empty_tables(self.trunks, self._slots)
        for node in np.flatnonzero(self.trunks.managed).tolist():
            self._forget_plan(node)
        self._wanted: Install | None = None
        self._darkened: set[Port] = set()  # since the plan was installed
        self._stale = self._urgent = self._busy = False
        self.steered: dict[tuple[Address, Address], bool] = {}
        self._steering = False
        self._fixed_for: object = None
        self._installed = False  # the last convergence got to its end
        self._drained_names: tuple[str, ...] = ()
        self._known_fixed: dict[int, np.ndarray] = {}  # by node: the routes that it confirmed
        self._last_wire: dict[Port, Wire] = {}  # that routes were given for
        self._ever_read: set[str] = set()

    @property
    def problems(self) -> dict[str, str]:
        return self.faults.problems

    def set_intent(self, intent: Intent) -> None:
        if intent.drained != self._drained_names:
            self._drained_names, self.drained = intent.drained, intent.drained_ports(self._fabric)
            self.crossings, self._stale = None, True

    def wake(self) -> None:
        self._stale = True

    def steer(self, pairs: Mapping[tuple[Address, Address], bool]) -> None:
        """Override the plan for these (source, destination) hosts: True means by circuit."""
        self.steered, self._stale = dict(pairs), True

    def on_port(self, port: Port, up: bool) -> None:
        if port not in self.trunks.index:
            if not up:
                self.hosts.on_port_down(port)
            return
        if port not in self._fabric.circuit_ports:
            self._stale, self._urgent = True, self._urgent or not up
        elif not up:
            self._darkened.add(port)
            if any(port in ends for ends in self.links.circuits):
                self._stale = self._urgent = True
            self._stale |= not self._wanted or any(port in ends for ends in self._wanted.wires)

    def install(self, wanted: Install) -> Task[bool]:
        self._wanted, self._stale = wanted, True
        self._last_wire |= {port: ends for ends in wanted.wires for port in ends}
        self._darkened = set(filter(self._switches.is_down, ports_of(wanted.wires)))
        yield Until(lambda: not self._stale and not self._busy)
        return self._installed

    def run(self) -> Task[None]:
        yield Until(lambda: self._switches.online)
        yield Until(self._all_gathered, self._clock.now + GATHER_S)
        while True:
            self._busy, self._stale = True, False
            self._installed = yield from self._converge()
            self._busy = False
            self._take_stock()
            yield Until(lambda: self._stale, min(self.faults.wake_at, self.links.wake_at))

    def _take_stock(self) -> None:
        complete = set(filter(self._is_complete, self.programmed))
        self.faults.review(complete)
        self.can_program = bool(complete)
        self.ready = self._installed and complete >= self._expected()
        unable = frozenset(self._switches.names.values()) - complete - self.links.gone
        # One that is back stays stuck until the routes that it kept have been put right.
        self.stuck = unable if self._installed else unable | self.stuck
        if not self._stale:
            self.crossings = tuple(self._find_crossings()) if self.drained else ()
            if self._installed and self._wanted:
                self.carrying = frozenset(filter(self._darkened.isdisjoint, self._wanted.wires))

    def _find_crossings(self) -> Iterator[Crossing]:
        trunks, able = self.trunks, self._able()
        routes = routes_of(trunks, self._planned_tables(able)) > 0
        for switch in able:
            routes[trunks.of(switch.node)] |= switch.fixed > 0
        current = (
            w for w in self._last_wire.values() if self._last_wire[w[0]] == self._last_wire[w[1]]
        )
        wires, stuck = frozenset(current), np.array([n in self.stuck for n in self._fabric.nodes])
        peers = trunks.peers(wires, self.links.down)
        names = self._drained_names
        return find_crossings(self._fabric, trunks, peers, wires, routes, stuck, names)

    def tend(self) -> None:
        """Once a period: renew what Ethernet cores forget, and notice a host's rule refused."""
        self._teach_cores()
        self._stale |= any(switch.connection.refusal for switch in self.programmed.values())

    def _teach_cores(self) -> None:
        """An Ethernet switch floods a label until it has seen a frame from it."""
        for link in self._fabric.links:
            for port, far in ((link.a, link.b), (link.b, link.a)):
                if port.switch in self.labels and not self._fabric.nodes[far.switch].managed:
                    label, out = self.labels[port.switch], (Action("output", port.number),)
                    macs = label.planned_mac, label.fixed_mac
                    vlans = None, *sorted(self._fabric.vlans)
                    frames = (Frame(m, m, PROBE, b"", vlan).pack() for m in macs for vlan in vlans)
                    self._switches.send(port.switch, (PacketOut(frame, out) for frame in frames))

    def _all_gathered(self) -> bool:
        if not self._stale:
            return False
        self._stale = False
        self.links.review(self._is_complete)
        greeted = {name for name, connection in self._switches.online.items() if connection.greeted}
        return self._expected() <= greeted

    def _expected(self) -> set[str]:
        """A switch that the operator has drained may be unplugged."""
        absent = {port.switch for port in self.drained} - set(self._switches.online)
        absent -= {port.switch for port in self.trunks.ports if port not in self.drained}
        return set(self._switches.names.values()) - self.links.gone - absent

    def _is_complete(self, name: str) -> bool:
        switch = self.programmed.get(name)
        return bool(switch and switch.complete and self._is_current(switch))

    def _is_current(self, switch: SwitchTables) -> bool:
        return self._switches.online.get(switch.connection.name) is switch.connection

    def _converge(self) -> Task[bool]:
        self._drop_untrusted()
        yield from self._read_new_switches()
        self.links.review(self._is_complete)
        self._teach_cores()
        urgent, self._urgent = self._urgent, False
        yield from self._update_fixed(urgent)
        yield from self._finish_new_switches()
        yield from self._update_steering()
        yield from self._update_paths()
        done = yield from self._update_planned()
        if done and self.paths.deferred:
            yield from self._update_paths()
        return done

    def _update_paths(self) -> Task[None]:
        """Placed paths lean only on the fixed routes, so they need not wait for the plan's."""
        able, peers = self._able(), self._allowed_peers()

        def held() -> np.ndarray:
            return routes_of(self.trunks, self._planned_tables(able))

        yield from self.paths.update(able, self._wanted, peers, held, self._write)

    def _able(self) -> list[SwitchTables]:
        return [switch for switch in self.programmed.values() if switch.complete]

    def _allowed_peers(self) -> np.ndarray:
        """The far end of each trunk that planned traffic may take."""
        wires, links = self._wanted.wires if self._wanted else (), self.links
        peers = self.trunks.peers(
            wires, links.down | self._darkened | links.on_trial | self.drained
        )
        stuck = self._stuck({switch.connection.name for switch in self._able()})
        return np.where(stuck[peers] | stuck[self.trunks.node], NOWHERE, peers)

    def _drop_untrusted(self) -> None:
        """What a switch holds is unknown after it reconnects or refuses something."""
        for name, switch in list(self.programmed.items()):
            if refusal := switch.connection.refusal:
                self.paths.shrink(switch.node)
                self._complain(name, f"it refused a rule or a group: {refusal}")
                if "TABLE_FULL" in refusal:
                    self.hosts.make_room(name)
            elif not self._is_current(switch):
                del self.programmed[name]

    def _complain(self, name: str, problem: str) -> None:
        self.faults.add(name, problem)
        self.programmed.pop(name, None)
        self._known_fixed.pop(self._fabric.index[name], None)
        self._forget_plan(self._fabric.index[name])
        self._stale = True  # the others go on without it

    def _read_new_switches(self) -> Task[None]:
        online, passed = self._switches.online, self.programmed.keys() | self.faults.resting()
        new = {name: c for name, c in online.items() if c.greeted and name not in passed}
        if not new:
            return
        for connection in new.values():
            if connection.refusal:
                yield from self.trials.reconsider(connection)
        rules = yield from self._switches.ask(new, "rules")
        listing = [name for name in rules if new[name].capabilities.lists_groups]
        groups = yield from self._switches.ask(listing, "groups")
        for name, connection in new.items():
            if online.get(name) is not connection:
                continue
            try:
                if name not in (groups if name in listing else rules):
                    raise Unfit("it does not list its rules and groups")
                others = self._switches.capabilities
                pipeline = pipeline_for(self._fabric, self.labels, self.trunks, connection, others)
            except Unfit as unfit:
                self._complain(name, str(unfit))
                continue
            connection.refusal, node = None, self._fabric.index[name]
            held = rules[name], groups.get(name, [])
            switch = SwitchTables(connection, pipeline, self.trunks, self._slots[node], *held)
            self.programmed[name] = switch
            self.inherited |= bool(rules[name]) and name not in self._ever_read
            self._ever_read.add(name)
            self._known_fixed.pop(node, None)
            self.hosts.adopt(name, rules[name])
            yield YIELD_TURN

    def _finish_new_switches(self) -> Task[None]:
        new = [s for s in self.programmed.values() if not s.complete]
        yield from self._write(new, lambda switch: switch.write_rest(self.hosts.table))
        for switch in new:
            name = switch.connection.name
            if self.programmed.get(name) is switch:
                switch.complete = True
                self._known_fixed[switch.node] = switch.fixed > 0
                # Its links may now come back, and it need no longer be a last resort.
                self._stale |= bool(self.links.failed) or name in self.problems

    def _update_fixed(self, urgent: bool) -> Task[None]:
        """These routes are what is left when all else fails, so they change first."""
        trunks = self.trunks
        while True:
            switches, stuck = list(self.programmed.values()), self._stuck(self.programmed)
            doubted = [
                s.node for s in switches if not s.complete and s.connection.name in self.problems
            ]
            avoided = self.links.on_trial | self.drained
            silent = {port for link in self.cabling.problems for port in (link.a, link.b)}
            self._review_circuits()
            conditions = self.links.failed, self.links.circuits, avoided, silent, switches, doubted
            if conditions == self._fixed_for:
                return
            peers = trunks.peers(self.links.circuits, self.links.failed)
            last_resort = np.array([SILENT * (p in silent) + (p in avoided) for p in trunks.ports])
            last_resort += STUCK * (stuck[peers] | np.isin(peers, doubted)) + trunks.optical
            known = [node for node in self._known_fixed if stuck[node]]
            given = np.zeros(trunks.shape, bool)
            for node in known:
                given[trunks.of(node)], stuck[node] = self._known_fixed[node], False
            routes = fixed_routes(trunks, peers, last_resort, given if known else None)
            old = given.astype(np.int16)
            for node in known:
                routes[trunks.of(node)] = old[trunks.of(node)]
            for switch in switches:
                old[own := trunks.of(switch.node)] = switch.fixed
                if (switch.fixed != routes[own]).any():
                    self._known_fixed.pop(switch.node, None)
            rounds = safe_rounds(trunks, peers, old, routes, stuck)
            if (yield from self._play(rounds, switches, "write_fixed", routes, hurry=urgent)):
                self._fixed_for = conditions
                self._known_fixed |= {s.node: s.fixed > 0 for s in switches if s.complete}

    def _review_circuits(self) -> None:
        """Where fixed links cannot join the racks, the fixed-only routes use circuits too.

        Those are the plan's, which a change drains first, and the ones that a stuck switch had.
        """
        if self._fabric.needs_circuits and self._wanted:
            able = {switch.connection.name for switch in self._able()}
            held = {ends for ends in self.links.circuits if not able >= {p.switch for p in ends}}
            self.links.circuits = frozenset(
                ends
                for ends in self._wanted.wires | held
                if self._darkened.isdisjoint(ends) and not any(map(self._switches.is_down, ends))
            )

    def _update_steering(self) -> Task[None]:
        """A steered pair takes one hop or the fixed links, so no order can make it loop."""
        steers, known = defaultdict(list), self.hosts.known
        for (source, destination), optical in self.steered.items():
            a, b = known.get(source), known.get(destination)
            if a and b and a.rack != b.rack and source.version == destination.version:
                steers[a.rack].append(Steer(source, b, optical))
        if steers or self._steering:
            self._steering = bool(steers)
            able, peers = self._able(), self._allowed_peers()
            yield from self._write(able, methodcaller("write_steering", steers, peers))

    def _update_planned(self) -> Task[bool]:
        trunks, wanted = self.trunks, self._wanted
        able = {name: switch for name, switch in self.programmed.items() if switch.complete}
        switches, down = list(able.values()), self.links.down | self._darkened
        allowed = self._allowed_peers()
        if wanted is None:  # an earlier controller's plan stands, less what may not be used
            out = {trunks.index[port] for port in down | self.drained}
            out.update(np.flatnonzero((allowed == NOWHERE) & ~trunks.optical).tolist())
            return (yield from self._withdraw(switches, sorted(out)))
        peers = trunks.peers(wanted.wires, down)
        moved = [trunk for switch in switches for trunk in switch.moved_trunks(peers)]
        if moved and not (yield from self._withdraw(switches, moved)):
            return False
        stamps = all_stamp(self._fabric, self._switches.capabilities)
        for switch in switches:
            switch.restamp(peers, stamps)
        held = self._planned_tables(switches)
        stuck = self._stuck(able)
        for stage in planned_update(trunks, peers, switches, held, wanted, stuck, allowed):
            if not (yield from self._play(stage.rounds, switches, "write_planned", stage.tables)):
                return False
        # A row that waits for a stuck switch was not written, and may lead into an old circuit.
        gone = np.append(trunks.optical & (peers == NOWHERE), False)
        return not (stuck.any() and any(gone[switch.planned].any() for switch in switches))

    def _withdraw(self, switches: list[SwitchTables], trunks: list[int]) -> Task[bool]:
        """What these trunks had a share of goes by the fixed links."""
        held = self._planned_tables(switches)
        peers = self.trunks.peers(self.links.circuits, self.links.failed)
        stage = withdrawal(
            self.trunks, peers, switches, held, rows_using(self.trunks, held, trunks)
        )
        return (yield from self._play(stage.rounds, switches, "write_planned", stage.tables))

    def _planned_tables(self, switches: list[SwitchTables]) -> Tables:
        """What these switches hold, and what the others held when last heard from."""
        for switch in switches:
            self._planned[switch.node] = switch.planned
        return self._planned

    def _forget_plan(self, node: int) -> None:
        """It is not known which planned routes the switch holds, so it is taken to hold all."""
        own = np.arange(len(self.trunks.ports), dtype=np.int32)[self.trunks.of(node)]
        slots = 1 << (len(own) - 1).bit_length()  # tables are laid out in powers of two
        self._planned[node] = np.tile(np.resize(own, slots), (self.trunks.racks, 1))
        self._planned[node][node : node + 1] = NOWHERE

    def _stuck(self, able: Collection[str]) -> np.ndarray:
        return self.trunks.managed & np.array([name not in able for name in self._fabric.nodes])

    def _play(
        self,
        rounds: list[Round],
        switches: list[SwitchTables],
        method: str,
        target: object,
        hurry: bool = False,
    ) -> Task[bool]:
        """False if a switch fell out, since the later rounds relied on it."""
        for step in rounds:
            if step.wait_first and not hurry:
                started = self._clock.now
                yield Until(lambda: self._urgent, started + self._fabric.control.drain_s)
                self.waited_s += self._clock.now - started
            yield from self._write(switches, methodcaller(method, step.rows, target))
            if any(self.programmed.get(s.connection.name) is not s for s in switches):
                return False
        return True

    def _write(
        self, switches: list[SwitchTables], change: Callable[[SwitchTables], None]
    ) -> Task[None]:
        """Send each switch its difference, and wait for the barriers."""
        written, routes, started = [], 0, self._clock.now
        for switch in switches:
            name = switch.connection.name
            if self.programmed.get(name) is switch and self._is_current(switch):
                change(switch)
                if messages := switch.installed.flush():
                    self._switches.send(name, messages)
                    written.append(name)
                    self.unconfirmed[name] = len(messages)
                    routes += len(messages)
            if routes > YIELD_EVERY:
                routes = 0
                yield YIELD_TURN
        confirmed = yield from self._switches.confirm(written, BARRIER_TIMEOUT_S)
        for name in confirmed:
            self._switches.note_speed(name, self.unconfirmed[name], self._clock.now - started)
        self.unconfirmed.clear()
        for name in (name for name in written if name not in confirmed):
            self._forget_plan(self._fabric.index[name])
            if name in self._switches.online:
                self._complain(name, "it does not answer a barrier")
        self._drop_untrusted()

    def _write_hosts(self, sections: Iterable[Section], racks: Collection[str] | None) -> None:
        self._stale |= bool(self.steered)
        for name in self._fabric.racks if racks is None else racks:
            switch = self.programmed.get(name)
            if switch and switch.takes_hosts and self._is_current(switch):
                switch.write_hosts(self.hosts.table, sections)
                self._switches.send(name, switch.installed.flush())
