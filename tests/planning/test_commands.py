import json
import subprocess
from pathlib import Path

import pytest
import yaml
from typer.testing import CliRunner

from hybrid_dcn.base.errors import InputError
from hybrid_dcn.cli.main import make_app

EXAMPLES = Path(__file__).parents[2] / "examples"
FABRIC = {
    "name": "<b>lab</b>",
    "racks": 4,
    "fixed": {"kind": "leaf-spine", "spines": 1, "gbps": 25},
    "optical": {"ports": 1, "gbps": 100},
}


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("lab.yaml").write_text(yaml.safe_dump(FABRIC))
    Path("one.csv").write_text("src,dst,bytes\nr0,r2,15.625e9\nr1,r3,1e9\n")
    rows = (f"{t * 60},r0,r{1 + t // 6},4e11\n" for t in range(12))
    Path("shift.csv").write_text("time,src,dst,bytes\n" + "".join(rows))


def xweaver(line):
    return CliRunner().invoke(make_app(), line.split(), catch_exceptions=False).stdout


def test_the_installed_command_prints_the_contracts_json_alone():
    command = ["xweaver", "plan", "lab.yaml", "one.csv", "--json"]
    plan = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    assert ["r0", "r2"] in plan["circuits"]
    assert plan["routing"] == "weighted"
    assert plan["forwarding"]["r0"]["r2"] == pytest.approx({"r2": 205, "s0": 51}, abs=1)
    assert plan["bottleneck_s"] == pytest.approx(1, rel=0.01)
    assert 0 < plan["topology_ms"] < plan["decision_ms"]


def test_a_series_gets_a_plan_for_each_matrix():
    lines = xweaver("plan lab.yaml shift.csv --planner edmonds --routing ecmp --json").splitlines()
    plans = [json.loads(line) for line in lines]
    assert [plan["time"] for plan in plans] == list(range(0, 720, 60))
    assert [plan["circuits"][0][1] for plan in plans] == ["r1"] * 6 + ["r2"] * 6
    assert {plan["bottleneck_s"] for plan in plans} == {32}


def test_without_json_it_speaks_plainly():
    assert "r0-r2, r1-r3" in xweaver("plan lab.yaml one.csv")


def test_the_examples_work_in_plan_and_in_replay():
    own = f"--planner {EXAMPLES}/my_planner.py:plan --objective {EXAMPLES}/my_objective.py:cost"
    plan = json.loads(xweaver(f"plan lab.yaml one.csv {own} --json"))
    assert plan["circuits"] == [["r0", "r2"], ["r1", "r3"]]
    assert plan["objective"] > plan["bottleneck_s"]
    last = xweaver(f"replay lab.yaml shift.csv {own} --plans").splitlines()[-1]
    assert ["r0", "r2"] in json.loads(last)["circuits"]


def test_a_users_planner_may_name_racks_and_print():
    Path("mine.py").write_text("def plan(n, d):\n    print('hi')\n    return [('r3', 'r0')]\n")
    plan = json.loads(xweaver("plan lab.yaml one.csv --planner mine.py:plan --json"))
    assert plan["circuits"] == [["r0", "r3"]]
    replayed = xweaver("replay lab.yaml shift.csv --planner mine.py:plan --plans").splitlines()
    assert [json.loads(line)["circuits"] for line in replayed] == [[["r0", "r3"]]] * 12


@pytest.mark.parametrize(
    ("option", "body", "message"),
    [
        ("planner", "return [(0, 1), (0, 2)]", "joins r0 and r2, but"),
        ("planner", "return [('r0', 'r9')]", "'r9' is not a rack"),
        ("planner", "return None", "must return pairs of racks"),
        ("planner", "return 1 / 0", "mine.py, line 2: ZeroDivisionError"),
        ("objective", "return float('nan')", "returned nan"),
    ],
)
def test_a_users_mistake_is_named(option, body, message):
    Path("mine.py").write_text(f"def mine(*_):\n    {body}\n")
    with pytest.raises(InputError, match=message):
        xweaver(f"plan lab.yaml one.csv --{option} mine.py:mine")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("plan lab.yaml one.csv --planner best", "no planner 'best'; use one of xweaver"),
        ("plan lab.yaml one.csv --planner gone.py:plan", "gone.py: no such file"),
        ("plan lab.yaml one.csv --objective speed", "no objective 'speed'"),
        ("plan lab.yaml gone.csv", "gone.csv: No such file"),
        ("replay lab.yaml one.csv", "needs a time column"),
        ("replay lab.yaml shift.csv --report shift.csv", "would overwrite"),
        ("traffic lab.yaml --out one.csv", "takes a new file"),
        ("traffic lab.yaml hot-spots:many", "does not take the settings"),
    ],
)
def test_bad_arguments_are_explained(line, message):
    with pytest.raises(InputError, match=message):
        xweaver(line)


def test_replay_prints_the_plan_that_was_in_force():
    plans = [json.loads(line) for line in xweaver("replay lab.yaml shift.csv --plans").splitlines()]
    direct = [["r0", f"r{1 + t // 6}"] in plan["circuits"] for t, plan in enumerate(plans)]
    assert direct[2:] == [True] * 4 + [False] + [True] * 5
