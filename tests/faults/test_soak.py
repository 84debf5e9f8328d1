"""The real manager on real sockets: nothing leaks, and nothing stays wedged."""

import socket
import subprocess
import time

import psutil
import pytest
from helpers.live import change_states, checked_controller, is_healthy, lab, pin
from helpers.waiting import eventually
from helpers.wire import wire_fleet

from ocs_drivers.emulator import Faults

PAIRINGS = [("r0", "r1"), ("r2", "r3")], [("r0", "r2"), ("r1", "r3")]
QUICK = {"ports": 1, "gbps": 100, "dark_s": 0}
both_frameworks = pytest.mark.parametrize("framework", ["ryu", "os-ken"])


def footprint(controller):
    family = [psutil.Process(controller.process.pid)]
    family += family[0].children()
    counts = [(p.memory_info().rss / 1e6, p.num_threads(), p.num_fds()) for p in family]
    return [sum(column) for column in zip(*counts, strict=True)]


def connections(controller):
    return controller.log.count(" connected\n")


@both_frameworks
@pytest.mark.timeout(3600)
def test_changes_and_reconnects_leak_nothing(framework, long):
    fabric = lab(optical=QUICK, control={"drain_s": 0.001})
    with (
        checked_controller(fabric, XWEAVER_FRAMEWORK=framework) as controller,
        wire_fleet(fabric, controller) as fleet,
    ):

        def churn(times):
            for nth in range(times):
                pin(controller, PAIRINGS[nth % 2])
                fleet.reconnect(list(fabric.nodes)[nth % 6], controller)
            time.sleep(4)  # os-ken's threads end when their echo timers do
            return footprint(controller)

        controller.wait_ready()
        memory_mb, threads, files = churn(50 if long else 6)
        after = churn(1000 if long else 12)
        print(f"MB, threads and files: {memory_mb:.0f}, {threads}, {files}, then {after}")
        assert after[0] < memory_mb + 10
        eventually(lambda: footprint(controller)[1] <= threads + 2, 30)
        eventually(lambda: footprint(controller)[2] <= files + 2, 30)
        assert controller.request("/v1/changes")["changes"][0]["id"] >= (1000 if long else 17)


@both_frameworks
def test_intruders_are_refused_and_faults_are_outlived(framework):
    fabric = lab(optical=QUICK)
    with (
        checked_controller(fabric, XWEAVER_FRAMEWORK=framework) as controller,
        wire_fleet(fabric, controller) as fleet,
    ):
        controller.wait_ready()

        twin = fleet.connect("r0", twin=True)
        eventually(lambda: twin.transport.is_closing())
        assert "dpid 0x1 is already in use" in controller.log
        with socket.create_connection(controller.openflow) as stranger:
            stranger.sendall(b"GET / HTTP/1.0\r\n\r\n")
        pin(controller, PAIRINGS[0])

        for worker in psutil.Process(controller.process.pid).children():
            worker.kill()
        pin(controller, PAIRINGS[1])

        fleet.optics.faults = Faults(denied=True)
        controller.request("/v1/topology", "PUT", {"circuits": PAIRINGS[0]})
        eventually(lambda: "failed" in change_states(controller))
        fleet.optics.faults = Faults()
        pin(controller, PAIRINGS[0])
        eventually(lambda: is_healthy(controller))

        files = {"XWEAVER_FABRIC": controller.fabric_file, "XWEAVER_STATE_DIR": controller.folder}
        command = [
            "env",
            *(f"{k}={v}" for k, v in files.items()),
            "ryu-manager",
            "ryu_apps.xweaver",
        ]
        second = subprocess.run(command, capture_output=True, text=True, timeout=120)
        assert second.returncode == 2
        assert "another controller is running this fabric" in second.stderr
        assert connections(controller) == 6
