"""Seeded sequences of two or three faults at once, on small random fabrics."""

import tempfile
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from random import Random

from helpers import promises
from helpers.plant import STRANGERS, Plant

from hybrid_dcn.base.errors import InputError, RunError
from hybrid_dcn.dataplane.openflow.messages import GroupFeatures
from hybrid_dcn.emulation.profiles import PROFILES
from hybrid_dcn.runtime import operations
from ocs_drivers import Patch
from topologies import make_fabric

SEQUENCES_A_PLANT = 5
STAND_S = 45  # long enough to notice any fault, behind an optical switch that hangs


def random_fabric(rng):
    racks = rng.randint(3, 4)
    kinds = [{"kind": "ring"}, *({"kind": "leaf-spine", "spines": n} for n in (1, 2))]
    fixed = rng.choice(kinds) | {"gbps": 10}
    spec = {"racks": racks, "hosts": 1, "max_buckets": 4, "fixed": fixed}
    spec["optical"] = {"ports": rng.randint(1, 2), "gbps": 40}
    spec["control"] = {"period_s": 4, "max_moves_at_once": rng.choice([None, None, 1])}
    if fixed["kind"] == "leaf-spine" and rng.random() < 0.25:
        spec["switches"] = {"s0": {"managed": False}}
    return make_fabric(spec)


def managed(plant):
    return plant.rng.choice([name for name, s in plant.fabric.nodes.items() if s.managed])


def optical_ports(plant, count):
    return plant.rng.sample(sorted(plant.fabric.circuit_ports), count)


def shift_traffic(plant):
    if plant.controller:
        plant.planner.restless = True
        plant.controller.loop.reserve(())
        plant.after(0.1, lambda: setattr(plant.planner, "restless", False))
        plant.after(0, plant.turn)


def give_orders(plant):
    if plant.controller:
        rng, pair = plant.rng, tuple(plant.rng.sample(list(plant.fabric.racks), 2))
        drained = rng.choice([*plant.fabric.nodes, *map(str, plant.fabric.port_gbps)])
        orders = [{"pinned": (pair,)}, {"forbidden": (pair,)}, {"drained": (drained,)}]
        orders += [{"frozen": True}, {"mode": "observe"}, {"mode": "approve"}]
        with suppress(InputError, RunError):
            plant.set_intent(**rng.choice(orders))


def order_circuits(plant):
    if plant.controller:
        advice = plant.controller.loop.advice
        with suppress(InputError, RunError):
            if advice:
                operations.approve(plant.runtime, advice.id, "a test")
            else:
                operations.roll_back(plant.runtime, None, "a test")


def reload(plant):
    if plant.controller:
        plant.runtime.reload()


def crash(plant):
    plant.kill()
    plant.after(plant.rng.random() * 2, lambda: plant.controller or plant.start())


def drop_session(plant):
    name = managed(plant)
    plant.disconnect(name)
    plant.after(plant.rng.random() * 3, lambda: plant.connect(name))


def cut_session(plant):
    """The switch goes on forwarding, and cannot be reached."""
    plant.unreachable.add(name := managed(plant))
    plant.disconnect(name)


def deafen_switch(plant):
    plant.deaf.add(managed(plant))


def spoil_worker(plant):
    plant.spoil = plant.rng.choice([lambda d: None, lambda d: replace(d, gain=float("nan"))])


def fill_disk(plant):
    plant.fill_disk()


def jump_clock(plant):
    plant.skew_s += 3600


def upset_optics(plant):
    setattr(plant.drivers["main"], plant.rng.choice(["silent", "lying"]), True)


def cut_link(plant):
    link = plant.rng.choice(plant.fabric.links)
    darken(plant, {link.a, link.b})


def flap_link(plant):
    link = plant.rng.choice(plant.fabric.links)
    for nth in range(4):
        plant.after(nth * 0.2, lambda up=nth % 2: darken(plant, {link.a, link.b}, undo=up))


def cut_fibre(plant):
    """One way only: its far end goes down, and it does not."""
    darken(plant, set(optical_ports(plant, 1)))


def cut_circuit(plant):
    if wires := sorted(plant.lit_wires()):
        darken(plant, set(plant.rng.choice(wires)))


def silence_circuit(plant):
    if wires := sorted(plant.lit_wires()):
        plant.silent.add(plant.rng.choice(plant.rng.choice(wires)))
        plant.relight()


def silence_link(plant):
    """A link to an Ethernet switch cannot be probed, so it is spared."""
    link, nodes = plant.rng.choice(plant.fabric.links), plant.fabric.nodes
    if nodes[link.a.switch].managed and nodes[link.b.switch].managed:
        plant.silent.add(plant.rng.choice([link.a, link.b]))
        plant.relight()


def kill_switch(plant):
    name = managed(plant)
    paths = plant.network.paths.items()
    plant.unreachable.add(name)
    darken(
        plant, {port for path in paths if name in (path[0].switch, path[1].switch) for port in path}
    )
    plant.disconnect(name)
    plant.network.switches[name].wipe()


def fill_table(plant):
    switch = plant.network.switches[managed(plant)]
    switch.most_rules = len(switch.flows) - 2


def reboot_optics(plant):
    driver = plant.drivers["main"]
    driver.patch(remove=[patch for patch in driver.table if patch != STRANGERS])


def patch_by_hand(plant):
    driver = plant.drivers["main"]
    a, b = (driver.ocs.ports[port].tx for port in optical_ports(plant, 2))
    other = plant.rng.choice([b, "903"])
    driver.patch(add=[Patch(a, other), Patch(other, a)])


def miswire(plant):
    if not plant.crossed:
        a, b = optical_ports(plant, 2)
        unplugged = {a, b, *(plant.network.paths.get(port, port) for port in (a, b))}
        darken(plant, unplugged)
        plant.crossed = {a: b, b: a}
        plant.after(1, lambda: darken(plant, unplugged, undo=True))


def darken(plant, ports, undo=False):
    plant.dark = plant.dark - ports if undo else plant.dark | ports
    plant.relight()


# None of these may cost a single packet.
HARMLESS = [
    *(shift_traffic, shift_traffic, give_orders, crash, drop_session, deafen_switch),
    *(spoil_worker, fill_disk, jump_clock, upset_optics, cut_session, order_circuits, reload),
]
HARMFUL = [
    *(cut_link, flap_link, cut_fibre, cut_circuit, kill_switch, fill_table),
    *(reboot_optics, patch_by_hand, miswire, silence_circuit, silence_link),
]


def heal(plant):
    plant.run(2)
    for name in plant.deaf:  # what it missed is lost, as with a session that has died
        plant.disconnect(name)
    plant.deaf, plant.unreachable, plant.spoil = set(), set(), None
    plant.fill_disk(False)
    plant.store.check()
    plant.silent = set()
    driver = plant.drivers["main"]
    driver.silent = driver.lying = False
    driver.patch(remove=[patch for patch in driver.table if "903" in (patch.src, patch.dst)])
    if plant.crossed:
        darken(plant, set(plant.fabric.circuit_ports))
    plant.crossed = {}
    plant.after(0.5, lambda: darken(plant, plant.dark, undo=True))
    if not plant.controller:
        plant.start()
    plant.set_intent(mode=None, frozen=False, pinned=(), forbidden=(), drained=())
    for name, switch in plant.network.switches.items():
        switch.most_rules = 1 << 30
        if plant.fabric.nodes[name].managed:
            plant.connect(name)
    plant.run(0.6)


def choose_switches(plant, seed):
    """By turns: all of one make, a few poor ones among capable ones, and all makes mixed."""
    rng, makes = plant.rng, list(PROFILES.values())
    for switch in plant.network.switches.values():
        if seed % 4 == 0:
            switch.use_profile(makes[seed // 4 % len(makes)])
        elif seed % 4 == 2 and rng.random() < 0.6:
            switch.use_profile(rng.choice(makes))
        elif rng.random() < 0.1:
            switch.tables, switch.features = 1, GroupFeatures(True, False, 64, rng.random() < 0.5)


def run_sequences(seed):
    """Several on one plant, so that each starts from what the last has left. Returns the plant."""
    rng = Random(seed)
    with tempfile.TemporaryDirectory() as folder:
        plant = Plant(random_fabric(rng), Path(folder), seed)
        choose_switches(plant, seed)
        plant.start().settle()
        for _ in range(SEQUENCES_A_PLANT):
            plant.lossless = rng.random() < 0.4
            shift_traffic(plant)
            if stands := rng.random() < 0.4:
                give_orders(plant)
            for _ in range(rng.choice([2, 3])):
                plant.run(rng.choice([0.03, 0.2, 0.6, 2]) * rng.random())
                fault = rng.choice(HARMLESS if plant.lossless else HARMLESS + 2 * HARMFUL)
                fault(plant)
            if stands:
                plant.run(STAND_S)
                promises.check_under_faults(plant)
            heal(plant)
            plant.settle()
            promises.check_orders_ended(plant)
        assert STRANGERS in plant.drivers["main"].table
        plant.store.close()
    return plant
