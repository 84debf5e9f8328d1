"""A router's side of a BGP session, in bytes, for tests and benchmarks of the speaker."""

import socket
import struct
from ipaddress import ip_network

from exabgp.reactor.network.tcp import md5

ASN = 4_200_000_001
FAMILIES = b"\0\x01\x01", b"\0\x02\x01"


def message(kind, body=b""):
    return b"\xff" * 16 + struct.pack("!HB", 19 + len(body), kind) + body


def greeting(add_path=True):
    """An OPEN with no hold timer, and the KEEPALIVE that accepts the answer."""
    offers = [(1, b"\0\x01\0\x01"), (1, b"\0\x02\0\x01"), (65, ASN.to_bytes(4)), (64, b"\0\x78")]
    offers += [(69, b"".join(family + b"\x01" for family in FAMILIES))] * add_path
    options = b"".join(bytes([2, len(v) + 2, code, len(v)]) + v for code, v in offers)
    fixed = struct.pack("!BHHIB", 4, 23_456, 0, 1, len(options))
    return message(1, fixed + options) + message(4)


def update(attributes):
    return message(2, struct.pack("!HH", 0, len(attributes)) + attributes)


def routes(prefixes, med=0):
    networks = [ip_network(prefix) for prefix in prefixes]
    hop = networks[0][0].packed
    value = FAMILIES[networks[0].version == 6] + bytes([len(hop)]) + hop + b"\0"
    value += b"".join(
        bytes([n.prefixlen]) + n[0].packed[: (n.prefixlen + 7) // 8] for n in networks
    )
    usual = b"\x40\x01\x01\0\x40\x02\0\x80\x04\x04" + med.to_bytes(4)
    return update(struct.pack("!BBH", 0x90, 14, len(value)) + value + usual)


def end_of_ribs():
    return update(b"") + update(b"\x90\x0f\0\x03" + FAMILIES[1])


def listen(address, port, password=None):
    listener = socket.create_server((address, port))
    listener.settimeout(30)
    if password:
        md5(listener, "127.0.0.1", 0, password, False)
    return listener


def answer(listener):
    connection = listener.accept()[0]
    connection.settimeout(30)
    return connection


def read(stream):
    """The next message's kind and body."""
    length, kind = struct.unpack("!16xHB", stream.read(19))
    return kind, stream.read(length - 19)
