"""Networks to plan for, and a check of plans that shares no code with the planner."""

import networkx as nx
import numpy as np
from hypothesis import strategies as st

from hybrid_dcn.domain.network import Circuit, CircuitLimit, Network, Optics
from topologies import make_fabric

_name = st.text("ab01 '\"=+-@,;:#./~\N{LATIN SMALL LETTER SHARP S}", min_size=1, max_size=4)
rack_names = st.lists(_name.map(str.strip).filter(bool), min_size=2, max_size=5, unique=True)


def leaf_spine(racks, ports=1, spines=1, gbps=25, optical_gbps=100, **keys):
    fixed = {"kind": "leaf-spine", "spines": spines, "gbps": gbps}
    optical = {"ports": ports, "gbps": optical_gbps}
    return make_fabric({"racks": racks, "fixed": fixed, "optical": optical, **keys})


def fat_tree(k=4):
    fixed, optical = {"kind": "fat-tree", "k": k, "gbps": 10}, {"ports": 1, "gbps": 10}
    return make_fabric({"racks": k * k // 2, "fixed": fixed, "optical": optical})


def ring(racks, ports=2):
    fixed, optical = {"kind": "ring", "gbps": 10}, {"ports": ports, "gbps": 10}
    return make_fabric({"racks": racks, "fixed": fixed, "optical": optical})


def no_spines(racks, ports, switches=1, gbps=100, **keys):
    optical = {"ports": ports, "switches": switches, "gbps": gbps}
    return make_fabric({"racks": racks, "optical": optical, **keys})


def hot(racks, *pairs, size=1e9):
    demand = np.zeros((racks, racks))
    for a, b in pairs:
        demand[a, b] = size
    return demand


def random_network(seed):
    """Any wiring, with failures that may leave islands, and every kind of constraint."""
    rng = np.random.default_rng(seed)
    racks, cores = int(rng.integers(2, 12)), int(rng.integers(0, 5))
    nodes = racks + cores
    links = rng.random((nodes, nodes)) < rng.uniform(0.05, 0.6)
    fixed = np.triu(links * rng.choice([1.0, 10.0, 25.0, 400.0], (nodes, nodes)), 1)
    optics = tuple(
        Optics(
            float(rng.choice([10, 100])),
            rng.integers(0, 4, racks),
            rng.integers(0, 3, racks) if rng.random() < 0.3 else None,
        )
        for _ in range(rng.integers(0, 3))
    )
    pairs = [(a, b) for b in range(racks) for a in range(b)]
    limits = tuple(
        CircuitLimit(frozenset(p for p in pairs if rng.random() < 0.3), int(rng.integers(0, 3)))
        for _ in range(rng.integers(0, 3))
    )
    parts = (
        tuple(f"n{node}" for node in range(nodes)),
        racks,
        fixed + fixed.T,
        rng.choice([1, 2, 16, 256], nodes),
        (np.arange(nodes) < racks) | (rng.random(nodes) < 0.5),
        optics,
        limits,
    )
    pin = (Circuit(*pairs[rng.integers(len(pairs))]),)
    return Network(
        *parts, pinned=() if rng.random() < 0.5 or Network(*parts).violation(pin) else pin
    )


def optical_network(racks, switches, ports, sided=False):
    """No fixed links. `ports` is what a rack has on each switch, and on each side if `sided`."""
    counts = np.broadcast_to(ports, (switches, racks))
    optics = tuple(Optics(100.0, own, own[::-1] if sided else None) for own in counts)
    names, slots = tuple(f"r{rack}" for rack in range(racks)), np.full(racks, 256)
    return Network(names, racks, np.zeros((racks, racks)), slots, np.ones(racks, bool), optics)


def random_circuits(network, rng):
    """Each switch's ports are paired at random. It leaves out the pinned circuits."""
    circuits = list(network.pinned)
    for ocs, optics in enumerate(network.optics):
        near = rng.permutation(np.repeat(np.arange(network.racks), optics.ports)).tolist()
        if optics.b_ports is None:
            near, far = near[::2], near[1::2]
        else:
            far = rng.permutation(np.repeat(np.arange(network.racks), optics.b_ports)).tolist()
        for a, b in zip(near, far, strict=False):
            circuit, constrained = network.circuit(a, b, ocs), network.limits or network.pinned
            if a != b and not (constrained and network.violation([*circuits, circuit])):
                circuits.append(circuit)
    return circuits[len(network.pinned) :]


@st.composite
def problems(draw):
    seed = draw(st.integers(0, 2**32))
    network, rng = random_network(seed), np.random.default_rng(seed)
    shape = (network.racks, network.racks)
    demands = {
        "zero": np.zeros(shape),
        "one byte": hot(network.racks, (0, 1), size=1),
        "one hot pair": hot(network.racks, (1, 0), size=1e15),
        "even": np.full(shape, 1e6),
        "one byte to a petabyte": 10 ** rng.uniform(0, 15, shape) * (rng.random(shape) < 0.6),
    }
    return network, demands[draw(st.sampled_from(sorted(demands)))]


def check_plan(network, plan, demand):
    """Asserts that it is feasible, loop-free and complete. Returns each arc's bytes."""
    assert network.violation(plan.circuits) is None
    assert list(plan.circuits) == sorted(plan.circuits)
    capacity = network.capacity(plan.circuits)
    assert np.array_equal(np.argwhere(capacity), np.c_[plan.tail, plan.head])
    assert np.allclose(capacity[plan.tail, plan.head], plan.gbps)
    wired, load = nx.from_numpy_array(network.fixed), np.zeros(len(plan.tail))
    for rack in range(network.racks):
        groups = nx.DiGraph()
        groups.add_nodes_from(wired)
        for arc in np.flatnonzero(plan.weights[:, rack]):
            ends = int(plan.tail[arc]), int(plan.head[arc])
            groups.add_edge(*ends, weight=int(plan.weights[arc, rack]), arc=arc)
        assert nx.is_directed_acyclic_graph(groups)
        _check_groups(network, plan, groups, rack, nx.shortest_path_length(wired, rack))
        held = np.pad(demand[:, rack], (0, len(wired) - network.racks))
        for arc, sent in _entering(network, plan, groups, rack, demand):
            held[plan.tail[arc]] -= sent
            held[plan.head[arc]] += sent
            load[arc] += sent
        for node in nx.topological_sort(groups):
            for _, hop, edge in groups.out_edges(node, data=True):
                sent = held[node] * edge["weight"] / groups.out_degree(node, "weight")
                held[hop] += sent
                load[edge["arc"]] += sent
    return load


def _entering(network, plan, groups, rack, demand):
    for arc in () if plan.entry is None else np.flatnonzero(plan.entry[:, rack]):
        source, hop = plan.tail[arc], plan.head[arc]
        total = plan.entry[plan.tail == source, rack].sum()
        assert rack != source < network.racks and network.slots[source] % total == 0
        assert nx.has_path(groups, hop, rack) and not groups.has_edge(hop, source)
        yield arc, demand[source, rack] * plan.entry[arc, rack] / total


def _check_groups(network, plan, groups, rack, hops):
    served = nx.ancestors(groups, rack) | {rack}
    linked = network.capacity(plan.circuits) > 0
    for node in set(groups) - {rack}:
        total, next_hops = groups.out_degree(node, "weight"), set(groups[node])
        assert next_hops <= served
        if network.managed[node]:
            assert bool(total) == any(linked[node, other] for other in served)
            assert total <= network.slots[node]
            assert not total or plan.routing == "ecmp" or network.slots[node] % total == 0
        else:
            nearer = {n for n in hops if linked[node, n] and hops[n] < hops[node]}
            assert next_hops == nearer and total == len(nearer)
    assert not groups[rack]


def connected_pins(fabric, count):
    """So many random topologies, by rack name, that each use every port and join every rack."""
    network, rng, found = Network.of(fabric), np.random.default_rng(0), []
    while len(found) < count:
        circuits = random_circuits(network, rng)
        joined = nx.is_connected(nx.from_numpy_array(network.capacity(circuits)))
        if joined and 2 * len(circuits) == len(fabric.circuit_ports):
            found.append(tuple((network.names[a], network.names[b]) for a, b, _ in circuits))
    return found
