import re
from pathlib import Path

import numpy as np
import pytest

import hybrid_dcn as xw

PAGE = Path(__file__).parents[2] / "docs" / "python-api.md"
FABRIC = xw.make_fabric(
    {
        "racks": 4,
        "fixed": {"kind": "leaf-spine", "spines": 2, "gbps": 10},
        "optical": {"ports": 1, "gbps": 100},
    }
)
DEMAND = {("r0", "r2"): 15e9}


def test_every_name_is_there():
    assert all(getattr(xw, name) for name in xw.__all__)
    assert not hasattr(xw, "nothing")


def test_the_manuals_examples_run(capsys):
    names = {}
    for example in re.findall(r"```python\n(.*?)```", PAGE.read_text(), re.DOTALL):
        exec(example, names)
    assert names["ours"].bottleneck_s < names["matching"].bottleneck_s
    assert "r0" in capsys.readouterr().out


def test_plans_agree_with_the_arithmetic():
    planned = xw.plan(FABRIC, DEMAND)
    assert ("r0", "r2") in planned.circuits
    assert planned.bottleneck_s == pytest.approx(1, rel=0.02)
    assert planned.score({("r0", "r2"): 30e9}) == pytest.approx(2 * planned.bottleneck_s)
    direct = xw.route(FABRIC, DEMAND, [("r2", "r0")], routing="ecmp")
    assert (direct.bottleneck_s, direct.forwarding["r0"]["r2"]) == (pytest.approx(1.2), {"r2": 1})
    assert xw.route(FABRIC, DEMAND, []).bottleneck_s == pytest.approx(6)
    assert ("r0", "r1") in xw.plan(FABRIC, DEMAND, "edmonds", pinned=[("r0", "r1")]).circuits


def test_a_demand_file_is_read(tmp_path):
    (tmp_path / "demand.csv").write_text("src,dst,bytes\nr0,r2,5\nr0,r2,2\n")
    assert xw.read_demand(FABRIC, tmp_path / "demand.csv")[0, 0, 2] == 7


@pytest.mark.parametrize(
    ("demand", "keys", "error"),
    [
        (np.ones((3, 3)), {}, "has 4 racks"),
        (-np.ones((4, 4)), {}, "negative"),
        ({("r0", "r1"): float("nan")}, {}, "not a number"),
        ({("r0", "s0"): 1}, {}, "'s0' is not one of the fabric's racks"),
        (DEMAND, {"routing": "best"}, "weighted or ecmp"),
        (DEMAND, {"planner": "best"}, "no planner"),
        (DEMAND, {"pinned": [("r0", "r1"), ("r0", "r2")]}, "no room for r0 - r2"),
    ],
)
def test_a_mistake_is_named(demand, keys, error):
    with pytest.raises(xw.InputError, match=error):
        xw.plan(FABRIC, demand, **keys)
