"""Real TCP on Mininet: the default planner beside its peers, and on poorer switches. Needs root."""

import os
import sys
import time
from concurrent import futures
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from helpers.live import lab, live, pin

from hybrid_dcn.traffic.patterns import generate
from ocs_drivers.emulator import Faults
from topologies import make_fabric

ROUND_BYTES = 40e6
PROBES_PER_S = 500
POOR = {"tables": 1, "fast_failover": False, "max_buckets": 32, "weights": False}


def finish_s(fabric):
    """Skewed transfers among all racks at once. The controller learns them from its counters."""
    demand = generate("skewed", len(fabric.racks), 1, seed=11)[0]
    demand *= demand > np.quantile(demand, 0.75)
    demand *= ROUND_BYTES / demand.sum()
    sizes = {(f"r{a}", f"r{b}"): demand[a, b] for a, b in np.argwhere(demand)}
    with live(fabric) as (_, _, traffic):
        started, transfers, most_s = time.monotonic(), traffic.start(sizes, flows=12).values(), None
        while futures.wait(transfers, 0.2).not_done:
            if not most_s and traffic.counts("bytes").total() > 0.99 * ROUND_BYTES:
                most_s = time.monotonic() - started
        all_s = max(transfer.result() for transfer in transfers)
        return most_s or all_s, all_s


def on_poor_switches(fabric):
    spec = fabric.to_spec()
    for switch in (*spec["racks"].values(), *spec["switches"].values()):
        switch |= POOR
    return make_fabric(spec)


def print_planners():
    optical = {"ports": 2, "gbps": 40}
    ethernet = {spine: {"managed": False} for spine in ("s0", "s1")}
    fabrics = {
        "no circuits": lab(8, {"planner": "static"}, optical=optical),
        "edmonds, ECMP": lab(8, {"planner": "edmonds", "routing": "ecmp"}, optical=optical),
        "edmonds, our routing": lab(8, {"planner": "edmonds"}, optical=optical),
        "mesh, our routing": lab(8, {"planner": "mesh"}, optical=optical),
        "xweaver": lab(8, optical=optical),
        "xweaver, poor switches": on_poor_switches(lab(8, optical=optical)),
        "xweaver, Ethernet core": lab(8, optical=optical, switches=ethernet),
    }
    seconds = {name: finish_s(fabric) for name, fabric in fabrics.items()}
    print(f"{'':24}{'99% arrived':>14}{'gain':>8}{'all arrived':>14}{'gain':>8}")
    for name, times in seconds.items():
        pairs = zip(times, seconds["no circuits"], strict=True)
        print(f"{name:24}" + "".join(f"{s:12.1f} s{base / s:7.2f}x" for s, base in pairs))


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
        print_planners()
        print_cuts()
