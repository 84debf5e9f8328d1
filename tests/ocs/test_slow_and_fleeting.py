"""Optical switches that are slow, that drop new pairs, or that have alarms standing."""

import time

import pytest
from helpers.waiting import eventually

from hybrid_dcn.runtime.optics import OpticalSwitches
from ocs_drivers import Alarm, Patch, SharedSwitch, Transceiver, manual, open_driver
from ocs_drivers.emulator import Faults, serve
from ocs_drivers.polatis import restconf
from ocs_drivers.registry import DEFAULT_TIMEOUT_S
from topologies import make_fabric

STRANGERS = Patch("7", "8")
ONE, TWO = Transceiver("1", "1"), Transceiver("2", "2")


@pytest.fixture
def switch(monkeypatch):
    monkeypatch.setenv("XWEAVER_OCS_PASSWORD", "pw")
    with serve(
        "polatis-restconf+http://admin@127.0.0.1:0", ports=8, password="pw", dark_s=0
    ) as switch:
        yield switch


def test_the_fabric_file_sets_the_time_out(switch):
    def optics(**keys):
        optical = {"ports": 1, "gbps": 10, "url": switch.url, **keys}
        spec = {"racks": 3, "fixed": {"kind": "ring", "gbps": 10}, "optical": optical}
        return OpticalSwitches(make_fabric(spec), None)

    assert optics().fabric.ocs["main"].timeout_s == DEFAULT_TIMEOUT_S > 2 * 12
    switch.faults = Faults(slow_s=0.3)
    assert "in 0.1 s" in optics(timeout_s=0.1).read().errors["main"]
    assert not optics().read().errors


def test_pairs_that_vanish_are_made_again_with_put(switch):
    switch.device.change(add=[STRANGERS])
    switch.faults = Faults(fleeting_s=0.2)
    with open_driver(switch.url) as driver:
        shared, circuits = SharedSwitch(driver, {"a": ONE, "b": TWO}), {frozenset("ab")}
        shared.apply(circuits)
        eventually(lambda: not shared.read().circuits)
        shared.apply(circuits)
        time.sleep(0.5)
        assert shared.read().circuits == circuits
    assert STRANGERS in switch.device.patches


def test_a_command_sees_that_its_pairs_last(switch, monkeypatch):
    monkeypatch.setattr(restconf, "SETTLE_S", 0.6)
    switch.faults = Faults(fleeting_s=0.1)
    with open_driver(switch.url) as driver:
        manual.lastingly(driver, lambda: manual.connect(driver, ONE, TWO))
    assert switch.device.patches == [Patch("1", "2"), Patch("2", "1")]


@pytest.mark.parametrize("others", [[], [STRANGERS]], ids=["alone", "shared"])
def test_the_whole_table_is_put_only_when_it_is_all_ours(switch, others):
    switch.device.change(add=others)
    with open_driver(switch.url) as driver:
        sent, send = [], driver._http.send
        driver._http.send = lambda *request: sent.append(request[:2]) or send(*request)
        for _ in range(3):
            manual.connect(driver, ONE, TWO)
            switch.device.change(remove=[Patch("1", "2"), Patch("2", "1")])
    assert (("PUT", restconf.TABLE) in sent) == (not others)
    assert switch.device.patches == others


def test_standing_alarms_are_read(switch):
    switch.faults = Faults(cut={"3"})
    with open_driver(switch.url) as driver:
        assert driver.alarms() == [Alarm("3", "major", "Port 3: no light")]
