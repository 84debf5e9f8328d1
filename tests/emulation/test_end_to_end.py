import time
from itertools import islice

import numpy as np
import pytest
from helpers.live import (
    APPS,
    await_circuits,
    await_polls,
    change_states,
    is_healthy,
    lab,
    live,
    pin,
)
from helpers.waiting import eventually

from hybrid_dcn.emulation.own_controller import free_port
from hybrid_dcn.emulation.workloads import pairs_of
from hybrid_dcn.traffic.jobs import phases_of
from topologies import demo_fabric, make_fabric

pytestmark = pytest.mark.emulation

ENDLESS = 1e12


def follow_hot_spots(controller, testbed, traffic, shifts):
    """Returns the probes lost while the controller moved every circuit after the traffic."""
    before = []
    for jobs in islice(phases_of("hot-spots", testbed.layout.fabric), shifts + 1):
        phase = pairs_of(jobs, traffic.racks)
        traffic.probe([*phase, *before])
        transfers = traffic.start(dict.fromkeys(phase, ENDLESS))
        await_circuits(controller, phase)
        time.sleep(0.5)
        traffic.stop_transfers()
        for transfer in transfers.values():
            transfer.result(60)
        before = list(phase)
    eventually(lambda: change_states(controller).count("done") >= shifts)
    assert traffic.probes_on_circuits() > 200
    return traffic.end_probes()[1].total()


def test_no_probe_is_lost_under_ryu_over_tl1():
    with live(demo_fabric()) as (controller, testbed, traffic):
        assert "on Ryu" in controller.log
        assert follow_hot_spots(controller, testbed, traffic, shifts=4) == 0


def test_no_probe_is_lost_under_os_ken_over_rest(monkeypatch):
    monkeypatch.setenv("XWEAVER_OCS_PASSWORD", "a-password")
    url = f"polatis-restconf+http://admin@127.0.0.1:{free_port()}"
    fabric = lab(optical={"ports": 1, "gbps": 100, "url": url})
    with live(fabric, XWEAVER_FRAMEWORK="os-ken") as (controller, testbed, traffic):
        assert "on os-ken" in controller.log
        assert follow_hot_spots(controller, testbed, traffic, shifts=4) == 0
        assert "a-password" not in controller.log


def test_probes_are_lost_without_the_drain():
    with live(lab(), [str(APPS / "no_drain.py")]) as running:
        assert follow_hot_spots(*running, shifts=4) > 0


def test_two_makes_of_switch_and_a_patched_ring(monkeypatch):
    monkeypatch.setenv("XWEAVER_OCS_PASSWORD", "a-password")
    racks = [f"r{n}" for n in range(4)]
    split_fibres = {f"{rack}:10": {"tx": n + 1, "rx": 8 - n} for n, rack in enumerate(racks)}
    duplex = {f"{rack}:11": f"1.1.{n + 1}" for n, rack in enumerate(racks)}
    ring_ends = {"r0:20": "1.1.7", "r3:21": "1.1.8"}
    links = [{"a": f"r{n}:21", "b": f"r{n + 1}:20", "gbps": 10} for n in range(3)]
    calient = f"calient-rest+http://admin@127.0.0.1:{free_port()}"
    fabric = make_fabric(
        {
            "racks": 4,
            "mode": "auto",
            "links": [*links, {"a": "r0:20", "b": "r3:21", "gbps": 10, "via": "east"}],
            "ocs": {
                "west": {"gbps": 50, "ports": split_fibres},
                "east": {"gbps": 50, "ports": duplex | ring_ends, "url": calient},
            },
            "control": {"period_s": 0.5},
        }
    )
    with live(fabric) as (controller, testbed, traffic):
        assert follow_hot_spots(controller, testbed, traffic, shifts=4) == 0
        pin(controller, [("r0", "r1"), ("r2", "r3"), ("r0", "r2"), ("r1", "r3")])
        assert [len(ocs.device.lit) for ocs in testbed.optics.values()] == [4, 6]
        assert ("1.1.7", "1.1.8") in testbed.optics["east"].device.lit
        eventually(lambda: is_healthy(controller))


def test_the_matrix_counts_each_byte_once_and_steady_traffic_leaves_the_optics_still():
    ring = lab(6, fixed={"kind": "ring", "gbps": 20})
    pairs = [("r0", "r3"), ("r1", "r4"), ("r5", "r2")]  # so the fixed links' paths cross racks
    with live(ring) as (controller, testbed, traffic):

        def sent_by_hosts():
            command = "cat", "/proc/net/dev"
            tables = [testbed.run(*command, on=testbed.layout.host(rack)) for rack in ring.racks]
            return np.array([int(table.split("eth0:")[1].split()[8]) for table in tables])

        def measured():
            await_polls(controller)
            return np.array(controller.request("/v1/demand")["bytes"])

        counted, sent = measured(), sent_by_hosts()
        transfers = traffic.start(dict.fromkeys(pairs, ENDLESS))
        await_circuits(controller, pairs)
        version = controller.request("/v1/topology")["version"]
        await_polls(controller, 12)
        assert controller.request("/v1/topology")["version"] == version
        traffic.stop_transfers()
        for transfer in transfers.values():
            transfer.result(60)
        counted, sent = measured() - counted, sent_by_hosts() - sent
        expected = np.zeros((6, 6))
        for a, b in ((ring.index[a], ring.index[b]) for a, b in pairs):
            expected[a, b], expected[b, a] = sent[a], sent[b]
        np.testing.assert_allclose(counted, expected, rtol=0.05, atol=500)
