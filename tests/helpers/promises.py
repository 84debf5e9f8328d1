"""What an operator is promised while faults stand, judged from the simulated devices alone."""

import itertools

import networkx as nx

from hybrid_dcn.emulation.optics import lit_ports
from hybrid_dcn.runtime.problems import drains
from topologies import Port


def check_under_faults(plant):
    plant.announce_hosts()
    plant.run(0.5)
    check_delivery(plant)
    check_drains(plant)
    check_circuits(plant)
    faults = list(standing_faults(plant))
    assert plant.problems() or not faults, f"health is ok in spite of {faults}"


def unprogrammable(plant):
    full = {name for name, s in plant.network.switches.items() if s.most_rules < 1 << 30}
    return plant.unreachable | plant.deaf | full


def check_delivery(plant):
    """Between racks that fixed links join, through switches that can be programmed."""
    paths, lost, working = plant.network.paths, unprogrammable(plant), nx.Graph()
    for link in plant.fabric.links:
        both_ways = paths.get(link.a) == link.b and paths.get(link.b) == link.a
        if both_ways and lost.isdisjoint([link.a.switch, link.b.switch]):
            working.add_edge(link.a.switch, link.b.switch)
    for island in nx.connected_components(working):
        for pair in itertools.permutations(sorted(island & plant.fabric.racks.keys()), 2):
            delivered = plant.network.trace(*pair).delivered
            assert delivered > 1 - 1e-9, f"{pair} has a working path, and gets {delivered}"


def senders(plant):
    """Each port that carries traffic, with the pair of racks whose traffic it is."""
    pairs = itertools.permutations(plant.fabric.racks, 2)
    return [(port, pair) for pair in pairs for port in plant.network.trace(*pair).sent]


def check_drains(plant):
    """What is reported as drained carries nothing."""
    fabric, paths = plant.fabric, plant.network.paths
    for name, crossing in drains(plant.snapshot()).items():
        for port, pair in senders(plant) if crossing == [] else ():
            if port not in paths:
                continue
            if name in fabric.nodes:
                own = name in pair and port not in fabric.circuit_ports
                crosses = name in (port.switch, paths[port].switch) and not own
            else:
                crosses = Port.parse(name) in (port, paths[port])
            assert not crosses, f"{name} is said to be drained, and {port} carries {pair}"


def check_circuits(plant):
    """Only a switch that cannot be programmed may use a circuit that is not allowed."""
    intent, paths = plant.snapshot().intent, plant.network.paths
    for port, _ in senders(plant) if not unprogrammable(plant) else ():
        if port in plant.fabric.circuit_ports and port in paths:
            racks = {port.switch, paths[port].switch}
            assert intent.mode != "observe", f"{port} is used in mode observe"
            assert racks not in map(set, intent.forbidden), f"{racks} is forbidden, and used"


def standing_faults(plant):
    """Those that the controller has the means to see."""
    now, broken = plant.snapshot(), plant.dark | plant.silent
    yield from plant.unreachable | plant.deaf
    yield from (link for link in plant.fabric.links if broken & {link.a, link.b})
    for name, driver in plant.drivers.items():
        if driver.silent:
            yield name
        patched = lit_ports(driver.ocs, {(patch.src, patch.dst) for patch in driver.table})
        for a, b in patched if now.mode != "observe" else ():
            is_circuit = (b, a) in patched and a.switch != b.switch
            if is_circuit and a in broken and now.drained.isdisjoint([a, b]):
                yield a


def check_orders_ended(plant):
    for _, order in plant.store.orders(100):
        assert order.state != "accepted", f"{order} never ended"
        assert order.state == "done" or order.detail, f"{order} does not say why"
