import time
from functools import partial

import pytest
from helpers.live import (
    APPS,
    await_circuits,
    await_rest,
    change_states,
    circuits,
    is_healthy,
    lab,
    live,
    pin,
)
from helpers.waiting import eventually

from hybrid_dcn.base.errors import RunError
from hybrid_dcn.dataplane.openflow.links import FIRST_TRIAL_S
from ocs_drivers.emulator import Faults

pytestmark = [pytest.mark.emulation, pytest.mark.timeout(600)]

PAIRINGS = [("r0", "r1"), ("r2", "r3")], [("r0", "r2"), ("r1", "r3")]
STEPS = ["log", "drain routes", "drain wait", "switch", "probe", "install", "log again"]


def rule_ages(testbed):
    flows = testbed.run("ovs-ofctl", "-O", "OpenFlow13", "dump-flows", "r0")
    lines = [
        line
        for line in flows.splitlines()
        if "duration" in line and "88b5" not in line and "idle_timeout" not in line
    ]
    return [float(line.split("duration=")[1].split("s")[0]) for line in lines]


def test_a_kill_at_any_step_a_reload_and_an_outage_lose_nothing(long):
    with live(lab(), [str(APPS / "die_at_step.py")]) as (controller, testbed, traffic):
        foreign = "priority=5,udp,tp_dst=9,actions=drop"
        testbed.run("ovs-ofctl", "-O", "OpenFlow13", "add-flow", "r0", foreign)
        pin(controller, PAIRINGS[1])
        traffic.probe(PAIRINGS[0] + PAIRINGS[1])
        traffic.start({("r0", "r3"): 1e12}, flows=2)
        began, rules = time.monotonic(), len(rule_ages(testbed))
        for nth, step in enumerate(STEPS if long else ["drain routes", "switch"]):
            (controller.folder / "die-at").write_text(str(STEPS.index(step)))
            controller.request("/v1/topology", "PUT", {"circuits": PAIRINGS[nth % 2]})
            assert controller.process.wait(60) == -9
            time.sleep(1)
            controller.start()
            controller.wait_ready()
            await_circuits(controller, PAIRINGS[nth % 2])
            eventually(lambda: change_states(controller)[0] != "started")
        assert set(change_states(controller)) == {"done", "interrupted"}

        good, lit = controller.fabric_file.read_text(), circuits(controller)
        controller.fabric_file.write_text(good + "\nsurprise: 1\n")
        with pytest.raises(RunError, match="surprise: unknown key"):
            controller.request("/v1/reload", "POST")
        controller.fabric_file.write_text(good.replace("period_s: 0.5", "period_s: 0.4"))
        controller.request("/v1/reload", "POST")
        controller.wait_ready()
        assert controller.request("/v1/demand")["period_s"] == 0.4
        assert circuits(controller) == lit

        controller.stop()
        for rack in ("r1", "r2"):  # as when their ARP entries grow old
            testbed.run("ip", "neigh", "flush", "all", on=testbed.layout.host(rack))
        time.sleep(60 if long else 3)
        assert traffic.probes_on_circuits()
        assert not traffic.end_probes()[1]
        elapsed_s, ages = time.monotonic() - began, rule_ages(testbed)
        assert len(ages) == rules
        assert min(ages) >= elapsed_s - 1, "a rule was written again"


def test_draining_and_undraining_lose_no_probe():
    with live(lab()) as (controller, _, traffic):
        pin(controller, PAIRINGS[0])
        traffic.probe((f"r{a}", f"r{b}") for a in range(4) for b in range(a))
        for name in ("s0", "r0:5", "s1"):
            for drained in ([name], []):
                controller.request("/v1/intent", "PATCH", {"drained": drained})
                await_rest(controller)
        await_circuits(controller, PAIRINGS[0])
        assert not traffic.end_probes()[1]


def test_a_cut_is_routed_round_and_heals():
    with live(lab()) as (controller, testbed, traffic):
        pin(controller, PAIRINGS[0])
        everyone = [(f"r{a}", f"r{b}") for a in range(4) for b in range(a)]
        fabric, optics = testbed.layout.fabric, testbed.optics["main"]

        def lost_across(act):
            traffic.probe(everyone)
            act()
            time.sleep(0.3)
            return traffic.end_probes()[1].total()

        def recovers_from(fault):
            """The benchmark measures how soon."""
            fault()
            eventually(lambda: not lost_across(lambda: None))

        def set_link(name, state):
            testbed.run("ip", "link", "set", name, state)

        def mend(name):
            set_link(name, "up")
            eventually(lambda: is_healthy(controller))
            time.sleep(FIRST_TRIAL_S)

        recovers_from(lambda: setattr(optics, "faults", Faults(cut={"1"})))
        eventually(lambda: frozenset(PAIRINGS[0][0]) not in circuits(controller))
        optics.faults = Faults()
        await_circuits(controller, PAIRINGS[0])
        eventually(lambda: is_healthy(controller))
        for link in fabric.links[:2]:
            cable = testbed.layout.interface(link.a)
            recovers_from(partial(set_link, cable, "down"))
            eventually(lambda: not is_healthy(controller))
            assert lost_across(partial(mend, cable)) == 0
        recovers_from(optics.reboot)
        eventually(lambda: len(optics.device.lit) == 4)
        await_circuits(controller, PAIRINGS[0])
