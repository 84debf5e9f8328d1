"""Hosts that run the real programs: dnsmasq, keepalived, arping, traceroute and Linux's IPv6."""

import json
import re
import subprocess
import sys
import time
from contextlib import ExitStack
from itertools import pairwise

import psutil
import pytest
from helpers.live import checked_controller, lab
from helpers.waiting import eventually

from hybrid_dcn.emulation.layout import Layout
from hybrid_dcn.emulation.profiles import PROFILES
from hybrid_dcn.emulation.testbed import emulate
from topologies import make_fabric

pytestmark = pytest.mark.emulation

SEND = """
import socket, sys, time
link, count, per_s, *frames = sys.argv[1:]
raw = socket.socket(socket.AF_PACKET, socket.SOCK_RAW)
raw.bind((link, 0))
frames, started = [bytes.fromhex(frame) for frame in frames], time.monotonic()
for nth in range(int(count)):
    if nth % 100 == 0:
        time.sleep(max(started + nth / float(per_s) - time.monotonic(), 0))
    raw.send(frames[nth % len(frames)])
print(int(count) / (time.monotonic() - started))
"""
KEEPALIVED = """
vrrp_instance shared {{
    interface {link}
    virtual_router_id 7
    priority {priority}
    advert_int 1
    virtual_ipaddress {{
        10.0.0.100/24
    }}
}}
"""


class Cluster:
    """In scripts, IF stands for the host's interface."""

    def __init__(self, controller, testbed, folder):
        self.controller, self.testbed, self.folder = controller, testbed, folder
        self.hosts = {host.name: host for host in testbed.layout.hosts}

    def sh(self, name, script):
        script = script.replace("IF", f"{name}-eth0")
        return self.testbed.run("sh", "-c", f"{script}\ntrue", on=self.hosts[name])

    def start(self, name, command, stack):
        """It runs until `stack` closes. Signals do not pass nsenter, so it ends with its input."""
        script = f"{command.replace('IF', f'{name}-eth0')} & cat; kill $!; wait"
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        process = self.testbed.popen("sh", "-c", script, on=self.hosts[name], text=True, **pipes)
        return stack.enter_context(process)

    def reaches(self, name, address, wait_s=1):
        return " 1 received" in self.sh(name, f"ping -c1 -W{wait_s} {address} 2>&1")

    def send(self, name, *frames, count=None, per_s=1e6):
        arguments = f"{name}-eth0", str(count or len(frames)), str(per_s), *frames
        return self.testbed.run(sys.executable, "-Sc", SEND, *arguments, on=self.hosts[name])

    def xweaver(self, *arguments):
        command = sys.executable, "-c", "from hybrid_dcn.cli.main import main; main()", *arguments
        where = "--api", self.controller.url, "--token-file", str(self.controller.token_file)
        return subprocess.run([*command, *where], capture_output=True, text=True).stdout

    def place_of(self, address):
        hosts = self.controller.request("/v1/hosts")["hosts"]
        return next((host["port"] for host in hosts if host["address"] == address), None)


@pytest.fixture(scope="module", params=[None, "exos"])
def cluster(request, tmp_path_factory):
    if request.param and not request.config.getoption("--long"):
        pytest.skip("poorer switches are tried with --long")
    spec = lab(mode="auto").to_spec()
    for nth, rack in enumerate(spec["racks"].values()):
        rack |= {"subnet6": f"fd00:{nth + 1}::/64", "vlans": [10, 20]}
    spec |= {"dhcp_servers": ["10.0.1.1"], "routes": [{"to": "10.244.3.0/24", "via": "10.0.3.2"}]}
    profiles = dict.fromkeys(spec["racks"], PROFILES[request.param]) if request.param else None
    with (
        checked_controller(make_fabric(spec)) as controller,
        emulate(Layout(controller.fabric), controller.openflow, profiles) as testbed,
    ):
        controller.wait_ready()
        yield Cluster(controller, testbed, tmp_path_factory.mktemp("hosts"))


@pytest.fixture
def stack():
    with ExitStack() as stack:
        yield stack


def test_a_router_on_the_way_to_a_pod(cluster):
    cluster.sh("r3h2", "ip addr add 10.244.3.7/32 dev lo")
    for address in ("10.0.0.254", "10.0.2.254", "10.244.3.7"):
        assert cluster.reaches("r0h1", address, 30)
    said = cluster.sh("r0h1", "traceroute -n -q1 -w20 10.244.3.7")
    hops = re.findall(r"^ ?\d+  (\S+)", said, re.M)
    assert [hops[0], *hops[-2:]] == ["10.0.0.254", "10.0.3.254", "10.244.3.7"], said
    assert "Net Unreachable" in cluster.sh("r0h1", "ping -c1 -W30 192.0.2.1")


def test_dnsmasq_leases_within_a_rack_and_across_racks(cluster, stack):
    pools = " ".join(f"--dhcp-range=10.0.{n}.150,10.0.{n}.160,255.255.255.0" for n in (1, 2))
    quiet = "--conf-file=/dev/null --leasefile-ro --pid-file= --port=0 --no-ping"
    server = cluster.start("r1h1", f"dnsmasq --no-daemon {quiet} {pools}", stack)
    next(line for line in server.stdout if "IP range" in line)
    for name, rack in (("r1h2", 1), ("r2h2", 2)):
        said = cluster.sh(name, "busybox udhcpc -i IF -fqn -t30 -T1 -s /bin/true 2>&1")
        assert re.search(rf"lease of 10\.0\.{rack}\.1[56]\d obtained", said), said


def test_slaac_and_address_checks(cluster):
    def own(name, scope):
        shown = cluster.sh(name, f"ip -j -6 addr show dev IF scope {scope} -tentative")
        found = [a for link in json.loads(shown) for a in link["addr_info"] if a]
        return found and found[0]["local"]

    far, near = (eventually(lambda name=name: own(name, "global")) for name in ("r2h1", "r0h2"))
    assert far.startswith("fd00:3::")
    assert eventually(lambda: own("r0h1", "global") and cluster.reaches("r0h1", far))
    assert cluster.reaches("r0h1", f"{own('r0h2', 'link')}%IF", 30)
    tried = {far: True, near: True, "fd00:1::99": False}
    cluster.sh("r0h1", "; ".join(f"ip addr add {address}/128 dev IF" for address in tried))
    for address, used in {"10.0.0.2": True, "10.0.2.1": True, "10.0.2.99": False}.items():
        said = cluster.sh("r0h1", f"busybox arping -D -I IF -w{30 if used else 1} {address}")
        assert ("Received 0 response" not in said) == used, said
    assert eventually(lambda: cluster.sh("r0h1", "ip addr show dadfailed").count("dadfailed") == 2)
    assert eventually(lambda: "fd00:1::99" in cluster.sh("r0h1", "ip addr show -tentative"))
    cluster.sh("r0h1", "; ".join(f"ip addr del {address}/128 dev IF" for address in tried))


def test_a_borrowed_address_stays_with_its_owner(cluster):
    cluster.sh("r1h2", "ip a add 10.0.3.1/24 dev IF; ping -c1 -W1 10.0.3.2")
    eventually(lambda: cluster.controller.request("/v1/conflicts")["conflicts"])
    cluster.sh("r1h2", "ip a del 10.0.3.1/24 dev IF")
    started = time.monotonic()
    eventually(lambda: cluster.reaches("r0h1", "10.0.3.1"))
    print(f"its owner answered after {time.monotonic() - started:.2f} s")
    assert re.search(
        r"r1:2 used 10\.0\.3\.1, which stayed with \S+ at r3:1", cluster.xweaver("hosts")
    )
    assert cluster.xweaver("hosts", "--forget", "10.0.3.1") == "forgot 10.0.3.1\n"
    assert cluster.reaches("r0h1", "10.0.3.1", 30)


def test_vlans_are_apart_and_markings_arrive(cluster, stack):
    """From raw frames, since not every kernel has 802.1Q devices."""

    def tagged(to, mac, vlan, body):
        return f"{to}{mac}8100{5 << 13 | vlan:04x}{body}"

    listener = cluster.start("r3h1", "tcpdump -lnev -i IF udp port 9", stack)
    assert "listening" in listener.stdout.readline()
    for vlan in (10, 20):
        mac, address = f"02bb000000{vlan:02x}", f"0a0003{vlan:02x}"
        arp = f"08060001080006040001{mac}{address}{'00' * 6}{address}"
        cluster.send("r3h1", tagged("ff" * 6, mac, vlan, arp))
        eventually(lambda vlan=vlan: cluster.place_of(f"10.0.3.{vlan}"))
    # UDP to port 9, with DSCP 46 and ECN 1. Only the last is for the sender's own VLAN.
    packets = (
        f"080045b9001c000000004011{0x6109 - n:04x}0a0002100a0003{n:02x}" for n in (20, 1, 10)
    )
    frames = [tagged("0e7800000001", "02cc00000001", 10, p + "0009000900080000") for p in packets]
    for name in ("r2h1", "r3h2"):
        cluster.send(name, *frames)
        said = listener.stdout.readline() + listener.stdout.readline()
        assert all(f in said for f in ("vlan 10, p 5", "tos 0xb9", "> 10.0.3.10.9")), said


def test_doctor_finds_one_small_mtu(cluster):
    layout, run = cluster.testbed.layout, cluster.testbed.run
    links = [*map(layout.interface, layout.mbps), *layout.fibre_ends.values()]
    run("sh", "-ec", "; ".join(f"ip link set {link} mtu 9004" for link in links))
    [small] = [link for link in layout.fabric.links if str(link.a) == "r2:3"]
    run("ip", "link", "set", layout.interface(small.b), "mtu", "1504")
    said = cluster.xweaver("doctor", str(cluster.controller.fabric_file))
    [line] = [line for line in said.splitlines() if "MTU:" in line]
    assert re.search(r"small MTU: r2:3\W+s0:\d carried 1500 bytes, but not 9000", line), said
    assert len(cluster.controller.request("/v1/mtu")["links"]) == 8 + 2


def test_keepalived_has_one_master_and_fails_over(cluster, long):
    if not long:
        pytest.skip("its timers take ten seconds")

    def masters():
        return [name for name in ("r0h1", "r0h2") if "10.0.0.100" in cluster.sh(name, "ip addr")]

    with ExitStack() as stack:
        for name, priority in (("r0h1", 200), ("r0h2", 150)):
            file = cluster.folder / f"{name}.conf"
            file.write_text(KEEPALIVED.format(link=f"{name}-eth0", priority=priority))
            cluster.start(name, f"keepalived -nP -f {file} -p {file}.pid -r {file}.vrrp", stack)
        eventually(lambda: cluster.reaches("r2h1", "10.0.0.100"))
        time.sleep(4)
        assert masters() == ["r0h1"]
        pinger = cluster.start("r2h1", "ping -D -i0.02 10.0.0.100", stack)
        time.sleep(0.5)
        cluster.sh("r0h1", "ip link set IF down")
        eventually(lambda: cluster.place_of("10.0.0.100") == "r0:2")
        time.sleep(0.5)
        pinger.stdin.close()
        times = list(map(float, re.findall(r"\[([\d.]+)\] 64 bytes", pinger.stdout.read())))
        gap_s = max(after - before for before, after in pairwise(times))
        print(f"keepalived failed over in {gap_s:.2f} s")
        assert gap_s > 2, "it answered before the failure, and again after it"


@pytest.mark.parametrize("kind", ["arp", "broadcast"])
def test_a_storm_stays_in_its_rack(cluster, stack, long, kind):
    if not long:
        pytest.skip("it takes all of a small machine")
    arp = "08060001080006040001{0}0a000102" + "00" * 6 + "0a0002{1:02x}"
    bodies = [arp.format("02dd00000001", n) for n in range(256)]
    frames = ["ff" * 6 + "02dd00000001" + b for b in (bodies if kind == "arp" else ["1234" * 24])]
    process = psutil.Process(cluster.controller.process.pid)
    assert cluster.reaches("r0h2", "10.0.3.1", 30)
    pinger = cluster.start("r0h2", "ping -q -c250 -i0.02 10.0.3.1", stack)
    before = sum(process.cpu_times()[:2])
    rate = float(cluster.send("r1h2", *frames, count=250_000, per_s=50_000))
    used_s = sum(process.cpu_times()[:2]) - before
    summary = next(line for line in pinger.stdout if "received" in line) + pinger.stdout.readline()
    print(f"{kind} at {rate:.0f} a second took {used_s:.2f} s of the controller's CPU; {summary}")
    assert "250 received" in summary
    assert "\nxweaver_packet_ins_over_limit_total 0" in cluster.controller.request("/metrics")
