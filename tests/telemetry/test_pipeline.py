import numpy as np
import pytest

from hybrid_dcn.domain.vm_series import SeriesKey
from hybrid_dcn.forecasting.baselines import accuracy
from hybrid_dcn.forecasting.jobs import KEYS, Jobs, aggregate, cluster_reports
from hybrid_dcn.telemetry.forecasts import GONE_PERIODS, VmForecasts
from hybrid_dcn.telemetry.snapshot import ForecastQuery
from hybrid_dcn.telemetry.store import SampleStore
from topologies.telemetry import Telemetry

FIRST = 30_000_000


class Site:
    def __init__(self, folder, **settings):
        self.settings, self.store = Telemetry(day_s=720, **settings), SampleStore(folder / "s")
        self.pipeline, self.period = VmForecasts(self.settings, self.store), FIRST

    def write(self, samples):
        self.store.write(60 * self.period, 60, samples)
        self.period += 1

    def step(self, samples):
        self.write(samples)
        return self.pipeline.catch_up(60 * self.period)


def by_key(snapshot):
    page = snapshot.page(ForecastQuery())
    return {
        SeriesKey(series.metric, series.vm, series.peer or ""): series for series in page.series
    }


def test_the_papers_pipeline_from_the_store_to_levels(tmp_path):
    site, table = (
        Site(tmp_path, levels={"cpu": [25, 50, 75]}),
        aggregate(cluster_reports(12, 0, Jobs())),
    )
    for row in table[:120]:
        site.write(dict(zip(KEYS, row, strict=True)))
    snapshots = [site.step(dict(zip(KEYS, row, strict=True))) for row in table[120:]]
    assert site.pipeline.catch_up(60 * site.period) is None
    assert snapshots[-1].start_s == 60 * site.period

    three_ahead = np.array([snapshot.median[:, 2] for snapshot in snapshots[:-3]])
    assert accuracy(three_ahead[:, 1:3], table[123:, 1:3]) > 0.85
    found = by_key(snapshots[-1])
    name_node, one, two = (found[key] for key in KEYS[:3])
    assert (name_node.major, one.major, one.predictable) == (False, True, True)
    assert one.group == two.group is not None
    assert one.errors.used[0] < one.errors.last[0] / 2
    assert one.level == [min(int(value // 25), 3) for value in one.median]
    assert all(m <= u <= 100 for m, u in zip(one.median, one.upper, strict=True))


def test_series_come_and_go(tmp_path):
    site, old, new = Site(tmp_path), SeriesKey("cpu", "old"), SeriesKey("cpu", "new")
    assert site.pipeline.catch_up(60 * site.period) is None
    assert site.step({}).keys == []
    for _ in range(3):
        site.step({old: 70})
    found = by_key(site.step({new: 20}))
    assert (found[old].latest, found[old].median[0]) == (None, 70)
    assert (found[new].median[0], found[new].method[0]) == (20, "last")
    for _ in range(4):
        for _ in range(GONE_PERIODS // 3):
            site.write({new: 20})
        snapshot = site.step({new: 20})
    assert snapshot.keys == [new]


def test_beyond_the_limit_the_lightest_series_are_screened_out(tmp_path):
    site = Site(tmp_path, max_forecast_series=2)
    light, middle, heavy = (SeriesKey("io", name) for name in "abc")
    site.step({light: 1, middle: 50})
    assert by_key(site.step({light: 1, middle: 50, heavy: 99}))[heavy].errors is None
    for _ in range(31):
        found = by_key(site.step({light: 1, middle: 50, heavy: 99}))
    assert [found[key].errors is None for key in (light, middle, heavy)] == [True, False, False]
    assert [found[key].median[0] for key in (light, middle, heavy)] == pytest.approx([1, 50, 99])


def test_periods_of_another_length_are_not_mixed_in(tmp_path):
    site, key = Site(tmp_path), SeriesKey("cpu", "a")
    site.store.write(60 * FIRST - 30, 30, {key: 99})
    assert site.pipeline.catch_up(60 * FIRST) is None
    assert by_key(site.step({key: 5}))[key].median == [5] * 6
