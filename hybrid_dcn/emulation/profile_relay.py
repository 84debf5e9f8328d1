"""Gives Open vSwitch a hardware switch's limits, by rewriting its OpenFlow 1.3 session.

What the profile lacks is refused here and never reaches the switch. Changes wait in a queue if they
are slow. For stale counters, the relay asks the switch for a copy on a clock of its own, and puts
that copy into every reply. It reads the bytes itself, so that it shares no mistake with the
controller's encoder.
"""

from __future__ import annotations

import math
import random
import select
import socket
import struct
import time
from collections import deque
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from hybrid_dcn.dataplane.openflow.messages import UNSUPPORTED, Action, Bucket, Rule, SetTables
from hybrid_dcn.emulation.profiles import Profile

HEADER = struct.Struct("!BBHI")  # version, type, length, xid
ERROR, FEATURES_REPLY, FLOW_MOD, GROUP_MOD, METER_MOD = 1, 6, 14, 15, 29
REQUEST, REPLY, BARRIER, BARRIER_REPLY = 18, 19, 20, 21
FLOWS, PORTS, GROUP_FEATURES, TABLE_FEATURES = 1, 4, 8, 12
ABOUT_GROUPS, ABOUT_METERS = (6, 7, 8), (9, 10, 11)
OWN_XID = 0x7FFFFF00
ANY = 0xFFFFFFFF
_ERRORS = {
    "OFPBRC_BAD_TYPE": (1, 1),
    "OFPBRC_BAD_MULTIPART": (1, 2),
    "OFPBAC_BAD_TYPE": (2, 0),
    "OFPBAC_BAD_OUT_PORT": (2, 4),
    "OFPBAC_UNSUPPORTED_ORDER": (2, 11),
    "OFPBMC_BAD_FIELD": (4, 6),
    "OFPFMFC_BAD_TABLE_ID": (5, 2),
    "OFPGMFC_INVALID_GROUP": (6, 1),
    "OFPGMFC_OUT_OF_GROUPS": (6, 3),
    "OFPGMFC_OUT_OF_BUCKETS": (6, 4),
    "OFPGMFC_BAD_TYPE": (6, 10),
    "OFPGMFC_BAD_BUCKET": (6, 12),
    "OFPTFFC_BAD_ARGUMENT": (13, 4),
    "OFPTFFC_EPERM": (13, 5),
}
_ACTIONS = {
    0: "output",
    17: "push_vlan",
    18: "pop_vlan",
    22: "group",
    24: "dec_ttl",
    25: "set_field",
}
_FIELDS = (  # in the order of their numbers
    *("in_port", "in_phy_port", "metadata", "eth_dst", "eth_src", "eth_type", "vlan_vid"),
    *("vlan_pcp", "ip_dscp", "ip_ecn", "ip_proto", "ipv4_src", "ipv4_dst", "tcp_src", "tcp_dst"),
    *("udp_src", "udp_dst", "sctp_src", "sctp_dst", "icmpv4_type", "icmpv4_code", "arp_op"),
    *("arp_spa", "arp_tpa", "arp_sha", "arp_tha", "ipv6_src", "ipv6_dst", "ipv6_flabel"),
    *("icmpv6_type", "icmpv6_code", "ipv6_nd_target", "ipv6_nd_sll", "ipv6_nd_tll"),
)
_EVERYTHING = {
    FLOWS: struct.pack("!B3xII4xQQHH4x", 0xFF, ANY, ANY, 0, 0, 1, 4),
    PORTS: struct.pack("!I4x", ANY),
}


@dataclass
class SwitchMemory:
    """What a switch keeps from one session to the next."""

    profile: Profile = field(default_factory=Profile)
    declared: SetTables | None = None
    groups: set[int] = field(default_factory=set)
    copies: dict[int, dict[bytes, tuple[int, ...]]] = field(default_factory=dict)
    phase: float = field(default_factory=random.random)


class ProfileFilter:
    """Filters one session. It takes whole messages, and puts what to send in its two lists."""

    def __init__(self, switches: Mapping[int, SwitchMemory]) -> None:
        """`switches` is by datapath id, which the session's first messages give."""
        self._switches, self._memory, self._profile = switches, SwitchMemory(), Profile()
        self.to_switch: list[bytes] = []
        self.to_controller: list[bytes] = []
        self._queue: deque[tuple[float, bytes]] = deque()
        self._refresh_s = {FLOWS: 0.0, PORTS: 0.0}
        self._copy_at: dict[int, float] = {}
        self._copying: dict[int, dict[bytes, tuple[int, ...]]] = {FLOWS: {}, PORTS: {}}

    @property
    def wake_at(self) -> float:
        return min([self._queue[0][0] if self._queue else math.inf, *self._copy_at.values()])

    def advance(self, now: float) -> None:
        while self._queue and self._queue[0][0] <= now:
            self._carry_out(bytearray(self._queue.popleft()[1]))
        for subject, at in self._copy_at.items():
            if at <= now:
                self._copy_at[subject] = self._next_copy(subject, now + 1e-3)
                body = struct.pack("!H6x", subject) + _EVERYTHING[subject]
                self.to_switch.append(_message(REQUEST, OWN_XID, body))

    def from_controller(self, message: bytes, now: float) -> None:
        _, kind, _, xid = HEADER.unpack_from(message)
        rate, free_at = self._profile.changes_per_s, self._queue[-1][0] if self._queue else now
        if kind == BARRIER and self._profile.early_barriers:
            self.to_controller.append(_message(BARRIER_REPLY, xid, b""))
        elif rate and kind in (FLOW_MOD, GROUP_MOD, METER_MOD, BARRIER):
            self._queue.append((free_at + (kind != BARRIER) / rate, message))
        else:
            self._carry_out(bytearray(message))

    def from_switch(self, data: bytes, now: float) -> None:
        message = bytearray(data)
        _, kind, _, xid = HEADER.unpack_from(message)
        subject = int.from_bytes(message[8:10]) if kind == REPLY else None
        if kind == FEATURES_REPLY:
            self._memory = self._switches.get(int.from_bytes(data[8:16]), self._memory)
            profile = self._profile = self._memory.profile
            self._refresh_s = {FLOWS: profile.rule_refresh_s, PORTS: profile.port_refresh_s}
            message[20] = min(message[20], self._profile.tables)
            stale = (subject for subject, every_s in self._refresh_s.items() if every_s)
            self._copy_at = {subject: self._next_copy(subject, now) for subject in stale}
        elif subject == GROUP_FEATURES:
            most = (min(n, self._profile.groups) for n in struct.unpack_from("!4I", message, 24))
            struct.pack_into("!4I", message, 24, *most)
        elif subject in (FLOWS, PORTS) and xid == OWN_XID:
            self._note_copy(subject, data)
            return
        elif subject in (FLOWS, PORTS):
            self._show_counters(subject, message)
        self.to_controller.append(bytes(message))

    def _next_copy(self, subject: int, now: float) -> float:
        every_s = self._refresh_s[subject]
        return now + every_s - (now - self._memory.phase * every_s) % every_s

    def _note_copy(self, subject: int, reply: bytes) -> None:
        for key, at, counters in _counters(subject, reply):
            self._copying[subject][key] = counters.unpack_from(reply, at)
        if not reply[11] & 1:  # the last part
            self._memory.copies[subject], self._copying[subject] = self._copying[subject], {}

    def _show_counters(self, subject: int, reply: bytearray) -> None:
        profile, copy = self._profile, self._memory.copies.get(subject, {})
        for key, at, counters in _counters(subject, bytes(reply)):
            counts = counters.unpack_from(reply, at)
            if self._refresh_s[subject]:
                counts = copy.get(key, (0,) * len(counts))
            shown = [n if n == UNSUPPORTED else n % (1 << profile.counter_bits) for n in counts]
            if subject == FLOWS and not profile.counts_bytes:
                shown[1] = UNSUPPORTED
            counters.pack_into(reply, at, *shown)

    def _carry_out(self, message: bytearray) -> None:
        _, kind, _, xid = HEADER.unpack_from(message)
        profile, refusal = self._profile, None
        subject = int.from_bytes(message[8:10]) if kind == REQUEST else None
        if kind == FLOW_MOD:
            is_deletion = message[25] >= 3
            if not is_deletion:
                refusal = profile.rule_refusal(_rule(bytes(message)), self._memory.declared)
            if not profile.cookies:
                message[8:24] = bytes(16)
        elif kind == GROUP_MOD:
            refusal = self._change_group(bytes(message))
        elif kind == METER_MOD and not profile.meters:
            refusal = "OFPBRC_BAD_TYPE"
        elif subject == FLOWS and not profile.cookies:
            message[32:48] = bytes(16)
        elif (subject in ABOUT_GROUPS and not profile.describes_groups) or (
            subject in ABOUT_METERS and not profile.meters
        ):
            refusal = "OFPBRC_BAD_MULTIPART"
        elif subject == TABLE_FEATURES and len(message) > 16:
            wanted = _tables(bytes(message[16:]))
            if not (refusal := profile.tables_refusal(wanted)):
                self._memory.declared = wanted
                self.to_controller.append(_message(REPLY, xid, bytes(message[8:])))
                return
        if refusal:
            body = struct.pack("!HH", *_ERRORS[refusal]) + message[:64]
            self.to_controller.append(_message(ERROR, xid, body))
        else:
            self.to_switch.append(bytes(message))

    def _change_group(self, message: bytes) -> str | None:
        command, group = struct.unpack_from("!H2xI", message, 8)
        held = self._memory.groups
        if command == 2:  # a deletion
            held.discard(group)
            return None
        buckets = [Bucket(_actions(bucket[16:])) for bucket in _items(message[16:], length_at=0)]
        if not (refusal := self._profile.group_refusal(buckets, len(held - {group}))):
            held.add(group)
        return refusal


def filter_session(
    switch: socket.socket, controller: socket.socket, switches: Mapping[int, SwitchMemory]
) -> None:
    """Relays one session through a `ProfileFilter`, until either end closes it."""
    session, unread = ProfileFilter(switches), {switch: bytearray(), controller: bytearray()}
    take = {switch: session.from_switch, controller: session.from_controller}
    while True:
        wait_s = min(max(session.wake_at - time.monotonic(), 0), 60)
        for end in select.select(list(unread), [], [], wait_s)[0]:
            if not (data := end.recv(1 << 16)):
                return
            buffer = unread[end]
            buffer += data
            while len(buffer) >= (length := max(int.from_bytes(buffer[2:4]), HEADER.size)):
                take[end](bytes(buffer[:length]), time.monotonic())
                del buffer[:length]
        session.advance(time.monotonic())
        for end, messages in ((controller, session.to_controller), (switch, session.to_switch)):
            end.sendall(b"".join(messages))
            messages.clear()


def _message(kind: int, xid: int, body: bytes) -> bytes:
    return HEADER.pack(4, kind, HEADER.size + len(body), xid) + body


def _items(data: bytes, length_at: int = 2, align: int = 8) -> Iterator[bytes]:
    """Records that each hold their own length, which may leave out their padding."""
    start = 0
    while start < len(data):
        length = max(int.from_bytes(data[start + length_at : start + length_at + 2]), 4)
        yield data[start : start + length]
        start += length + -length % align


def _field_name(header: bytes) -> str:
    number = header[2] >> 1
    return _FIELDS[number] if header[:2] == b"\x80\0" and number < len(_FIELDS) else header.hex()


def _actions(data: bytes) -> tuple[Action, ...]:
    actions = []
    for action in _items(data):
        kind = _ACTIONS.get(int.from_bytes(action[:2]), "other")
        name = _field_name(action[4:8]) if kind == "set_field" else kind
        actions.append(Action(name, int.from_bytes(action[4:8])))
    return tuple(actions)


def _rule(flow_mod: bytes) -> Rule:
    """Its kind alone: the values that it matches are left out."""
    match, *instructions = _items(flow_mod[48:])
    fields, start = [], 4
    while start < len(match):
        fields.append(
            (_field_name(match[start : start + 4]), (0, 0) if match[start + 2] & 1 else 0)
        )
        start += 4 + match[start + 3]
    actions = (_actions(step[8:]) for step in instructions if step[1] in (3, 4))
    goto = next((step[4] for step in instructions if step[1] == 1), None)
    return Rule(flow_mod[24], 0, tuple(fields), sum(actions, ()), goto)


def _tables(body: bytes) -> SetTables:
    tables = list(_items(body, length_at=0))
    properties = {int.from_bytes(each[:2]): each[4:] for each in _items(tables[0][64:])}

    def headers(kind: int) -> list[bytes]:
        listed = properties.get(kind, b"")
        return [listed[start : start + 4] for start in range(0, len(listed), 4)]

    return SetTables(
        tables=len(tables),
        rules=int.from_bytes(tables[0][60:64]),
        matched=tuple(map(_field_name, headers(8))),
        masked=tuple(_field_name(header) for header in headers(8) if header[2] & 1),
        set_fields=tuple(map(_field_name, headers(14))),
        actions=tuple(_ACTIONS.get(int.from_bytes(header[:2]), "other") for header in headers(6)),
    )


_FLOW_COUNTS, _PORT_COUNTS = struct.Struct("!2Q"), struct.Struct("!4Q")


def _counters(subject: int, reply: bytes) -> Iterator[tuple[bytes, int, struct.Struct]]:
    """For each rule or port of a reply: what identifies it, and where its counters are."""
    if subject == PORTS:
        for start in range(16, len(reply), 112):
            yield reply[start : start + 4], start + 8, _PORT_COUNTS
        return
    start = 16
    for flow in _items(reply[16:], length_at=0):
        yield flow[2:3] + flow[12:14] + next(_items(flow[48:])), start + 32, _FLOW_COUNTS
        start += len(flow)
