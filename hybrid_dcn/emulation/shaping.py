"""The traffic-control commands that give emulated links their rates."""

from __future__ import annotations

from collections.abc import Iterator

from hybrid_dcn.emulation.agent import PROBE_TOS
from hybrid_dcn.emulation.layout import Layout
from topologies import Port

FRAME_BYTES = 1514
# Deep enough for several TCP flows, and emptied within a drain.
QUEUE_S = 0.02
FEWEST_FRAMES = 32  # with under two for each flow, TCP spends its time in time-outs
PROBE_CLASS, BULK_CLASS, ROUTING_CLASS = "1:10", "1:20", "1:30"


def port_commands(layout: Layout, port: Port) -> Iterator[str]:
    """Probes queue apart from bulk traffic, so that a lost one means a black hole, not load."""
    on, mbps = f"dev {layout.interface(port)}", layout.mbps[port]
    whole, most, tenth = (f"{round(mbps * 1e6 * share)}bit" for share in (1, 0.9, 0.1))
    burst = max(2 * FRAME_BYTES, round(mbps * 500))
    sizes = f"ceil {whole} burst {burst} cburst {burst} quantum {FRAME_BYTES}"
    frames = max(FEWEST_FRAMES, round(mbps * 1e6 / 8 * QUEUE_S / FRAME_BYTES))
    yield f"qdisc replace {on} root handle 1: htb default 20"
    yield f"class add {on} parent 1: classid 1:1 htb rate {whole} {sizes}"
    yield f"class add {on} parent 1:1 classid {PROBE_CLASS} htb rate {tenth} prio 0 {sizes}"
    yield f"class add {on} parent 1:1 classid {BULK_CLASS} htb rate {most} prio 1 {sizes}"
    yield f"qdisc add {on} parent {PROBE_CLASS} pfifo limit 1000"
    # A drop at the tail is reported to Open vSwitch, which then drops the rest of its batch.
    yield f"qdisc add {on} parent {BULK_CLASS} pfifo_head_drop limit {frames}"
    probes = f"u32 match ip tos {PROBE_TOS:#x} 0xff"
    yield f"filter add {on} parent 1: protocol ip {probes} flowid {PROBE_CLASS}"


def routing_commands(layout: Layout, port: Port) -> Iterator[str]:
    """As on a real router, BGP and neighbour discovery have a queue that traffic cannot fill."""
    on, rate = f"dev {layout.interface(port)}", f"{round(layout.mbps[port] * 1e5)}bit"
    yield f"class add {on} parent 1:1 classid {ROUTING_CLASS} htb rate {rate} quantum {FRAME_BYTES}"
    matches = [("arp", "u32 0 0"), ("ipv6", "ip6 protocol 58 0xff")]
    for protocol, header in ("ip", "ip"), ("ipv6", "ip6"):
        matches += [(protocol, f"{header} {end} 179 0xffff") for end in ("sport", "dport")]
    for rank, (protocol, match) in enumerate(matches, 1):
        rule = f"pref {rank} protocol {protocol} u32 match {match}"
        yield f"filter add {on} parent 1: {rule} flowid {ROUTING_CLASS}"
