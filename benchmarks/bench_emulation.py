"""Ordinary TCP applications on Mininet: the default settings beside their peers. Needs root."""

import os
import subprocess
import sys
import tempfile
import time
from itertools import islice
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from helpers.live import await_rest, change_states, lab, live, pin

from hybrid_dcn.emulation.workloads import run_phases
from hybrid_dcn.planning.flows.policy import FlowPolicy
from hybrid_dcn.runtime.flow_replay import replay_jobs
from hybrid_dcn.traffic.jobs import Message, messages_of, phases_of
from ocs_drivers.emulator import Faults

SEED, PROBES_PER_S = 11, 500
ECMP = {"planner": "edmonds", "routing": "ecmp"}
CONTENDERS = {"xweaver": {}, "Edmonds, ECMP": ECMP}
ONE_PORT, TWO_PORTS = {"ports": 1, "gbps": 100}, {"ports": 2, "gbps": 40}
RACES = {  # the optics, and how many phases
    "copy": (ONE_PORT, 2),
    "striped": (ONE_PORT, 2),
    "shuffle": (TWO_PORTS, 2),
    "training": (TWO_PORTS, 1),
    "experts": (TWO_PORTS, 1),
}
GLOO_JOBS, GLOO_BYTES = 8, 1_000_000


def racks(count, optical, control):
    return lab(count, {"period_s": 1.0} | control, optical=optical)


def announce(controller, fabric, phase):
    names = list(fabric.racks)
    said = [
        {"src": names[m.src], "dst": names[m.dst], "bytes": m.bytes} for m in messages_of(phase)
    ]
    controller.request("/v1/announcements/job", "PUT", {"traffic": said, "seconds": 600})
    return phase


def race(name, control, announced=False):
    """Seconds on Mininet, and in the model of whole flows. An announcement comes with no notice."""
    optical, count = RACES[name]
    fabric = racks(8, optical, control)
    with live(fabric) as (controller, testbed, traffic):
        await_rest(controller)
        phases = list(islice(phases_of(name, fabric, testbed.layout.scale, SEED), count))
        told = (announce(controller, fabric, phase) for phase in phases) if announced else phases
        took_s = sum(run_phases(traffic, told).phases_s)
    phases = islice(phases_of(name, fabric, seed=SEED), count)
    return took_s, replay_jobs(fabric, phases, FlowPolicy(fabric.control).decide).end_s.max()


def print_races():
    print(f"{'Seconds (modelled)':20}" + "".join(f"{name:>16}" for name in CONTENDERS) + "    lead")
    for name in RACES:
        ours, peer = times = [race(name, control) for control in CONTENDERS.values()]
        cells = "".join(f"{real:9.1f} ({model:4.1f})" for real, model in times)
        print(f"  {name:18}{cells}{peer[0] / ours[0]:7.2f}x", flush=True)
    print(f"  {'shuffle, announced':18}{race('shuffle', {}, announced=True)[0]:9.1f}")


def gloo_s(control):
    """Each all-reduce job's seconds, and then those of an all-to-all job."""
    fabric = racks(4, TWO_PORTS, control)
    program = sys.executable, str(Path(__file__).with_name("gloo_rank.py"))
    with live(fabric) as (_, testbed, _), tempfile.TemporaryDirectory() as folder:
        hosts = [testbed.layout.host(rack) for rack in fabric.racks]
        arguments = folder, len(hosts), GLOO_JOBS, GLOO_BYTES
        ranks = [
            testbed.popen(
                *program, *map(str, (*arguments, rank, host.name)), on=host, stdout=subprocess.PIPE
            )
            for rank, host in enumerate(hosts)
        ]
        return np.max([list(map(float, rank.communicate()[0].split())) for rank in ranks], axis=0)


def print_gloo():
    print(f"PyTorch's gloo on four racks: {GLOO_JOBS} all-reduce jobs, and one all-to-all")
    for name, control in CONTENDERS.items():
        print(
            f"  {name:18}" + "".join(f"{seconds:6.1f}" for seconds in gloo_s(control)), flush=True
        )


def restless_workloads(gbit):
    """By name: the optics' dark seconds, and phases that tempt a planner to move in vain."""
    ring = [Message(a, (a + 1) % 8, 4 * gbit, a) for a in range(8)]
    trickle = [[[[Message(0, 1 + n, 0.16 * gbit, n)], 0.09] * 45] for n in range(5)]
    pairings = [(0, 1), (2, 3), (4, 5), (6, 7)], [(0, 2), (1, 3), (4, 6), (5, 7)]
    turns = [[[[Message(a, b, 30 * gbit) for a, b in pairings[n % 2]]]] for n in range(12)]
    return {
        "a ring of 8": (0.3, [[[0.5, *[ring] * 4] * 14]]),
        "a small flow": (0.3, trickle),
        "two phases": (2, turns),
    }


def print_still():
    print("One optical port a rack: seconds and changes, and the seconds of a mesh")
    for name, (dark_s, _) in restless_workloads(1).items():
        results = []
        for planner in ("xweaver", "mesh"):
            fabric = racks(8, ONE_PORT | {"dark_s": dark_s}, {"planner": planner})
            with live(fabric) as (controller, testbed, traffic):
                await_rest(controller)
                before = len(change_states(controller))
                phases = restless_workloads(testbed.layout.scale * 1e9 / 8)[name][1]
                took_s = sum(run_phases(traffic, phases).phases_s)
                results.append((took_s, len(change_states(controller)) - before))
        (ours_s, changes), (mesh_s, _) = results
        print(f"  {name:18}{ours_s:6.1f}{changes:4}{mesh_s:8.1f}", flush=True)


def print_cuts():
    with live(lab()) as (controller, testbed, traffic):
        pairs = [("r0", "r1"), ("r2", "r3")]
        pin(controller, pairs)
        link = testbed.layout.interface(testbed.layout.fabric.links[0].a)
        cuts = {
            "a fixed link": lambda: testbed.run("ip", "link", "set", link, "down"),
            "a circuit": lambda: setattr(testbed.optics["main"], "faults", Faults(cut={"3"})),
        }
        for name, cut in cuts.items():
            traffic.probe([*pairs, ("r0", "r2"), ("r0", "r3")], PROBES_PER_S)
            time.sleep(0.5)
            cut()
            time.sleep(1.5)
            worst = max(traffic.end_probes()[1].values(), default=0)
            print(f"Cutting {name} cost the worst pair {worst / PROBES_PER_S * 1e3:.0f} ms")


if __name__ == "__main__":
    if os.geteuid():
        print("Skipped: the emulation needs root")
    else:
        for part in sys.argv[1:] or ("races", "gloo", "still", "cuts"):
            globals()[f"print_{part}"]()
