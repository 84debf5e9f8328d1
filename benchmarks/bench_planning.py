"""Plan quality beside the peers, on generated traffic: python bench_planning.py [SEED]"""

import sys
from dataclasses import replace
from statistics import geometric_mean

import numpy as np

from hybrid_dcn.domain.network import Network
from hybrid_dcn.planning.matching import edmonds, greedy
from hybrid_dcn.planning.peers import paper_routing
from hybrid_dcn.planning.planners import Planner, refine
from hybrid_dcn.planning.score import bottleneck_s, port_bound_s
from hybrid_dcn.traffic.patterns import generate
from topologies import make_fabric

THIN = {"kind": "leaf-spine", "spines": 2, "gbps": 25}
CASES = [  # racks, fixed links, optical ports and rate, traffic
    (8, {"kind": "fat-tree", "k": 4, "gbps": 10}, 1, 10, "hot-spots:3,25"),
    (10, {"kind": "ring", "gbps": 10}, 2, 10, "web-search"),
    (16, THIN, 2, 100, "experts"),
    (32, THIN, 4, 100, "skewed"),
    (48, THIN, 4, 100, "data-mining"),
    (64, THIN, 4, 100, "training"),
    (96, THIN, 4, 100, "hot-spots:20,5"),
    (512, THIN, 4, 100, "hot-spots:100,0.5"),
    (1024, THIN, 4, 100, "training"),
]
LP_RACKS, EDMONDS_RACKS = 96, 512
QUALITY = ("edmonds", "edmonds-lp", "mesh-lp", "fpnn", "no model", "32 buckets", "xweaver")


def plans(network, demand):
    coarse = replace(network, slots=np.minimum(network.slots, 32))
    names = ["fpnn", "xweaver", *("edmonds-lp", "mesh-lp") * (network.racks <= LP_RACKS)]
    found = {name: Planner(name).plan(network, demand).plan for name in names}
    found["no model"] = refine(network, demand, greedy(network, demand))
    found["32 buckets"] = Planner().plan(coarse, demand).plan
    if network.racks <= EDMONDS_RACKS:
        found["edmonds"] = paper_routing(network, edmonds(network, demand), demand)
    return found


def measure(racks, fixed, ports, gbps, pattern, seed):
    optical = {"ports": ports, "gbps": gbps}
    network = Network.of(make_fabric({"racks": racks, "fixed": fixed, "optical": optical}))
    demand = generate(pattern, racks, seed=seed)[0]
    bound_s = port_bound_s(network, demand)
    return {name: bottleneck_s(p, demand) / bound_s for name, p in plans(network, demand).items()}


def main(seed=0):
    print("Bottleneck as a multiple of the port bound.")
    print(f"{'racks':>5} {'traffic':18}" + "".join(f"{name:>11}" for name in QUALITY))
    over_edmonds, over_lp = [], []
    for racks, *fabric, pattern in CASES:
        slowdown = measure(racks, *fabric, pattern, int(seed))
        cells = [f"{slowdown[name]:.2f}" if name in slowdown else "-" for name in QUALITY]
        print(f"{racks:5} {pattern:18}" + "".join(f"{cell:>11}" for cell in cells), flush=True)
        if "edmonds" in slowdown:
            over_edmonds.append(slowdown["edmonds"] / slowdown["xweaver"])
        if "mesh-lp" in slowdown:
            over_lp.append(min(slowdown["edmonds-lp"], slowdown["mesh-lp"]) / slowdown["xweaver"])
    print(
        f"xweaver is {geometric_mean(over_edmonds):.2f}x Edmonds and "
        f"{geometric_mean(over_lp):.2f}x the best LP-routed peer."
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
