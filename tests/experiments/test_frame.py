import csv
import json
import subprocess

import numpy as np
import pytest

from hybrid_dcn.experiments import report
from hybrid_dcn.experiments.frame import (
    Experiment,
    Panel,
    Point,
    cdf,
    claims,
    find_experiments,
    heat,
    summarise,
)

KINDS = ("bars", "lines", "cdf", "heat", "table")
TOY = Experiment(
    "toy",
    "A toy",
    lambda trial: [],
    {kind: Panel(kind, kind) for kind in KINDS},
    claims(
        "§1", {("bars", "ours", "x"): 2.1, ("lines", "ours", 1): ">5", ("table", "ours", "x"): "<5"}
    ),
)


def toy_rows(values):
    points = []
    for value in values:
        points += [Point(panel, "ours", "x", value) for panel in ("bars", "table")]
        points += [Point("lines", "ours", 1, value), *cdf("cdf", "ours", [0, value])]
        points += heat("heat", np.eye(2) * value)
    return summarise(TOY, points)


def test_seeds_give_a_student_interval_and_a_verdict():
    bars, table, line, quantile, *_ = toy_rows([1, 2, 3])
    assert (bars.mean, bars.seeds) == (2, 3)
    assert (bars.low, bars.high) == pytest.approx((2 - 2.4841, 2 + 2.4841), abs=1e-3)
    assert [row.agrees for row in (bars, table, line, quantile)] == [True, True, False, None]
    assert toy_rows([1])[0].low is None


def test_a_value_that_prints_as_the_papers_bound_does_not_clear_it():
    assert [toy_rows([value])[2].agrees for value in (5.0001, 5.001)] == [False, True]


@pytest.mark.parametrize("values", [[1], [1, 2]])
def test_every_kind_of_panel_is_drawn(values, tmp_path):
    report.draw(TOY, toy_rows(values), tmp_path / "toy.png")
    assert (tmp_path / "toy.png").stat().st_size > 10_000
    assert report.table(TOY, toy_rows(values)).row_count == 3


def test_all_of_the_papers_results_are_there():
    found = find_experiments()
    figures = [f"fig{number}" for number in (2, 3, *range(7, 14))]
    assert list(found)[:11] == [*figures, "table1", "table2"]
    assert all(panel in each.panels for each in found.values() for panel, _, _ in each.paper)


def test_the_command_compares_a_users_planner_over_seeds(tmp_path):
    (tmp_path / "mine.py").write_text("def plan(network, demand):\n    return [(0, 1)]\n")
    command = "xweaver reproduce fig2 table2 --quick --seeds 2 --planner mine.py:plan --json"
    done = subprocess.run(command.split(), cwd=tmp_path, capture_output=True, check=True)
    figure, table = map(json.loads, done.stdout.splitlines())
    assert "your planner" in {row["series"] for row in table["rows"]}
    with (tmp_path / "results/fig2.csv").open() as file:
        *_, gap = csv.DictReader(file)
    assert float(gap["low"]) < float(gap["mean"]) == figure["rows"][-1]["mean"] < float(gap["high"])
    assert (gap["series"], gap["seeds"], gap["paper"]) == ("Weight-matching", "2", "1.3")
    assert float(gap["mean"]) > 1.1
