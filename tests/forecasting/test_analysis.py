import numpy as np
import pandas as pd
import pytest

from hybrid_dcn.forecasting.analysis import analyse, autocorrelation, repeats_itself
from hybrid_dcn.forecasting.baselines import accuracy, baselines
from hybrid_dcn.forecasting.candidates import FIRST_MEDIAN, MEDIAN_WINDOWS, YESTERDAY, Candidates


def test_screening_and_grouping():
    rng, angle = np.random.default_rng(0), np.arange(240) * np.pi / 6
    day, night, noise = 50 + 30 * np.sin(angle), 50 + 30 * np.cos(angle), np.full(240, 50)
    history = np.stack([day, night, day, night, day, noise, day / 30, day / 30], axis=1)
    history *= rng.normal(1, 0.1, history.shape)
    history[::7, 0] = np.nan
    found = analyse(history, ["cpu"] * 7 + ["io"], groups=64)
    assert found.major.tolist() == [True] * 6 + [False, True]
    assert found.learner.tolist() == [True] * 5 + [False, False, True]
    assert found.group.tolist() == [1, 2, 1, 2, 1, 0, 0, 1]


def test_noise_is_seldom_taken_for_a_pattern():
    assert repeats_itself(np.random.default_rng(0).normal(size=(300, 500))).mean() < 0.05


def test_autocorrelation_matches_its_definition():
    series = np.random.default_rng(0).normal(size=50).cumsum()
    centred = series - series.mean()
    direct = np.correlate(centred, centred, "full")[49:70] / (centred @ centred)
    assert autocorrelation(series[:, None], 20)[:, 0] == pytest.approx(direct)


def test_the_running_candidates_match_pandas():
    frame = pd.DataFrame(np.random.default_rng(0).integers(0, 9, (300, 3)).astype(float))
    forecasts = Candidates(3, 24).advance(frame.to_numpy()).forecasts
    for index, width in enumerate(MEDIAN_WINDOWS):
        expected = frame.rolling(width, min_periods=1).median()
        np.testing.assert_array_equal(forecasts[:, :, 0, FIRST_MEDIAN + index], expected)
    np.testing.assert_array_equal(forecasts[30:, :, 2, YESTERDAY], frame.shift(21)[30:])


def test_baselines_look_only_backward():
    table = np.array([[1.0], [2], [np.nan], [4], [8]])
    found = baselines(table, start=2, day_periods=2)
    assert found["last value"].ravel().tolist() == [2, 2, 4]
    assert found["same time yesterday"].ravel().tolist() == [1, 2, 2]
    assert accuracy(found["last value"], table[2:]) == 0.5


def test_a_gap_leaves_the_last_value_as_it_was():
    forecasts = Candidates(1, 24).advance(np.array([[0], [0], [100], [np.nan]])).forecasts
    assert forecasts[-1, 0, 0, 0] == 100
