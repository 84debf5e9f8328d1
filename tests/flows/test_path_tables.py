"""Placed paths and entry splits on the simulated switches, checked after every message."""

import random
from dataclasses import replace

import numpy as np
import pytest
from helpers.plant import Plant, WildPlanner

from hybrid_dcn.dataplane.openflow.messages import FailoverGroup, PathGroup
from hybrid_dcn.domain.placement import MOST_HOPS, NO_HOP, PARALLEL, Placement
from topologies import make_fabric


class WildPlacer(WildPlanner):
    """Sends some buckets on random walks, and other pairs' entering traffic to a random hop."""

    def route(self, network, circuits):
        plan, capacity, rows = super().route(network, circuits), network.capacity(circuits), []
        entry = np.zeros_like(plan.weights)
        for nth in range(6):
            path, dst = [self.rng.randrange(network.racks)], self.rng.randrange(network.racks)
            while path[-1] != dst and len(path) <= MOST_HOPS:
                onward = sorted(set(np.flatnonzero(capacity[path[-1]]).tolist()) - set(path))
                path.append(self.rng.choice(onward or [dst]) if network.managed[path[-1]] else dst)
            if len(path) < 2 or path[-1] != dst or not capacity[path[-2], dst]:
                continue
            if nth % 2:
                entry[(plan.tail == path[0]) & (plan.head == path[1]), dst] = 1
            else:
                hops = [node * PARALLEL for node in path[1:]] + [NO_HOP] * MOST_HOPS
                rows.append((path[0], dst, nth, hops[:MOST_HOPS]))
        placement = Placement(*map(np.array, zip(*rows, strict=True))) if rows else None
        return replace(plan, entry=entry, placement=placement)


def start(folder, seed=0, prepare=lambda plant: None, **keys):
    fixed, optical = {"kind": "leaf-spine", "spines": 2, "gbps": 10}, {"ports": 2, "gbps": 100}
    fabric = make_fabric({"racks": 4, "fixed": fixed, "optical": optical} | keys)
    plant = Plant(fabric, folder, seed, WildPlacer(random.Random(seed)))
    prepare(plant)
    plant.start().settle()
    plant.planner.restless, plant.offered = True, {("r0", "r1"): 5e9}
    return plant


def path_tables(plant):
    groups = (group for each in plant.network.switches.values() for group in each.groups.values())
    return [group for group in groups if isinstance(group, PathGroup)]


@pytest.mark.parametrize("switches", [{}, {"s0": {"managed": False}}])
def test_paths_and_circuits_change_with_no_loss_or_loop(tmp_path, switches):
    plant = start(tmp_path, switches=switches)
    plant.lossless, before = True, plant.moves
    plant.run(6)
    assert plant.moves > before + 3
    assert path_tables(plant)
    assert not plant.controller.counts["refusals"]
    plant.start().run(3)  # a restart sweeps them away, and loses nothing either


def test_a_cut_circuit_strands_no_placed_flow_while_no_controller_runs(tmp_path):
    plant = start(tmp_path, seed=1)
    plant.run(3)
    plant.kill()
    assert len(path_tables(plant)) > 2
    for ends in sorted(plant.lit_wires()):
        plant.dark = set(ends)
        plant.relight()
        plant.check(plant.fabric.racks, delivery=True)


def test_a_table_outlives_what_open_vswitch_has_cached_of_it(tmp_path):
    """Its cache keeps an idle entry for 10 s, and one of a deleted group drops packets."""
    plant = start(tmp_path, seed=2)
    last_used, idle_s = {}, []
    for step in range(160):
        if step == 20:
            plant.planner.route = WildPlanner(plant.rng).route
        plant.run(0.25)
        for name, switch in plant.network.switches.items():
            failover = (g for g in switch.groups.values() if isinstance(g, FailoverGroup))
            for watched in {bucket.watch_group for group in failover for bucket in group.buckets}:
                if isinstance(switch.groups.get(watched), PathGroup):
                    last_used[name, watched] = step
        for name, group in list(last_used):
            if group not in plant.network.switches[name].groups:
                idle_s.append((step - last_used.pop((name, group))) * 0.25)
    assert len(idle_s) > 3
    assert min(idle_s) > 11


def test_tables_are_released_and_a_full_switch_is_given_fewer(tmp_path):
    plant = start(tmp_path, seed=2)
    for switch in plant.network.switches.values():
        switch.most_rules = len(switch.flows)
    plant.run(15)
    refusals = plant.controller.counts["refusals"]
    assert refusals
    plant.planner.route = WildPlanner(plant.rng).route
    plant.run(2)
    plant.planner.restless, plant.offered = False, {}
    plant.run(30)
    plant.settle()
    assert not path_tables(plant)
    assert not any(
        "1e:" in str(f.rule.match)
        for s in plant.network.switches.values()
        for f in s.flows.values()
    )
