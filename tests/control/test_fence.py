"""With no etcd: a second controller that the same switches connect to."""

import pytest

from hybrid_dcn.dataplane.openflow import fence
from hybrid_dcn.dataplane.openflow import messages as m

RIVAL = 7 << fence.TERM_SHIFT | 12345 << fence.TAG_SHIFT


def run_beside(plant, seconds, reaching=None):
    """The rival claims the switches that it reaches, at each of its heartbeats."""
    for _ in range(seconds // 2):
        for name in reaching or plant.network.switches:
            claim = m.Ask("master", generation=RIVAL + int(plant.now))
            plant.network.switches[name].apply(claim, plant.now)
        plant.run(2)


def untouched(plant):
    return not plant.moves and not any(s.flows or s.groups for s in plant.network.switches.values())


def test_a_second_controller_waits_for_the_first_to_go_and_takes_over_frozen(make_plant):
    plant = make_plant(settle=False)
    run_beside(plant, 120)
    plant.run(fence.QUIET_S - 4)
    assert untouched(plant)
    assert plant.controller.role == "standby"
    assert "standing by" in str(plant.problems())
    plant.settle().start().settle()
    assert (plant.controller.role, plant.moves) == ("active", 0)
    assert "frozen, because another controller last ran the switches" in str(plant.problems())
    plant.set_intent(frozen=False, pinned=(("r0", "r1"),))
    assert plant.settle().moves
    assert plant.problems() == []


def test_a_switch_that_the_first_has_lost_is_not_taken(make_plant):
    plant = make_plant(settle=False)
    run_beside(plant, 4)
    run_beside(plant, 60, reaching=["r1", "r2", "r3", "s0", "s1"])
    assert untouched(plant)


@pytest.mark.parametrize("unreachable", [{"r0"}, {"r0", "r1", "r2", "r3"}])
def test_a_controller_that_cannot_see_the_others_switches_takes_none(make_plant, unreachable):
    plant = make_plant(settle=False, prepare=lambda plant: plant.unreachable.update(unreachable))
    run_beside(plant, 6 if len(unreachable) == 1 else 2)
    run_beside(plant, 60, reaching=unreachable)
    assert untouched(plant)


def test_one_that_is_overtaken_on_one_switch_gives_up_all_and_does_not_fight_back(plant):
    run_beside(plant, 4, reaching=["s0"])
    held = {name: switch.generation for name, switch in plant.network.switches.items()}
    moves = plant.moves
    plant.set_intent(forbidden=plant.controller.topology.circuits)
    run_beside(plant, 60, reaching=["s0"])
    assert (plant.controller.role, plant.moves) == ("standby", moves)
    assert all(plant.network.switches[name].generation == held[name] for name in ("r0", "s1"))


def test_a_controller_that_is_behind_with_its_events_hangs_up_on_nobody(plant):
    sessions = dict(plant._sessions)
    for name in sessions:
        plant._busy_until[name, "out"] = plant.now + 9
    plant.run(9.5)
    assert plant.controller.leadership.held_until > plant.now + 5
    plant.run(6)
    assert plant._sessions == sessions


def test_a_restart_or_a_reload_does_not_wait_for_itself(plant):
    plant.start().run(2)
    assert plant.controller.dataplane.ready
    plant.runtime.reload()
    plant.run(1)
    assert plant.controller.dataplane.ready
    assert not plant.settle().problems()


@pytest.mark.parametrize("refused", [("generation", "master"), ("master",), ("description",)])
def test_a_switch_that_refuses_a_question_still_gets_its_rules(make_plant, refused):
    def prepare(plant):
        switch = plant.network.switches["r0"]

        def apply(message, now, usual=switch.apply):
            if isinstance(message, m.Ask) and message.subject in refused:
                return m.Refused(switch.dpid, message.xid, "OFPBRC_BAD_TYPE")
            return usual(message, now)

        switch.apply = apply

    plant = make_plant(prepare=prepare)
    plant.lossless = True
    plant.run(20)
    assert plant.problems() == []
