import os
import socket
import subprocess
from pathlib import Path

import pytest
from helpers.live import checked_controller, lab
from helpers.waiting import eventually

from hybrid_dcn.emulation.own_controller import free_port


def manager(*arguments, **variables):
    ports = "--ofp-tcp-listen-port", str(free_port()), "--wsapi-port", str(free_port())
    command, environment = ["ryu-manager", *ports, *arguments], os.environ | variables
    return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=120)


def refusal(done):
    assert done.returncode == 2
    assert "Traceback" not in done.stderr
    return done.stderr


@pytest.mark.parametrize(
    "more, said",
    [
        ("colour: red", "f.yaml, line 3: colour: unknown key"),
        ("control: {planner: best}", "best"),
        ("optical: {ports: 1, gbps: 1, url: 'ftp://x'}", "ocs.main.url: there is no dialect"),
    ],
)
def test_a_bad_fabric_stops_the_start(tmp_path, more, said):
    (tmp_path / "f.yaml").write_text(f"racks: 3\nfixed: {{kind: ring, gbps: 1}}\n{more}")
    assert said in refusal(manager("ryu_apps.xweaver", XWEAVER_FABRIC=str(tmp_path / "f.yaml")))


def test_a_missing_app_is_named():
    assert "no/such.py: there is no such file" in refusal(manager("no/such.py"))


@pytest.mark.parametrize("flag", ["--ofp-tcp-listen-port", "--wsapi-port"])
def test_a_port_in_use_is_named(flag):
    with socket.create_server(("127.0.0.1", 0), reuse_port=True) as taken:
        port = str(taken.getsockname()[1])
        assert f"cannot listen on 127.0.0.1:{port}" in refusal(
            manager(flag, port, "ryu_apps.xweaver")
        )


def test_another_apps_pages_are_served_beside_ours():
    with checked_controller(lab(), ["ryu.app.ofctl_rest"]) as controller:
        eventually(lambda: "OpenFlow listens on 127.0.0.1" in controller.log)
        assert controller.request("/stats/switches") == []
        assert controller.request("/v1/topology")["circuits"] == []
        loaded = Path(f"/proc/{controller.process.pid}/maps").read_text()
        assert "libtorch" not in loaded, "nothing slow belongs in the OpenFlow process"
        assert "llvmlite" not in loaded
