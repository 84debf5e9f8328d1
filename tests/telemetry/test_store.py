import shutil
import sqlite3
from pathlib import Path

import pytest

from hybrid_dcn.base.errors import InputError
from hybrid_dcn.domain.vm_series import SeriesKey
from hybrid_dcn.telemetry import export
from hybrid_dcn.telemetry.snapshot import Selection
from hybrid_dcn.telemetry.store import SampleStore

CPU, PAIR = SeriesKey("cpu", "a"), SeriesKey("traffic", "a", "=b,1")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "samples.sqlite"


def contents(store):
    keys = store.series()
    return {
        period.start_s: {keys[i]: v for i, v in zip(period.ids, period.samples, strict=True)}
        for period in store.periods()
    }


def long_csv(store, **selection):
    return "".join(export.long_csv(lambda at: export.long_page(store, Selection(**selection), at)))


def test_a_restart_keeps_samples_and_series(path):
    SampleStore(path).write(0, 60, {CPU: 1})
    store = SampleStore(path)
    store.write(0, 60, {})
    store.write(60, 60, {PAIR: 3, CPU: 2})
    assert contents(store) == {0: {CPU: 1}, 60: {CPU: 2, PAIR: 3}}
    assert len(store.series()) == 2


def test_old_periods_go_and_so_do_their_series(path):
    store = SampleStore(path)
    for start_s in range(300):
        store.write(start_s, 1, {CPU: start_s} | ({PAIR: 1} if start_s == 0 else {}))
        store.trim(start_s - 1, 1 << 30)
    assert contents(store) == {298: {CPU: 298}, 299: {CPU: 299}}
    assert list(store.series().values()) == [CPU]
    store.write(300, 1, {PAIR: 5})
    assert contents(store)[300] == {PAIR: 5}


def test_the_size_limit_holds(path):
    store, samples = SampleStore(path), {SeriesKey("cpu", f"v{i}"): i for i in range(1000)}
    for start_s in range(200):
        store.write(start_s, 1, samples)
        store.trim(0, 300_000)
    assert 10 < len(kept := list(contents(store))) < 40
    assert kept[-1] == 199
    store.close()
    assert path.stat().st_size < 330_000


def test_other_files_are_refused_and_left_alone(path):
    SampleStore(path).close()
    with sqlite3.connect(path) as database:
        database.execute("PRAGMA user_version = 2")
    database.close()
    with pytest.raises(InputError, match="store format 2"):
        SampleStore(path)
    other = path.with_name("notes.txt")
    other.write_text("not a database " * 100)
    with pytest.raises(InputError, match="not a usable sample store"):
        SampleStore(other)
    assert other.read_text() == "not a database " * 100


def test_csv_keeps_gaps_empty_and_names_as_text(path, monkeypatch):
    monkeypatch.setattr(export, "PAGE_ROWS", 1)
    store = SampleStore(path)
    store.write(0, 60, {CPU: 0.1, PAIR: 2e6})
    store.write(120, 60, {CPU: 0})
    assert long_csv(store).splitlines() == [
        "time,metric,vm,peer,value",
        "1970-01-01T00:00:00+00:00,cpu,a,,0.1",
        '1970-01-01T00:00:00+00:00,traffic,a,"\'=b,1",2000000',
        "1970-01-01T00:02:00+00:00,cpu,a,,0",
    ]
    assert long_csv(store, metric="io") == export.HEADER
    assert "".join(export.wide_csv(store, Selection())).splitlines() == [
        'time,cpu a,"traffic a > =b,1"',
        "1970-01-01T00:00:00+00:00,0.1,2000000",
        "1970-01-01T00:01:00+00:00,,",
        "1970-01-01T00:02:00+00:00,0,",
    ]


def test_a_store_of_format_1_opens_in_every_release(path):
    shutil.copy(Path(__file__).with_name("format1") / "telemetry.sqlite", path)
    store = SampleStore(path)
    store.write(1_800_000_120, 60, {SeriesKey("cpu", "web"): 1})
    assert list(contents(store).values()) == [
        {("cpu", "web", ""): 12.5, ("traffic", "web", "db"): 2e6},
        {("io", "web", ""): 4096},
        {("cpu", "web", ""): 1},
    ]
