"""Tests that every dialect must pass, under every fault. They need pytest.

To run them on your own driver and its emulator front, put this in a test file:

    class TestMine(Conformance):
        url = "mine://admin@127.0.0.1:0"
"""

from __future__ import annotations

import logging
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, ClassVar

import pytest

from ocs_drivers import Circuit, Light, Patch, SharedSwitch, Transceiver, open_driver
from ocs_drivers.driver import LightPath
from ocs_drivers.emulator import EmulatedSwitch, Faults, serve
from ocs_drivers.errors import OcsError, OcsLoginError, OcsTimeout, OcsUsageError
from ocs_drivers.manual import paths_of

PASSWORD = 'open, "sesame":\\1'
OURS, PORTS = 10, 14
PATIENT_S, IMPATIENT_S = 60.0, 0.2


@dataclass
class Lab:
    """An emulated switch on which ports 1 to 10 are ours, named "1" to "10", and 11 to 14 not."""

    driver_options: dict[str, Any]
    switch: EmulatedSwitch = field(init=False)
    shared: SharedSwitch = field(init=False)
    history: list[frozenset[LightPath]] = field(default_factory=list)

    def id(self, nth: int) -> str:
        return self.switch.port_ids[nth - 1]

    def share(self, timeout_s: float = PATIENT_S, password: str = PASSWORD) -> None:
        driver = open_driver(
            self.switch.url, password=password, timeout_s=timeout_s, **self.driver_options
        )
        ports = {str(n): Transceiver(self.id(n), self.id(n)) for n in range(1, OURS + 1)}
        self.shared = SharedSwitch(driver, ports)

    def patch(self, *pairs: tuple[int, int]) -> frozenset[LightPath]:
        """Makes one-way patches directly on the device, without the driver."""
        patches = [Patch(self.id(src), self.id(dst)) for src, dst in pairs]
        self.switch.device.change(add=patches)
        return paths_of(patches)

    def paths(self, *pairs: tuple[int, int]) -> frozenset[LightPath]:
        return paths_of(Patch(self.id(a), self.id(b), duplex=True) for a, b in pairs)

    @property
    def table(self) -> frozenset[LightPath]:
        return paths_of(self.switch.device.patches)


def circuits(*pairs: tuple[int, int]) -> frozenset[Circuit]:
    return frozenset(frozenset(map(str, pair)) for pair in pairs)


SURVIVED = {
    "none": Faults(),
    "slow": Faults(slow_s=0.01),
    "chatty": Faults(chatty=True),
    "flapping": Faults(flap_s=6),
    "dropped now and then": Faults(drop_every=5),
    "dropped often": Faults(drop_every=2),
}
FATAL = {
    "denied": Faults(denied=True),
    "lying": Faults(lying=True),
    "dropped always": Faults(drop_every=1),
    "silent": Faults(silent=True),
    "too slow": Faults(slow_s=10 * PATIENT_S),
}


class Conformance:
    url: ClassVar[str]

    @pytest.fixture
    def serve_options(self) -> dict[str, object]:
        """More arguments for `serve`, such as a certificate."""
        return {}

    @pytest.fixture
    def driver_options(self) -> dict[str, object]:
        """More arguments for `open_driver`, such as a CA file."""
        return {}

    @pytest.fixture
    def lab(
        self,
        caplog: pytest.LogCaptureFixture,
        serve_options: dict[str, Any],
        driver_options: dict[str, Any],
    ) -> Iterator[Lab]:
        caplog.set_level(logging.DEBUG)
        lab = Lab(driver_options)
        options = {"dark_s": 0, "on_light": lab.history.append, **serve_options}
        with serve(self.url, ports=PORTS, password=PASSWORD, **options) as lab.switch:
            lab.share()
            yield lab
            lab.shared.driver.close()
        assert not any(PASSWORD in record.getMessage() for record in caplog.get_records("call"))

    @staticmethod
    def _busy_lab(lab: Lab) -> frozenset[LightPath]:
        """Returns the paths that must stay lit: other users', and a circuit that is kept."""
        lab.shared.apply(circuits((1, 2), (3, 4), (5, 6)))
        strangers = lab.patch((11, 12), (12, 11), (9, 13), (14, 10))
        lab.history.clear()
        return strangers | lab.paths((1, 2))

    @pytest.mark.parametrize("fault", SURVIVED)
    def test_reaches_the_wanted_state(self, lab: Lab, fault: str) -> None:
        steady = self._busy_lab(lab)
        lab.switch.faults = SURVIVED[fault]
        light = lab.shared.apply(circuits((1, 2), (3, 5), (4, 7), (8, 9)))
        assert light == Light(circuits((1, 2), (3, 5), (4, 7)), frozenset({"9", "10"}))
        assert lab.table == steady | lab.paths((3, 5), (4, 7))
        assert all(steady <= lit for lit in lab.history)

    @pytest.mark.parametrize("fault", FATAL)
    def test_fails_clearly_and_then_recovers(self, lab: Lab, fault: str) -> None:
        steady, wanted = self._busy_lab(lab), circuits((1, 2), (3, 5))
        patient = lab.shared
        if times_out := fault in ("silent", "too slow"):
            lab.share(IMPATIENT_S)
        lab.switch.faults = FATAL[fault]
        with pytest.raises(OcsTimeout if times_out else OcsError, match=r"://admin@") as caught:
            lab.shared.apply(wanted)
        assert PASSWORD not in str(caught.value)
        lab.switch.faults = Faults()
        assert patient.apply(wanted).circuits == wanted
        assert all(steady <= lit for lit in lab.history)
        patient.driver.close()

    def test_a_stuck_mirror_is_named_and_the_rest_is_done(self, lab: Lab) -> None:
        steady = self._busy_lab(lab)
        lab.switch.faults = Faults(stuck={lab.id(3)})
        with pytest.raises(OcsError, match=f"still there: {lab.id(3)}[->]"):
            lab.shared.apply(circuits((1, 2), (3, 5), (7, 8)))
        assert lab.shared.read().circuits >= circuits((1, 2), (7, 8))
        assert all(steady <= lit for lit in lab.history)

    def test_a_rebooted_switch_is_seen_empty_and_filled_again(self, lab: Lab) -> None:
        wanted = circuits((1, 2), (3, 4))
        lab.shared.apply(wanted)
        lab.switch.reboot()
        assert lab.shared.read() == Light()
        assert lab.shared.apply(wanted).circuits == wanted

    @pytest.mark.parametrize("every", [1, 2, 3])
    def test_reboots_in_mid_change_never_pass_for_success(self, lab: Lab, every: int) -> None:
        lab.shared.apply(circuits((1, 2), (3, 4)))
        lab.switch.faults = Faults(reboot_every=every)
        with suppress(OcsError):
            lab.shared.apply(circuits((1, 3), (2, 5)))
            assert lab.table == lab.paths((1, 3), (2, 5))

    def test_logs_in_again_after_an_idle_logout(self, lab: Lab) -> None:
        lab.shared.read()
        lab.switch.end_sessions()
        assert lab.shared.apply(circuits((1, 2))).circuits == circuits((1, 2))

    def test_repairs_half_made_circuits_and_clears_stray_patches(self, lab: Lab) -> None:
        lab.patch((1, 2), (4, 3), (3, 5), (6, 6))
        assert lab.shared.read() == Light()
        lab.shared.apply(circuits((1, 2), (3, 4)))
        assert lab.table == lab.paths((1, 2), (3, 4))

    def test_the_wanted_state_costs_one_reading(self, lab: Lab) -> None:
        lab.patch((3, 4), (4, 3))
        lab.shared.apply(circuits((1, 2), (3, 4)))
        before = lab.switch.requests
        lab.shared.apply(circuits((1, 2), (3, 4)))
        assert lab.switch.requests == before + 1

    def test_wanting_nothing_leaves_strangers_alone(self, lab: Lab) -> None:
        strangers = self._busy_lab(lab) - lab.paths((1, 2))
        lab.shared.apply([])
        lab.shared.apply([])
        assert lab.table == strangers

    def test_separate_fibres_leave_the_other_halves_to_strangers(self, lab: Lab) -> None:
        strangers = lab.patch((2, 1), (4, 11))
        ports = {"a": Transceiver(lab.id(1), lab.id(2)), "b": Transceiver(lab.id(3), lab.id(4))}
        shared, circuit = SharedSwitch(lab.shared.driver, ports), frozenset(ports)
        assert shared.apply([circuit]) == Light(frozenset([circuit]))
        assert lab.table == strangers | {(lab.id(1), lab.id(4)), (lab.id(3), lab.id(2))}
        shared.apply([])
        assert lab.table == strangers

    @pytest.mark.parametrize("pairs", [[(1, 11)], [(1, 1)], [(1, 2), (2, 3)]])
    def test_refuses_impossible_circuits(self, lab: Lab, pairs: list[tuple[int, int]]) -> None:
        with pytest.raises(OcsUsageError):
            lab.shared.apply(circuits(*pairs))
        assert not lab.table

    @pytest.mark.parametrize("port", ["999", "", "ALL", "1&2", "1;DLT-PATCH::ALL:1:"])
    def test_refuses_ports_that_the_switch_lacks(self, lab: Lab, port: str) -> None:
        with pytest.raises(OcsUsageError):
            lab.shared.driver.locate(Transceiver(port, port))

    def test_a_wrong_password_is_a_login_error_that_does_not_show_it(self, lab: Lab) -> None:
        lab.switch.faults = Faults(chatty=True)
        lab.share(password="guess-123")
        with pytest.raises(OcsLoginError) as caught:
            lab.shared.read()
        assert "guess-123" not in f"{caught.value} {lab.shared.driver.settings}"

    def test_health_covers_our_ports_alone(self, lab: Lab) -> None:
        self._busy_lab(lab)
        lab.switch.faults = Faults(stuck={lab.id(3), lab.id(11)}, cut={lab.id(3), lab.id(11)})
        health = lab.shared.health()
        assert {alarm.port for alarm in health.alarms} <= {"3", "4"}
        if health.power:
            assert health.power.keys() <= {str(nth) for nth in range(1, OURS + 1)}
            assert health.power["2"].out_dbm == pytest.approx(-3.2)
            assert health.power["4"].out_dbm == pytest.approx(-48)
