import getpass
import sqlite3
import time
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
import yaml
from helpers.serving import FABRIC, run_command, served
from helpers.waiting import eventually

from hybrid_dcn.base.errors import InputError
from hybrid_dcn.base.files import damaged_files
from hybrid_dcn.runtime.history import store
from hybrid_dcn.runtime.history.store import DAY, Event, Frame, HistoryStore
from ocs_drivers.emulator import serve

HOT = [["r0", "r2"], ["r1", "r3"]]
OTHER = [["r0", "r3"], ["r1", "r2"]]
START = 1_800_000_000.0


@pytest.fixture(scope="module")
def api(tmp_path_factory):
    with served(tmp_path_factory.mktemp("history")) as api:
        api.offer(*HOT)
        eventually(lambda: api.circuits() == HOT)
        yield api


def recorded(api, path, check):
    """A time for which the past view of `path` passes the check."""

    def look():
        reply = api.ask("GET", f"{path}?at={time.time()}")
        return reply.ok and check(reply.json()) and reply.json()["time"]

    return eventually(look)


def event(api, search):
    return eventually(lambda: api.get(f"/v1/history/events?search={search}")["events"])[0]


def test_a_past_view_has_that_times_traffic_links_and_orders(api):
    api.send("PATCH", "/v1/intent", {"forbidden": [["r0", "r1"]]})
    with api.cut("r3:3"):
        recorded(api, "/v1/links", lambda view: "down" in {k["state"] for k in view["links"]})
        then = recorded(api, "/v1/demand", lambda view: 7e9 < view["bytes_per_s"][0][2] < 9e9)
    api.send("PATCH", "/v1/intent", {"forbidden": []})
    api.offer(*OTHER)
    recorded(api, "/v1/status", lambda view: sorted(view["circuits"]) == OTHER)

    status, demand = api.get(f"/v1/status?at={then}"), api.get(f"/v1/demand?at={then}")
    assert (sorted(status["circuits"]), status["intent"]["forbidden"]) == (HOT, [["r0", "r1"]])
    assert "link r3:3 - s0:4 is down" in status["health"]["problems"]
    assert 7e9 < demand["bytes_per_s"][0][2] < 9e9
    assert (demand["bytes_per_s"][0][3], demand["bytes"]) == (0, None)
    links = {link["a"]: link for link in api.get(f"/v1/links?at={then}")["links"]}
    assert links["r3:3"]["state"] == "down"
    assert (links["r0:5"]["b"], links["r0:5"]["load"][0] > 0.4) == ("r2:5", True)
    assert not api.get(f"/v1/ports?at={then}")["ports"]["r3:3"]["up"]
    assert max(point["problems"] for point in api.get("/v1/history")["points"]) > 0


def test_large_flows_are_shown_now_and_in_the_past(api, capsys):
    api.offer(("r0", "r2"), bytes_per_s=4e9)

    def has_the_flow(view):
        found = {(f["src"], f["dst"]) for f in view["flows"] if f["bytes_per_s"]}
        return found == {("r0", "r2")} and sum(f["bytes_per_s"] for f in view["flows"]) > 3e9

    then = recorded(api, "/v1/flows", has_the_flow)
    api.offer(*OTHER)
    eventually(lambda: not has_the_flow(api.get("/v1/flows")))
    assert "r0 > r2" in run_command(capsys, "flows", "--api", api.url, "--at", then).out
    assert "r0 > r2" in run_command(capsys, "status", "--api", api.url, "--at", then).out


def test_every_read_takes_a_past_time_or_refuses_it(api):
    """Long before the controller started, no read may answer as it does for the present."""
    examples = {"/v1/path": "&src=r0&dst=r1", "/v1/events": "&seconds=0"}
    empty = {"circuits", "changes", "intents", "events", "points", "orders"}
    for path, operations in api.get("/openapi.json")["paths"].items():
        if "get" in operations and "{" not in path:
            reply = api.ask("GET", f"{path}?at=2001-01-01T00:00Z{examples.get(path, '')}")
            if not reply.ok:
                assert reply.status_code in (404, 422) and reply.json()["error"].startswith("at")
            elif "/topology/" in path:
                assert '"circuit"' not in reply.text and ">circuit<" not in reply.text
            else:
                assert [reply.json()[key] for key in empty & reply.json().keys()] == [[]], path
    assert "not come yet" in api.ask("GET", "/v1/links?at=2999-01-01").json()["error"]
    assert api.ask("POST", "/v1/reload?at=0").status_code == 422


def test_a_brief_outage_and_a_cut_circuit_leave_events(api):
    with api.cut("r1:4"):
        eventually(lambda: api.simulation.runtime.controller.dataplane.down)
    mended = event(api, "no longer: link r1:4")
    assert mended["time"] > event(api, "fault link r1:4 - s1:2 is down")["time"]
    api.send("PATCH", "/v1/intent", {"frozen": True})
    eventually(lambda: api.simulation.runtime.snapshot().at_rest and len(api.circuits()) == 2)
    assert not api.get("/v1/history/events?search=was cut")["events"]  # changes are not cuts
    with api.cut("r0:5"):
        assert event(api, "was cut")["text"].startswith("circuit r0:5 - ")
    assert event(api, "order freeze")["who"] == "someone at 127.0.0.1"
    assert api.ask("POST", "/v1/rollback").status_code == 422
    assert "(refused: the optics cannot move" in event(api, "rolling back")["text"]
    api.send("PATCH", "/v1/intent", {"frozen": False})


def test_reloads_and_writes_by_hand_are_attributed(api, capsys, monkeypatch):
    user = getpass.getuser()
    monkeypatch.delenv("SUDO_USER", raising=False)
    monkeypatch.setenv("XWEAVER_STATE_DIR", str(api.folder))
    monkeypatch.setenv("XWEAVER_OCS_PASSWORD", "secret")
    with serve("polatis-tl1://admin@127.0.0.1:0", ports=8, password="secret") as switch:
        url = f"polatis-tl1://admin@127.0.0.1:{switch.server_address[1]}"
        assert run_command(capsys, "ocs", url, "connect", 1, 2).code == 0
        monkeypatch.setenv("XWEAVER_API", api.url)
        assert run_command(capsys, "ocs", url, "disconnect", 1, 2).code == 0
    assert event(api, "connected 1 <-> 2")["who"] == user
    assert event(api, "1 and 2 are disconnected")["who"] == f"{user} at 127.0.0.1"

    before = recorded(api, "/v1/status", lambda view: view["racks"] == 4)
    api.fabric_file.write_text(yaml.safe_dump(FABRIC | {"mode": "approve"}))
    assert run_command(capsys, "reload").code == 0
    assert event(api, "reload")["who"] == f"{user} at 127.0.0.1"
    assert api.get(f"/v1/status?at={before}")["intent"]["mode"] == "auto"
    assert "reload" in run_command(capsys, "events", "--search", user).out


def test_a_file_of_a_later_format_is_left_alone_and_forwarding_goes_on(tmp_path):
    (folder := tmp_path / "fabric-lab").mkdir()
    with closing(sqlite3.connect(folder / store.FILE_NAME)) as db:
        db.execute("PRAGMA user_version = 99")
    before = (folder / store.FILE_NAME).read_bytes()
    with served(tmp_path) as api:
        api.offer(*OTHER)
        eventually(lambda: api.circuits() == OTHER)
        eventually(lambda: "history format 99" in " ".join(api.get("/healthz")["problems"]))
        assert api.ask("GET", "/v1/history").status_code == 503
    assert (folder / store.FILE_NAME).read_bytes() == before


def test_the_state_of_the_first_release_is_served_and_history_begins_beside_it(tmp_path):
    (folder := tmp_path / "fabric-lab").mkdir()
    with closing(sqlite3.connect(folder / "state.sqlite")) as db:
        db.executescript((Path(__file__).parents[1] / "control/state-format-1.sql").read_text())
    with served(tmp_path) as api:
        assert api.get("/v1/topology?at=2024-01-01")["circuits"] == [["r0", "r1"]]
        then = recorded(api, "/v1/status", lambda view: view["intent"]["pinned"] == [["r0", "r1"]])
        assert api.get(f"/v1/changes?at={then}")["changes"][-1]["reason"] == "hot"


def frame(at, load=0.1, problems=0, racks=4, every_s=1):
    rates = np.random.default_rng(int(at)).lognormal(18, 3, (2, racks, racks))
    return Frame(at, at + every_s, b"{}", b"{}", problems, np.array([load, 0]), rates)


def test_rates_are_kept_to_half_a_percent(tmp_path):
    with closing(HistoryStore(tmp_path)) as history:
        history.write(written := frame(START, load=0.4567), [])
        read = history.frame_at(START + 0.5)
        assert read.rates + 1 == pytest.approx(written.rates + 1, rel=0.005)
        assert read.loads.tolist() == [0.457, 0]
        assert history.frame_at(START - 1) is history.frame_at(START + 2) is None


def test_thinning_keeps_the_worst_moment_of_each_step(tmp_path):
    with closing(HistoryStore(tmp_path)) as history:
        for second in range(0, 900, 3):
            load = {102: 0.99, 450: 0.99}.get(second, 0.1)
            history.write(frame(START + second, load, problems=second == 501, every_s=3), [])
        history.write(frame(START + 2 * DAY), [])
        kept = [history.frame_at(START + second).time - START for second in (0, 299, 300, 599)]
        assert kept == [102, 102, 501, 501]
        assert len(history.series(START, START + DAY, 1000)[1]) == 3
        assert history.frame_at(START + DAY) is None


def test_the_file_stops_growing_at_its_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(store, "MOST_BYTES", 1 << 20)
    monkeypatch.setattr(store, "MOST_EVENTS", 50)
    with closing(HistoryStore(tmp_path)) as history:
        for at in START + 1800 * np.arange(300):
            history.write(frame(at, racks=64), [Event(at, "note", "x" * 9999)])
        assert history.frame_at(at) and not history.frame_at(START)
        first = history.events(at, None, "", 30)
        assert len(first + history.events(at, first[-1][0], "X", 30)) == 50
    assert (tmp_path / store.FILE_NAME).stat().st_size < 1.1 * (1 << 20)


@pytest.mark.parametrize("damage", [lambda data: data[:9000], lambda data: b"\x55" * len(data)])
def test_a_damaged_file_is_set_aside_and_history_begins_again(tmp_path, damage):
    with closing(HistoryStore(tmp_path)) as history:
        history.write(frame(START, racks=64), [])
    file = tmp_path / store.FILE_NAME
    file.write_bytes(damaged := damage(file.read_bytes()))
    with closing(HistoryStore(tmp_path)) as history:
        history.write(frame(START + 1), [])
        assert history.frame_at(START + 1)
        assert "was damaged" in history.events(np.inf, None, "", 9)[0][1].text
    assert [kept.read_bytes() for kept in damaged_files(tmp_path)] == [damaged]


def test_a_folder_that_cannot_be_written_is_named(tmp_path):
    with pytest.raises(InputError, match=r"history\.sqlite"):
        HistoryStore(tmp_path / "missing").write(frame(START), [])
