"""The fabric as a router: ICMP, routes through hosts, and upstream routers."""

from ipaddress import ip_address

import pytest
from hypothesis import given
from hypothesis import strategies as st
from os_ken.lib.packet import packet
from os_ken.lib.packet.packet_utils import checksum, checksum_ip

from hybrid_dcn.dataplane.openflow import ip, packets
from hybrid_dcn.dataplane.openflow import messages as m
from hybrid_dcn.dataplane.openflow.labels import FABRIC_MAC
from hybrid_dcn.dataplane.openflow.router import ERRORS_PER_S


def test_a_silent_host_is_looked_for_and_gets_what_waited(site):
    a, b = site.add("r0:2", "10.0.0.2"), site.add("r2:2", "10.0.2.2", silent=True)
    for _ in ("by the controller", "by the switches"):
        assert a.reaches(b)
        assert [p.ttl for p in b.packets()] == [62]


def test_two_subnets_behind_one_port_reach_each_other(make_site, profile):
    site = make_site(profile, racks={"r0": {"extra_subnets": ["10.9.0.0/24"]}})
    assert site.add("r0:2", "10.0.0.2").reaches(site.add("r0:2", "10.9.0.2"))


def test_the_router_answers_and_explains(site):
    a, _ = site.add("r0:2", "10.0.0.2", "fd00::2"), site.add("r1:2", "10.0.1.2", "fd00:1::2")
    site.add("r1:3", "10.0.1.3", vlan=10)
    assert a.icmp_after("10.0.0.254", ttl=1) == [("10.0.0.254", 0, 0)]
    assert a.icmp_after("10.0.2.254") == [("10.0.2.254", 0, 0)]
    assert a.icmp_after("fd00:2::1") == [("fd00:2::1", 129, 0)]
    assert a.icmp_after("10.0.1.2", ttl=1) == [("10.0.0.254", 11, 0)]
    assert a.icmp_after("10.0.1.2", ttl=2) == [("10.0.1.254", 11, 0)]
    assert a.icmp_after("fd00:1::2", ttl=2) == [("fd00:1::1", 3, 0)]
    assert a.icmp_after("10.0.1.9", wait_s=3.1) == [("10.0.1.254", 3, 1)]
    assert a.icmp_after("10.0.1.3") == [("10.0.1.254", 3, 13)]
    assert a.icmp_after("192.0.2.9") == [("10.0.0.254", 3, 0)]


def test_errors_are_limited_and_never_about_errors(site):
    a = site.add("r0:2", "10.0.0.2")
    a.send(
        FABRIC_MAC, packets.IPV4, ip.icmp(a.addresses[0], ip_address("192.0.2.9"), 3, 1, bytes(8))
    )
    site.run(0.1)
    assert not a.packets()
    for _ in range(3 * ERRORS_PER_S):
        a.ping("192.0.2.9")
    site.run(0.5)
    assert ERRORS_PER_S <= len(a.packets()) < 1.2 * ERRORS_PER_S


def test_the_most_specific_route_wins(make_site, profile):
    routes = [
        {"to": "10.244.0.0/16", "via": "10.0.1.2"},
        {"to": "10.244.2.0/24", "via": "10.0.2.2"},
    ]
    site = make_site(profile, routes=routes, gateways=["10.0.1.3"])
    wide, narrow = (site.add(f"r{n}:2", f"10.0.{n}.2", silent=True) for n in (1, 2))
    upstream = site.add("r1:3", "10.0.1.3", silent=True)
    clients = [site.add(f"r{n}:4", f"10.0.{n}.4") for n in range(3)]
    site.run(2.5)
    site.plant.kill()
    for client in clients:
        assert client.reaches(wide, "10.244.1.7")
        assert client.reaches(narrow, "10.244.2.7")
        assert client.reaches(upstream, "192.0.2.9")
        assert not client.reaches(upstream, "10.0.1.77")


@pytest.mark.parametrize("second_at", ["r1:3", "r2:3"])
def test_a_second_upstream_router_takes_over(make_site, second_at):
    second = f"10.0.{second_at[1]}.3"
    site = make_site(gateways=["10.0.1.2", second])
    routers = [site.add("r1:2", "10.0.1.2"), site.add(second_at, second)]
    clients = [site.add(f"r{n}:4", f"10.0.{n}.4") for n in range(3)]
    assert clients[1].reaches(routers[0], "192.0.2.9")
    assert clients[2].reaches(routers[second_at == "r2:3"], "192.0.2.9"), "the nearest"
    site.remove(routers[0])
    site.run(3.5)
    assert all(client.reaches(routers[1], "192.0.2.9") for client in clients)


def test_the_way_out_survives_a_restart_that_cannot_reach_its_rack(make_site):
    site = make_site(gateways=["10.0.1.2"])
    upstream, client = site.add("r1:2", "10.0.1.2"), site.add("r0:2", "10.0.0.2")
    site.plant.unreachable.add("r1")
    site.plant.start()
    site.run(30)
    assert client.reaches(upstream, "192.0.2.9")


def test_an_upstream_router_keeps_the_address_that_would_be_the_fabrics(make_site):
    site = make_site(gateways=["10.0.1.254"])
    upstream, neighbour = site.add("r1:2", "10.0.1.254"), site.add("r1:3", "10.0.1.3")
    assert (neighbour.resolve("10.0.1.254"), neighbour.resolve("10.0.1.253")) == (
        upstream.mac,
        FABRIC_MAC,
    )


def test_checksums_agree_with_another_library(site):
    a = site.add("r0:2", "10.0.0.2", "fd00::2")
    for address in ("10.0.0.254", "192.0.2.9", "fd00::1", "2001:db8::9"):
        a.ping(address)
    solicit = ip.icmp(a.address(6), packets.ALL_NODES, 133, 0, bytes(4), 255)
    a.send("33:33:00:00:00:02", packets.IPV6, solicit)
    site.run(0.1)
    assert len(a.frames) == 5
    for frame in a.frames:
        read = packet.Packet(frame.pack())
        if frame.kind == packets.IPV4:
            assert checksum(frame.payload[:20]) == checksum(frame.payload[20:]) == 0
        else:
            assert checksum_ip(read.protocols[1], len(frame.payload) - 40, frame.payload[40:]) == 0


def test_no_frame_raises(make_site):
    site = make_site(dhcp_servers=["10.0.1.1"], gateways=["10.0.1.1"])
    a, b = ip_address("10.0.0.2"), ip_address("10.0.0.254")
    asks = packets.question(ip_address("fd00::9"), None, None, None)
    whole = [(packets.IPV4, ip.udp(a, b, (68, 67), b"\1" + bytes(240))), asks[2:4]]
    whole += [
        (packets.IPV4, ip.icmp(a, b, 8, 0, bytes(9))),
        packets.question(a, None, b, None)[2:4],
    ]
    changes = st.dictionaries(st.integers(0, 63), st.integers(0, 255), max_size=4)
    macs = st.sampled_from([FABRIC_MAC, packets.BROADCAST])

    @given(st.sampled_from(whole), changes, st.integers(0, 300), macs, st.sampled_from([2, 5]))
    def survives(sample, changed, size, mac, port):
        payload = bytes(changed.get(n, byte) for n, byte in enumerate(sample[1]))
        frame = packets.Frame(mac, "02:00:00:00:00:09", sample[0], payload).pack()
        site.plant._handle(m.PacketIn(site.plant.fabric.racks["r0"].dpid, port, frame[:size]))
        site.run(0.05)

    survives()
    assert site.plant.controller.counts["bad_frames"]
