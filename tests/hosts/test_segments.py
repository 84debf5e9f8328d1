"""A rack as an Ethernet segment, and VLANs."""

from ipaddress import ip_address

import pytest

from hybrid_dcn.dataplane.openflow import messages as m
from hybrid_dcn.dataplane.openflow import packets
from hybrid_dcn.dataplane.openflow.labels import FABRIC_MAC
from hybrid_dcn.dataplane.openflow.packets import Frame
from hybrid_dcn.dataplane.openflow.plane import PACKET_INS_PER_S
from hybrid_dcn.dataplane.openflow.storms import PUNTS_PER_S
from topologies import Port


def ports_reached(site, sender, to, kind=0x1234):
    site.seen.clear()
    sender.send(to, kind, bytes(46))
    return set(map(str, site.seen))


def test_a_rack_switches_with_no_controller_and_the_fabric_never_floods(make_site, profile):
    site = make_site(profile)
    a, b = site.add("r0:2", "10.0.0.2"), site.add("r0:3", "169.254.0.3")
    site.plant.kill()
    new = site.add("r0:4", "10.0.0.4", "fe80::4")
    for to in (packets.BROADCAST, "01:00:5e:00:00:12", "33:33:00:00:00:01", new.mac):
        assert ports_reached(site, a, to) == {"r0:1", "r0:3", "r0:4"}
    assert ports_reached(site, a, b.mac) == {"r0:3"}
    assert ports_reached(site, a, packets.NEAREST_BRIDGE, packets.PROBE) == set()
    assert a.resolve("10.0.0.4") == a.resolve("fe80::4", "fe80::2") == new.mac
    assert a.reaches(b, "10.0.2.9", mac=b.mac), "a neighbour may be used as a router"


def test_other_ports_and_tags_are_not_listened_to(site):
    site.add("r0:2", "10.0.0.9", vlan=30)
    site.add("r0:77", "10.0.0.8")
    site.add("r0:2", "10.0.0.7", mac=FABRIC_MAC)
    assert [site.place_of(f"10.0.0.{n}") for n in (7, 8, 9)] == [None] * 3


@pytest.mark.parametrize("net, nobody", [("10.0.{}.", "0.0.0.0"), ("fd00:{}::", "::")])
def test_only_addresses_in_use_are_answered_for(site, net, nobody):
    asker, far = site.add("r0:2", net.format(0) + "2"), site.add("r1:2", net.format(1) + "2")
    site.add("r1:3", net.format(1) + "3", silent=True)
    for sender in (None, nobody):
        assert asker.resolve(net.format(1) + "2", sender) == FABRIC_MAC
        assert asker.resolve(net.format(1) + "3", sender) == FABRIC_MAC
        assert asker.resolve(net.format(0) + "9", sender, wait_s=4) is None
        assert asker.resolve(net.format(1) + "9", sender, wait_s=4) is None
    site.remove(far)
    assert asker.resolve(net.format(1) + "2", nobody) is None, "it is free from that moment"


@pytest.mark.parametrize("joined", [[], [[0, 10], [0, 20]], [[0, 10, 20]]])
def test_vlans_meet_only_where_the_file_joins_them(make_site, profile, joined):
    site = make_site(profile, joined_vlans=joined)
    places = [(rack, port, vlan) for rack in (0, 1) for port, vlan in ((2, None), (3, 10), (4, 20))]
    machines = [site.add(f"r{r}:{n}", f"10.0.{r}.{n}", vlan=vlan) for r, n, vlan in places]
    for a in machines:
        for b in (other for other in machines if other is not a):
            both = {a.vlan or 0, b.vlan or 0}
            allowed = len(both) == 1 or any(both <= set(group) for group in joined)
            assert a.reaches(b, priority=5) == allowed
            assert bool(a.resolve(b.addresses[0])) == allowed
            if allowed and a.vlan and b.vlan:
                assert b.frames[0].priority == 5


def test_a_subnet_may_belong_to_one_vlan(make_site):
    extra = [{"subnet": "10.10.1.0/24", "vlan": 10, "router": "10.10.1.1"}, "10.99.1.0/24"]
    site = make_site(racks={"r1": {"extra_subnets": extra}})
    right, wrong = site.add("r1:2", "10.10.1.2", vlan=10), site.add("r1:3", "10.10.1.3", vlan=20)
    assert (right.resolve("10.10.1.1"), wrong.resolve("10.10.1.1")) == (FABRIC_MAC, None)
    assert site.place_of("10.10.1.3") is None
    assert site.add("r0:2", "10.0.0.2", vlan=10).reaches(right)
    assert site.add("r0:3", "10.0.0.3").reaches(site.add("r1:4", "10.99.1.4", silent=True))


def test_known_hosts_keep_talking_through_an_hour_with_no_controller(site):
    def add(port, rack, n):
        return site.add(port, f"10.0.{rack}.{n}", f"fd00:{rack}::{n}")

    machines = [add("r0:2", 0, 2), add("r0:3", 0, 3), add("r1:2", 1, 2), add("r2:2", 0, 4)]
    site.run(1)
    site.plant.kill()
    site.run(3600)
    assert not any(f.rule.idle_s for s in site.network.switches.values() for f in s.flows.values())
    for a in machines:
        for b in (other for other in machines if other is not a):
            for own, address in zip(a.addresses, b.addresses, strict=True):
                subnet = site.plant.fabric.subnet_of(own)
                mac = a.resolve(address if address in subnet.subnet else subnet.router)
                assert mac
                assert a.reaches(b, address, mac=mac)
    assert add("r1:3", 1, 3).resolve("10.0.1.254") == FABRIC_MAC, "even a new one has a gateway"


def test_every_rule_that_leads_to_the_controller_is_metered(make_site, profile):
    site = make_site(profile, dhcp_servers=["10.0.1.1"])
    switch, arp = site.network.switches["r0"], {"eth_type": packets.ARP}
    frames = [arp, arp | {"arp_op": 1, "arp_tpa": int(ip_address("10.0.0.254"))}]
    frames += [
        {"eth_type": packets.RARP},
        {"eth_type": packets.IPV4, "ip_proto": 17, "udp_dst": 67},
    ]
    frames += [
        {"eth_type": packets.IPV6, "ip_proto": 58, "icmpv6_type": n} for n in (133, 135, 136)
    ]
    meters = {}
    for port in (2, 3):
        for fields in frames:
            headers = fields | {"in_port": port, "eth_dst": 2**48 - 1}
            assert m.CONTROLLER in [output.port for output in switch.forward(headers)]
            meter = switch.meters[switch._look_up(0, headers).rule.meter]
            assert meter.packets_per_s == PUNTS_PER_S
            assert meters.setdefault(meter.id, port) == port, "each port has its own"


def test_forged_arp_reaches_no_other_rack_and_fills_no_table(site):
    victim, forger = site.add("r1:2", "10.0.1.2"), site.add("r0:2", silent=True)
    rules = {name: set(switch.flows) for name, switch in site.network.switches.items()}
    site.seen.clear()
    for n in range(2, 250):
        forger.mac = f"02:bb:00:00:00:{n:02x}"
        forger.announce(f"10.0.{n % 2}.{n}")
        forger.announce("10.0.1.2")
        site.run(0.005)
    assert all(set(site.network.switches[name].flows) == rules[name] for name in ("r1", "r2"))
    assert sum(len(frames) for port, frames in site.seen.items() if port.switch != "r0") < 5
    assert sum(host.rack == "r0" for host in site.hosts.known.values()) < 40
    assert site.add("r2:2", "10.0.2.2").reaches(victim)


def test_with_no_meters_a_flooding_port_is_muted(make_site):
    site = make_site("dell")
    sent, apply = [], site.network.apply
    site.network.apply = lambda *given: (sent.append(given[1]), apply(*given))
    frame = Frame(packets.BROADCAST, "02:00:00:00:00:09", packets.ARP, bytes(28)).pack()
    for _ in range(2 * PACKET_INS_PER_S):
        site.plant._handle(m.PacketIn(site.plant.fabric.racks["r0"].dpid, 2, frame))
    site.run(0.1)
    [mute] = [rule for rule in sent if getattr(rule, "hard_s", 0)]
    assert (dict(mute.match), mute.actions) == ({"in_port": 2, "eth_type": packets.ARP}, ())
    assert site.add("r0:3", "10.0.0.3").resolve("10.0.0.254"), "other ports are still heard"
    assert Port("r0", 3) == site.hosts.known[ip_address("10.0.0.3")].attachment
