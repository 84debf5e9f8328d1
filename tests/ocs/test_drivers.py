import queue
import subprocess
import sys

import pytest
from helpers.distance import far_away
from hypothesis import given
from hypothesis import strategies as st

from ocs_drivers import OcsError, OcsUsageError, Patch, SharedSwitch, Transceiver, open_driver
from ocs_drivers.emulator import Faults, port_id, ports_needed, serve
from ocs_drivers.errors import OcsLoginError
from ocs_drivers.manual import paths_of
from ocs_drivers.polatis.numbering import Numbering

POLATIS = "polatis-tl1://admin@127.0.0.1:0"


def share(driver, ids):
    return SharedSwitch(driver, {port: Transceiver(port, port) for port in ids})


def pair_up(ids):
    return [frozenset(pair) for pair in zip(ids[::2], ids[1::2], strict=False)]


@pytest.mark.parametrize(
    ("scheme", "expected"),
    [
        ("polatis-tl1", [3, 4, 3]),
        ("polatis-restconf+http", [3, 3, 130]),
        ("calient-tl1", [5, 6, 4]),
        ("calient-rest+http", [3, 4, 3]),
    ],
)
def test_round_trips_to_make_move_and_clear_64_circuits(scheme, expected, clock):
    with (
        serve(f"{scheme}://127.0.0.1:0", ports=128, password="pw") as switch,
        far_away(switch.url) as path,
        open_driver(path.url, password="pw", timeout_s=60) as driver,
    ):
        ids, counts = switch.port_ids, []
        shared = share(driver, ids)
        shared.read()
        for wanted in (pair_up(ids), pair_up(ids[1:] + ids[:1]), []):
            before = path.round_trips
            assert shared.apply(wanted).circuits == set(wanted)
            counts.append(path.round_trips - before)
        assert counts == expected


@pytest.mark.parametrize("scheme", ["polatis-tl1", "polatis-restconf+http"])
def test_a_port_that_is_taken_during_a_slow_change_is_left_to_the_stranger(scheme, clock):
    with (
        serve(f"{scheme}://127.0.0.1:0", ports=6, password="pw") as switch,
        open_driver(switch.url, password="pw") as driver,
    ):
        shared, change = share(driver, "1234"), driver.change
        shared.apply(pair_up("12"))

        def slow_change(remove, add):
            change(remove, add)
            clock.sleep(3)
            if remove:
                switch.device.change(add=[Patch("3", "6")])

        driver.change = slow_change
        assert shared.apply(pair_up("34")).blocked == {"3"}
        assert switch.device.patches == [Patch("3", "6")]


@pytest.mark.parametrize("fault", [Faults(drop_every=7), Faults(chatty=True), "logout"])
def test_bursts_of_calient_commands_survive_faults(fault, clock):
    with (
        serve("calient-tl1://127.0.0.1:0", ports=16, password="pw") as switch,
        open_driver(switch.url, password="pw") as driver,
    ):
        ids = switch.port_ids
        shared, wanted = share(driver, ids), pair_up(ids[1:] + ids[:1])
        shared.apply(pair_up(ids))
        if fault == "logout":
            table = driver.patches()
            switch.end_sessions()
            driver.change(table, [])
            assert not switch.device.patches
        else:
            switch.faults = fault
        assert shared.apply(wanted).circuits == set(wanted)
        assert all(patch.active for patch in switch.device.patches)


@pytest.mark.parametrize("password", ['"', "\\", 'a\\"b', '"quoted"', "two words\\"])
def test_a_tl1_password_may_hold_quotes_and_backslashes(password):
    with serve(POLATIS, ports=2, password=password) as switch:
        switch.faults = Faults(chatty=True)
        with open_driver(switch.url, password=password) as driver:
            assert driver.patches() == []
        with pytest.raises(OcsLoginError):
            open_driver(switch.url, password=f"{password}x").patches()


@pytest.mark.parametrize("scheme", ["polatis-tl1", "calient-tl1"])
def test_from_any_table_with_any_wiring_strangers_and_kept_circuits_stay_lit(scheme):
    history = []
    options = {"ports": 8, "password": "pw", "dark_s": 0, "on_light": history.append}
    with serve(f"{scheme}://127.0.0.1:0", **options) as switch:
        ids = switch.port_ids
        any_order, port = st.permutations(ids), st.sampled_from(ids)
        patch = st.builds(Patch, port, port, st.just(False) if "pol" in scheme else st.booleans())

        @given(st.lists(patch, max_size=8), st.just(ids) | any_order, st.permutations(range(6)))
        def check(table, rx, order):
            switch.device.wipe()
            switch.device.change(add=table)
            ports = {str(n): Transceiver(ids[n], rx[n]) for n in range(6)}
            foreign = paths_of(
                patch
                for patch in switch.device.patches
                if any(src in ids[6:] or dst in rx[6:] for src, dst in patch.paths)
            )
            shared, wanted = SharedSwitch(driver, ports), pair_up(list(map(str, order)))
            kept = [sorted(circuit) for circuit in shared.read().circuits & set(wanted)]
            steady = foreign | {(ports[c[n]].tx, ports[c[1 - n]].rx) for c in kept for n in (0, 1)}
            history.clear()
            light = shared.apply(wanted)
            assert light.circuits == {c for c in wanted if not c & light.blocked}
            assert all(steady <= lit for lit in history)

        with open_driver(switch.url, password="pw") as driver:
            check()


def test_light_is_lost_before_the_reply_and_comes_only_after_the_dark_time():
    history = []
    with serve(POLATIS, ports=4, password="pw", dark_s=600, on_light=history.append) as switch:
        switch.faults = Faults(flap_s=1e-9)
        with open_driver(switch.url, password="pw") as driver:
            share(driver, "1234").apply(pair_up("12"))
            switch.faults = Faults()
            share(driver, "1234").apply(pair_up("13"))
        assert history == [{("1", "2"), ("2", "1")}, set()]


def test_a_flapping_link_comes_and_goes_and_a_cut_one_goes_dark(clock, monkeypatch):
    monkeypatch.setattr("ocs_drivers.emulator.device.time", clock)
    seen = queue.Queue()
    with serve(POLATIS, ports=2, password="pw", on_light=seen.put) as switch:
        switch.faults = Faults(flap_s=0.1)
        switch.device.change(add=[Patch("1", "2")])
        for clock.now, paths in zip((0.045, 0.06, 0.075, 0.09, 0.11), (1, 0, 1, 0, 1), strict=True):
            assert len(seen.get(timeout=60)) == paths
        switch.faults = Faults(cut={"2"})
        assert not switch.device.lit


def test_the_emulator_names_its_ports_before_serving():
    calient = "calient-rest://127.0.0.1"
    assert [port_id(calient, nth) for nth in (1, 9, 65)] == ["1.1.1", "1.2.1", "2.1.1"]
    assert ports_needed(calient, ["1.2.3", "1.1.1"]) == 11
    with pytest.raises(OcsUsageError, match=r"no port '1\.1\.1'"):
        ports_needed(POLATIS, ["1.1.1"])


def test_an_oblong_polatis_has_one_id_for_each_output():
    wide, narrow = Numbering(4, 8), Numbering(8, 4)
    ids = [wide.port(egress) for egress in range(5, 13)]
    assert [wide.egress(port) for port in ids] == list(range(5, 13))
    assert wide.locate(Transceiver("1", "6")) == Transceiver("1", "2")
    with pytest.raises(OcsUsageError, match="no output port '5'"):
        narrow.locate(Transceiver("5", "5"))


def test_a_polatis_replaced_by_a_larger_one_is_numbered_anew(monkeypatch):
    monkeypatch.setattr("ocs_drivers.polatis.base.SIZE_HOLDS_S", 0)
    with serve(POLATIS, ports=4, password="pw") as small:
        shared = share(open_driver(small.url, password="pw"), "34")
        shared.read()
    with serve(small.url, ports=6, password="pw") as large, shared.driver:
        shared.apply(pair_up("34"))
        assert paths_of(large.device.patches) == {("3", "4"), ("4", "3")}


def test_two_names_for_one_port_are_refused():
    with (
        serve(POLATIS, ports=4, password="pw") as switch,
        open_driver(switch.url, password="pw") as driver,
    ):
        ports = {"a": Transceiver("1", "2"), "b": Transceiver("3", "6")}
        with pytest.raises(OcsUsageError, match="same optical port"):
            SharedSwitch(driver, ports).read()


@pytest.mark.parametrize("scheme", ["polatis-restconf", "calient-rest"])
def test_tls_is_verified_by_default(scheme, certificate):
    with serve(f"{scheme}://127.0.0.1:0", ports=4, password="pw", **certificate) as switch:
        with (
            open_driver(switch.url, password="pw") as driver,
            pytest.raises(OcsError, match=r"certificate verify failed.*CA file"),
        ):
            driver.patches()
        assert switch.requests == 0
        with open_driver(switch.url, password="pw", ca_file=certificate["cert_file"]) as driver:
            assert driver.patches() == []


@pytest.mark.parametrize(
    "url",
    [
        "polatis-tl1://admin:hunter2@127.0.0.1",
        "polatis-tl1://admin:hunter2/x@127.0.0.1",
        "polatis-tl1://admin:12#hunter2@127.0.0.1",
        "polatis-tl1://admin%3Ahunter2@127.0.0.1",
        "polatis-tl1://127.0.0.1?password=hunter2",
        "admin:hunter2@127.0.0.1",
        "polatis-tl1://admin%3Bhunter2@127.0.0.1",
        "polatis-tl1://127.0.0.1:99999",
        "http://127.0.0.1",
    ],
)
def test_a_bad_url_is_refused_without_being_shown(url):
    with pytest.raises(OcsUsageError) as caught:
        open_driver(url, password="pw")
    assert "hunter2" not in str(caught.value)


def test_the_password_is_the_argument_else_the_file_else_the_environment(tmp_path, monkeypatch):
    def password(**options):
        return open_driver(POLATIS, **options).settings.password

    file = tmp_path / "password"
    file.write_bytes(b"\xef\xbb\xbffrom file\r\n")
    monkeypatch.setenv("XWEAVER_OCS_PASSWORD", "from environment")
    assert password(password="given", password_file=file) == "given"
    assert password(password_file=file) == "from file"
    assert password() == "from environment"
    for content in (b"", b"two\nlines", "text".encode("utf-16")):
        file.write_bytes(content)
        with pytest.raises(OcsUsageError, match=str(file)):
            password(password_file=file)
    monkeypatch.delenv("XWEAVER_OCS_PASSWORD")
    with pytest.raises(OcsUsageError, match="XWEAVER_OCS_PASSWORD"):
        password()


def test_another_package_adds_a_dialect_by_entry_points(tmp_path, monkeypatch):
    package = tmp_path / "acme-1.dist-info"
    package.mkdir()
    (package / "METADATA").write_text("Name: acme\nVersion: 1\n")
    (package / "entry_points.txt").write_text(
        "[xweaver.ocs_drivers]\nacme = ocs_drivers.polatis.tl1:PolatisTl1\n"
        "[xweaver.ocs_emulators]\nacme = ocs_drivers.emulator.polatis_tl1:PolatisTl1Front\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    with (
        serve("acme://127.0.0.1:0", ports=2, password="pw") as switch,
        open_driver(switch.url, password="pw") as driver,
    ):
        assert share(driver, "12").apply(pair_up("12")).circuits == {frozenset("12")}


def test_importing_the_package_leaves_requests_alone():
    check = "import sys, ocs_drivers; sys.exit('requests' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", check], check=False).returncode == 0
