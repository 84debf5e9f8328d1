import json
import os
import signal
import subprocess
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil
import pytest
from helpers.waiting import eventually

pytestmark = pytest.mark.emulation

ROOT = Path(__file__).parents[2]


@contextmanager
def started(command, **options):
    process = subprocess.Popen(command, cwd=ROOT, text=True, process_group=0, **options)
    try:
        yield process
    finally:
        process.kill()
        process.wait()


def descendants(pid):
    return psutil.Process(pid).children(recursive=True)


def is_running(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


def test_the_three_terminals(tmp_path):
    """In a network namespace that stands for the user's machine, so the usual ports are free."""
    machine = ["unshare", "--net", "sh", "-c", "ip link set lo up; echo; exec sleep 600"]
    with ExitStack() as stack, (tmp_path / "log").open("w") as log:
        holder = stack.enter_context(started(machine, stdout=subprocess.PIPE))
        holder.stdout.readline()

        def terminal(line):
            return ["nsenter", f"--net=/proc/{holder.pid}/ns/net", *line.split()]

        def curl(path):
            command = terminal(f"curl --noproxy * -s localhost:8080{path}")
            return json.loads(subprocess.run(command, capture_output=True).stdout or "{}")

        riding = set()

        def hot_pairs_ride_the_circuits():
            topology, demand, ports = map(curl, ("/v1/topology", "/v1/demand", "/v1/ports"))
            for pair in topology.get("circuits", ()):
                for a, b in (pair, pair[::-1]):
                    row = demand["bytes_per_s"][topology["racks"].index(a)]
                    is_hot = row[topology["racks"].index(b)] > 1.5e6  # beyond the fixed links
                    if is_hot and ports["ports"][f"{a}:5"]["load"] > 0.3:
                        riding.add((a, b))
            return len(riding) >= 4

        line = "xweaver emulate --controller 127.0.0.1:6653 --workload hot-spots --seconds 60"
        emulation = stack.enter_context(started(terminal(line), stderr=subprocess.PIPE))
        next(said for said in emulation.stderr if "Waiting for the controller" in said)
        line = "ryu-manager ryu_apps/xweaver.py"
        controller = stack.enter_context(started(terminal(line), stderr=log))
        eventually(hot_pairs_ride_the_circuits, 120)

        links = subprocess.check_output(terminal("ip -json link"))
        assert [link["ifname"] for link in json.loads(links) if "eth" in link["ifname"]] == []
        everything = descendants(emulation.pid) + descendants(controller.pid)
        for process in (emulation, controller):
            os.killpg(process.pid, signal.SIGINT)
        assert "Traceback" not in emulation.communicate(timeout=60)[1]
        assert controller.wait(60) == 0
        eventually(lambda: not any(map(is_running, everything)))
    said = (tmp_path / "log").read_text()
    assert "xweaver emulate --controller 127.0.0.1:6653" in said
    assert "Traceback" not in said


def test_the_prompt_works_and_a_crash_leaves_nothing(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setenv("HOME", str(tmp_path))
    fabric = tmp_path / "site.yaml"
    fabric.write_text(
        """
racks:
  "left; reboot": {dpid: 1, subnet: 10.0.1.0/24, host_ports: [1, 2]}
  right: {dpid: 2, subnet: 10.0.2.0/24, host_ports: [7]}
links: [{a: "left; reboot:49", b: "right:49", gbps: 10}]
ocs:
  main:
    url: polatis-tl1://admin@ocs.invalid
    gbps: 100
    ports: {"left; reboot:50": 1, "right:50": 2}
"""
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with started(["xweaver", "emulate", str(fabric)], **pipes) as emulation:
        print("pingall", file=emulation.stdin, flush=True)
        assert "0% dropped (6/6" in next(line for line in emulation.stdout if "Results" in line)
        everything = descendants(emulation.pid)
        assert len(everything) > 8
        emulation.kill()
        eventually(lambda: not any(map(is_running, everything)))
