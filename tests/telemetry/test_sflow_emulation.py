"""Open vSwitch samples real packets on Mininet, and the running controller counts them."""

import csv
import sys
import time
from collections import Counter, defaultdict
from datetime import datetime

import numpy as np
import pytest
from helpers.waiting import eventually

from hybrid_dcn.emulation.kdno_sflow import sample_every_switch
from hybrid_dcn.emulation.layout import Layout
from hybrid_dcn.emulation.own_controller import own_controller
from hybrid_dcn.emulation.testbed import emulate
from topologies import make_fabric

SAMPLING, HEADER_BYTES = 8, 42
SPEC = {"racks": 3, "fixed": {"kind": "leaf-spine", "spines": 1, "gbps": 10}}
SPEC |= {"optical": {"ports": 1, "gbps": 10}, "control": {"planner": "static", "routing": "ecmp"}}
# By place in the layout's hosts, two to a rack: packets and payload. The last stays in its rack.
FLOWS = {(0, 2): (4000, 1200), (2, 1): (2000, 300), (3, 5): (3000, 700), (4, 5): (2000, 1000)}
SETTLE_S = 5  # a switch that has been silent for this long has its periods marked as missing

# A sender waits for an answer to each burst, so that a busy switch's queues drop nothing.
SEND = """
import contextlib, socket, sys
sender, (packets, size) = socket.socket(type=socket.SOCK_DGRAM), map(int, sys.argv[2:])
sender.settimeout(2)
for burst in range(packets // 20):
    for left in reversed(range(20)):
        sender.sendto(bytes([left]) * size, (sys.argv[1], 9))
    with contextlib.suppress(TimeoutError):
        sender.recv(1)
"""
ANSWER = """
import socket
receiver = socket.socket(type=socket.SOCK_DGRAM)
receiver.bind(("", 9))
while True:
    left, sender = receiver.recvfrom(1)
    if not left[0]:
        receiver.sendto(b"", sender)
"""


class Site:
    def __init__(self, controller, bed):
        self.controller, self.bed, self.hosts = controller, bed, bed.layout.hosts
        self.pairs = {(self.hosts[a].name, self.hosts[b].name): (a, b) for a, b in FLOWS}
        for receiver in {b for _, b in FLOWS}:
            bed.popen(sys.executable, "-c", ANSWER, on=self.hosts[receiver])

    def send(self, flows):
        senders = [
            self.bed.popen(
                *(sys.executable, "-c", SEND, self.hosts[b].address, *map(str, flow)),
                on=self.hosts[a],
            )
            for (a, b), flow in flows.items()
        ]
        assert [sender.wait(200) for sender in senders] == [0] * len(flows)

    def stored(self):
        """Each period's bytes, by flow."""
        periods = defaultdict(dict)
        table = self.controller.request("/v1/telemetry/samples.csv")
        for row in csv.DictReader(table.splitlines()):
            pair, start_s = (
                (row["vm"], row["peer"]),
                datetime.fromisoformat(row["time"]).timestamp(),
            )
            periods[round(start_s)][self.pairs.get(pair, pair)] = float(row["value"])
        return periods

    def knows_every_flow(self):
        self.send(dict.fromkeys(FLOWS, (20, 1)))
        return any(period.keys() >= FLOWS.keys() for period in self.stored().values())

    def measure(self):
        """The bytes by flow and by rack. None if a stall left a period missing, as it should."""
        before, first_s = np.array(self.controller.request("/v1/demand")["bytes"]), int(time.time())
        self.send(FLOWS)
        last_s = int(time.time()) + SETTLE_S
        eventually(lambda: max(self.stored()) >= last_s)
        stored, seen = self.stored(), Counter()
        for start_s in range(first_s, last_s):
            if not stored[start_s].keys() >= FLOWS.keys():
                return None
            seen.update(stored[start_s])
        return seen, self.controller.request("/v1/demand")["bytes"] - before


@pytest.mark.emulation
def test_the_vm_and_rack_matrices_are_within_the_sampling_error():
    hosts = Layout(make_fabric(SPEC)).hosts
    telemetry = {"period_s": 1, "lateness_s": 3, "day_s": 600, "collectd": {"port": None}}
    telemetry |= {"sflow": {"port": 0, "rack_matrix": True}}
    telemetry |= {"vms": {host.name: host.address for host in hosts}}
    fabric = make_fabric(SPEC | {"telemetry": telemetry})
    with own_controller(fabric) as controller, emulate(Layout(fabric), controller.openflow) as bed:
        controller.wait_ready()
        sample_every_switch(bed, controller, SAMPLING)
        site = Site(controller, bed)
        eventually(site.knows_every_flow)
        seen, racks = eventually(site.measure)
        counts = controller.request("/v1/telemetry")["collector"]["sflow"]["counts"]

    for (a, b), (packets, size) in FLOWS.items():
        sent, sigma = packets * (size + HEADER_BYTES), ((SAMPLING - 1) / packets) ** 0.5
        estimate = seen.pop((a, b))
        print(f"{a} to {b}: off by {estimate / sent - 1:+.1%}, 95% bound {1.96 * sigma:.1%}")
        # The switch's sampling cannot be seeded; 5.5 sigma fails once in millions of runs.
        assert estimate == pytest.approx(sent, rel=5.5 * sigma)
        assert racks[a // 2, b // 2] == pytest.approx(sent * (a // 2 != b // 2), rel=5.5 * sigma)
    assert seen.total() < 100_000  # the answers
    assert counts["packets_in_transit"] > 1000
    assert "malformed" not in counts
