import io
import subprocess
import sys
from dataclasses import astuple

import numpy as np
import pandas as pd
import pytest
from helpers.serving import run_command

from hybrid_dcn.base.errors import InputError
from hybrid_dcn.base.state_folder import fabric_folder
from hybrid_dcn.domain.vm_series import SeriesKey
from hybrid_dcn.forecasting.table import read_series_table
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
        "Usage,,\nvm a,b,\n1.5,2,\n,,\n3,,\n",
        "time\tvm a\tb\n2024-01-31 10:00\t1.5\t2\n2024-01-31 10:05\t\t\n2024-01-31 10:10\t3\t\n",
        "vm a, Timestamp [ms], b\n1.5, 300, 2\n, 600,\n3, 900,\n,,\n",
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
        ("time,a\n9,1\n8,1\n", "line 3: time goes backward"),
        (",".join(["a"] * 20_001) + "\n1,2\n", "the limit is 20,000 columns"),
    ],
    ids=range(9),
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


def test_forecasting_imports_neither_torchs_compiler_nor_the_generator(saved):
    check = "assert not {'torch._dynamo', 'scipy.signal'} & set(sys.modules)"
    script = f"from hybrid_dcn.cli.commands.forecast import *; forecast(Path(sys.argv[1])); {check}"
    table = saved("a\n" + "1\n2\n9\n" * 20)
    subprocess.run([sys.executable, "-c", script, table], check=True, capture_output=True)
