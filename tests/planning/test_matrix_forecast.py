from dataclasses import replace

import numpy as np

from hybrid_dcn.domain.decision import HISTORY_PERIODS, Situation
from hybrid_dcn.domain.network import Network
from hybrid_dcn.planning.matrix_forecast import MatrixForecaster
from hybrid_dcn.traffic.patterns import generate
from topologies import demo_fabric

NETWORK = Network.of(demo_fabric())
TIMETABLE = np.resize(generate("hot-spots", 8, 24, hold=4), (120, 8, 8))


def situation(matrices, step, period_s=3600):
    return Situation(NETWORK, matrices[:step][-HISTORY_PERIODS:], period_s, 1, None, ())


def test_the_planner_sees_a_recurring_pattern_before_it_comes():
    foresight = MatrixForecaster()
    for step in 5, 32, 33, 33, 40, 70, 96:  # a decision may be repeated, or periods skipped
        informed = foresight.inform(situation(TIMETABLE, step))
    assert len(informed.history) == HISTORY_PERIODS
    coming, last = (np.abs(informed.history[-1] - TIMETABLE[step]).sum() for step in (96, 95))
    assert coming < last / 10


def test_without_an_edge_or_at_short_periods_the_history_is_left_alone():
    novel = generate("hot-spots", 8, 120, hold=20, noise=0.3)
    for matrices, period_s in (novel, 3600), (TIMETABLE, 1):
        foresight = MatrixForecaster()
        for step in range(0, 120, 3):
            given = situation(matrices, step, period_s)
            assert foresight.inform(given) is given


def test_an_unrelated_history_starts_it_over():
    foresight = MatrixForecaster()
    for step in range(32, 100, 8):
        foresight.inform(situation(TIMETABLE, step))
    given = situation(generate("hot-spots", 8, 32, seed=1, hold=32, noise=0.3), 32)
    assert foresight.inform(given) is given


def test_an_announcement_is_planned_for_and_does_not_start_it_over():
    forecaster = MatrixForecaster()
    for step in range(32, 96, 8):
        forecaster.inform(situation(TIMETABLE, step))
    measured = situation(TIMETABLE, 92)
    announced = replace(measured, history=measured.history + 1e9, measured=measured.history)
    assert forecaster.inform(announced) is announced
    after = situation(TIMETABLE, 96)
    assert forecaster.inform(after) is not after
