from pathlib import Path

import numpy as np
import pytest
import torch

from hybrid_dcn.forecasting.backtest import backtest
from hybrid_dcn.forecasting.baselines import accuracy, baselines, mean_error
from hybrid_dcn.forecasting.choice import LSTM, MIN_HISTORY, TRACKED
from hybrid_dcn.forecasting.forecaster import Forecaster
from hybrid_dcn.forecasting.jobs import DAY_PERIODS, Jobs, aggregate, cluster_reports
from hybrid_dcn.forecasting.pretraining import pretrain
from hybrid_dcn.forecasting.synthetic import mixed_series
from hybrid_dcn.forecasting.training import load_lstm, save_lstm


def unseen(periods=300, series=24):
    return mixed_series(np.random.default_rng(2024), periods, series, 48)


def spoiled_lstm(shift):
    lstm = load_lstm()
    lstm.adjust.bias.data[1::4] += shift
    return lstm


@pytest.mark.parametrize("row", [100, 101, 116, 117, 333, 640])
def test_changing_or_removing_later_rows_changes_no_earlier_forecast(row):
    table = unseen(650, 6)
    changed = table.copy()
    changed[row:] = np.random.default_rng(row).normal(0, 1e6, changed[row:].shape)
    whole, other, cut = (backtest(t, 100, 48) for t in (table, changed, table[:row]))
    known = row - 100 + 1  # the forecast of the first changed row included
    for part, of_changed, of_cut in zip(whole, other, cut, strict=True):
        np.testing.assert_array_equal(part[:known], of_changed[:known])
        np.testing.assert_array_equal(part[:known], of_cut)
    assert not np.array_equal(whole.median[known], other.median[known])


def test_it_beats_the_simple_forecasts_and_its_upper_quantile_holds():
    table = unseen(series=100)
    table /= np.nanmean(np.abs(np.diff(table, axis=0)), axis=0) + 1e-9
    forecast = backtest(table, 200, 48)
    best = min(mean_error(plain, table[200:]) for plain in baselines(table, 200, 48).values())
    assert mean_error(forecast.median[:-1, :, 0], table[200:]) < 0.85 * best
    for ahead in 0, 5:
        exceeded = table[200 + ahead :] > forecast.upper[: 100 - ahead, :, ahead]
        assert 0.05 < exceeded.mean() < 0.14
    assert (forecast.upper >= forecast.median).all()
    assert (forecast.median >= 0).all()


def test_a_job_workload_is_forecast_as_well_as_in_the_paper():
    table = aggregate(cluster_reports(25, 7, Jobs()))
    median = backtest(table, 240, DAY_PERIODS).median[:-1, :, 0]
    assert all(accuracy(median[:, i], table[240:, i]) > 0.88 for i in (1, 2, 4, 5))


def test_a_cycle_of_unknown_length_is_followed_to_the_horizon():
    table = np.resize([5.0, 5, 40, 9, 5, 5, 20], 206)[:, None]
    assert backtest(table[:200], 200, 288).median[0, 0] == pytest.approx(table[200:, 0], abs=1)


def test_the_unit_does_not_matter():
    table = unseen()
    plain, scaled = (backtest(table * k, 200, 48, learn=False).median for k in (1, 2.0**30))
    assert np.median(np.abs(scaled / 2**30 - plain) / (plain + 1e-9)) < 1e-4


def test_a_short_history_gets_a_simple_forecast_and_none_gets_nothing():
    forecast = backtest(np.random.default_rng(0).normal(50, 5, (40, 20)), 0, 48)
    assert np.isnan(forecast.median[0]).all()
    assert np.isfinite(forecast.median[1:]).all()
    assert (forecast.method[:MIN_HISTORY] != LSTM).all()
    assert (forecast.method[MIN_HISTORY:] == LSTM).mean() > 0.5


@pytest.mark.parametrize("shift", [30, np.nan])
def test_an_lstm_that_does_worse_is_not_used(shift):
    table = np.random.default_rng(0).normal(50, 5, (300, 20))
    forecast = backtest(table, 100, 48, spoiled_lstm(shift), learn=False)
    assert (forecast.method != LSTM).all()
    assert mean_error(forecast.median[:-1, :, 0], table[100:]) < 4.2
    assert 0.05 < (table[100:] > forecast.upper[:-1, :, 0]).mean() < 0.15


def test_awkward_series_get_sound_forecasts():
    steps, rng = np.arange(400), np.random.default_rng(0)
    gappy = np.where((steps // 50) % 2, np.nan, 80.0)
    leap = np.where(steps < 250, 0, 1e15)
    table = np.stack([0 * steps, 7 + 0 * steps, gappy, leap, rng.normal(-9, 0.1, 400)], axis=1)
    forecast = backtest(table, 200, 48)
    assert np.isfinite(forecast.upper).all()
    assert forecast.median[-1, :, 0] == pytest.approx([0, 7, 80, 1e15, -9], rel=0.02)


@pytest.mark.parametrize("phase", ["offline", "online"])
def test_each_phase_of_learning_corrects_a_biased_lstm(phase):
    table, errors = unseen(200, 64), []
    for learns in False, True:
        forecaster = Forecaster(64, 48, spoiled_lstm(4))
        forecaster.study(table[:100], range(64))
        if learns and phase == "offline":
            forecaster.train(table[:100])
        for at in range(0, 200, 5):
            forecaster.observe(table[at : at + 5])
            if learns and phase == "online":
                forecaster.learn()
        errors.append(forecaster.errors[:, 0, 1] + 1e-9)
    assert np.median(errors[1] / errors[0]) < 0.95


def test_rearranging_series_keeps_what_each_has_learned():
    table, moved, still = unseen(101, 4), Forecaster(4, 48), Forecaster(4, 48)
    moved.observe(table[:100])
    moved.rearrange(np.array([3, -1, 0]))
    after = moved.observe(np.array([[table[100, 3], 5, table[100, 0]]])).median[0]
    np.testing.assert_allclose(after[[0, 2]], still.observe(table).median[-1, [3, 0]], rtol=1e-3)
    assert (after[1] == 5).all()


def test_pretraining_is_seeded_and_survives_saving(tmp_path):
    save_lstm(pretrain(rounds=2, seed=3), tmp_path / "lstm.safetensors")
    loaded, again = load_lstm(tmp_path / "lstm.safetensors"), pretrain(rounds=2, seed=3)
    assert all(map(torch.equal, loaded.parameters(), again.parameters()))


def test_weights_of_format_1_open_in_every_release_and_mean_the_same():
    forecaster = Forecaster(
        1, 4, load_lstm(Path(__file__).with_name("format1") / "lstm.safetensors")
    )
    forecaster.observe(np.arange(30.0)[:, None] % 7)
    assert forecaster.errors[0, 0, TRACKED.index("lstm")] == pytest.approx(1.52, abs=0.05)
