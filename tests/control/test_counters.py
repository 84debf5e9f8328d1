"""Rates and drains on switches whose counters are stale, narrow or have no bytes."""

from dataclasses import replace

import pytest
from helpers.chaos import shift_traffic

from hybrid_dcn.dataplane.openflow import messages as m
from hybrid_dcn.emulation.profiles import PROFILES, Profile

OFFERED = {("r0", "r1"): 1e8, ("r2", "r3"): 3e7, ("r3", "r0"): 5e6}


def running(make_plant, profile, offered=OFFERED, **keys):
    def prepare(plant):
        for switch in plant.network.switches.values():
            switch.use_profile(profile)

    plant = make_plant(prepare=prepare, **keys)
    plant.offered = offered
    return plant


def assert_rates_hold(plant, seconds, within):
    index = plant.fabric.index
    for _ in range(seconds):
        plant.run(1)
        rates = plant.controller.dataplane.latest.rates
        read = {(a, b): rates[index[a], index[b]] for a, b in plant.offered}
        assert read == pytest.approx(plant.offered, rel=within)
        assert rates.sum() == pytest.approx(sum(read.values()))


@pytest.mark.parametrize(
    "refresh_s, period_s", [(0.7, 1), (2, 0.5), (2.5, 1), (5, 1), (5, 4), (20, 1)]
)
def test_steady_rates_read_within_a_tenth(make_plant, refresh_s, period_s, long):
    if refresh_s < 2.5 and not long:
        pytest.skip("reading so often takes long to simulate")
    profile = Profile(rule_refresh_s=refresh_s, port_refresh_s=refresh_s)
    plant = running(make_plant, profile, control={"period_s": period_s})
    plant.run(2.2 * refresh_s + 2 * period_s + 2)
    assert_rates_hold(plant, round(2 * refresh_s) + 4, within=0.1)
    dataplane = plant.controller.dataplane
    assert dataplane.monitor.refresh_s("r1") == pytest.approx(refresh_s, rel=0.1)
    assert dataplane.monitor.port_refresh_s("s0") == pytest.approx(refresh_s, rel=0.1)
    assert not dataplane.latest.missed_polls.any()
    ports = plant.network.share_out(OFFERED).ports
    for port, trunk in dataplane.forwarder.trunks.index.items():
        true = ports[port] * 8e-9 / plant.fabric.port_gbps[port]
        assert dataplane.latest.loads[trunk] == pytest.approx(true, rel=0.1, abs=1e-5)
    plant.offered = {}
    plant.run(2.5 * refresh_s + period_s)
    assert not dataplane.latest.rates.any()


def test_no_rate_is_overstated_while_the_interval_is_unknown(make_plant):
    plant = running(make_plant, Profile(rule_refresh_s=8))
    plant.run(10)
    plant.start()
    for _ in range(19):
        plant.run(1)
        assert plant.controller.dataplane.latest.rates[0, 1] < 1.1e8
    assert_rates_hold(plant, 1, within=0.1)


def test_bursts_on_live_counters_are_not_taken_for_a_refresh(plant):
    plant.run(2)
    for _ in range(3):
        plant.offered = OFFERED
        plant.run(2)
        assert plant.controller.dataplane.latest.rates[0, 1] == pytest.approx(1e8, rel=0.02)
        plant.offered = {}
        plant.run(3)
        assert not plant.controller.dataplane.latest.rates.any()
    assert plant.controller.dataplane.monitor.refresh_s("r0") == 0


def test_heartbeats_cross_an_ethernet_core(make_plant):
    ethernet = {"s0": {"managed": False}, "s1": {"managed": False}}
    plant = running(make_plant, Profile(rule_refresh_s=5), offered={}, switches=ethernet)
    plant.run(12)
    assert plant.controller.dataplane.monitor.refresh_s("r2") == pytest.approx(5, rel=0.1)


@pytest.mark.parametrize("refresh_s", [0, 5], ids=["once a poll", "more than once"])
def test_counters_of_32_bits_wrap(make_plant, refresh_s):
    profile = Profile(counter_bits=32, rule_refresh_s=refresh_s)
    plant = running(make_plant, profile, {("r0", "r1"): 1.1e9})
    plant.run(3 + 5 * refresh_s)
    assert_rates_hold(plant, 15, within=0.1)


def test_bytes_are_worked_out_from_packets(make_plant):
    """Half as many acknowledgements come back as packets are sent."""
    data = {("r0", "r1"): 1e8, ("r1", "r2"): 6e7}
    acks = {pair[::-1]: rate / 1514 / 2 * 66 for pair, rate in data.items()}
    plant = running(make_plant, PROFILES["exos"], data | acks)
    plant.network.frame_bytes = dict.fromkeys(acks, 66)
    plant.run(3)
    assert_rates_hold(plant, 3, within=0.05)


def test_a_rule_that_is_rewritten_keeps_its_count(make_plant):
    """With no groups, every new route rewrites the rule that counts."""
    plant = running(make_plant, PROFILES["dell"])
    plant.run(3)
    for _ in range(3):
        shift_traffic(plant)
        assert_rates_hold(plant, 2, within=0.02)
    assert plant.moves > 2


@pytest.mark.parametrize("refresh_s", [5, 20])
@pytest.mark.parametrize("counts_heartbeats", [True, False])
def test_a_stale_counter_does_not_end_the_drain(make_plant, refresh_s, counts_heartbeats):
    """The ports go on sending, as if the hardware had yet to take the new routes."""
    plant = running(make_plant, Profile(port_refresh_s=refresh_s), offered={})
    plant.run(2.5 * refresh_s)
    switch, moves, apply = plant.network.switches["r0"], plant.moves, plant.network.apply
    if not counts_heartbeats:
        plant.network.apply = lambda name, message, now: (
            is_heartbeat(message) or apply(name, message, now)
        )
    for nth in range(round(15 * refresh_s)):
        plant.after(nth / 10, lambda: switch.sent_bytes.update({5: switch.sent_bytes[5] + 1500}))
    plant.set_intent(forbidden=plant.controller.topology.circuits)
    assert not plant.run(1.5 * refresh_s, until=lambda: plant.moves > moves)
    assert plant.run(4 * refresh_s, until=lambda: plant.moves > moves)


def is_heartbeat(message):
    return isinstance(message, m.PacketOut) and not any(message.frame[14:])


def test_early_barriers_and_slow_rules_lose_nothing(make_plant):
    profile = replace(PROFILES["slow"], in_port=False)
    plant = running(make_plant, profile, {("r0", "r2"): 5e8}, fixed={"kind": "ring", "gbps": 10})
    plant.lossless = True
    for _ in range(4):
        moves, plant.planner.restless = plant.moves, True
        assert plant.run(30, until=lambda moves=moves: plant.moves > moves)
        plant.planner.restless = False
        plant.settle()
