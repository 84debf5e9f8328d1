"""Open vSwitch behind the relay, with a different make's limits on every switch."""

import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
from helpers.live import is_healthy, lab, live, pin
from helpers.waiting import eventually

from hybrid_dcn.emulation.layout import Layout
from hybrid_dcn.emulation.own_controller import free_port
from hybrid_dcn.emulation.profiles import PROFILES, choose_profiles
from hybrid_dcn.emulation.testbed import emulate

pytestmark = pytest.mark.emulation

XWEAVER = Path(sys.executable).with_name("xweaver")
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
        command = [XWEAVER, "devices", "--api", controller.url]
        said = subprocess.run(command, capture_output=True, text=True, check=True).stdout
        assert "r1: the single-path pipeline" in said


def test_the_conformance_command_tells_what_works(tmp_path, long):
    fabric, port = lab(), free_port()
    profiles = {"r1": PROFILES["dell"], "r2": replace(PROFILES["aruba"], rule_refresh_s=2)}
    with emulate(Layout(fabric), ("127.0.0.1", port), profiles) as testbed:

        def conformance(rack, cabled=True):
            testbed.run("ip", "link", "add", f"{rack}-50", "type", "veth", "peer", f"{rack}-51")
            testbed.run("ip", "link", "add", f"{rack}-52", "type", "veth", "peer", f"{rack}-53")
            for number, end in ((50, 50), (51, 51 if cabled else 52)):
                numbered = "--", "set", "interface", f"{rack}-{end}", f"ofport_request={number}"
                testbed.run("ovs-vsctl", "add-port", rack, f"{rack}-{end}", *numbered)
            for end in range(50, 54):
                testbed.run("ip", "link", "set", f"{rack}-{end}", "up")
            options = "--listen", f"127.0.0.1:{port}", "--dpid", str(fabric.racks[rack].dpid)
            command = [XWEAVER, "conformance", "50", "51", *options]
            done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
            assert "Traceback" not in done.stderr
            for table in ("dump-flows", "dump-groups"):
                held = testbed.run("ovs-ofctl", "-O", "OpenFlow13", table, rack)
                assert len(held.splitlines()) <= 1, held
            return done.returncode, json.loads((tmp_path / "conformance.json").read_text())

        code, report = conformance("r2")
        assert (code, report["pipeline"], report["capabilities"]["buckets"]) == (0, "plain", 8)
        assert report["counters"]["rule"]["refresh_s"] == pytest.approx(2, rel=0.4)

        if not long:
            return

        code, report = conformance("r0")
        assert (code, report["pipeline"], report["costs"]) == (0, "full", [])
        assert all(check["works"] for check in report["checks"])
        assert "Open vSwitch" in report["model"]

        code, report = conformance("r1")
        assert (code, report["pipeline"]) == (0, "single-path")
        assert "BAD_TYPE" in report["refusals"]["select"]

        code, report = conformance("r3", cabled=False)
        assert (code, report["pipeline"]) == (1, None)
        assert "cable" in report["checks"][-1]["detail"]
