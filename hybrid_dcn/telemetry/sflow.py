"""sFlow version 5: the sampled IP packets, and which OpenFlow port each ifIndex is."""

from __future__ import annotations

import struct
from collections.abc import Iterator
from typing import NamedTuple

from hybrid_dcn.domain.vm_series import MalformedError

_FLOW, _COUNTERS, _EXPANDED_FLOW, _EXPANDED_COUNTERS = 1, 2, 3, 4
_RAW_HEADER, _OPENFLOW_PORT = 1, 1004
_ETHERNET, _IPV4, _IPV6 = 1, 11, 12
_ETHERTYPES = {b"\x08\x00": _IPV4, b"\x86\xdd": _IPV6}
_VLAN_TAGS = (b"\x81\x00", b"\x88\xa8")
_ADDRESSES = {_IPV4: (12, 4), _IPV6: (8, 16)}  # where the source starts, and its size
_CHECKSUM_BYTES = 4
_TCP_AND_UDP = 6, 17
_NO_SINGLE_PORT = 0x3FFFFFFF  # this is the switch itself; above it are drops and floods
# By the kind of the agent's address: unknown, IPv4 or IPv6.
_HEADERS = {kind: struct.Struct(f">{size}sIII") for kind, size in enumerate((0, 4, 16))}


class Packet(NamedTuple):
    ifindex: int  # where it came in; 0 when unknown
    source: bytes
    destination: bytes
    frame_bytes: int  # without the checksum, as OpenFlow's counters have it
    sampling_rate: int
    output: int = 0  # the ifIndex that it left by; 0 when unknown, dropped, or several
    ports: bytes = b""  # TCP's or UDP's source and destination


class PortName(NamedTuple):
    ifindex: int
    dpid: int
    port: int


class Datagram(NamedTuple):
    agent: bytes
    sub_agent: int
    sequence: int
    uptime_ms: int
    packets: list[Packet]
    ports: list[PortName]


def parse_datagram(data: bytes) -> Datagram:
    try:
        version, family = struct.unpack_from(">II", data)
        if version != 5 or family not in _HEADERS:
            raise MalformedError("not sFlow version 5")
        header = _HEADERS[family]
        agent, sub_agent, sequence, uptime_ms = header.unpack_from(data, 8)
        datagram = Datagram(agent, sub_agent, sequence, uptime_ms, [], [])
        for kind, body in _list(data, 8 + header.size):
            if kind in (_FLOW, _EXPANDED_FLOW):
                datagram.packets.extend(_packets(body, kind == _EXPANDED_FLOW))
            elif kind in (_COUNTERS, _EXPANDED_COUNTERS):
                datagram.ports.extend(_ports(body, kind == _EXPANDED_COUNTERS))
    except struct.error:
        raise MalformedError("the datagram is cut short") from None
    return datagram


def _list(data: bytes, at: int) -> Iterator[tuple[int, bytes]]:
    """A count, then that many tagged items. A vendor's tag matches none of the standard ones."""
    (count,) = struct.unpack_from(">I", data, at)
    at += 4
    for _ in range(count):
        tag, length = struct.unpack_from(">II", data, at)
        at += 8 + length
        if at > len(data):
            raise MalformedError("an item is longer than what holds it")
        yield tag, data[at - length : at]
        at += -length % 4


def _packets(sample: bytes, expanded: bool) -> Iterator[Packet]:
    if expanded:
        source, rate, form, ifindex, output = struct.unpack_from(">4xQI8xIIQ", sample)
    else:
        source, rate, port, output = struct.unpack_from(">4xII8xII", sample)
        form, ifindex = divmod(port, 1 << 30)
    if 0 < source == output != ifindex and not source >> (32 if expanded else 24):
        return  # sampled on its way out, by a switch that also had its chance on the way in
    for kind, record in _list(sample, 40 if expanded else 28):
        if kind == _RAW_HEADER:
            protocol, length, kept = struct.unpack_from(">II4xI", record)
            if flow := _flow(protocol, record[16 : 16 + kept]):
                length = max(length - _CHECKSUM_BYTES * (protocol == _ETHERNET), 0)
                one_port = output < _NO_SINGLE_PORT
                sender, receiver, ports = flow
                yield Packet(
                    0 if form else ifindex, sender, receiver, length, rate, output * one_port, ports
                )
            return


def _flow(protocol: int, header: bytes) -> tuple[bytes, bytes, bytes] | None:
    """The source address, the destination address, and the ports if it has any."""
    if protocol == _ETHERNET:
        at = 12
        while header[at : at + 2] in _VLAN_TAGS:
            at += 4
        protocol, header = _ETHERTYPES.get(header[at : at + 2], 0), header[at + 2 :]
    if protocol not in _ADDRESSES:
        return None
    start, size = _ADDRESSES[protocol]
    both = header[start : start + 2 * size]
    if len(both) < 2 * size:
        return None
    if protocol == _IPV4:
        later_fragment = header[6] & 0x1F or header[7]
        transport, at = None if later_fragment else header[9], 4 * (header[0] & 15)
    else:
        transport, at = header[6], 40
    return both[:size], both[size:], header[at : at + 4] if transport in _TCP_AND_UDP else b""


def _ports(sample: bytes, expanded: bool) -> Iterator[PortName]:
    if expanded:
        source_class, ifindex = struct.unpack_from(">4xII", sample)
    else:
        source_class, ifindex = divmod(struct.unpack_from(">4xI", sample)[0], 1 << 24)
    for kind, record in _list(sample, 12 if expanded else 8):
        if kind == _OPENFLOW_PORT and source_class == 0:
            yield PortName(ifindex, *struct.unpack_from(">QI", record))
