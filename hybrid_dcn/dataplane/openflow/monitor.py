"""The rack-to-rack matrix and the links' loads, from the switches' counters.

Each byte is counted once, by the rule that labels it where it enters. Live counters are read at
each poll. Until a switch's are known to be live, a task of its own reads them several times in each
refresh interval, and sends it a *heartbeat* frame each time, so that every refresh shows.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from hybrid_dcn.base.tasks import Task, Until
from hybrid_dcn.dataplane.interface import Context
from hybrid_dcn.dataplane.measurement import Measurement, PortFaults, Tally
from hybrid_dcn.dataplane.openflow.capabilities import MOST_BUCKETS
from hybrid_dcn.dataplane.openflow.counters import (
    FULL_BYTES,
    LIVE_WITHIN_S,
    LONGEST_REFRESH_S,
    Amounts,
    Count,
    Counters,
    frame_sizes,
)
from hybrid_dcn.dataplane.openflow.draining import heartbeat
from hybrid_dcn.dataplane.openflow.forwarder import Forwarder
from hybrid_dcn.dataplane.openflow.messages import UNSUPPORTED, PortCounters
from hybrid_dcn.dataplane.openflow.rules import REFRESH
from hybrid_dcn.dataplane.openflow.switches import REPLY_TIMEOUT_S, Connection, Switches
from hybrid_dcn.dataplane.samples import Samples
from hybrid_dcn.domain.emulated import scale_of
from hybrid_dcn.domain.network import GBIT_PER_BYTE
from hybrid_dcn.domain.switch_limits import SwitchLimits
from topologies import Port

REFRESH_WAIT_S = 0.02
RACKS_AT_ONCE = 32  # more replies than this at one time would hold up everything else
# With more, the controller would read too slowly to tell that any counters are live.
TIMED_AT_ONCE = 24
# A refresh is timed to within one reading. More of them would cost the switch's CPU.
READINGS_A_REFRESH = 8
# Counters that are not live, in all. More times them better above 50 racks, and takes the CPU.
MOST_READ_PER_S = 50_000
SHORTEST_GAP_S, UNKNOWN_GAP_S, IDLE_GAP_S = 0.05, 0.25, 1.0


def _faults(replies: dict[str, list[PortCounters]]) -> dict[Port, PortFaults]:
    return {
        Port(name, port.number): PortFaults(*(None if n == UNSUPPORTED else n for n in port.faults))
        for name, counters in replies.items()
        for port in counters
    }


class TrafficMonitor:
    def __init__(self, context: Context, switches: Switches, forwarder: Forwarder) -> None:
        fabric = self._fabric = context.fabric
        self._clock, self._spawn, self._switches = context.clock, context.spawn, switches
        self._forwarder, self._trunks = forwarder, forwarder.trunks
        telemetry = fabric.telemetry
        self._samples = Samples(context) if telemetry and telemetry.sflow.rack_matrix else None
        self.rules = {name: Counters(len(fabric.racks)) for name in fabric.racks}
        # A column for what each trunk sends, and a last one for what all the hosts do.
        self._columns: dict[str, dict[int, int]] = {name: {} for name in fabric.nodes}
        for port in self._trunks.ports:
            self._columns[port.switch][port.number] = len(self._columns[port.switch])
        self.ports = {name: Counters(len(own) + 1) for name, own in self._columns.items()}
        self._links: dict[str, list[tuple[Port, Port]]] = {name: [] for name in fabric.nodes}
        for link in fabric.links:
            self._links[link.a.switch].append((link.a, link.b))
            self._links[link.b.switch].append((link.b, link.a))
        self._turns: dict[Counters, float] = {}  # those that are first being timed, and since when
        self._heard: set[str] = set()  # the racks that gave their counters since the last poll
        self._port_replies: dict[str, list[PortCounters]] = {}
        self.latest = Measurement.empty(self._trunks)

    def refresh_s(self, rack: str) -> float | None:
        """How often its rule counters change: 0 if they are live, None until that is known."""
        return self.rules[rack].refresh_s

    def port_refresh_s(self, switch: str) -> float | None:
        return self.ports[switch].refresh_s

    @property
    def all_live(self) -> bool:
        """Every connected rack's rule counters are."""
        return all(self.rules[name].live for name in self._switches.online if name in self.rules)

    def watch(self, connection: Connection) -> None:
        name = connection.name
        self._spawn(self._watch(connection, self.ports[name], self._look_at_ports))
        if name in self.rules and not self._samples:
            self._spawn(self._watch(connection, self.rules[name], self._look_at_rules))

    def poll(self) -> Task[Measurement]:
        timeout_s = max(self._fabric.control.period_s, 2)
        names = [name for name, s in self._forwarder.programmed.items() if s.complete]
        if self._samples:
            tallies = yield from self._samples.read()
        else:
            racks = [name for name in names if name in self.rules and self.rules[name].live]
            yield from self._refresh(racks, timeout_s)
            for start in range(0, len(racks), RACKS_AT_ONCE):
                yield from self._read_rules(racks[start : start + RACKS_AT_ONCE], timeout_s)
        yield from self._read_ports([name for name in names if self.ports[name].live], timeout_s)
        replies = {
            n: ports for n, ports in self._port_replies.items() if n in self._switches.online
        }
        ports = {name: self.ports[name].take() for name in replies}
        if not self._samples:
            tallies = self._tallies(names, ports)
        measured = self.latest.updated(self._trunks, tallies, self._loads(ports))
        exact = not self._samples and all(rules.counts_bytes for rules in self.rules.values())
        refresh_s = 0.0 if self.all_live and exact else np.inf  # estimates need a whole period
        faults, limits = partial(_faults, replies), self._limits()
        self.latest = replace(measured, refresh_s=refresh_s, port_faults=faults, limits=limits)
        return self.latest

    def _limits(self) -> SwitchLimits:
        fabric, found = self._fabric, self._switches.capabilities
        slots = [
            found[name].buckets or 1 if name in found else MOST_BUCKETS for name in fabric.nodes
        ]
        programmed, racks = self._forwarder.programmed.values(), self._trunks.racks
        slowest_per_s = min((able.rules_per_s or np.inf for able in found.values()), default=np.inf)
        return SwitchLimits(
            slots=np.array(slots),
            no_entry=tuple(
                sorted(s.node for s in programmed if s.node < racks and s.path_room <= 0)
            ),
            install_s=racks / slowest_per_s,
            # The first refresh comes half an interval after the drain, and still shows traffic.
            drain_s=1.5 * max(self.ports[name].refresh_s or 0 for name in fabric.racks),
            measure_s=max(counters.refresh_s or 0 for counters in self.rules.values()),
        )

    def _watch(
        self, connection: Connection, counters: Counters, look: Callable[[str], Task[None]]
    ) -> Task[None]:
        counters.measure_again(self._clock.now)
        has_had_turn = False
        while not counters.live and self._switches.online.get(connection.name) is connection:
            switch, started = self._forwarder.programmed.get(connection.name), self._clock.now
            complete = bool(switch and switch.complete)
            if complete and not has_had_turn and (has_had_turn := self._take_turn(counters)):
                counters.measure_again(started)
            if complete and has_had_turn:
                yield from look(connection.name)
                if counters.seem_live and not self._has_turn(counters):
                    self._take_turn(counters)
            waits = not switch or (complete and not has_had_turn)
            gap_s = UNKNOWN_GAP_S if waits else self._gap_s(counters)
            yield Until(deadline=max(started + gap_s, self._clock.now + SHORTEST_GAP_S / 2))

    def _take_turn(self, counters: Counters) -> bool:
        """A turn lasts until the counters are seen to be live, or would have been."""
        self._turns = {each: at for each, at in self._turns.items() if self._has_turn(each)}
        if len(self._turns) < TIMED_AT_ONCE:
            self._turns[counters] = self._clock.now
        return counters in self._turns

    def _has_turn(self, counters: Counters) -> bool:
        began = self._turns.get(counters, -np.inf)
        return not counters.live and began > self._clock.now - LIVE_WITHIN_S

    def _gap_s(self, counters: Counters) -> float:
        """Between readings of counters that are not known to be live."""
        if counters.still_s > LONGEST_REFRESH_S:
            gap_s = IDLE_GAP_S
        elif counters.refresh_s:
            gap_s = max(counters.refresh_s / READINGS_A_REFRESH, SHORTEST_GAP_S)
        else:
            gap_s = SHORTEST_GAP_S if counters.still_s < LIVE_WITHIN_S else UNKNOWN_GAP_S
        least_s = self._trunks.racks * counters.columns / MOST_READ_PER_S
        return gap_s if self._has_turn(counters) else max(gap_s, least_s)

    def _look_at_rules(self, rack: str) -> Task[None]:
        counters, label = self.rules[rack], self._forwarder.labels[rack].planned_mac
        if sender := next(self._senders_to(rack), None):
            self._switches.send(sender.switch, [heartbeat(sender.number, label)])
        yield Until(deadline=self._clock.now + SHORTEST_GAP_S / 2)
        if max(counters.refresh_s or 0, counters.still_s) < LIVE_WITHIN_S:
            yield from self._refresh([rack], REPLY_TIMEOUT_S)
        yield from self._read_rules([rack], REPLY_TIMEOUT_S)

    def _look_at_ports(self, name: str) -> Task[None]:
        yield from self._read_ports([name], REPLY_TIMEOUT_S)
        if up := [near for near, _ in self._links[name] if self._switches.is_up(near)]:
            self._switches.send(name, [heartbeat(up[0].number)])

    def _senders_to(self, rack: str) -> Iterator[Port]:
        """The ports from which a frame with the rack's label reaches it, with no rule's help."""
        for _, far in self._links[rack]:
            beyond = (port for _, port in self._links[far.switch] if port.switch != rack)
            managed = self._fabric.nodes[far.switch].managed
            yield from filter(self._switches.is_up, [far] if managed else beyond)

    def _refresh(self, racks: list[str], timeout_s: float) -> Task[None]:
        for name in racks:
            self._switches.send(name, [REFRESH])
        yield from self._switches.ask(racks, "barrier", timeout_s)
        yield Until(deadline=self._clock.now + REFRESH_WAIT_S)

    def _read_rules(self, racks: Iterable[str], timeout_s: float) -> Task[None]:
        asked_at, index = self._clock.now, self._fabric.index
        for name, rules in (yield from self._switches.ask(racks, "counters", timeout_s)).items():
            switch = self._forwarder.programmed.get(name)
            if switch and switch.complete:
                counted = switch.installed.counted
                reading = {
                    known.key: Count(index[known.rack], rule.bytes, rule.packets, rule.age_s)
                    for rule in rules
                    if (known := counted.get(rule.cookie))
                }
                self.rules[name].add(reading, asked_at)
                self._heard.add(name)

    def _read_ports(self, names: list[str], timeout_s: float) -> Task[None]:
        asked_at = self._clock.now
        replies = yield from self._switches.ask(names, "port_counters", timeout_s)
        for name in names:
            self._port_replies.pop(name, None)
        for name, ports in replies.items():
            columns, rack, reading = self._columns[name], self._fabric.racks.get(name), {}
            for port in ports:
                if (number := port.number) in columns:
                    reading[number] = Count(columns[number], port.sent_bytes, port.sent_packets)
                elif rack and number in rack.host_ports:
                    reading[number] = Count(
                        len(columns), port.received_bytes, port.received_packets
                    )
            self.ports[name].add(reading, asked_at)
            self._port_replies[name] = ports

    def _tallies(self, programmed: list[str], ports: dict[str, Amounts]) -> dict[int, Tally]:
        """A rack that is read less often than it is polled has missed no poll."""
        heard, self._heard, now = self._heard, set(), self._clock.now
        for name in programmed:
            counters = self.rules.get(name)
            if (
                counters
                and not counters.live
                and now - counters.read_at < 2 * self._gap_s(counters)
            ):
                heard.add(name)
        amounts = {name: self.rules[name].take() for name in heard}
        index, tallies = self._fabric.index, {}
        no_bytes = [name for name in heard if not self.rules[name].counts_bytes]
        sizes = self._frame_sizes(amounts, ports) if no_bytes else None
        for name, (sent, per_s) in amounts.items():
            rack = index[name]
            if sizes is not None and name in no_bytes:
                sent, per_s = sent[1:] * sizes[rack], per_s[1:] * sizes[rack]
            others = np.arange(self._trunks.racks) != rack  # its own column has the heartbeats
            tallies[rack] = Tally(sent[0] * others, per_s[0] * others)
        return tallies

    def _frame_sizes(self, rules: dict[str, Amounts], ports: dict[str, Amounts]) -> np.ndarray:
        racks = self._trunks.racks
        packets, mean_bytes = np.zeros((racks, racks)), np.full(racks, float(FULL_BYTES))
        for name, amounts in rules.items():
            rack = self._fabric.index[name]
            packets[rack], packets[rack, rack] = amounts.per_s[1], 0
            if name in ports and ports[name].per_s[:, -1].all():
                mean_bytes[rack] = np.divide(*ports[name].per_s[:, -1])
        return frame_sizes(packets, mean_bytes)

    def _loads(self, ports: dict[str, Amounts]) -> np.ndarray:
        trunks, loads = self._trunks, np.zeros(len(self._trunks.ports))
        for name, amounts in ports.items():
            sent, packets = amounts.per_s[:, :-1]
            has_bytes = self.ports[name].counts_bytes
            loads[trunks.of(self._fabric.index[name])] = sent if has_bytes else packets * FULL_BYTES
        return loads * GBIT_PER_BYTE / (trunks.gbps * scale_of(self._switches.emulation))
