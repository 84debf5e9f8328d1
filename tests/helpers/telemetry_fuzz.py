"""Mutates valid telemetry, and passes it through a parser and on to what counts it.

For a long run, from tests/: python -m helpers.telemetry_fuzz sflow|collectd|encrypted|post SECONDS
"""

import itertools
import math
import random
import sys
import time
from collections import Counter

from helpers import datagrams as wire

from hybrid_dcn.domain.vm_series import MalformedError
from hybrid_dcn.telemetry import collectd, sflow
from hybrid_dcn.telemetry.flows import Flows
from hybrid_dcn.telemetry.usage import Usage
from topologies import demo_fabric
from topologies.telemetry import Telemetry

AWKWARD = [
    b"\0" * 4,
    b"\xff" * 8,
    b"\x7f\xff\xff\xff",
    b"\0\0\0\1",
    b"\0\4",
    b"\xf0\x7f",
    b"\xf8\xff",
]
AWKWARD += [
    b"null",
    b"NaN",
    b"1e999",
    b"-1e308",
    b"[]",
    b"{}",
    b'"',
    b"\\ud800",
    b"9" * 400,
    b"[" * 300,
]


def valid_input(parser, rng, step, fabric):
    if parser == "sflow":
        rack = rng.choice(list(fabric.racks.values()))
        ends = rng.choice([(rack.subnet[1], rack.subnet[2]), ("fd00::1", "fd00::2")])
        packet = wire.flow_sample(7, wire.frame(*ends, rng.randrange(3)), expanded=step % 2)
        port = wire.port_sample(7, rack.dpid, rack.host_ports[0], expanded=step % 3)
        agent = rng.choice(["127.0.0.1", "::1"])
        return wire.sflow_datagram(step, [port, packet, wire.vendor_sample()], agent)
    readings = {"cpu//percent/active": [40.5], "cpu/0/cpu/idle": [step]}
    readings |= {"disk/vda/disk_octets/": [step, 2 * step], "virt//virt_vcpu/0": [step * 10**6]}
    write = wire.collectd_post if parser == "post" else wire.collectd_datagram
    data = write("vm", step / 100, readings)
    return wire.collectd_encrypted(data, b"secret") if parser == "encrypted" else data


def mutate(data, rng):
    data = bytearray(data)
    for _ in range(rng.choice([1, 1, 2, 3, 8])):
        at, size = rng.randrange(len(data) + 1), rng.randrange(1, 24)
        at -= at % rng.choice([1, 4])
        other = rng.randrange(len(data) + 1)
        patch = rng.choice([rng.randbytes(1), rng.choice(AWKWARD), data[other : other + size]])
        if rng.random() < 0.7:
            data[at : at + len(patch)] = patch
        else:
            data[at : at + rng.choice([0, size, len(data)])] = rng.choice([patch, b""])
    return bytes(data)


def fuzz(parser, steps, seed=0):
    """Counts what was taken and refused. Any other exception is a fault."""
    rng, fabric, outcomes = random.Random(seed), demo_fabric(), Counter()
    settings = Telemetry(period_s=10, day_s=20, vms={"a": "fd00::1", "b": "fd00::2"})
    usage, flows = Usage(settings, Counter()), Flows(fabric, settings, Counter(), 0)
    for step in range(1, steps + 1):
        data, now_s = mutate(valid_input(parser, rng, step, fabric), rng), step / 100
        try:
            if parser == "sflow":
                flows.add(sflow.parse_datagram(data), "127.0.0.1", now_s)
            elif parser == "encrypted":
                usage.add(collectd.parse_datagram(data, b"secret"), now_s)
            else:
                parse = collectd.parse_post if parser == "post" else collectd.parse_datagram
                usage.add(parse(data), now_s)
            outcomes["taken"] += 1
        except MalformedError:
            outcomes["refused"] += 1
        if step % 1000 == 0:
            period = step // 1000 - 2
            samples = usage.close(period, now_s) | flows.close(period, now_s)
            assert all(math.isfinite(value) and value >= 0 for value in samples.values())
    return outcomes


if __name__ == "__main__":
    total = Counter()
    for seed in itertools.takewhile(
        lambda _: time.process_time() < float(sys.argv[2]), itertools.count()
    ):
        total += fuzz(sys.argv[1], 100_000, seed)
        print(f"{sys.argv[1]}: {time.process_time():.0f} s, {dict(total)}", flush=True)
