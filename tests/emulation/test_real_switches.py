"""What real sites have: poorer switches, an Ethernet core, IPv6, VLANs and a way out."""

import time

import pytest
from helpers.live import POOR, is_healthy, lab, live, pin
from helpers.waiting import eventually

from topologies import make_fabric

pytestmark = pytest.mark.emulation


def site(profile):
    spec = lab(switches={"s0": {"managed": False}, "s1": profile}).to_spec()
    for nth, rack in enumerate(spec["racks"].values()):
        rack |= profile | {"subnet6": f"fd00:{nth}::/64", "vlans": [7]}
    return make_fabric(spec | {"gateways": ["10.0.3.2"], "joined_vlans": [[0, 7]]})


@pytest.mark.parametrize("profile", [{}, POOR], ids=["capable", "poor"])
def test_every_kind_of_host_is_carried(profile):
    with live(site(profile)) as (controller, testbed, traffic):
        host = testbed.layout.host

        def shell(on, script):
            testbed.run("sh", "-ec", script.replace("IF", f"{on.name}-eth0"), on=on)

        def ping(on, address):
            said = testbed.run("ping", "-c3", "-i0.05", "-W30", address, on=on)
            assert "3 received, 0%" in said, said

        ping(host("r0"), host("r1", 1).address)  # it has never spoken, and loses nothing
        ping(host("r0"), host("r0", 1).address)

        for nth in (0, 1):
            address, route = f"fd00:{nth}::5/64 dev IF nodad", f"default via fd00:{nth}::1"
            enable = "echo 0 > /proc/sys/net/ipv6/conf/IF/disable_ipv6"
            shell(host(f"r{nth}"), f"{enable}; ip addr add {address}; ip -6 route replace {route}")
        ping(host("r0"), "fd00:1::5")

        # An access port of a bridge in front of the host tags its frames.
        tagged = host("r2", 1)
        tag(testbed, tagged, 7)
        ping(host("r0"), tagged.address)
        ping(tagged, host("r2").address)

        shell(host("r3", 1), "ip addr add 10.200.0.1/32 dev lo")
        ping(host("r0"), "10.200.0.1")

        for pairs in ([("r0", "r1"), ("r2", "r3")], [("r0", "r2"), ("r1", "r3")]) * 2:
            traffic.probe([("r0", "r1"), ("r2", "r3"), ("r0", "r2"), ("r1", "r3")])
            pin(controller, pairs)
            time.sleep(0.3)
        assert not traffic.end_probes()[1]
        assert traffic.probes_on_circuits() > 0
        eventually(lambda: is_healthy(controller))
        if profile:
            flows = testbed.run("ovs-ofctl", "-O", "OpenFlow13", "dump-flows", "r0")
            groups = testbed.run("ovs-ofctl", "-O", "OpenFlow13", "dump-groups", "r0")
            assert "table=1" not in flows
            assert "type=ff" not in groups
            assert max(line.count("bucket") for line in groups.splitlines()) <= 32

        controller.stop()  # and the hosts' neighbour entries grow old
        for each in (host("r0"), host("r1"), tagged):
            shell(each, "ip neigh flush all")
        ping(host("r0"), "fd00:1::5")
        ping(host("r0"), tagged.address)


def tag(testbed, host, vlan):
    """Puts a bridge between the host and its rack, which tags the host's frames."""
    rack, cable = testbed.layout.names[host.port.switch], testbed.layout.interface(host.port)
    testbed.run("ip", "link", "add", "trunk0", "up", "type", "veth", "peer", "trunk1")
    testbed.run("ip", "link", "set", "trunk1", "up")
    testbed.run("ovs-vsctl", "del-port", rack, cable)
    steps = [
        "add-br access -- set bridge access datapath_type=netdev",
        f"add-port access {cable} tag={vlan} -- add-port access trunk0",
        f"add-port {rack} trunk1 -- set interface trunk1 ofport_request={host.port.number}",
    ]
    testbed.run("ovs-vsctl", *" -- ".join(steps).split())
