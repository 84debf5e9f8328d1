"""Telemetry as senders write it, built from the formats' descriptions."""

import hashlib
import json
import struct
from ipaddress import ip_address

from cryptography.hazmat.decrepit.ciphers.modes import OFB
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms


def collectd_part(kind, body):
    return struct.pack(">HH", kind, 4 + len(body)) + body


def collectd_values(name, values):
    """`name` is plugin/instance/type/type instance. A float is a gauge and an int a total."""
    names = [collectd_part(2 + i, p.encode() + b"\0") for i, p in enumerate(name.split("/"))]
    kinds = bytes(1 if isinstance(value, float) else 2 for value in values)
    packed = [struct.pack("<d" if isinstance(value, float) else ">q", value) for value in values]
    return b"".join(names) + collectd_part(6, len(values).to_bytes(2) + kinds + b"".join(packed))


def collectd_datagram(host, time_s, readings):
    head = collectd_part(0, host.encode() + b"\0") + collectd_part(
        8, int(time_s * 2**30).to_bytes(8)
    )
    return head + b"".join(collectd_values(name, values) for name, values in readings.items())


def collectd_encrypted(parts, password):
    vector = bytes(range(16))
    cipher = Cipher(algorithms.AES(hashlib.sha256(password).digest()), OFB(vector))
    sealed = cipher.encryptor().update(hashlib.sha1(parts).digest() + parts)
    return collectd_part(0x210, b"\0\4user" + vector + sealed)


def collectd_post(host, time_s, readings):
    keys = ("plugin", "plugin_instance", "type", "type_instance")
    items = [
        dict(zip(keys, name.split("/"), strict=True))
        | {"host": host, "time": time_s, "values": values}
        | {"dstypes": ["gauge" if "percent" in name else "derive"] * len(values)}
        for name, values in readings.items()
    ]
    return json.dumps(items).encode()


def _words(*words):
    return struct.pack(f">{len(words)}I", *words)


def _item(tag, body):
    body += bytes(-len(body) % 4)
    return _words(tag, len(body)) + body


def frame(source, destination, vlans=0):
    source, destination = ip_address(source), ip_address(destination)
    kind, before = (b"\x08\x00", 12) if source.version == 4 else (b"\x86\xdd", 8)
    tags = b"\x81\x00\x00\x07" * vlans
    return bytes(12) + tags + kind + bytes(before) + source.packed + destination.packed + b"x"


def flow_sample(ifindex, header, frame_bytes=1000, rate=10, expanded=False, sampled_leaving=None):
    """As Open vSwitch reports a packet sent through a group, or as sampled on its way out."""
    raw = _item(1, _words(1, frame_bytes + 4, 4, len(header)) + header)
    records = _words(2) + _item(1001, bytes(16)) + raw
    source, (form, output) = (
        sampled_leaving or ifindex,
        (0, sampled_leaving) if sampled_leaving else (1, 256),
    )
    if expanded:
        return _item(3, _words(1, 0, source, rate, 0, 0, 0, ifindex, form, output) + records)
    return _item(1, _words(1, source, rate, 0, 0, ifindex, form << 30 | output) + records)


def port_sample(ifindex, dpid, port, expanded=False):
    records = _words(2) + _item(1, bytes(88)) + _item(1004, struct.pack(">QI", dpid, port))
    return (
        _item(4, _words(1, 0, ifindex) + records)
        if expanded
        else _item(2, _words(1, ifindex) + records)
    )


def vendor_sample():
    return _item(4413 << 12 | 1, b"anything")


def sflow_datagram(sequence, samples, agent="127.0.0.1", uptime_s=1000, sub_agent=0):
    address = ip_address(agent)
    head = _words(5, 1 if address.version == 4 else 2) + address.packed
    return (
        head + _words(sub_agent, sequence, int(uptime_s * 1000), len(samples)) + b"".join(samples)
    )
