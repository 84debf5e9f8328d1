"""Real TCP on Mininet: the default planner beside its peers, and on poorer switches. Needs root."""

import os
import sys
import time
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from helpers.live import POOR, await_rest, lab, live, pin

from hybrid_dcn.domain.network import Network
from hybrid_dcn.planning.score import port_bound_s
from hybrid_dcn.traffic.patterns import generate
from ocs_drivers.emulator import Faults
from topologies import make_fabric

ROUND_BYTES, BYTES_A_SENDER = 30e6, 250_000
SEEDS = range(11, 16)
PROBES_PER_S = 500
FAT_TREE = {"fixed": {"kind": "fat-tree", "k": 4, "gbps": 10}, "optical": {"ports": 1, "gbps": 10}}
LEAF_SPINE = {"optical": {"ports": 2, "gbps": 40}}


def matrix(seed):
    """The largest quarter of a skewed matrix."""
    demand = generate("skewed", 8, 1, seed=seed)[0]
    demand *= demand > np.quantile(demand, 0.75)
    return demand * ROUND_BYTES / demand.sum()


def finish_s(controller, traffic, demand, announce):
    if announce:
        said = [
            {"src": f"r{a}", "dst": f"r{b}", "bytes": demand[a, b] * 1e9}
            for a, b in np.argwhere(demand)
        ]
        controller.request("/v1/announcements/job", "PUT", {"traffic": said, "seconds": 600})
        await_rest(controller)
    return max(traffic.shuffle_s(demand, BYTES_A_SENDER, timeout_s=600))


def on_poor_switches(fabric):
    spec = fabric.to_spec()
    for switch in (*spec["racks"].values(), *spec["switches"].values()):
        switch |= POOR
    return make_fabric(spec)


def print_race(title, fabrics, manners):
    """The median is there because one flow in TCP's back-off can hold a round up for 20 s."""
    print(f"{title}: seconds in all, and the median round over its port bound")
    print(f"{'':26}" + "".join(f"{manner:>20}" for manner in manners))
    demands = np.stack(list(map(matrix, SEEDS)))
    for name, fabric in fabrics.items():
        with live(fabric) as (controller, testbed, traffic):
            rounds = [
                np.array([finish_s(controller, traffic, d, manner == "announced") for d in demands])
                for manner in manners
            ]
        bound_s = port_bound_s(Network.of(fabric), demands) / testbed.layout.scale
        cells = (f"{s.sum():11.1f} s{np.median(s / bound_s):7.2f}" for s in rounds)
        print(f"  {name:24}" + "".join(cells), flush=True)
    print(f"  {'the port bound':24}{bound_s.sum():11.1f} s")


def print_planners():
    def tree(**control):
        return lab(8, control, **FAT_TREE)

    trees = {
        "xweaver": tree(),
        "Edmonds, ECMP": tree(planner="edmonds", routing="ecmp"),
        "Edmonds, our routing": tree(planner="edmonds"),
        "no circuits": tree(planner="static"),
    }
    print_race("Fat-tree", trees, ("from counters", "announced"))
    ethernet = {spine: {"managed": False} for spine in ("s0", "s1")}
    leaves = {
        "xweaver": lab(8, **LEAF_SPINE),
        "on poor switches": on_poor_switches(lab(8, **LEAF_SPINE)),
        "with Ethernet spines": lab(8, switches=ethernet, **LEAF_SPINE),
        "Edmonds, ECMP": lab(8, {"planner": "edmonds", "routing": "ecmp"}, **LEAF_SPINE),
        "Edmonds, our routing": lab(8, {"planner": "edmonds"}, **LEAF_SPINE),
        "a mesh, our routing": lab(8, {"planner": "mesh"}, **LEAF_SPINE),
        "no circuits": lab(8, {"planner": "static"}, **LEAF_SPINE),
    }
    print_race("Leaf-spine", leaves, ("from counters",))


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
