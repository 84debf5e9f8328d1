"""Switches that speak just enough OpenFlow 1.3, over real sockets, to load a controller.

Written from the specification, and sharing no code with the controller's own encoding.
"""

import asyncio
import struct
import threading
import time
from collections import Counter
from contextlib import ExitStack, contextmanager, suppress
from functools import partial

import numpy as np
from helpers.waiting import eventually

from hybrid_dcn.dataplane.openflow.labels import make_labels
from hybrid_dcn.domain.emulated import Emulation
from hybrid_dcn.emulation.optics import lit_ports, serve_optics
from topologies import Port

HELLO, ECHO, FEATURES, PACKET_IN, PORT_STATUS, PACKET_OUT = 0, 2, 5, 10, 12, 13
FLOW_MOD, GROUP_MOD, MULTIPART, BARRIER = 14, 15, 18, 20
DESC, FLOWS, PORT_STATS, GROUP_FEATURES, PORT_DESC = 0, 1, 4, 8, 13
FLOW_STATS = np.dtype(
    {
        "names": ["length", "seconds", "cookie", "bytes", "match"],
        "formats": [">u2", ">u4", ">u8", ">u8", ">u4"],
        "offsets": [0, 4, 24, 40, 48],
        "itemsize": 104,  # as long as a real one
    }
)
ECHO_EVERY_S = 1.0
ROLE = 24
TRIAL_MAC = bytes.fromhex("0e7800000004")  # the rules that test a switch match on this


class WireSwitch(asyncio.Protocol):
    def __init__(self, fleet, name):
        self.fleet, self.name, self.transport = fleet, name, None
        fabric = fleet.fabric
        self.ports = [port.number for port in fleet.ports[name]]
        self.ports += fabric.racks[name].host_ports if name in fabric.racks else ()
        self.counting, self.trial_rules, self.unread = {}, {}, bytearray()
        self.packet_out_bytes = Counter()  # by port
        self.own_label_bytes = 0

    def connection_made(self, transport):
        self.transport, self.unread, self.echoed_at = transport, bytearray(), None
        self.send(HELLO)

    def send(self, kind, body=b"", xid=0):
        if self.transport and not self.transport.is_closing():
            self.transport.write(struct.pack("!BBHI", 4, kind, 8 + len(body), xid) + body)

    def data_received(self, data):
        self.unread += data
        unread, start = self.unread, 0
        while len(unread) - start >= 8:
            _, kind, length, xid = struct.unpack_from("!BBHI", unread, start)
            if len(unread) - start < length:
                break
            if kind == GROUP_MOD:
                self.fleet.rerouted_at = time.monotonic()
            else:
                self.answer(kind, xid, unread[start + 8 : start + length])
            start += length
        del unread[:start]

    def answer(self, kind, xid, body):
        fleet = self.fleet
        if kind == FEATURES:
            dpid = fleet.fabric.nodes[self.name].dpid
            self.send(kind + 1, struct.pack("!QIB11x", dpid, 0, 8), xid)
        elif kind in (ECHO, BARRIER, ROLE):
            self.send(kind + 1, body, xid)
        elif kind == ECHO + 1 and self.echoed_at:
            fleet.echoes_s.append(time.monotonic() - self.echoed_at)
            self.echoed_at = None
        elif kind == FLOW_MOD and TRIAL_MAC in body[40 : 40 + int.from_bytes(body[42:44])]:
            cookie, table, command, priority = struct.unpack_from("!Q8xBB4xH", body)
            self.trial_rules.pop((table, priority), None)
            if command == 0:  # an addition
                record = struct.pack("!HB9xH10xQ16xHH4x", 56, table, priority, cookie, 1, 4)
                self.trial_rules[table, priority] = record
        elif kind == MULTIPART and body[1] == FLOWS and TRIAL_MAC in body:
            records = b"".join(self.trial_rules.values())
            self.send(MULTIPART + 1, struct.pack("!H6x", FLOWS) + records, xid)
        elif kind == FLOW_MOD and body[:2] == b"\x78\x77" and body[2] & 0x80:
            label = body.find(b"\x0e\x78\x02")
            self.counting[int.from_bytes(body[:8])] = fleet.racks[body[label : label + 6].hex(":")]
        elif kind == MULTIPART:
            self.report(body[1], xid, body[1])
        elif kind == PACKET_OUT:
            actions, port = struct.unpack_from("!8xH10xI", body)
            near, frame = Port(self.name, port), body[16 + actions :]
            self.packet_out_bytes[port] += len(frame)
            if far := fleet.cables.get(near) or fleet.light.get(near):
                fleet.switches[far.switch].receive(far.number, frame)
            elif frame[12:14] == b"\x08\x06" and frame[21] == 2:
                fleet.arp_answers += 1
            elif frame[12:14] == b"\x08\x06" and frame[:2] == b"\2\0":  # for one of `ask_arp`'s
                ends = frame[:6] + frame[38:42] + frame[22:32]
                self.punt(port, frame[6:12] + frame[:6] + frame[12:21] + b"\2" + ends)

    def receive(self, port, frame):
        """From another switch. A frame with this rack's own label meets a rule that counts it."""
        if frame[:6].hex(":") in self.fleet.racks:
            self.own_label_bytes += len(frame)
        else:
            self.punt(port, frame)

    def punt(self, port, frame):
        header = struct.pack("!IH10xHHII6x", 2**32 - 1, len(frame), 1, 12, 0x80000004, port)
        self.send(PACKET_IN, header + frame)

    def report(self, what, xid, subject):
        records = {
            DESC: lambda: [bytes(800) + self.fleet.description.encode().ljust(256, b"\0")],
            GROUP_FEATURES: lambda: [struct.pack("!6I16x", 15, 7, *[1 << 20] * 4)],
            PORT_DESC: lambda: [self.describe(number) for number in self.ports],
            PORT_STATS: self.port_stats,
            FLOWS: self.flow_stats,
        }.get(what, list)()
        for start in range(0, len(records) or 1, 500):
            more = start + 500 < len(records)
            body = b"".join(records[start : start + 500])
            self.send(MULTIPART + 1, struct.pack("!HH4x", subject, more) + body, xid)

    def port_stats(self):
        uplinks = self.fleet.uplinks.get(self.name, ())
        each = int(self.fleet.uplink_bytes(self.name) / len(uplinks)) if uplinks else 0
        sent = {n: each * (n in uplinks) + self.packet_out_bytes[n] for n in self.ports}
        return [struct.pack("!I28xQ72x", *counter) for counter in sent.items()]

    def flow_stats(self):
        fleet = self.fleet
        if not self.counting:
            return []
        stats = np.zeros(len(self.counting), FLOW_STATS)
        stats["length"], stats["match"] = FLOW_STATS.itemsize, 0x10004
        stats["cookie"] = np.fromiter(self.counting, np.uint64)
        sent = fleet.sent_by(self.name)
        sent[fleet.fabric.index[self.name]] += self.own_label_bytes
        stats["bytes"] = sent[list(self.counting.values())]
        return stats.view(f"V{FLOW_STATS.itemsize}").tolist()

    def describe(self, number):
        port = Port(self.name, number)
        dark = port in self.fleet.fabric.circuit_ports and port not in self.fleet.light
        return struct.pack("!I32xI24x", number, dark)


class Fleet:
    """Counters advance at the rates given to `offer`, in bytes a second.

    Pairs with no circuit share their rack's fixed uplinks, and are slowed to fit them.
    """

    def __init__(self, fabric, address):
        self.fabric, self.address, self.loop = fabric, address, asyncio.new_event_loop()
        self.racks = {
            label[0]: fabric.index[name] for name, label in make_labels(fabric.racks).items()
        }
        self.ports = {name: [] for name in fabric.nodes}
        for port in fabric.port_gbps:
            self.ports[port.switch].append(port)
        self.switches = {name: WireSwitch(self, name) for name in fabric.nodes}
        self.cables = {a: b for k in fabric.links for a, b in ((k.a, k.b), (k.b, k.a))}
        self.light, self.echoes_s, self.arp_answers = {}, [], 0
        self.rerouted_at = 0.0
        uplinks = {rack: [p for p in self.ports[rack] if p in self.cables] for rack in fabric.racks}
        self.uplinks = {rack: [p.number for p in ports] for rack, ports in uplinks.items()}
        gbps = [sum(fabric.port_gbps[p] for p in ports) for ports in uplinks.values()]
        self._uplink_rates, self._lock = np.array(gbps) * 1e9 / 8, threading.RLock()
        self._offered = np.zeros((len(fabric.racks),) * 2)
        # A row for each rack: a column for each destination, and a last one for its uplinks.
        self._sent = self._rates = np.zeros((len(fabric.racks), len(fabric.racks) + 1))
        self._since = time.monotonic()

    def offer(self, rates):
        with self._lock:
            now, index, lit = time.monotonic(), self.fabric.index, np.zeros(rates.shape, bool)
            for a, b in self.light.items():
                lit[index[a.switch], index[b.switch]] = True
            wanted = (rates * ~lit).sum(axis=1)
            share = np.minimum(self._uplink_rates / np.maximum(wanted, 1), 1)
            self._sent = self._sent + self._rates * (now - self._since)
            self._rates = np.c_[rates * np.where(lit, 1, share[:, None]), wanted * share]
            self._offered, self._since = rates, now

    def sent_by(self, rack):
        row = self.fabric.index[rack]
        with self._lock:
            return self._sent[row] + self._rates[row] * (time.monotonic() - self._since)

    def uplink_bytes(self, rack):
        return self.sent_by(rack)[-1]

    def connect(self, name, twin=False):
        switch = WireSwitch(self, name) if twin else self.switches[name]
        connecting = self.loop.create_connection(lambda: switch, *self.address)
        asyncio.run_coroutine_threadsafe(connecting, self.loop).result(60)
        return switch

    def reconnect(self, name, controller):
        def count(what):
            return controller.log.count(f"switch {name} {what}")

        connected, disconnected = count("connected"), count("disconnected")
        self.hang_up(name)
        eventually(lambda: count("disconnected") > disconnected)
        self.connect(name)
        eventually(lambda: count("connected") > connected)

    def ask_arp(self, rack, addresses):
        """A host at each address asks for its gateway."""
        subnet, port = self.fabric.racks[rack].subnet, self.fabric.racks[rack].host_ports[0]
        for address in addresses:
            mac = b"\2\0" + address.packed
            question = bytes.fromhex("0806 0001 0800 0604 0001") + mac + address.packed
            frame = b"\xff" * 6 + mac + question + bytes(6) + subnet[-2].packed
            self.loop.call_soon_threadsafe(self.switches[rack].punt, port, frame)

    def hang_up(self, name):
        self.loop.call_soon_threadsafe(self.switches[name].transport.close)

    def show_light(self, ocs, paths):
        with self._lock:
            before, self.light = self.light, dict(lit_ports(ocs, paths))
            self.offer(self._offered)
        for port in before.keys() ^ self.light.keys():
            switch = self.switches[port.switch]
            status = struct.pack("!B7x", 2) + switch.describe(port.number)
            self.loop.call_soon_threadsafe(switch.send, PORT_STATUS, status)

    def echo(self):
        for switch in self.switches.values():
            if switch.transport and not switch.echoed_at:
                switch.echoed_at = time.monotonic()
                switch.send(ECHO)
        self.loop.call_later(ECHO_EVERY_S, self.echo)


@contextmanager
def wire_fleet(fabric, controller):
    """For a fabric with one optical switch. Every switch is connected to `controller`."""
    fleet, ocs = Fleet(fabric, controller.openflow), fabric.ocs["main"]
    with ExitStack() as stack:
        fleet.optics = stack.enter_context(serve_optics(ocs, partial(fleet.show_light, ocs), "key"))
        fleet.description = Emulation(1.0, "key", (fleet.optics.server_address[1],)).describe()
        threading.Thread(target=fleet.loop.run_forever, daemon=True).start()
        stack.callback(fleet.loop.call_soon_threadsafe, fleet.loop.stop)
        deadline = time.monotonic() + 60
        for name in fabric.nodes:
            while not fleet.switches[name].transport:
                assert time.monotonic() < deadline, controller.log
                with suppress(ConnectionRefusedError):
                    fleet.connect(name)
                    break
                time.sleep(0.1)
            stack.callback(fleet.hang_up, name)
        fleet.loop.call_soon_threadsafe(fleet.echo)
        yield fleet
