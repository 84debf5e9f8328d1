"""The policy beside its peers on the next period's traffic: python bench_replay.py [SEED]"""

import sys
from statistics import geometric_mean

from hybrid_dcn.planning.lp import lp_plan
from hybrid_dcn.report.entrants import PEERS, entrants
from hybrid_dcn.report.trace import Trace
from hybrid_dcn.traffic.patterns import generate
from topologies import make_fabric

STEPS, PERIOD_S = 48, 60
SPINE, RING = {"kind": "leaf-spine", "spines": 1, "gbps": 25}, {"kind": "ring", "gbps": 10}
CASES = {  # racks, fixed links, optical ports and rate, and the traffic
    "steady, noisy": (8, SPINE, 3, 100, {"name": "skewed:1", "hold": STEPS, "noise": 0.5}),
    "drifting": (12, RING, 2, 10, {"name": "skewed", "hold": STEPS, "noise": 0.2, "drift": 0.5}),
    "hot spots": (16, SPINE, 2, 100, {"name": "hot-spots:20,5", "hold": 24, "noise": 0.5}),
    "training jobs": (24, SPINE, 3, 100, {"name": "training", "hold": 16, "noise": 0.3}),
    "no pattern": (16, SPINE, 3, 100, {"name": "hot-spots:20,5", "hold": 1}),
}


def fabric_of(racks, fixed, ports, gbps):
    return make_fabric({"racks": racks, "fixed": fixed, "optical": {"ports": ports, "gbps": gbps}})


def compare(seed):
    print("Bottleneck as a multiple of the port bound; the routed peers solve the LP.")
    columns = (*PEERS, "xweaver", "edmonds moves", "our moves")
    print(f"{'':14}" + "".join(f"{name:>15}" for name in columns))
    over_edmonds, over_best = [], []
    for case, (*shape, traffic) in CASES.items():
        fabric = fabric_of(*shape)
        matrices = generate(racks=shape[0], steps=STEPS, seed=seed, period_s=1800, **traffic)
        trace = Trace.of(fabric, matrices, PERIOD_S, whole=True)
        runs = {e.name: trace.run(e) for e in entrants(fabric, lp_plan) if e.name in columns}
        ours = runs["xweaver"]
        cells = [f"{runs[name].slowdown:.2f}" for name in (*PEERS, "xweaver")]
        cells += [runs["edmonds"].moves, ours.moves]
        print(f"{case:14}" + "".join(f"{cell:>15}" for cell in cells), flush=True)
        over_edmonds.append(runs["edmonds"].slowdown / ours.slowdown)
        over_best.append(min(runs[name].slowdown for name in PEERS) / ours.slowdown)
    gains = geometric_mean(over_edmonds), geometric_mean(over_best)
    print("xweaver is {:.2f}x Edmonds and {:.2f}x the best routed peer.".format(*gains))


if __name__ == "__main__":
    compare(int(sys.argv[1]) if sys.argv[1:] else 0)
