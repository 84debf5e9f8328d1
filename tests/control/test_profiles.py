"""The controller on simulated switches with the limits of real ones. Nothing tells it of them."""

import numpy as np
import pytest
from helpers import chaos

from hybrid_dcn.base.errors import InputError
from hybrid_dcn.dataplane.openflow import messages as m
from hybrid_dcn.dataplane.openflow.messages import SelectGroup
from hybrid_dcn.dataplane.trunks import NOWHERE
from hybrid_dcn.domain.decision import Decision
from hybrid_dcn.emulation.profiles import PROFILES, Profile, choose_profiles
from ocs_drivers import Patch

RING = {"kind": "ring", "gbps": 10}
PLAIN = Profile(buckets=8, buckets_only_output=True, in_port=False, empty_groups=False)


def using(profile, only=None):
    def prepare(plant):
        for name in only or plant.network.switches:
            plant.network.switches[name].use_profile(profile)

    return prepare


def found(plant, name="r0"):
    return plant.controller.dataplane.switches.online[name].capabilities


def held(plant):
    return {
        name: ({flow.rule for flow in switch.flows.values()}, dict(switch.groups))
        for name, switch in plant.network.switches.items()
    }


@pytest.mark.parametrize(
    "name, expected",
    [
        ("aruba", {"pipeline": "plain", "buckets": 8, "table_features": True, "dec_ttl": False}),
        ("picos", {"pipeline": "full", "buckets": 32, "table_features": False}),
        ("catalyst", {"pipeline": "full", "buckets": 256, "table_features": True}),
        ("exos", {"pipeline": "plain", "one_table": True, "in_port": False, "dec_ttl": True}),
        ("dell", {"pipeline": "single-path", "one_table": True, "cookies": False}),
        ("slow", {"early_barriers": True, "rules_per_s": pytest.approx(50, rel=0.3)}),
    ],
)
def test_the_limits_are_found_and_no_real_entry_is_refused(make_plant, name, expected):
    plant = make_plant(prepare=using(PROFILES[name]), max_buckets=256)
    assert {key: getattr(found(plant), key) for key in expected} == expected
    assert found(plant).early_barriers == (name == "slow")
    assert plant.lit_wires()
    refusals = plant.controller.counts["refusals"]
    chaos.shift_traffic(plant)
    plant.run(1)
    plant.settle().run(2)
    assert plant.controller.counts["refusals"] == refusals
    for switch in plant.network.switches.values():
        assert not any(flow.rule.tag == m.COOKIE_TAG_TRIAL for flow in switch.flows.values())
        assert max(switch.groups, default=0) < 0x77FFFFF0


@pytest.mark.parametrize("only", [None, ("r0", "r2")], ids=["all", "mixed"])
@pytest.mark.parametrize("profile", [PLAIN, PROFILES["dell"]], ids=["plain", "single-path"])
def test_changes_and_falling_back_lose_nothing_without_in_port(make_plant, profile, only, long):
    plant = make_plant(prepare=using(profile, only), fixed=RING, racks=5)
    plant.lossless = True
    for rack in list(plant.fabric.racks)[: 5 if long else 2]:
        chaos.shift_traffic(plant)
        plant.run(2)
        plant.set_intent(drained=(rack,))
        plant.run(2)
        plant.spoil = lambda decision: None  # so the old plan stays, less its circuits
        plant.set_intent(drained=(), mode="observe")
        plant.run(2)
        plant.spoil = None
        plant.set_intent(mode=None)
        plant.settle()
    assert plant.moves > 1


@pytest.mark.parametrize("name", ["aruba", "exos", "dell"])
def test_a_restart_carries_on_from_what_the_switches_hold(make_plant, name):
    plant = make_plant(prepare=using(PROFILES[name]), fixed=RING)
    plant.lossless, before = True, held(plant)
    plant.planner.decide = lambda _, plan=plant.controller.loop.plan: Decision(plan, None, "same")
    plant.start().settle()
    assert plant.controller.dataplane.inherited
    assert held(plant) == before


@pytest.mark.parametrize("name", ["aruba", "exos", "dell"])
def test_fibres_moved_with_no_controller_make_no_endless_loop(make_plant, name):
    plant = make_plant(
        prepare=using(PROFILES[name], ("r0", "r1", "r3")), optical={"ports": 2, "gbps": 100}
    )
    plant.kill()
    driver = plant.drivers["main"]
    ends = [fibres.tx for fibres in driver.ocs.ports.values()]
    for _ in range(40):
        plant.rng.shuffle(ends)
        driver.patch(add=[Patch(a, ends[nth ^ 1]) for nth, a in enumerate(ends)])
        plant.run(1)
        plant.check(plant.fabric.racks, delivery=False)


def test_a_switch_that_runs_out_of_groups_steps_down(make_plant):
    """It claims room for a million, and each kind of group fits by itself."""

    def prepare(plant):
        plant.network.switches["r1"].profile = Profile(groups=9)

    plant = make_plant(prepare=prepare)
    assert found(plant, "r1").pipeline != "full"
    assert found(plant, "r0").pipeline == "full"


def test_a_rebooted_switch_gets_its_table_features_again(make_plant):
    plant = make_plant(prepare=using(PROFILES["catalyst"]))
    plant.disconnect("s0")
    plant.network.switches["s0"].wipe()
    plant.connect("s0")
    plant.run(3)
    assert plant.settle().network.switches["s0"].declared


def test_a_switch_with_no_cookies_keeps_other_apps_rules(make_plant):
    theirs = m.Rule(0, 30_000, (("eth_type", 0x88CC),), m.PUNT)

    def prepare(plant):
        using(PROFILES["dell"])(plant)
        plant.network.switches["r0"].apply(theirs, 0)

    plant = make_plant(prepare=prepare).start().settle()
    assert theirs.cookie in plant.network.switches["r0"].flows


def test_the_planner_is_told_of_few_buckets_and_slow_changes(make_plant):
    def prepare(plant):
        using(PROFILES["slow"])(plant)
        using(PLAIN, ["r1"])(plant)

    plant = make_plant(prepare=prepare)
    plant.run(12)
    loop = plant.controller.loop
    situation = loop.situation(loop.open_network())
    assert situation.network.slots.tolist() == [16, 8, 16, 16, 16, 16]
    assert situation.network.no_entry == (0, 1, 2, 3)
    assert situation.change_s == pytest.approx(1.5 * 5 + 2 * 4 / 50, rel=0.1)


def test_the_busiest_routes_are_written_first(plant):
    switch = plant.controller.dataplane.forwarder.programmed["r0"]
    switch.traffic = np.array([0, 1, 9, 5])
    tables = [np.full_like(switch.planned, NOWHERE)]
    switch.write_planned(np.ones((1, 4), bool), tables)
    labels = plant.controller.dataplane.forwarder.labels
    groups = (message.group for message in switch.installed.flush())
    written = [group.id for group in groups if isinstance(group, SelectGroup)]
    assert written == [labels[rack].planned_group for rack in ("r2", "r3", "r1")]


def test_a_profile_is_chosen_by_name(plant):
    chosen = choose_profiles(plant.fabric, ["r1=Dell", "aruba"])
    assert (chosen["r1"], chosen["s0"]) == (PROFILES["dell"], PROFILES["aruba"])
    for choice, said in (("juniper", "choose from aruba"), ("r9=dell", "no OpenFlow switch 'r9'")):
        with pytest.raises(InputError, match=said):
            choose_profiles(plant.fabric, [choice])


def test_routes_are_laid_out_beside_a_switch_that_has_dropped_out(plant):
    """What it holds is unknown, and its three trunks do not divide the others' slots."""
    plant.offered, plant.unreachable = {("r0", "r1"): 1e9}, {"r2"}
    plant.start().run(25, until=lambda: plant.controller.started)
    plant.planner.restless = True
    plant.run(4)
    assert plant.controller.loop.history
    assert plant.controller.dataplane.stuck == {"r2"}
    plant.check(("r0", "r1", "r3"), delivery=True)
