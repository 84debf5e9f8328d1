from collections import Counter

import pytest
from helpers import datagrams as wire

from hybrid_dcn.domain.vm_series import SeriesKey
from hybrid_dcn.telemetry.flows import Flows
from hybrid_dcn.telemetry.sflow import parse_datagram
from topologies import demo_fabric, make_fabric
from topologies.telemetry import Telemetry

FABRIC = demo_fabric()
RACKS = list(FABRIC.racks.values())
A, B = (str(rack.subnet[1]) for rack in RACKS[:2])
PAIR = SeriesKey("traffic", "web", B)
HOST, UPLINK = 11, 12  # ifIndexes


class Site:
    """Periods last 10 s, and each sample stands for 10,000 bytes."""

    def __init__(self, **sflow):
        self.counts, self.sequences = Counter(), Counter()
        settings = Telemetry(period_s=10, vms={"web": A}, sflow=sflow)
        self.flows = Flows(FABRIC, settings, self.counts, 0)

    def send(self, now_s, *packets, rack=0, step=1, booted_s=-1000, names_ports=True):
        self.sequences[rack] += step
        samples = [wire.flow_sample(ifindex, wire.frame(*ends)) for ifindex, *ends in packets]
        ports = (HOST, RACKS[rack].host_ports[0]), (UPLINK, 4000)
        samples += [wire.port_sample(i, RACKS[rack].dpid, port) for i, port in ports if names_ports]
        data = wire.sflow_datagram(
            self.sequences[rack] % 2**32, samples, uptime_s=now_s - booted_s, sub_agent=rack
        )
        self.flows.add(parse_datagram(data), "127.0.0.1", now_s)

    def rate(self, period):
        return self.flows.close(period, 10 * period + 12).get(PAIR)


@pytest.fixture
def site():
    site = Site()
    site.send(0)
    return site


def test_a_packet_counts_only_where_it_enters(site):
    site.send(5, (HOST, A, B), (HOST, A, "203.0.113.9"))
    site.send(5, (UPLINK, A, B), rack=1)
    site.send(11)
    assert site.flows.close(0, 12) == {PAIR: 1000}
    racks = site.flows.racks(12)
    assert racks.total_bytes[0, 1] == racks.total_bytes.sum() == 10_000
    assert racks.silent_s[:3].tolist() == [1, 7, float("inf")]


@pytest.mark.parametrize("ends", [("fd00:a::5", "fd00:b::5"), (A, "10.77.0.5")])
def test_every_subnet_of_a_rack_is_counted(site, ends):
    spec = FABRIC.to_spec()
    spec["racks"]["r0"] |= {"subnet6": "fd00:a::/64"}
    spec["racks"]["r1"] |= {"subnet6": "fd00:b::/64", "extra_subnets": ["10.77.0.0/24"]}
    site.sequences.clear()
    site.flows = Flows(make_fabric(spec), Telemetry(period_s=10), site.counts, 0)
    site.send(5, (HOST, *ends))
    assert site.flows.racks(6).total_bytes[0, 1] == 10_000


def test_quiet_is_zero_but_a_silent_agent_is_missing(site):
    site.send(5, (HOST, A, B))
    site.send(21)
    assert [site.rate(period) for period in range(3)] == [1000, 0, None]


def test_a_period_seen_only_in_part_is_missing():
    site = Site()
    for now_s in 5, 15, 21:
        site.send(now_s, (HOST, A, B))
    assert [site.rate(0), site.rate(1)] == [None, 1000]


def test_repeats_are_dropped_and_short_losses_made_up_for(site):
    site.send(1, (HOST, A, B))
    site.send(2, (HOST, A, B), step=0)
    site.send(3, (HOST, A, B), step=3)
    site.send(11)
    assert site.rate(0) == 4000
    assert (site.counts["datagrams_repeated"], site.counts["datagrams_lost"]) == (1, 2)


@pytest.mark.parametrize(("step", "booted_s"), [(500, -1000), (-1, 4)], ids=["outage", "restart"])
def test_an_outage_or_a_restart_costs_one_period(site, step, booted_s):
    site.send(1, (HOST, A, B))
    site.send(5, (HOST, A, B), step=step, booted_s=booted_s)
    site.send(15, (HOST, A, B), booted_s=booted_s)
    site.send(21, booted_s=booted_s)
    assert [site.rate(0), site.rate(1)] == [None, 1000]


def test_sequence_numbers_wrap():
    site = Site()
    site.send(0, step=2**32 - 1)
    site.send(5, (HOST, A, B))
    site.send(11)
    assert site.rate(0) == 1000


@pytest.mark.parametrize("ports", [{"host_ifindexes": HOST}, {"uplink_ifindexes": [UPLINK]}])
def test_other_agents_are_described_in_the_fabric_file(ports):
    site = Site(agents={"127.0.0.1": {"rack": "r0", **ports}})
    for now_s in 0, 11:
        site.send(now_s, (HOST, A, B), (UPLINK, A, B), (0, A, B), names_ports=False)
    assert site.rate(0) == 1000


def test_the_rack_matrix_follows_a_vm_that_has_moved(site):
    site.send(1, (HOST, B, A), rack=2)
    site.send(2, (HOST, A, B))
    total = site.flows.racks(3).total_bytes
    assert (total[2, 0], total[0, 2], total[0, 1]) == (10_000, 10_000, 0)
