import json

import pytest
import yaml
from helpers.clusters import SPEC, flow, state, vm
from helpers.serving import run_command

GUESTS = {"web": vm("h0", 2), "db": vm("h0", 2), "log": vm("h2"), "etl": vm("h3")}
STATE = state(GUESTS, traffic=[flow("log", "db", 5), flow("log", "db", 4)], pinned=["db"])


@pytest.fixture
def orchestrate(tmp_path, capsys):
    def run(described, *options, fabric=SPEC):
        text = described if isinstance(described, bytes) else json.dumps(described).encode()
        (tmp_path / "state.json").write_bytes(text)
        (tmp_path / "fabric.yaml").write_text(yaml.safe_dump(fabric))
        files = tmp_path / "fabric.yaml", tmp_path / "state.json"
        return run_command(capsys, "orchestrate", *files, *options)

    return run


def test_each_move_is_explained(orchestrate):
    out = orchestrate(STATE).out
    assert "Standing still: cost 3 (degraded VMs: 2, congested ports: 1)" in out
    assert "web from h0 to" in out and "h0's CPU load is 2, not 4 (limit 2)" in out
    assert "Circuits become: r0 - r2" in out and "Sent by circuit: log > db" in out


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_reads_the_same(orchestrate, encoding):
    answer = json.loads(orchestrate(json.dumps(STATE).encode(encoding), "--json").out)
    assert (answer["cost"], answer["optical"]) == (0.55, [["log", "db"]])


@pytest.mark.parametrize(
    ("described", "message"),
    [
        (b'{"period_s": 60,\n oops}', "line 2: not JSON"),
        (b'{"vms": {"a": 1, "a": 2}}', "the key 'a' is used twice"),
        (b"[" * 100_000, "recursion"),
        (b"[]", "the top"),
        (STATE | {"pined": []}, "pined: unknown key"),
        (STATE | {"pinned": ["nobody"]}, "pinned: there is no VM called 'nobody'"),
        (state({"a": vm("h9")}), "vms.a.server: there is no server called 'h9'"),
        (state({"a": vm("h0", float("nan"))}), "vms.a.cpu_load"),
        (STATE | {"traffic": [flow("web", "x", 1)]}, "traffic.0.dst: there is no VM"),
        (STATE | {"traffic": [flow("web", "db", -1)]}, "traffic.0.bytes"),
        (STATE | {"circuits": [["r0", "s0"]]}, "circuits.0"),
        (STATE | {"circuits": [["r0", "r1"], ["r0", "r2"]]}, "no optical ports left for r0 - r2"),
        (
            STATE | {"affinity": [["web", "db"], ["db", "log"]], "anti_affinity": [["web", "log"]]},
            "anti_affinity.0: affinity keeps web and log together",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_mistake_names_the_file_the_place_and_the_cause(orchestrate, described, message):
    ran = orchestrate(described)
    assert (ran.code, ran.out) == (2, "") and "state.json" in ran.err and message in ran.err


def test_the_fabric_files_rules_hold_unless_the_state_has_its_own(orchestrate):
    section = {"driver": "openstack", "servers": {"h0": {"rack": "r0"}}, "max_moves": 0}
    fabric = SPEC | {"telemetry": {}, "orchestration": section}
    assert json.loads(orchestrate(STATE, "--json", fabric=fabric).out)["moves"] == []
    assert json.loads(orchestrate(STATE | {"max_moves": 1}, "--json", fabric=fabric).out)["moves"]


def test_the_users_function_is_legalised_and_scored(orchestrate, tmp_path):
    (tmp_path / "mine.py").write_text(
        "def scatter(fabric, state):\n"
        "    return {'placement': dict.fromkeys(['web', 'db'], list(state['servers'])[1])}\n"
        "def lost(fabric, state):\n"
        "    return {'placement': {'web': 'moon'}}\n"
    )
    answer = json.loads(
        orchestrate(STATE, "--planner", f"{tmp_path}/mine.py:scatter", "--json").out
    )
    assert (answer["placement"]["web"], answer["placement"]["db"], answer["cost"]) == (
        "h1",
        "h0",
        1.5,
    )
    ran = orchestrate(STATE, "--planner", f"{tmp_path}/mine.py:lost")
    assert ran.code == 2 and "placement.web: there is no server called 'moon'" in ran.err


def test_a_trained_agent_can_be_used(orchestrate, tmp_path, capsys):
    assert orchestrate(STATE, "--model", tmp_path / "agent").code == 2
    options = "--steps", 3, "--state", tmp_path / "state.json", "--out", tmp_path / "agent"
    assert run_command(capsys, "train-agent", tmp_path / "fabric.yaml", *options).code == 0
    assert (
        json.loads(orchestrate(STATE, "--model", tmp_path / "agent", "--json").out)["cost"] == 0.55
    )
