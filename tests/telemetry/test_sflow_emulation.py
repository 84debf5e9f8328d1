"""Open vSwitch samples real packets on Mininet, and the running controller counts them."""

import csv
import sys
from collections import Counter

import pytest
import requests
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
FLOWS = {(0, 2): (4000, 1200), (2, 0): (2000, 300), (3, 5): (3000, 700), (4, 5): (2000, 1000)}

SEND = """
import socket, sys, time
sender, (packets, size) = socket.socket(type=socket.SOCK_DGRAM), map(int, sys.argv[2:])
for packet in range(packets):
    sender.sendto(bytes(size), (sys.argv[1], 9))
    time.sleep(0.005 * (packet % 4 == 0))
"""


def wait_for_periods(controller, count):
    def start_s():
        return controller.request("/v1/forecasts")["start_s"]

    first_s = eventually(start_s)
    eventually(lambda: start_s() >= first_s + count)


@pytest.mark.emulation
def test_the_vm_and_rack_matrices_are_within_the_sampling_error():
    hosts = Layout(make_fabric(SPEC)).hosts
    telemetry = {"period_s": 1, "lateness_s": 3, "day_s": 600, "collectd": {"port": None}}
    telemetry |= {"sflow": {"port": 0, "rack_matrix": True}}
    fabric = make_fabric(
        SPEC | {"telemetry": telemetry | {"vms": {h.name: h.address for h in hosts}}}
    )
    with own_controller(fabric) as controller, emulate(Layout(fabric), controller.openflow) as bed:
        controller.wait_ready()
        sample_every_switch(bed, controller, SAMPLING)
        for a, b in FLOWS:
            bed.run(sys.executable, "-c", SEND, hosts[b].address, "1", "1", on=hosts[a])  # ARP
        wait_for_periods(controller, 4)
        senders = [
            bed.popen(sys.executable, "-c", SEND, hosts[b].address, *map(str, flow), on=hosts[a])
            for (a, b), flow in FLOWS.items()
        ]
        assert [sender.wait(60) for sender in senders] == [0] * len(FLOWS)
        wait_for_periods(controller, 5)
        table = requests.get(f"{controller.url}/v1/telemetry/samples.csv", timeout=30).text
        racks = controller.request("/v1/demand")["bytes"]
        counts = controller.request("/v1/telemetry")["collector"]["sflow"]["counts"]

    seen = Counter()
    for row in csv.DictReader(table.splitlines()):
        seen[row["vm"], row["peer"]] += float(row["value"])
    for (a, b), (packets, size) in FLOWS.items():
        sent, sigma = packets * (size + HEADER_BYTES), ((SAMPLING - 1) / packets) ** 0.5
        estimate = seen.pop((hosts[a].name, hosts[b].name))
        print(f"{a} to {b}: off by {estimate / sent - 1:+.1%}, 95% bound {1.96 * sigma:.1%}")
        # The switch's sampling cannot be seeded; 4.5 sigma fails once in 40,000 runs.
        assert estimate == pytest.approx(sent, rel=4.5 * sigma)
        assert racks[a // 2][b // 2] == pytest.approx(sent * (a // 2 != b // 2), rel=4.5 * sigma)
    assert seen.total() < 100_000  # the hosts' ICMP refusals
    assert counts["packets_in_transit"] > 1000
    assert "malformed" not in counts
