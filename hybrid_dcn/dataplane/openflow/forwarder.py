"""Keeps every switch's rules true to the plan in force and the links that work.

It runs beside the control loop, so a failure is routed round even while the loop is waiting.
"""

from __future__ import annotations

import logging
import math
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
from operator import methodcaller
from typing import Any

import numpy as np

from hybrid_dcn.base.clock import Clock
from hybrid_dcn.base.tasks import YIELD_TURN, Task, Until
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
from hybrid_dcn.dataplane.openflow.switch_tables import SwitchTables, Unfit, all_stamp, pipeline_for
from hybrid_dcn.dataplane.openflow.switches import Switches
from hybrid_dcn.dataplane.openflow.trial import Trials
from hybrid_dcn.dataplane.openflow.updates import planned_update, rows_using, withdrawal
from hybrid_dcn.dataplane.order import Round, safe_rounds
from hybrid_dcn.dataplane.routes import fixed_routes
from hybrid_dcn.dataplane.trunks import NOWHERE, Trunks
from hybrid_dcn.domain.host import Address
from hybrid_dcn.domain.intent import live_slots
from hybrid_dcn.domain.requests import Install
from hybrid_dcn.domain.wiring import Wiring, ports_of
from topologies import Fabric, Port

log = logging.getLogger(__name__)

# After a restart, a switch that has not yet reconnected may know of a link that is down.
GATHER_S = 10.0
RETRY_S = 1.0
BARRIER_TIMEOUT_S = 60.0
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
        self.problems: dict[str, str] = {}
        self.drained: frozenset[Port] = frozenset()
        self.ready = False  # every switch that is not gone holds what it should
        self.carrying: Wiring | None = None  # the circuits that the installed routes may use
        self.waited_s = 0.0  # in all, for links to empty before they reverse
        self.inherited = False  # the switches held an earlier controller's plan
        self._slots = live_slots(fabric)
        self._planned = empty_tables(self.trunks, self._slots)
        self._wanted: Install | None = None
        self._darkened: set[Port] = set()  # since the plan was installed
        self._stale = self._urgent = self._busy = False
        self.steered: dict[tuple[Address, Address], bool] = {}
        self._steering = False
        self._fixed_for: object = None
        self._retry_at = math.inf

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
            self._stale |= not self._wanted or any(port in ends for ends in self._wanted.wires)

    def install(self, wanted: Install) -> Task[bool]:
        self._wanted, self._stale = wanted, True
        self._darkened = set(filter(self._switches.is_down, ports_of(wanted.wires)))
        yield Until(lambda: not self._stale and not self._busy)
        return self.ready

    def run(self) -> Task[None]:
        yield Until(lambda: self._switches.online)
        yield Until(self._all_gathered, self._clock.now + GATHER_S)
        while True:
            self._busy, self._stale, self._retry_at = True, False, math.inf
            self.ready = yield from self._converge()
            self._busy = False
            if self.ready and self._wanted and not self._stale:
                self.carrying = frozenset(filter(self._darkened.isdisjoint, self._wanted.wires))
            yield Until(lambda: self._stale, min(self._retry_at, self.links.wake_at))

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
        able = [switch for switch in self.programmed.values() if switch.complete]
        wires = self._wanted.wires if self._wanted else ()
        peers = self.trunks.peers(wires, self.links.down | self._darkened)

        def held() -> np.ndarray:
            return routes_of(self.trunks, self._planned_tables(able))

        yield from self.paths.update(able, self._wanted, peers, held, self._write)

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
        if self.problems.get(name) != problem:
            log.error("switch %s: %s", name, problem)
        self.problems[name] = problem
        self.programmed.pop(name, None)
        self._retry_at = self._clock.now + RETRY_S

    def _read_new_switches(self) -> Task[None]:
        online = self._switches.online
        new = {name: c for name, c in online.items() if c.greeted and name not in self.programmed}
        if not new:
            return
        for connection in new.values():
            if connection.refusal:
                yield from self.trials.reconsider(connection)
        rules = yield from self._switches.ask(new, "rules")
        listing = [name for name in rules if new[name].capabilities.lists_groups]
        groups = yield from self._switches.ask(listing, "groups")
        for name, connection in new.items():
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
            self.inherited |= bool((switch.planned != NOWHERE).any())
            self.hosts.adopt(name, rules[name])
            yield YIELD_TURN

    def _finish_new_switches(self) -> Task[None]:
        new = [s for s in self.programmed.values() if not s.complete]
        yield from self._write(new, lambda switch: switch.write_rest(self.hosts.table))
        for switch in new:
            name = switch.connection.name
            if self.programmed.get(name) is switch:
                switch.complete = True
                self.problems.pop(name, None)
                self._stale |= bool(self.links.failed)  # its links may now come back

    def _update_fixed(self, urgent: bool) -> Task[None]:
        """These routes are what is left when all else fails, so they change first."""
        trunks = self.trunks
        while True:
            switches, stuck = list(self.programmed.values()), self._stuck(self.programmed)
            avoided = self.links.on_trial | self.drained
            conditions = self.links.failed, avoided, switches
            if conditions == self._fixed_for:
                return
            peers = trunks.peers(down=self.links.failed)
            last_resort = np.array([port in avoided for port in trunks.ports]) | stuck[peers]
            routes, old = fixed_routes(trunks, peers, last_resort), np.zeros(trunks.shape, np.int16)
            for switch in switches:
                old[trunks.of(switch.node)] = switch.fixed
            rounds = safe_rounds(trunks, peers, old, routes, stuck)
            if (yield from self._play(rounds, switches, "write_fixed", routes, hurry=urgent)):
                self._fixed_for = conditions

    def _update_steering(self) -> Task[None]:
        """A steered pair takes one hop or the fixed links, so no order can make it loop."""
        steers, known = defaultdict(list), self.hosts.known
        for (source, destination), optical in self.steered.items():
            a, b = known.get(source), known.get(destination)
            if a and b and a.rack != b.rack and source.version == destination.version:
                steers[a.rack].append(Steer(source, b, optical))
        if steers or self._steering:
            self._steering = bool(steers)
            wires = self._wanted.wires if self._wanted else ()
            peers = self.trunks.peers(wires, self.links.down | self._darkened)
            able = [switch for switch in self.programmed.values() if switch.complete]
            yield from self._write(able, methodcaller("write_steering", steers, peers))

    def _update_planned(self) -> Task[bool]:
        trunks, wanted = self.trunks, self._wanted
        able = {name: switch for name, switch in self.programmed.items() if switch.complete}
        switches, down = list(able.values()), self.links.down | self._darkened
        if wanted is None:  # an earlier controller's plan stands, less what has gone dark
            done = yield from self._withdraw(switches, [trunks.index[port] for port in down])
            return done and all(map(self._is_complete, self._expected()))
        peers = trunks.peers(wanted.wires, down)
        moved = [trunk for switch in switches for trunk in switch.moved_trunks(peers)]
        if moved and not (yield from self._withdraw(switches, moved)):
            return False
        stamps = all_stamp(self._fabric, self._switches.capabilities)
        for switch in switches:
            switch.restamp(peers, stamps)
        held = self._planned_tables(switches)
        for stage in planned_update(trunks, peers, switches, held, wanted, self._stuck(able)):
            if not (yield from self._play(stage.rounds, switches, "write_planned", stage.tables)):
                return False
        return all(map(self._is_complete, self._expected()))

    def _withdraw(self, switches: list[SwitchTables], trunks: list[int]) -> Task[bool]:
        """What these trunks had a share of goes by the fixed links."""
        held, peers = self._planned_tables(switches), self.trunks.peers(down=self.links.failed)
        stage = withdrawal(
            self.trunks, peers, switches, held, rows_using(self.trunks, held, trunks)
        )
        return (yield from self._play(stage.rounds, switches, "write_planned", stage.tables))

    def _planned_tables(self, switches: list[SwitchTables]) -> Tables:
        """What these switches hold, and what the others held when last heard from."""
        for switch in switches:
            self._planned[switch.node] = switch.planned
        return self._planned

    def _stuck(self, able: Collection[str]) -> np.ndarray:
        return self.trunks.managed & np.array([name not in able for name in self._fabric.nodes])

    def _play(
        self,
        rounds: list[Round],
        switches: list[SwitchTables],
        method: str,
        target: Any,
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
        written, routes = [], 0
        for switch in switches:
            name = switch.connection.name
            if self.programmed.get(name) is switch and self._is_current(switch):
                change(switch)
                if messages := switch.installed.flush():
                    self._switches.send(name, messages)
                    written.append(name)
                    routes += len(messages)
            if routes > YIELD_EVERY:
                routes = 0
                yield YIELD_TURN
        confirmed = yield from self._switches.confirm(written, BARRIER_TIMEOUT_S)
        for name in written:
            if name not in confirmed and name in self._switches.online:
                self._complain(name, "it does not answer a barrier")
        self._drop_untrusted()

    def _write_hosts(self, sections: Iterable[Section], racks: Collection[str] | None) -> None:
        self._stale |= bool(self.steered)
        for name in self._fabric.racks if racks is None else racks:
            switch = self.programmed.get(name)
            if switch and switch.takes_hosts and self._is_current(switch):
                switch.write_hosts(self.hosts.table, sections)
                self._switches.send(name, switch.installed.flush())
