"""The commands that talk to a controller."""

import json
import os
import socket
import subprocess
import sys
import time
from datetime import datetime

import pytest
from helpers.serving import run_command, served
from helpers.waiting import eventually

from ocs_drivers.emulator import serve

HEAVY = {"torch", "numba", "pandas", "scipy", "networkx"}
HOT = [["r0", "r2"], ["r1", "r3"]]


@pytest.fixture(scope="module")
def api(tmp_path_factory):
    with served(tmp_path_factory.mktemp("operating"), mode="observe") as running:
        running.offer(*HOT)
        yield running


@pytest.fixture
def xweaver(api, capsys, monkeypatch):
    monkeypatch.setenv("XWEAVER_API", api.url)
    monkeypatch.setenv("XWEAVER_STATE_DIR", str(api.folder))
    monkeypatch.setenv("SUDO_USER", "zoë")

    def run(line, code=0):
        ran = run_command(capsys, *line.split())
        assert ran.code == code, ran.err
        return json.loads(ran.out) if "--json" in line else ran.err if code else ran.out

    return run


def test_from_observe_to_auto_and_back(api, xweaver):
    eventually(lambda: (xweaver("advice --json")["advice"] or {}).get("circuits") == HOT)
    assert "xweaver mode approve; xweaver approve" in xweaver("advice")
    assert "in mode observe" in xweaver("approve", code=2)
    assert api.simulation.optics["main"].device.patches == []

    xweaver("mode approve")
    advice = eventually(lambda: xweaver("advice --json")["advice"])
    assert advice["circuits"] == HOT
    assert "change 1 done" in xweaver("approve --wait-s 240")
    assert xweaver("status --json")["circuits"] == HOT
    assert xweaver("topology") == "r0 - r2\nr1 - r3\n"
    eventually(lambda: "most flows: r0 > r2" in xweaver("path 10.0.0.1 r2"))
    assert "zoë at 127.0.0.1" in xweaver("changes")

    xweaver("mode auto")
    assert xweaver("rollback --json --wait-s 240")["change"]["after"] == []
    assert xweaver("mode --json")["mode"] == "approve"
    assert "rolling back change 1" in xweaver("status")


def test_pins_forbidden_circuits_and_drains_add_up(xweaver):
    assert ["r0", "r1"] in xweaver("pin r0 r1 --dry-run --json")["circuits"]
    assert xweaver("mode --json")["pinned"] == []
    xweaver("pin r0 r1")
    assert xweaver("pin r1 r0 r2 r3 --json")["pinned"] == [["r0", "r1"], ["r2", "r3"]]
    assert "cannot be pinned" in xweaver("pin r0 r2", code=2)
    assert xweaver("unpin r1 r0 r2 r3 --json")["pinned"] == []

    assert xweaver("forbid r0 r2 --json")["forbidden"] == [["r0", "r2"]]
    assert ["r0", "r2"] not in xweaver("dry-run --json")["circuits"]
    assert xweaver("allow r2 r0 --json")["forbidden"] == []

    assert xweaver("drain s0 r0:5 --json")["drained"] == ["s0", "r0:5"]
    eventually(lambda: "ready, drained" in xweaver("devices"))
    eventually(lambda: "s0" not in xweaver("path r0 r1"))
    assert xweaver("undrain s0 r0:5 --json")["drained"] == []
    assert "frozen" in xweaver("freeze")
    assert "frozen" not in xweaver("unfreeze")


def test_only_a_pin_that_is_not_lit_brings_a_hint(xweaver):
    assert "`xweaver approve` makes it" in xweaver("pin r2 r0")
    eventually(lambda: "pin r" in xweaver("advice"))
    xweaver("approve --wait-s 240")
    assert "No pin is made" not in xweaver("freeze")
    assert "makes it" not in xweaver("unfreeze")
    xweaver("unpin r0 r2")


def test_an_order_that_changes_nothing_is_recorded_in_words(xweaver):
    xweaver("unfreeze")
    xweaver("mode approve")
    xweaver("undrain s1", code=2)
    xweaver("pin r0 r9", code=2)
    said = ["unfreeze", "mode approve", "undrain s1", "pin r0 - r9"]
    eventually(lambda: [o["what"] for o in xweaver("orders --json")["orders"][3::-1]] == said)


def test_a_printed_time_means_the_same_when_given_back(api, xweaver, capsys):
    try:
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("TZ", "IST-5:30")
            time.tzset()
            printed = eventually(lambda: xweaver("events --search started").split("  note")[:-1])[0]
    finally:
        time.tzset()
    assert printed.endswith("+05:30")
    event = api.get("/v1/history/events?search=started")["events"][-1]
    assert datetime.fromisoformat(printed) == datetime.fromisoformat(event["time"]).replace(
        microsecond=0
    )
    assert run_command(capsys, "topology", "--at", printed).code == 0
    assert "at: write a time like 2030" in xweaver("links --at 03:00", code=2)


def test_watch_token_and_model(api, xweaver):
    assert "health: " in xweaver("watch --seconds 0")
    assert xweaver("token") == f"{api.token}\n"
    assert "the shipped weights" in xweaver("model")
    assert "nothing to roll back" in xweaver("model --roll-back", code=2)


def test_a_bad_file_is_not_reloaded(api, xweaver):
    good = api.fabric_file.read_text()
    api.fabric_file.write_text(good + "colour: red\n")
    assert "colour: unknown key" in xweaver("reload", code=2)
    api.fabric_file.write_text(good.replace("period_s: 0.1", "period_s: 0.2"))
    xweaver("reload")
    assert api.get("/v1/demand")["period_s"] == 0.2


def test_mistakes_say_what_to_do(xweaver, tmp_path):
    assert "two racks for each circuit" in xweaver("pin r0", code=2)
    assert "'r9'" in xweaver("drain r9", code=2)
    assert "like http://" in xweaver("status --api ftp://127.0.0.1", code=2)
    assert "no token" in xweaver(f"freeze --token-file {tmp_path}/token", code=2)
    (tmp_path / "token").write_text("wrong\n")
    assert "is not the token" in xweaver(f"freeze --token-file {tmp_path}/token", code=2)
    (tmp_path / "token").write_text(xweaver("token --scope read"))
    assert "scope read does not" in xweaver(f"freeze --token-file {tmp_path}/token", code=2)
    with socket.socket() as unserved:
        unserved.bind(("127.0.0.1", 0))
        port = unserved.getsockname()[1]
        assert "no controller answers" in xweaver(f"status --api 127.0.0.1:{port}", code=1)


def imports_of(*command, **variables):
    environment = os.environ | variables | {"PYTHONPROFILEIMPORTTIME": "1"}
    done = subprocess.run(command, capture_output=True, text=True, env=environment)
    assert done.returncode == 0, done.stderr
    return {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}


def test_the_quick_commands_import_nothing_heavy(api, tmp_path):
    completing = {"_XWEAVER_COMPLETE": "complete_bash", "COMP_WORDS": "xweaver ", "COMP_CWORD": "1"}
    with serve("calient-rest+http://127.0.0.1:0", ports=2, password="pw") as switch:
        runs = [
            imports_of("xweaver", "--help"),
            imports_of("xweaver", **completing),
            imports_of("xweaver", "init", tmp_path / "new.yaml", "--hardware"),
            imports_of("xweaver", "check", api.fabric_file),
            imports_of("xweaver", "status", "--api", api.url),
            imports_of("xweaver", "ocs", switch.url, "list", XWEAVER_OCS_PASSWORD="pw"),
        ]
    for imported in runs:
        assert "typer" in imported
        assert imported.isdisjoint({"numpy", *HEAVY})


def test_the_api_imports_nothing_heavy():
    assert imports_of(sys.executable, "-c", "import hybrid_dcn.api.server").isdisjoint(HEAVY)
