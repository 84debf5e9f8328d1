"""The controller on a fabric whose racks are joined only by circuits."""

from collections import Counter

import networkx as nx
import pytest
from helpers.networks import connected_pins, no_spines
from helpers.plant import Plant

from hybrid_dcn.planning.flows.policy import FlowPolicy
from topologies import Control

FABRIC = no_spines(6, ports=4, switches=2, max_buckets=16)


@pytest.fixture
def plant(tmp_path):
    plant = Plant(FABRIC, tmp_path, planner=FlowPolicy(Control())).start().settle()
    plant.lossless = True
    return plant


def lit(plant):
    return sorted((a.switch, b.switch) for a, b in plant.lit_wires())


def test_every_packet_arrives_through_changes_that_each_take_out_a_quarter_at_most(plant):
    for pins in connected_pins(FABRIC, 3):
        plant.set_intent(pinned=pins)
        assert plant.run(60, until=lambda pins=pins: lit(plant) == sorted(pins))
        plant.settle()
    changes = [change for _, change in plant.store.changes(100)]
    assert len(changes) > 5 and {change.state for change in changes} == {"done"}
    for change in changes[:-1]:
        kept = Counter(change.before) & Counter(change.after)
        assert len(change.before) - kept.total() <= 3
        assert nx.is_connected(graph := nx.Graph(list(kept))) and len(graph) == 6


def test_pins_that_would_split_the_fabric_are_not_lit(plant):
    before = lit(plant)
    triangles = [(f"r{n + a}", f"r{n + b}") for n in (0, 3) for a, b in ((0, 1), (1, 2), (0, 2))]
    plant.set_intent(pinned=tuple(triangles * 2))
    plant.run(20)
    assert lit(plant) == before
    plant.check(FABRIC.racks, delivery=True)


def test_a_lost_circuit_is_routed_round_even_while_the_planner_is_down(plant):
    plant.lossless, plant.spoil = False, lambda _: None
    ends = min(plant.lit_wires())
    plant.dark |= set(ends)
    plant.relight()
    plant.run(0.5)
    plant.check(FABRIC.racks, delivery=True)


def test_mode_observe_still_forwards_over_the_circuits_that_it_finds(plant):
    before = lit(plant)
    plant.set_intent(mode="observe")
    plant.run(5)
    plant.lossless = False
    plant.start().settle()
    assert lit(plant) == before


def test_health_names_a_rack_that_has_lost_all_its_circuits(plant):
    plant.lossless = False
    assert not plant.problems()
    plant.dark |= {port for port in FABRIC.circuit_ports if port.switch == "r2"}
    plant.relight()
    plant.run(5)
    assert "no circuit in use joins r2 to the other racks" in plant.problems()


def test_a_rack_whose_switch_loses_the_controller_is_still_reached(plant):
    own = {ends for ends in plant.lit_wires() if "r0" in (ends[0].switch, ends[1].switch)}
    plant.lossless = False
    plant.unreachable.add("r0")
    plant.disconnect("r0")
    plant.run(30)
    plant.check(FABRIC.racks, delivery=True)
    assert own <= plant.lit_wires()
