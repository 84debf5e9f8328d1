"""Faults of a BGP fabric, on FRR routers."""

import time

import pytest
from helpers.frr import (
    PAIRINGS,
    await_steered,
    bgp_lab,
    kernel_weights,
    subnet,
    uses_circuit,
    vtysh,
)
from helpers.live import APPS, await_circuits, change_states, live, pin
from helpers.waiting import eventually

pytestmark = pytest.mark.emulation

ENDLESS = 1e12
STEPS = ["log", "drain routes", "drain wait", "switch", "probe", "install", "log again"]


def test_a_kill_a_cut_and_a_long_absence(long):
    if not long:
        pytest.skip("it takes a minute; `make faults` runs it")
    fabric = bgp_lab(bgp={"restart_s": 15}, control={"adapt": False})
    with live(fabric, [str(APPS / "die_at_step.py")]) as (controller, testbed, traffic):
        traffic.start(dict.fromkeys(PAIRINGS[0] + PAIRINGS[1], ENDLESS), flows=2)
        pin(controller, PAIRINGS[1])
        traffic.probe(PAIRINGS[0] + PAIRINGS[1])
        for nth in range(len(STEPS)):
            await_steered(testbed, PAIRINGS[1 - nth % 2])
            eventually(lambda: change_states(controller)[0] != "started")
            (controller.folder / "die-at").write_text(str(nth))
            controller.request("/v1/topology", "PUT", {"circuits": PAIRINGS[nth % 2]})
            assert controller.process.wait(60) == -9
            controller.start()
            controller.wait_ready()
            await_circuits(controller, PAIRINGS[nth % 2])
        await_steered(testbed, PAIRINGS[0])
        sent, lost = traffic.end_probes()
        print(f"lost {lost.total()} of {sent} probes over", change_states(controller))
        assert not lost and traffic.probes_on_circuits() > 200

        controller.process.kill()
        time.sleep(2)
        assert uses_circuit(testbed, "r0", subnet("r1"))
        traffic.probe([("r0", "r1")], per_s=200)
        time.sleep(0.2)
        for port, end in testbed.layout.fibre_ends.items():
            if port.switch in ("r0", "r1"):
                testbed.run("ip", "link", "set", end, "down")
        eventually(lambda: set(kernel_weights(testbed, "r0", subnet("r1"))) == {"swp3", "swp4"})
        time.sleep(0.5)
        lost = traffic.end_probes()[1]
        print("a cut lost these probes, of 200 a second each way:", dict(lost))
        traffic.probe(PAIRINGS[0])
        assert uses_circuit(testbed, "r2", subnet("r3"))
        eventually(lambda: not uses_circuit(testbed, "r2", subnet("r3")))
        assert not traffic.end_probes()[1]


def test_weights_reach_the_kernel_and_a_router_without_add_path_gets_one_hop(long):
    if not long:
        pytest.skip("`make faults` runs it")
    fabric = bgp_lab(3, optical={"ports": 1, "gbps": 100}, control={"flows": "many"})
    with live(fabric) as (controller, testbed, traffic):
        pin(controller, [("r0", "r1")])
        traffic.start({("r0", "r1"): ENDLESS}, flows=40)

        def weights():
            return kernel_weights(testbed, "r0", subnet("r1"))

        split = eventually(lambda: 4 < (seen := weights()).get("swp5", 0) < 30 and seen, 20)
        print("kernel weights for links of 10, 10 and 100 Gbit/s:", split)
        assert split["swp3"] == split["swp4"] == 1

        no_add_path = "neighbor 198.18.255.254 disable-addpath-rx"
        vtysh(testbed, "r0", "configure", "router bgp", "address-family ipv4 unicast", no_add_path)
        eventually(lambda: weights() == {"swp5": 1}, 20)
        assert controller.request("/v1/devices")["switches"][0]["add_path"] is False
