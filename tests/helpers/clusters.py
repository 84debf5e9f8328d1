"""State files for the orchestrator, and a check of its answers that shares no code with it."""

from collections import Counter

import numpy as np
from hypothesis import strategies as st

from hybrid_dcn.domain.network import Network
from hybrid_dcn.orchestration.deciders import Decider
from hybrid_dcn.orchestration.explain import explain
from hybrid_dcn.orchestration.state import State, named_circuits, problem_of
from topologies import make_fabric

SPEC = {
    "racks": 4,
    "fixed": {"kind": "leaf-spine", "spines": 1, "gbps": 1},
    "optical": {"ports": 1, "gbps": 10},
}
FABRIC = make_fabric(SPEC)
RESOURCES = ("ram", "cpu", "disk")
seeds = st.sampled_from(range(40))  # few enough that every run tries them all


def server(rack, ram=16, cpu_limit=2, **keys):
    size = {"ram": ram, "cpu": 64, "disk": 500}
    return {"rack": rack, **size, "cpu_limit": cpu_limit, "io_limit": 24, **keys}


def vm(home, cpu_load=0, ram=8, **keys):
    return {
        "server": home,
        "ram": ram,
        "cpu": 2,
        "disk": 40,
        "cpu_load": cpu_load,
        "io_load": 0,
    } | keys


def flow(src, dst, gigabytes):
    return {"src": src, "dst": dst, "bytes": gigabytes * 1e9}


def state(vms, servers=None, **keys):
    servers = servers or {f"h{n}": server(f"r{n}") for n in range(4)}
    circuits = [["r0", "r1"], ["r2", "r3"]]
    return {"period_s": 60, "circuits": circuits, "servers": servers, "vms": vms} | keys


def problem(described, fabric=FABRIC):
    network, parsed = Network.of(fabric), State(**described)
    return problem_of(parsed, network, named_circuits(fabric, network, parsed.circuits))


def decide(described, planner="kdno", fabric=FABRIC):
    asked = problem(described, fabric)
    return explain(asked, Decider(fabric, planner).decide(asked), planner).model_dump(mode="json")


def ruled_state(seed, vms=9, servers=5):
    """Tight for room, with every kind of rule, some of them broken from the start."""
    rng = np.random.default_rng(seed)
    hosts = {
        f"h{n}": server(f"r{n % 4}", int(rng.choice([16, 20, 28])), accepting=rng.random() < 0.9)
        for n in range(servers)
    }
    homes = rng.permutation([*hosts] * 2).tolist()
    guests = {
        f"v{n}": vm(homes[n], int(rng.integers(3)), int(rng.choice([4, 8, 8, 12])))
        | {"moved_s_ago": float(rng.uniform(0, 1000))}
        for n in range(vms)
    }
    names = rng.permutation(list(guests)).tolist()
    talkers = rng.choice(names, (vms, 2)).tolist()
    rules = {
        "pinned": names[-1:],
        "affinity": [names[:2]],
        "anti_affinity": [names[1:4]],
        "maintenance": [str(rng.choice(list(hosts)))],
        "max_moves": int(rng.integers(6)),
        "cooldown_s": 200,
        "max_overload": 1.5,
    }
    chosen = {key: rule for key, rule in rules.items() if rng.random() < 0.5}
    return state(guests, hosts, traffic=[flow(*p, rng.uniform(1, 12)) for p in talkers], **chosen)


def equation_1(described, placement, circuits, optical, optical_gbps=10):
    hot_spots, sent, lit = 0, Counter(), Counter(map(frozenset, circuits))
    for name, host in described["servers"].items():
        guests = [described["vms"][v] for v in placement if placement[v] == name]
        if any(sum(g[f"{k}_load"] for g in guests) > host[f"{k}_limit"] for k in ("cpu", "io")):
            hot_spots += len(guests)
    for each in described.get("traffic", ()):
        pair = [each["src"], each["dst"]]
        a, b = (described["servers"][placement[end]]["rack"] for end in pair)
        if pair in optical:
            sent[a, b] += each["bytes"] / (optical_gbps * lit[frozenset((a, b))])
        elif a != b:
            sent[a] += each["bytes"]
    hot_spots += sum(8e-9 * size > described["period_s"] for size in sent.values())
    moves = sum(placement[name] != guest["server"] for name, guest in described["vms"].items())
    return hot_spots + moves / 2 + (lit != Counter(map(frozenset, described["circuits"]))) / 20


def check_every_step(described, answer):
    guests, hosts = described["vms"], described["servers"]
    where = {name: guest["server"] for name, guest in guests.items()}
    maintenance = described.get("maintenance", ())

    def total(key, host, placement):
        return sum(guests[name][key] for name in placement if placement[name] == host)

    loads_at_first = {host: total("cpu_load", host, where) for host in hosts}
    for move in answer["moves"]:
        name, target = move["vm"], move["target"]
        assert where[name] == move["source"] != target
        assert name not in described.get("pinned", ())
        rested = guests[name].get("moved_s_ago", np.inf) >= described.get("cooldown_s", 0)
        assert rested or guests[name]["server"] in maintenance
        assert target not in maintenance and hosts[target].get("accepting", True)
        where[name] = target
        assert all(total(key, target, where) <= hosts[target][key] for key in RESOURCES)
        ceiling = described.get("max_overload", np.inf) * hosts[target]["cpu_limit"]
        assert total("cpu_load", target, where) <= max(ceiling, loads_at_first[target])
        for group in described.get("anti_affinity", ()):
            assert name not in group or [where[v] for v in group].count(target) == 1
    assert where == answer["placement"]
    assert len(answer["moves"]) <= described.get("max_moves", np.inf)
    for group in described.get("affinity", ()):
        if any(move["vm"] in group for move in answer["moves"]):
            assert len({where[name] for name in group}) == 1
    assert {name for name in where if where[name] in maintenance} <= answer["breaches"].keys()
