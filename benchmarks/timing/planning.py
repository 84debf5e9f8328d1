"""Planning, deciding, replaying, simulating, and reading traffic."""

from functools import partial

import numpy as np
import pandas as pd

from hybrid_dcn.domain.decision import HISTORY_PERIODS, Situation
from hybrid_dcn.domain.network import Network
from hybrid_dcn.planning.matching import edmonds
from hybrid_dcn.planning.planners import Planner
from hybrid_dcn.planning.policy import Policy
from hybrid_dcn.planning.simulator import aimd_s, flows_of, max_min_s
from hybrid_dcn.traffic.files import read_series, write_series
from hybrid_dcn.traffic.patterns import generate
from hybrid_dcn.traffic.series import Reading
from timing import Row, call, median_s, xweaver
from topologies import make_fabric, save_fabric

PATTERN = "hot-spots:20,5"


def fabric_of(racks, period_s=1):
    fixed = {"kind": "leaf-spine", "spines": 2, "gbps": 25}
    optical = {"ports": 1 if racks <= 8 else 4, "gbps": 100}
    control = {"period_s": period_s}
    return make_fabric({"racks": racks, "fixed": fixed, "optical": optical, "control": control})


def files(folder, racks, steps=1, period_s=1):
    fabric, paths = fabric_of(racks), (folder / "fabric.yaml", folder / "trace.csv")
    paths[0].unlink(missing_ok=True)
    save_fabric(fabric, paths[0])
    with paths[1].open("w") as file:
        matrices = generate(PATTERN, racks, steps, hold=20, noise=0.3)
        write_series(file, list(fabric.racks), matrices, period_s)
    return paths


def planning(racks, planner="xweaver"):
    import hybrid_dcn as xw

    fabric = fabric_of(racks)
    Planner(planner).warm_up(Network.of(fabric))
    return partial(xw.plan, fabric, xw.generate_demand(fabric, PATTERN), planner)


def deciding(racks, period_s):
    """For many flows, just after the pattern has shifted. `bench_placement.py` has few."""
    fabric = fabric_of(racks, period_s)
    network, policy = Network.of(fabric), Policy(fabric.control)
    policy.warm_up(network)
    history = generate("training", racks, HISTORY_PERIODS, hold=HISTORY_PERIODS - 1, noise=0.3)
    before = policy.decide(Situation(network, history[:-1], period_s, 0.3, None, ())).plan
    shifted = Situation(network, history, period_s, 0.3, before, before.circuits)
    return partial(policy.decide, shifted)


def simulating(racks, simulate):
    network, demand = Network.of(fabric_of(racks)), generate(PATTERN, racks)[0]
    plan = Planner("mesh").plan(network, demand).plan
    simulate(plan, flows_of(demand))
    return partial(simulate, plan, flows_of(demand))


def reading(path):
    return partial(read_series, path, fabric_of(10), Reading(interval_s=60))


def write_table(path, rows):
    with path.open("w") as file:
        write_series(file, list(fabric_of(10).racks), generate("random", 10, rows // 90), 60)


def write_matrices(path, rows):
    np.savetxt(path, generate("random", 10, rows // 10).reshape(-1, 10), "%.0f")


def write_flows(path, rows):
    rng = np.random.default_rng(0)
    hosts = np.array([f"10.0.{rack}.{host}" for rack in range(10) for host in range(1, 250)])
    flows = {
        "ts": pd.to_datetime(1_700_000_000 + np.sort(rng.integers(86_400, size=rows)), unit="s"),
        "td": rng.integers(100_000, size=rows) / 1000,
        "sa": rng.choice(hosts, rows),
        "da": rng.choice(hosts, rows),
        "ibyt": rng.integers(10**7, size=rows),
    }
    pd.DataFrame(flows).to_csv(path, index=False)


def write_sflow(path, rows):
    sample = "unixSecondsUTC {}\nstartSample -\nmeanSkipCount 10\nsampledPacketSize 64\n"
    sample += "srcIP 10.0.2.5\ndstIP 10.0.1.5\nendSample -\n"
    path.write_text("".join(f"startDatagram\n{sample.format(n)}" for n in range(rows // 8)))


def write_coflows(path, rows):
    lines = (f"{n} {n * 100} 3 0 1 2 2 {n % 10}:4.0 5:1.0\n" for n in range(rows))
    path.write_text(f"10 {rows}\n" + "".join(lines))


def plans(folder):
    for racks in (8, 128, 1024):
        cost = xweaver("plan", *files(folder, racks), "--json")
        yield Row("plan, from file to JSON", "CLI", f"{racks:,} racks", cost)
    for racks in (8, 96):
        peer_s = call(planning, racks, "edmonds-lp").seconds
        yield Row(
            "plan",
            "Python",
            f"{racks} racks",
            call(planning, racks),
            "Edmonds + LP",
            peer_s,
            peer=True,
        )
    peer_s = median_s(partial(edmonds, Network.of(fabric_of(512)), generate(PATTERN, 512)[0]))
    yield Row(
        "plan", "Python", "512 racks", call(planning, 512), "Edmonds, unrouted", peer_s, peer=True
    )


def decisions():
    for racks, period_s in ((8, 1), (24, 60), (256, 1)):
        size, cost = f"{racks} racks, {period_s} s period", call(deciding, racks, period_s)
        yield Row("decide after a shift", "Python", size, cost, "a period", period_s)


def simulations():
    for name, simulate in (("AIMD", aimd_s), ("max-min", max_min_s)):
        for racks in (8, 80):
            cost = call(simulating, racks, simulate)
            yield Row(f"simulate flows, {name}", "Python", f"{racks} racks", cost)


def replays(folder):
    short, long = (xweaver("replay", *files(folder, 8, n), "--plans") for n in (60, 600))
    yield Row("replay", "CLI", "8 racks, 60 periods", short)
    yield Row("replay", "CLI", "8 racks, 600 periods", long)
    for racks, steps in ((8, 17_858), (128, 62)):
        cost = xweaver("replay", *files(folder, racks, steps, 60), "--report", folder / "out.html")
        yield Row("replay to a report", "CLI", f"{racks} racks, 1,000,000 rows", cost)


def readers(path):
    for name, write, rows in (
        ("a table", write_table, 100_000),
        ("nfdump flows", write_flows, 50_000),
        ("sflowtool output", write_sflow, 100_000),
        ("matrices", write_matrices, 10_000),
        ("coflows", write_coflows, 5_000),
    ):
        write(path, rows)
        tenth_s = call(reading, path).seconds
        write(path, 10 * rows)
        size = f"{10 * rows:,} lines"
        yield Row(
            f"read {name}", "Python", size, call(reading, path), "a tenth of the lines", tenth_s
        )


def rows(folder):
    xweaver("replay", *files(folder, 8, 3))  # so that nothing below compiles
    yield from plans(folder)
    yield from decisions()
    yield from simulations()
    yield from replays(folder)
    yield from readers(folder / "traffic.txt")
