"""Two real controllers on Open vSwitch, with and without a three-member etcd."""

import itertools
import signal
import threading
import time
from contextlib import ExitStack, suppress

import pytest
from helpers.etcd import OpenFlowWire, Wire, etcd_cluster
from helpers.live import APPS, await_circuits, checked_controller, circuits, lab, live, pin
from helpers.serving import direct_session
from helpers.waiting import eventually

from hybrid_dcn.base.errors import RunError
from hybrid_dcn.emulation.layout import Layout
from hybrid_dcn.emulation.more_controllers import also_connect
from hybrid_dcn.emulation.testbed import emulate
from hybrid_dcn.emulation.traffic import traffic_on

pytestmark = [pytest.mark.emulation, pytest.mark.timeout(1200)]

PAIRINGS = [("r0", "r1"), ("r2", "r3")], [("r0", "r2"), ("r1", "r3")]
QUIET_S = 600
PROBED = PAIRINGS[0] + PAIRINGS[1]


def role(controller):
    with suppress(OSError), direct_session() as session:
        return session.get(f"{controller.url}/v1/status", timeout=1).json()["role"]


class Site:
    """Everything that passes between the controllers and the rest goes through a wire."""

    def __init__(self, stack, folder):
        self.members = stack.enter_context(etcd_cluster(folder, members=3))
        self.to_etcd, self.to_switches = {}, {}
        for framework in ("ryu", "os-ken"):
            wires = [stack.enter_context(Wire(port)) for port in self.members]
            fabric = lab(control={"etcd": [f"http://127.0.0.1:{wire.port}" for wire in wires]})
            apps = [str(APPS / "note_optical_writes.py")]
            controller = stack.enter_context(
                checked_controller(fabric, apps, XWEAVER_FRAMEWORK=framework)
            )
            self.to_etcd[controller] = wires
            self.to_switches[controller] = stack.enter_context(OpenFlowWire(controller.openflow[1]))
        first, second = (("127.0.0.1", wire.port) for wire in self.to_switches.values())
        self.testbed = stack.enter_context(emulate(Layout(lab(), 80), first))
        stack.enter_context(also_connect(self.testbed, second))
        self.leader = eventually(lambda: [c for c in self.to_etcd if role(c) == "active"])[0]
        self.leader.wait_ready()
        self.traffic = stack.enter_context(traffic_on(self.testbed))
        eventually(self.traffic.all_reachable)
        self.pairings, self.leaders = itertools.cycle(PAIRINGS), [self.leader]
        self.seen, stop = [self.leader], threading.Event()
        threading.Thread(target=self._watch_roles, args=[stop], daemon=True).start()
        stack.callback(stop.set)

    @property
    def standby(self):
        return next(controller for controller in self.to_etcd if controller is not self.leader)

    def move(self):
        pin(self.leader, next(self.pairings))

    def begin_moving(self):
        """Returns the circuits, once their change is in the log."""
        before, pairs = self.last_change(), next(self.pairings)
        self.leader.request("/v1/topology", "PUT", {"circuits": pairs})
        while self.last_change() == before:
            time.sleep(0.005)
        return pairs

    def last_change(self):
        return self.leader.request("/v1/changes?limit=1")["changes"][0]["id"]

    def await_standby(self):
        standby = self.standby
        eventually(
            lambda: role(standby) == "standby" and not standby.request("/healthz")["problems"]
        )

    def await_takeover(self, fault):
        began, self.leader = time.monotonic(), self.standby
        self.leaders.append(self.leader)
        eventually(lambda: role(self.leader) == "active")
        active_s = time.monotonic() - began
        self.leader.wait_ready()
        print(
            f"{fault}: active after {active_s:.2f} s, ready after {time.monotonic() - began:.2f} s"
        )

    def cut_from_etcd(self, controller, cut=True):
        for wire in self.to_etcd[controller]:
            wire.cut = cut

    def optical_writes(self, controller):
        return list(map(float, (controller.folder / "optical-writes").read_text().split()))

    def writers(self):
        """For each switch and for the optics: who wrote to it, in turn."""
        writes = {"optics": [(at, c) for c in self.to_etcd for at in self.optical_writes(c)]}
        for controller, wire in self.to_switches.items():
            for dpid, times in wire.writes.items():
                writes.setdefault(dpid, []).extend((at, controller) for at in times)
        in_order = {key: sorted(each, key=lambda write: write[0]) for key, each in writes.items()}
        return {
            key: [controller for controller, _ in itertools.groupby(each, lambda write: write[1])]
            for key, each in in_order.items()
        }

    def _watch_roles(self, stop):
        while not stop.wait(0.2):
            for controller in self.to_etcd:
                if role(controller) == "active" and controller is not self.seen[-1]:
                    self.seen.append(controller)


def test_one_of_two_controllers_writes_whatever_happens(tmp_path, long):
    with ExitStack() as stack:
        site = Site(stack, tmp_path)
        site.traffic.probe(PROBED, per_s=200)
        site.leader.request("/v1/intent", "PATCH", {"forbidden": [["r0", "r3"]]})
        site.move()
        site.await_standby()
        with pytest.raises(RunError, match="is a standby, and takes no orders"):
            site.standby.request("/v1/intent", "PATCH", {"frozen": True})
        quiet_until = time.monotonic() + (QUIET_S if long else 0)
        while time.monotonic() < quiet_until:
            site.move()
            time.sleep(5)

        pairs = site.begin_moving()
        orders, killed = site.leader.request("/v1/intent"), site.leader
        killed.process.kill()
        site.await_takeover("kill -9")
        assert site.leader.request("/v1/intent") == orders
        await_circuits(site.leader, pairs)
        logged = site.leader.request("/v1/changes?limit=1000")["changes"]
        assert [change["id"] for change in logged] == list(range(len(logged), 0, -1))
        killed.start()
        site.move()
        site.await_standby()

        pairs, paused = site.begin_moving(), site.leader
        paused.process.send_signal(signal.SIGSTOP)
        stack.callback(paused.process.send_signal, signal.SIGCONT)
        site.await_takeover("paused")
        await_circuits(site.leader, pairs)
        site.move()
        paused.process.send_signal(signal.SIGCONT)
        site.await_standby()

        if long:
            outlive_partitions(site)
        site.move()
        sent, lost = site.traffic.end_probes()
        refused = sum(wire.refused for wire in site.to_switches.values())
        print(
            f"{site.last_change()} changes; {lost.total()} of {sent} probes lost; {refused} fenced"
        )
        assert site.seen == site.leaders
        writers = site.writers()
        assert writers == dict.fromkeys(writers, site.leaders)
        assert len(writers) == 7
        assert not lost


def outlive_partitions(site):
    pairs, cut_off = site.begin_moving(), site.leader
    site.cut_from_etcd(cut_off)
    site.await_takeover("cut from etcd")
    await_circuits(site.leader, pairs)
    site.move()
    site.cut_from_etcd(cut_off, False)
    site.await_standby()

    cut_off, nodes = site.leader, site.testbed.layout.fabric.nodes
    site.to_switches[cut_off].cut = {nodes["s0"].dpid, nodes["r3"].dpid}
    site.await_takeover("cut from two switches")
    site.move()
    site.to_switches[cut_off].cut = set()
    site.await_standby()

    one, *others = site.members.values()
    one.kill()
    time.sleep(5)
    site.move()
    lit = circuits(site.leader)
    for member in others:
        member.send_signal(signal.SIGSTOP)
    eventually(lambda: "etcd does not answer" in str(site.leader.request("/healthz")["problems"]))
    with pytest.raises(RunError, match="not in force"):
        site.leader.request("/v1/topology", "PUT", {"circuits": []})
    assert circuits(site.leader) == lit
    eventually(site.traffic.all_reachable)
    # Both leases have run out meanwhile, so either may win; the first back in line does.
    site.cut_from_etcd(site.standby)
    for member in others:
        member.send_signal(signal.SIGCONT)
    time.sleep(5)
    eventually(lambda: role(site.leader) == "active")
    site.leader.wait_ready()
    site.cut_from_etcd(site.standby, False)
    site.await_standby()


def test_with_no_etcd_a_second_controller_waits_until_the_first_has_gone(long):
    if not long:
        pytest.skip("tests/control/test_fence.py has the same on simulated switches")
    with (
        live(lab()) as (first, testbed, traffic),
        checked_controller(lab()) as second,
        OpenFlowWire(second.openflow[1]) as wire,
        also_connect(testbed, ("127.0.0.1", wire.port)),
    ):
        pin(first, PAIRINGS[0])
        traffic.probe(PROBED, per_s=200)
        eventually(lambda: role(second) == "standby")
        time.sleep(20)
        pin(first, PAIRINGS[1])
        assert (role(first), role(second), wire.writes) == ("active", "standby", {})
        first.stop()
        second.wait_ready()
        assert second.request("/v1/intent")["frozen"]
        eventually(lambda: circuits(second) == set(map(frozenset, PAIRINGS[1])))
        second.request("/v1/intent", "PATCH", {"frozen": False})
        pin(second, PAIRINGS[0])
        assert not traffic.end_probes()[1]
