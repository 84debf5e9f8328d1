import itertools
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from helpers.clusters import (
    FABRIC,
    SPEC,
    check_every_step,
    decide,
    equation_1,
    flow,
    problem,
    ruled_state,
    seeds,
    server,
    state,
    vm,
)
from helpers.networks import random_network
from hypothesis import given

from hybrid_dcn.base.errors import InputError
from hybrid_dcn.domain.network import Circuit
from hybrid_dcn.orchestration import cost_state as costs
from hybrid_dcn.orchestration.cost import assess, needed_circuits
from hybrid_dcn.orchestration.cost_state_setup import make_cost_state
from hybrid_dcn.orchestration.deciders import PLANNERS, Decider
from hybrid_dcn.orchestration.explain import explain
from hybrid_dcn.orchestration.legal import legalise
from hybrid_dcn.orchestration.problem import Action
from hybrid_dcn.orchestration.scenarios import draw_problem, star
from hybrid_dcn.orchestration.state import state_of
from topologies import make_fabric

EXACT = ("kdno", "milp", "exhaustive")


@pytest.mark.parametrize("planner", PLANNERS)
@given(seeds)
def test_every_action_and_every_step_to_it_keeps_every_rule(planner, seed):
    described = ruled_state(seed)
    answer = decide(described, planner)
    check_every_step(described, answer)
    assert max(Counter(itertools.chain(*answer["circuits"])).values(), default=0) <= 1
    real = equation_1(described, answer["placement"], answer["circuits"], answer["optical"])
    assert answer["cost"] == pytest.approx(real)
    still = decide(described, "static")
    assert len(answer["breaches"]) <= len(still["breaches"])
    if planner in EXACT:
        assert (len(answer["breaches"]), answer["cost"]) <= (len(still["breaches"]), still["cost"])


@given(seeds)
def test_legalising_mends_any_action_and_leaves_a_legal_one_alone(seed):
    described, rng = ruled_state(seed), np.random.default_rng(seed)
    asked = problem(described)
    wild = Action(rng.integers(5, size=9), (Circuit(0, 1), Circuit(0, 2), Circuit(1, 3)))
    legal, steps = legalise(asked, wild)
    decision = replace(Decider(FABRIC, "static").decide(asked), action=legal, steps=steps)
    check_every_step(described, explain(asked, decision, "").model_dump())
    assert asked.network.violation(legal.circuits) is None
    again, _ = legalise(asked, legal)
    assert (again.placement == legal.placement).all() and again.circuits == legal.circuits


@given(seeds)
def test_circuits_are_feasible_on_any_optics_and_the_running_cost_is_exact(seed):
    network = random_network(seed)
    asked = draw_problem(np.random.default_rng(seed), network, network.racks, 2 * network.racks)
    asked = replace(asked, circuits=legalise(asked, Action(asked.home, asked.circuits))[0].circuits)
    for planner in ("ddpg", "kdno"):
        action = replace(Decider(FABRIC, planner).decide(asked).action, optical=None)
        assert network.violation(action.circuits) is None
        running = costs.cost(make_cost_state(asked, action))
        assert running == pytest.approx(assess(asked, action).cost)


@pytest.mark.parametrize("seed", range(6))
def test_the_exact_planners_equal_trying_everything(seed):
    rng = np.random.default_rng(seed)
    guests = {f"v{n}": vm(f"h{n // 2}", int(rng.integers(3))) for n in range(5)}
    traffic = [flow(f"v{a}", f"v{(a + 2) % 5}", rng.uniform(3, 14)) for a in range(5)]
    described = state(guests, traffic=traffic)
    wirings = [[["r0", f"r{a}"], [f"r{b}", f"r{c}"]] for a, b, c in ("123", "213", "312")]
    costs = []
    for homes, wiring in itertools.product(itertools.product(range(4), repeat=5), wirings):
        if max(Counter(homes).values()) <= 2:
            ends = {(f"v{a}", f"v{(a + 2) % 5}"): (homes[a], homes[(a + 2) % 5]) for a in range(5)}
            optical = [
                [*pair] for pair, on in ends.items() if [f"r{n}" for n in sorted(on)] in wiring
            ]
            placement = {f"v{n}": f"h{home}" for n, home in enumerate(homes)}
            costs.append(equation_1(described, placement, wiring, optical))
    assert [decide(described, name)["cost"] for name in EXACT] == pytest.approx([min(costs)] * 3)


@pytest.mark.parametrize("planner", EXACT)
def test_a_swap_between_full_servers_goes_by_a_third(planner):
    servers = {"h0": server("r0"), "h1": server("r1"), "spare": server("r2", cpu_limit=0)}
    guests = {"a": vm("h0", 2), "b": vm("h0", 2), "c": vm("h1"), "d": vm("h1")}
    described = state(guests, servers | {"spare": server("r2", io_limit=0)})
    for guest in guests.values():
        guest["io_load"] = 1
    answer = decide(described, planner)
    check_every_step(described, answer)
    assert answer["cost"] == 1 and len(answer["moves"]) == 3
    assert answer["moves"][0]["target"] == "spare" and "steps aside" in answer["moves"][0]["reason"]


@pytest.mark.parametrize("planner", EXACT)
def test_a_swap_with_no_room_anywhere_is_not_proposed(planner):
    guests = {"a": vm("h0", 2), "b": vm("h0", 2), "c": vm("h1"), "d": vm("h1")}
    answer = decide(state(guests, {"h0": server("r0"), "h1": server("r1")}), planner)
    assert (answer["moves"], answer["cost"], answer["optimal"]) == ([], 2, False)


@pytest.mark.parametrize("planner", PLANNERS)
def test_maintenance_overrides_a_cool_down_but_not_a_pin(planner):
    guests = {"warm": vm("h0", moved_s_ago=1), "pinned": vm("h0")}
    answer = decide(state(guests, maintenance=["h0"], cooldown_s=60, pinned=["pinned"]), planner)
    assert [(m["vm"], m["reason"]) for m in answer["moves"]] == [
        ("warm", "its server is in maintenance")
    ]
    assert answer["breaches"] == {"pinned": "its server is in maintenance"}


@pytest.mark.parametrize("planner", EXACT)
def test_a_closed_server_keeps_its_own_vms(planner):
    servers = {"h0": server("r0", accepting=False), "h1": server("r1", ram=64)}
    answer = decide(state({"a": vm("h0", 2), "b": vm("h0", 1)}, servers), planner)
    assert answer["cost"] == 0.5


@pytest.mark.parametrize("planner", ["kdno", "milp"])
def test_a_full_circuit_sheds_pairs_to_the_electrical_port(planner):
    guests = {"a": vm("h0"), "b": vm("h0"), "c": vm("h1")}
    answer = decide(state(guests, traffic=[flow("a", "c", 72), flow("b", "c", 6)]), planner)
    assert (answer["cost"], answer["optical"]) == (0, [["a", "c"]])


@pytest.mark.parametrize("planner", EXACT)
def test_parallel_circuits_add_their_rates(planner):
    fabric = make_fabric(SPEC | {"optical": {"ports": 2, "gbps": 10}})
    described = state({"a": vm("h0"), "b": vm("h2")}, traffic=[flow("a", "b", 140)])
    answer = decide(described, planner, fabric)
    assert answer["cost"] == 0.05 and answer["circuits"].count(["r0", "r2"]) == 2


@pytest.mark.parametrize("planner", PLANNERS)
def test_a_fabric_without_optics_and_a_state_without_vms(planner):
    fabric = make_fabric({"racks": 4, "fixed": SPEC["fixed"]})
    described = state({"a": vm("h0"), "b": vm("h2")}, traffic=[flow("a", "b", 9)], circuits=[])
    blind = planner in ("static", "first-fit")
    assert decide(described, planner, fabric)["cost"] == (1 if blind else 0.5)
    assert decide(state({}), planner)["cost"] == 0


def test_only_circuits_that_prevent_congestion_are_claimed():
    guests = {f"v{n}": vm(f"h{n}") for n in range(4)}
    asked = problem(state(guests, traffic=[flow("v0", "v1", 9), flow("v2", "v3", 2)]))
    assert needed_circuits(asked, Action(asked.home, asked.circuits)) == (Circuit(0, 1),)


def test_a_problem_survives_being_written_as_a_state():
    described = ruled_state(3)
    assert decide(state_of(problem(described)))["placement"] == decide(described)["placement"]


def test_kdno_beats_the_greedy_on_a_large_cluster():
    asked = draw_problem(np.random.default_rng(5), star(16), 64, 250)
    costs = {name: Decider(FABRIC, name).decide(asked).outcome.cost for name in ("kdno", "greedy")}
    assert costs["kdno"] < costs["greedy"]
    with pytest.raises(InputError, match="too many actions"):
        Decider(FABRIC, "exhaustive").decide(asked)


def test_under_a_cap_on_moves_kdno_spends_them_as_well_as_the_greedy():
    asked = replace(draw_problem(np.random.default_rng(2), star(32), 256, 1000), max_moves=4)
    ours, greedy = (Decider(FABRIC, name).decide(asked).outcome.cost for name in ("kdno", "greedy"))
    assert ours <= greedy


def test_the_milp_gives_a_legal_action_when_its_time_is_too_short():
    asked = draw_problem(np.random.default_rng(5), star(8), 48, 150)
    decision = Decider(FABRIC, "milp", limit_s=0.05).decide(asked)
    assert not decision.optimal
    assert decision.outcome.cost <= Decider(FABRIC, "static").decide(asked).outcome.cost


@pytest.mark.parametrize("seed", [5026, 5138])
def test_the_milp_looks_further_when_no_order_of_moves_reaches_its_optimum(seed):
    assert decide(ruled_state(seed), "milp")["cost"] <= decide(ruled_state(seed))["cost"]
