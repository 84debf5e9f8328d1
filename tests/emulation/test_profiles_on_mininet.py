"""Open vSwitch behind the relay, with a different make's limits on every switch."""

import subprocess
import sys
from pathlib import Path

import pytest
from helpers.live import is_healthy, lab, live, pin
from helpers.waiting import eventually

from hybrid_dcn.emulation.profiles import choose_profiles

pytestmark = pytest.mark.emulation

MAKES = ["r0=aruba", "r1=dell", "r2=exos", "r3=picos", "s0=catalyst", "s1=slow"]


def test_a_fabric_of_every_make_moves_its_circuits_and_loses_nothing():
    fabric = lab()
    with live(fabric, profiles=choose_profiles(fabric, MAKES)) as (controller, _, traffic):

        def switches():
            return {s["name"]: s for s in controller.request("/v1/devices")["switches"]}

        pipelines = [switch["pipeline"] for switch in switches().values()]
        assert pipelines == ["plain", "single-path", "plain", "full", "full", "full"]
        assert [switch["buckets"] for switch in switches().values()][:4] == [8, 0, 256, 32]
        assert "early barriers" in switches()["s1"]["limits"]

        traffic.probe([("r0", "r1"), ("r2", "r3"), ("r0", "r2"), ("r1", "r3"), ("r3", "r0")])
        pin(controller, [("r0", "r1"), ("r2", "r3")])
        pin(controller, [("r0", "r2"), ("r1", "r3")])
        controller.stop()
        controller.start()
        controller.wait_ready()
        pin(controller, [("r0", "r1"), ("r2", "r3")])
        eventually(lambda: switches()["s0"]["port_refresh_s"] == pytest.approx(5, rel=0.2))
        assert not traffic.end_probes()[1]
        assert traffic.probes_on_circuits() > 0
        eventually(lambda: is_healthy(controller))
        assert "refused" not in controller.log
        command = [Path(sys.executable).with_name("xweaver"), "devices", "--api", controller.url]
        said = subprocess.run(command, capture_output=True, text=True, check=True).stdout
        assert "r1: the single-path pipeline" in said
