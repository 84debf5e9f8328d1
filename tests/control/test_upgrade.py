"""Taking over switches from the first release, whose cookies and rules differ from today's."""

import json
from pathlib import Path

import pytest
from helpers.plant import Plant

from hybrid_dcn.dataplane.openflow import messages as m
from ocs_drivers import Patch
from topologies import make_fabric

# What that release left on four simulated switches, one of them with no fast failover.
DUMP = Path(__file__).with_name("first-release-switches.jsonl")


def frozen(value):
    return tuple(map(frozen, value)) if isinstance(value, list) else value


def actions(steps):
    return tuple(m.Action(*step) for step in steps)


def message(kind, *fields):
    if kind == "SelectGroup":
        return m.PutGroup(m.SelectGroup(*fields), exists=False)
    if kind == "FailoverGroup":
        buckets = tuple(m.Bucket(actions(steps), *watched) for steps, *watched in fields[1])
        return m.PutGroup(m.FailoverGroup(fields[0], buckets), exists=False)
    cookie, table, priority, match, steps, goto = fields
    rule = m.Rule(table, priority, match, actions(steps), goto)
    vars(rule)["cookie"] = cookie
    return rule


@pytest.mark.parametrize("seed", range(4))
def test_no_packet_is_lost_and_no_old_rule_is_left(tmp_path, seed):
    site, *entries = map(json.loads, DUMP.read_text().splitlines())
    plant = Plant(make_fabric(site["fabric"]), tmp_path, seed)
    for name, *entry in map(frozen, entries):
        assert plant.network.switches[name].apply(message(*entry), 0) is None
    plant.drivers["main"].patch(add=[Patch(*ends) for ends in site["patches"]])
    plant.run(1)
    plant.check(plant.fabric.racks, delivery=True)
    old = {cookie for switch in plant.network.switches.values() for cookie in switch.flows}

    plant.lossless, plant.offered = True, {("r0", "r2"): 1e8}
    plant.network.count(plant.network.share_out(plant.offered), 100)
    plant.start()
    for _ in range(50):
        plant.run(0.1)
        plant.check(plant.fabric.racks, delivery=True)
        assert plant.controller.dataplane.latest.rates.max() < 1.1e8
    assert plant.settle().controller.dataplane.inherited
    assert not any(old & switch.flows.keys() for switch in plant.network.switches.values())


def test_a_cookie_depends_only_on_what_the_rule_does():
    match = ("eth_type", 0x0800), ("ipv4_dst", ("10.0.0.0", "255.255.255.0"))
    rule = m.Rule(1, 20_810, match, (m.Action("dec_ttl"), m.Action("output", 3)))
    assert rule.cookie == m.Rule(1, 20_810, match[::-1], rule.actions, before_groups=True).cookie
    assert rule.cookie != m.Rule(1, 20_810, match, rule.actions[::-1]).cookie
    assert rule.cookie == 8680466161424082393, "every running switch would be rewritten"
