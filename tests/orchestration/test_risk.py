"""Decisions for states that carry the periods ahead."""

from dataclasses import replace

import numpy as np
import pytest
from helpers.clusters import (
    FABRIC,
    check_every_step,
    decide,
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
from hybrid_dcn.orchestration import cost_state as costs
from hybrid_dcn.orchestration.cost import assess, needed_circuits
from hybrid_dcn.orchestration.cost_state_setup import action_of, make_cost_state
from hybrid_dcn.orchestration.deciders import Decider
from hybrid_dcn.orchestration.problem import Ahead
from hybrid_dcn.orchestration.risk import expected_cost
from hybrid_dcn.orchestration.scenarios import draw_problem
from hybrid_dcn.orchestration.state import state_of


def with_periods_ahead(asked, rng, periods=3):
    def round_about(amounts):
        return np.sort(amounts[..., None, None] * rng.uniform(0, 2, (*amounts.shape, periods, 2)))

    return replace(
        asked, ahead=Ahead(rng.random(periods), *map(round_about, (asked.load, asked.bytes)))
    )


def test_a_hot_spot_weighs_its_load_over_its_limit_and_margins_add_as_squares():
    guests = {"a": vm("h0", cpu_ahead=[[3, 3], [0, 3]]), "b": vm("h0", cpu_ahead=[[0, 0], [0, 4]])}
    answer = decide(state(guests, weights_ahead=[1, 0.5]), "static")
    two_vms_for_sure, two_vms_perhaps = 2 * 3 / 2, 0.25 * 2 * 5 / 2
    assert answer["after"]["expected_cost"] == pytest.approx(two_vms_for_sure + two_vms_perhaps / 2)
    assert answer["cost"] == 0


def test_vms_that_take_turns_stay_together():
    turns = [[2, 2], [0, 0]]
    guests = {"a": vm("h0", 2, cpu_ahead=turns), "b": vm("h0", 2, cpu_ahead=turns[::-1])}
    described = state(guests, weights_ahead=[1, 1])
    assert not decide(described)["moves"] and decide(described, "exhaustive")["moves"]


def test_vms_that_may_well_collide_are_parted_and_the_move_says_why():
    guests = dict.fromkeys("ab", vm("h0", cpu_ahead=[[0, 2]] * 2))
    (move,) = decide(state(guests, weights_ahead=[1, 1]))["moves"]
    assert move["reason"] == "the hot spots expected at h0 weigh 0.00, not 1.41"


def test_under_overload_the_busy_vms_are_not_piled_up():
    servers = {f"h{n}": server(f"r{n}", ram=64) for n in range(2)}
    described = state({f"v{n}": vm(f"h{n % 2}", 2) for n in range(4)}, servers)
    assert len(decide(described)["moves"]) == 1
    assert not decide(described | {"weights_ahead": [1]})["moves"]


def test_a_circuit_is_lit_and_claimed_for_traffic_that_may_come():
    traffic = [flow("a", "b", 0) | {"bytes_ahead": [[0, 2e10]]}]
    asked = problem(state({"a": vm("h0"), "b": vm("h2")}, traffic=traffic, weights_ahead=[1]))
    decision = Decider(FABRIC).decide(asked)
    assert not decision.steps and [c[:2] for c in needed_circuits(asked, decision.action)] == [
        (0, 2)
    ]


def test_forecasts_must_cover_the_periods():
    with pytest.raises(InputError, match=r"vms\.a\.io_ahead: 1 periods, but weights_ahead has 0"):
        problem(state({"a": vm("h0", io_ahead=[[1, 1]])}))


@given(seeds)
def test_the_running_total_is_exact_after_any_edits(seed):
    rng, network = np.random.default_rng(seed), random_network(seed)
    asked = with_periods_ahead(draw_problem(rng, network, network.racks, 2 * network.racks), rng)
    totals = make_cost_state(asked, Decider(FABRIC, "static").decide(asked).action)
    for _ in range(20):
        costs.move_group(totals, rng.integers(len(asked.vms)), rng.integers(network.racks))
        if len(totals.ports) > 1:
            ends = rng.choice(len(totals.ports), 2, replace=False)
            if (
                not totals.ports["locked"][ends].any()
                and totals.ports["far_port"][ends[0]] != ends[1]
            ):
                costs.reconnect(totals, *ends, *totals.ports["far_port"][ends])
    action = action_of(asked, totals.vms["server"], totals.ports)
    expected = expected_cost(asked, action.placement, assess(asked, action))
    assert costs.cost(totals) == pytest.approx(expected)


@pytest.mark.parametrize("seed", range(15))
def test_every_rule_is_kept_and_standing_still_is_never_better(seed):
    asked = with_periods_ahead(problem(ruled_state(seed)), np.random.default_rng(seed))
    ahead = {key: value for key, value in state_of(asked).items() if value is not None}
    assert np.array_equal(problem(ahead).ahead.bytes, asked.ahead.bytes)
    ours, still = (decide(ahead, planner) for planner in ("kdno", "static"))
    check_every_step(ahead, ours)
    ranks = [(len(each["breaches"]), each["after"]["expected_cost"]) for each in (ours, still)]
    assert ranks[0] <= ranks[1]
