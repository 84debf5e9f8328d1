import io
import subprocess
import sys
from dataclasses import astuple
from functools import partial
from uuid import uuid4

import numpy as np
import pandas as pd
import pytest
from helpers.networks import rack_names
from helpers.serving import run_command
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from hybrid_dcn.base.errors import InputError
from hybrid_dcn.base.state_folder import fabric_folder
from hybrid_dcn.domain.vm_series import SeriesKey
from hybrid_dcn.forecasting.table import read_series_table
from hybrid_dcn.telemetry.export import long_csv, long_page, wide_csv
from hybrid_dcn.telemetry.snapshot import Selection
from hybrid_dcn.telemetry.store import FILE_NAME, SampleStore
from topologies.file import DEMO_FABRIC, demo_fabric

NAN = np.nan


@pytest.fixture
def xweaver(capsys):
    return lambda *words: astuple(run_command(capsys, *words))


@pytest.fixture
def saved(tmp_path):
    def save(text):
        (tmp_path / "series.csv").write_bytes(text.encode())
        return tmp_path / "series.csv"

    return save


@pytest.mark.parametrize(
    "text",
    [
        "vm a,b\n1.5,2\n,\n3,NaN\n",
        "\ufeffvm a,b\r\n\r\n1.5,2\r\n,\r\n3,\r\n\r\n",
        "Usage, March\n\nvm a;b\n1,5;2\n;\n3;n/a\n",
        "vm a;\tb\n1.5;\t2\n;\t\n3;\t\n",
        "Date,Time,vm a,b\n2025-05-01,23:55,1.5%,2\n2025-05-02,00:00,,\n2025-05-02,00:05,3%,\n",
        "time,vm a,b\n2025-10-26 02:50,1.5,2\n2025-10-26 02:55,,\n2025-10-26 02:00,3,\n",
        ",vm a,b\n0,1.5,2\n1,,\n2,3,\n",
        "step,vm a,b\n1,1.5,2\n2,,\n3,3,\n",
        "host,time,cpu\nvm a,0,1.5\nvm a,300,\nvm a,600,3\nb,0,2\n",
        '{"time": 0, "vm a": 1.5, "b": 2}\n{"time": 300, "b": null}\n{"time": 600, "vm a": 3}\n',
        "Usage,,\nvm a,b,\n1.5,2,\n,,\n3,,\n",
        "time\tvm a\tb\n2024-01-31 10:00\t1.5\t2\n2024-01-31 10:05\t\t\n2024-01-31 10:10\t3\t\n",
        "vm a, Timestamp [ms], b\n1.5, 3e5, 2\n, 6e5,\n3, 9e5,\n,,\n",
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(saved, text):
    table = read_series_table(saved(text))
    assert table.names == ["vm a", "b"]
    np.testing.assert_array_equal(table.values, [[1.5, 2], [NAN, NAN], [3, NAN]])
    assert table.step_s == (300 if "time" in text.lower() else None)


@pytest.mark.parametrize(
    ("text", "names", "values"),
    [
        ('cpu load\n1\n\n""\n4\n\n', ["cpu load"], [[1], [NAN], [NAN], [4]]),
        ("0,1\n5,6\n", ["0", "1"], [[5, 6]]),
        ("10.0.0.1,10.0.0.2\n5,6\n", ["10.0.0.1", "10.0.0.2"], [[5, 6]]),
        ("Load\ntime,10.9.0.1\n1,5\n", ["10.9.0.1"], [[5]]),
        ("Load\ntime,101,205\n1,5,6\n", ["101", "205"], [[5, 6]]),
        ("17,4\n0.5,0.25\n", ["17", "4"], [[0.5, 0.25]]),
        ("ts,vm,v\n1746086400,7,1\n1746086400,9,2\n", ["7", "9"], [[1, 2]]),
        (
            '{"data": {"resultType": "matrix", "result": [{"metric": {"__name__": "up", "job": "a"}'
            ', "values": [[10, "1"], [20, "2"], [40, "4"]]}]}}',
            ['up{job="a"}'],
            [[1], [2], [NAN], [4]],
        ),
        ("a,note\n1,checked\n2,\n", ["a", "note"], [[1, NAN], [2, NAN]]),
        ("a,a\n,\nnan,nan\n5,6\n", ["a", "a"], [[NAN, NAN], [NAN, NAN], [5, 6]]),
    ],
)
def test_odd_but_sound_tables(saved, text, names, values):
    table = read_series_table(saved(text))
    assert table.names == names
    np.testing.assert_array_equal(table.values, values)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a,b\n1,2\n3,x\n", "line 3: 'x' is not a number"),
        ("a,b\n1,x\n3,4\n", "line 2: 'x' is not a number"),
        ("a,b\n1,2\n3,1e99\n", "line 3: '1e99' is too large"),
        ("a,b\n1,$2\n3,$4\n", "line 2: '.2' is not a number"),
        ("a\nlow\nhigh\n", "line 2: 'low' is not a number"),
        ("a,b\n", "no rows"),
        ("1.5,2\n3,4\n", "line 1: expected a header"),
        ("7\n9\n8\n", "line 1: expected a header"),
        ("31,12\n30,14\n", "line 1: expected a header"),
        ("2025-05-01 08:00,3\n2025-05-01 08:05,4\n", "line 1: expected a header"),
        ("time,a\n1,1\n1,8\n2,1\n2,8\n", "line 3: times repeat.*--wide"),
        ("a\n5%\n0.05\n", "line 3: '0.05' has no % sign"),
        ("time,a\n9,1\n8,1\n", "line 3: time goes backward"),
        (",".join(["a"] * 20_001) + "\n1,2\n", "the limit is 20,000 columns"),
    ],
    ids=range(14),
)
def test_mistakes_name_the_line_and_the_cause(saved, text, message):
    with pytest.raises(InputError, match=message):
        read_series_table(saved(text))


def test_forecast_prints_the_header_and_a_row_for_each_from_row(xweaver, saved, tmp_path):
    frame = pd.DataFrame({"$a_{": np.resize([1, 2, 9], 90), "b, c": 5.0, "never": NAN})
    path, plot = saved(frame.to_csv(index=False)), tmp_path / "plot.png"
    code, out, err = xweaver("forecast", path, "--from", 60, "--day", 30, "--plot", plot)
    printed = pd.read_csv(io.StringIO(out))
    assert (code, list(printed)) == (0, list(frame))
    np.testing.assert_allclose(printed, frame[60:], atol=0.2)
    assert all(peer in err for peer in ("last value", "best moving average", "same time yesterday"))
    assert plot.read_bytes().startswith(b"\x89PNG")

    code, _, err = xweaver("forecast", path, "--from", 90)
    assert (code, "past the last data row, which is 89" in err) == (2, True)


def test_an_export_can_be_forecast(xweaver, saved):
    assert xweaver("telemetry", "export", DEMO_FABRIC)[0] == 2
    store = SampleStore(fabric_folder(demo_fabric()) / FILE_NAME)
    for period in range(60):
        store.write(
            3600 * period, 3600, {SeriesKey("cpu", "a"): period % 24, SeriesKey("io", "a"): 1}
        )
    assert (
        xweaver("telemetry", "export", DEMO_FABRIC, "--metric", "io")[1].count(",io,a,,1\n") == 60
    )
    _, wide, _ = xweaver("telemetry", "export", DEMO_FABRIC, "--wide", "--metric", "cpu")
    ahead = pd.read_csv(io.StringIO(xweaver("forecast", saved(wide))[1]))
    np.testing.assert_allclose(ahead["cpu a"], range(12, 18), atol=1)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=15)
@given(rack_names, st.integers(0, 999))
def test_both_forms_of_an_export_read_back_as_the_samples(saved, tmp_path, vms, seed):
    keys = [SeriesKey("cpu", vm) for vm in vms] + [SeriesKey("traffic", *vms[:2])]
    samples = np.random.default_rng(seed).integers(-20, 100, (8, len(keys))).astype(float)
    samples[samples < 0], samples[4], samples[[0, 1, -1]] = NAN, NAN, 1
    store = SampleStore(tmp_path / f"{uuid4()}.sqlite")
    for period, row in enumerate(samples):
        if taken := {key: value for key, value in zip(keys, row, strict=True) if value >= 0}:
            store.write(1_746_086_400 + 60 * period, 60, taken)
    for parts in (wide_csv(store, Selection()), long_csv(partial(long_page, store, Selection()))):
        table = read_series_table(saved("".join(parts)))
        order = [table.names.index(str(key)) for key in keys]
        np.testing.assert_array_equal(table.values[:, order], samples)


def test_forecasting_imports_neither_torchs_compiler_nor_the_generator(saved):
    check = "assert not {'torch._dynamo', 'scipy.signal'} & set(sys.modules)"
    script = f"from hybrid_dcn.cli.commands.forecast import *; forecast(Path(sys.argv[1])); {check}"
    table = saved("a\n" + "1\n2\n9\n" * 20)
    subprocess.run([sys.executable, "-c", script, table], check=True, capture_output=True)
