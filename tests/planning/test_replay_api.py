import numpy as np
import pytest
from helpers.networks import hot, leaf_spine

import hybrid_dcn as xw
from hybrid_dcn.report import trace
from hybrid_dcn.report.intervals import ratio_interval

FABRIC = leaf_spine(4)
STEADY = np.stack([hot(4, (0, 1), (2, 3))] * 30)
MATCHINGS = [(0, 1), (2, 3)], [(0, 2), (1, 3)], [(0, 3), (1, 2)]


class Rotor:
    def __init__(self, as_given=True):
        self.as_given, self.seen = as_given, []

    def plan(self, seen):
        self.seen.append(seen)
        return MATCHINGS[(len(self.seen) - 1) % 3]


class Fixed:
    as_given = True

    def __init__(self, answer):
        self.answer = answer

    def plan(self, seen):
        return None if len(seen.history) else self.answer


def test_a_rotor_is_carried_out_as_given_or_told_how_many_changes_were_declined():
    found = xw.replay(FABRIC, STEADY, {"given": Rotor(), "gated": Rotor(False)}).summary
    assert found.moves.tolist() == [2 * 29, 0]
    assert found.declined.tolist() == [0, 20]
    assert found.changing_s["given"] > 0 == found.changing_s["gated"]
    assert 1 < found.gain_low["gated"] < found.gain["gated"] < found.gain_high["gated"]
    assert found.low["given"] < found.slowdown["given"] < found.high["given"]


def test_a_planner_sees_the_past_the_lit_circuits_and_how_the_last_period_went():
    class Watching(Rotor):
        def reset(self, earlier):
            self.seen.clear()

    rotor, series = Watching(), STEADY[:6] * np.arange(1, 7)[:, None, None]
    periods = xw.replay(FABRIC, series, [rotor], period_s=5).periods
    first, *_, last = rotor.seen
    assert (len(first.history), first.lit, first.last) == (0, [], None)
    assert np.array_equal(last.history, series[:5])
    assert (last.lit, last.period_s, last.last.moves) == (MATCHINGS[4 % 3], 5, 2)
    assert last.last.bottleneck_s == periods.Watching[4]


def test_each_sampled_stretch_starts_from_a_reset_or_from_a_fresh_copy(monkeypatch):
    monkeypatch.setattr(trace, "WORK_S", 0)
    starts, ages = [], []

    class Resets(Rotor):
        def reset(self, earlier):
            starts.append(len(earlier))

    class Ages(Rotor):
        def plan(self, seen):
            ages.append(len(self.seen))
            return super().plan(seen)

    periods = xw.replay(FABRIC, np.tile(STEADY, (30, 1, 1)), [Resets(), Ages()]).periods
    assert len(starts) == ages.count(0) > 1
    assert starts[-1] > 0
    assert len(periods) < 100


def test_a_planners_own_routing_is_what_is_scored():
    circuits, demand = [("r0", "r1"), ("r2", "r3")], STEADY[0]
    direct = {a: {b: {b: 1}} for pair in circuits for a, b in (pair, pair[::-1])}
    routed = xw.route(FABRIC, demand, circuits)
    answers = {
        "direct": {"circuits": circuits, "forwarding": direct},
        "unused": {"circuits": circuits, "forwarding": {}},
        "ecmp": {"circuits": circuits, "routing": "ecmp"},
        "routed": routed,
    }
    found = xw.replay(FABRIC, STEADY[:4], {k: Fixed(v) for k, v in answers.items()}).periods
    idle = xw.route(FABRIC, demand, [], routing="ecmp")
    assert found.loc[3].tolist() == pytest.approx(
        [0.08, idle.bottleneck_s, 0.08, routed.bottleneck_s]
    )


def test_functions_files_and_our_own_planners_share_a_table(tmp_path):
    source = "def plan(network, demand): return [(0, 1), (2, 3)]\n"
    source += "class Mine:\n    def plan(self, seen): return [('r0', 'r1'), ('r2', 'r3')]\n"
    (tmp_path / "mine.py").write_text(source)
    files = [f"{tmp_path}/mine.py:{name}" for name in ("plan", "Mine")]
    found = xw.replay(FABRIC, STEADY[:4], ["static", *files, lambda *_: MATCHINGS[0]]).summary
    assert found.index.tolist() == ["static", "mine.py:plan", "mine.py:Mine", "<lambda>"]
    assert found.gain.tolist()[1:] == pytest.approx([found.gain.iloc[1]] * 3)
    assert found.gain.iloc[1] > 2
    with pytest.raises(xw.InputError, match="only a replay can run"):
        xw.plan(FABRIC, STEADY[0], files[1])


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        ([(0, 1), (0, 2)], "ports and conflicts forbid it"),
        (7, "must return pairs of racks"),
        ({"pairs": []}, "must have `circuits`"),
        ({"circuits": [], "forwarding": [1]}, "must have the form"),
        ({"circuits": [], "forwarding": {"r0": {"r1": {"r1": 1}}}}, "no link or circuit leads"),
        ({"circuits": [(0, 1)], "forwarding": {"r0": {"r1": {"r1": 0.5}}}}, "whole weights"),
        (
            {
                "circuits": [(0, 1)],
                "forwarding": {"r0": {"r2": {"r1": 1}}, "r1": {"r2": {"r0": 1}}},
            },
            "has a loop",
        ),
    ],
)
def test_a_bad_answer_is_named(answer, cause):
    with pytest.raises(xw.InputError, match=cause):
        xw.replay(FABRIC, STEADY[:4], [Fixed(answer)])


@pytest.mark.parametrize(
    ("series", "planners", "cause"),
    [
        (STEADY[:1], ["mesh"], "needs bytes between racks"),
        (0 * STEADY, ["mesh"], "needs bytes between racks"),
        (STEADY[0], ["mesh"], "shape"),
        (STEADY, [], "no planners"),
        (STEADY, [Rotor(), Rotor()], "same name"),
        (STEADY, [3], "neither a function"),
    ],
)
def test_a_bad_request_is_named(series, planners, cause):
    with pytest.raises(xw.InputError, match=cause):
        xw.replay(FABRIC, series, planners)


def test_the_interval_covers_the_truth_on_periods_that_come_in_runs():
    rng, periods = np.random.default_rng(0), np.arange(400)
    found = [
        ratio_interval(periods, rng.normal(5, 1, 80).repeat(5), np.ones(400)) for _ in range(100)
    ]
    assert 85 <= sum(low < 5 < high for low, high in found) < 100
    assert ratio_interval(periods[:9], np.ones(9), np.ones(9)) is None
