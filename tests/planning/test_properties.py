from dataclasses import replace

import numpy as np
import pytest
from helpers.networks import check_plan, problems, random_network
from hypothesis import given, settings
from hypothesis import strategies as st

from hybrid_dcn.domain.decision import Situation
from hybrid_dcn.planning.decode import Draft, common, decode
from hybrid_dcn.planning.ecmp import ecmp_bottlenecks_s, ecmp_plan
from hybrid_dcn.planning.planners import Planner
from hybrid_dcn.planning.policy import Policy
from hybrid_dcn.planning.problem import deliverable
from hybrid_dcn.planning.score import bottleneck_s, link_loads, port_bound_s
from hybrid_dcn.planning.simulator import aimd_s, flows_of, max_min_s
from topologies import Control

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


@pytest.mark.parametrize("routing", ["weighted", "ecmp"])
@pytest.mark.parametrize("name", ["xweaver", "fpnn", "edmonds", "greedy", "mesh", "static"])
@given(problems())
def test_every_plan_is_feasible_loop_free_and_complete(name, routing, problem):
    network, demand = problem
    plan = Planner(name, routing).plan(network, demand).plan
    assert np.allclose(link_loads(plan, demand), check_plan(network, plan, demand))
    assert bottleneck_s(plan, demand) >= port_bound_s(network, demand) * (1 - 1e-9)


@pytest.mark.parametrize("name", ["sample", "edmonds-lp"])
@settings(max_examples=15)
@given(problems())
def test_so_is_every_slow_peers(name, problem):
    network, demand = problem
    check_plan(network, Planner(name).plan(network, demand).plan, demand)


@given(problems(), st.integers(0, 3), st.sampled_from(["weighted", "ecmp"]))
def test_so_are_the_policys_plans_and_drains(problem, periods, routing):
    network, demand = problem
    lit = decode(replace(network, pinned=()), np.random.default_rng(0).random(demand.shape))
    history = np.repeat(demand[None], periods, axis=0)
    decision = Policy(Control(routing=routing)).decide(
        Situation(network, history, 1, 0.3, None, lit)
    )
    check_plan(network, decision.plan, demand)
    assert (decision.drain is None) == (decision.plan.circuits == lit)
    if decision.drain:
        assert decision.drain.circuits == common(lit, decision.plan.circuits)
        check_plan(replace(network, pinned=()), decision.drain, demand)


@given(st.integers(0, 2**32))
def test_the_decoder_leaves_no_room_for_another_circuit(seed):
    network = random_network(seed)
    circuits = decode(network, np.random.default_rng(seed).normal(size=(network.racks,) * 2))
    assert network.violation(circuits) is None
    assert not Draft(network, circuits).open_pairs().any()


@given(problems())
def test_the_batched_ecmp_score_is_the_plans(problem):
    network, demand = problem
    rng = np.random.default_rng(0)
    topologies = [(), *(decode(network, rng.random(demand.shape)) for _ in range(3))]
    singly = [bottleneck_s(ecmp_plan(network, circuits), demand) for circuits in topologies]
    assert np.allclose(ecmp_bottlenecks_s(network, demand, topologies), singly, atol=0)


@pytest.mark.parametrize("simulate", [aimd_s, max_min_s])
@given(problems())
def test_no_simulated_flow_beats_its_racks_ports(simulate, problem):
    network, demand = problem
    flows, plan = flows_of(deliverable(network, demand)), Planner("mesh").plan(network, demand).plan
    line_rate = network.capacity(plan.circuits).sum(axis=1)[flows.src]
    finish_s = simulate(plan, flows)
    assert np.isfinite(finish_s).all()
    assert (finish_s * np.maximum(line_rate, 1e-9) >= flows.bytes * 8e-9 * 0.999).all()
