"""The commands that talk to a controller."""

import json
import socket
import subprocess
import sys

import pytest
from helpers.serving import run_command, served
from helpers.waiting import eventually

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
    assert "change 1 done" in xweaver("approve")
    assert xweaver("status --json")["circuits"] == HOT
    assert xweaver("topology") == "r0 - r2\nr1 - r3\n"
    assert "most flows: r0 > r2" in xweaver("path 10.0.0.1 r2")
    assert "zoë at 127.0.0.1" in xweaver("changes")

    xweaver("mode auto")
    assert xweaver("rollback --json")["change"]["after"] == []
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
    assert "ready, drained" in xweaver("devices")
    eventually(lambda: "s0" not in xweaver("path r0 r1"))
    assert xweaver("undrain s0 r0:5 --json")["drained"] == []
    assert "frozen" in xweaver("freeze")
    assert "frozen" not in xweaver("unfreeze")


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
    with socket.socket() as unserved:
        unserved.bind(("127.0.0.1", 0))
        port = unserved.getsockname()[1]
        assert "no controller answers" in xweaver(f"status --api 127.0.0.1:{port}", code=1)


def test_the_light_commands_import_nothing_heavy(api):
    script = f"""
import contextlib, sys
from hybrid_dcn.cli.main import make_app
import hybrid_dcn.api.server
for words in (["--help"], ["check", "{api.fabric_file}"], ["status", "--api", "{api.url}"]):
    assert not make_app()(words, standalone_mode=False)
sys.exit(" ".join({{"torch", "numba", "pandas", "scipy", "networkx"}} & set(sys.modules)) or 0)
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    assert "is valid" in done.stdout
    assert "switches connected" in done.stdout
