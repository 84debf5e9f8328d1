import gzip
import io
import json

import numpy as np
import pytest
from helpers.networks import leaf_spine

from hybrid_dcn.base.errors import InputError
from hybrid_dcn.traffic import table
from hybrid_dcn.traffic.files import read_series, write_series
from hybrid_dcn.traffic.patterns import generate
from hybrid_dcn.traffic.series import Reading

FABRIC = leaf_spine(3)
MATRIX = np.array([[0, 1500000, 0], [0, 0, 2500.5], [7, 0, 0]])
CLEAN = "src,dst,bytes\nr0,r1,1500000\nr1,r2,2500.5\nr2,r0,7\n"


@pytest.fixture
def read(tmp_path):
    def read(content, fabric=FABRIC, **options):
        path = tmp_path / "demand"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_series(path, fabric, Reading(**options))

    return read


def saved(save, array):
    save(file := io.BytesIO(), array)
    return file.getvalue()


SAME = {
    "clean": CLEAN,
    "gzip": gzip.compress(CLEAN.encode(), mtime=0),
    "byte-order mark": "\ufeff" + CLEAN,
    "windows": CLEAN.replace("\n", "\r\n"),
    "old mac": CLEAN.replace("\n", "\r"),
    "tabs": CLEAN.replace(",", "\t"),
    "spaces": CLEAN.replace(",", "   "),
    "padded": CLEAN.replace(",", " , "),
    "capitals": CLEAN.upper(),
    "title": "Traffic, Monday\n\n" + CLEAN,
    "empty rows": CLEAN.replace("7\n", "7\n\n,,\n  \n"),
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "decimal comma": CLEAN.replace(",", ";").replace("2500.5", "2.500,5"),
    "thousands": CLEAN.replace("1500000", '"1,500,000"'),
    "repeats and loops": CLEAN.replace(",7", ",3\nr2,r0,4\nr1,r1,99"),
    "other columns": "Bytes,note,To,From\n1500000,a,r1,r0\n2500.5,,r2,r1\n7,c,r0,r2\n",
    "numbers": "#id,src,dst,pdf_num_bytes\n0,0,1,1.5e6\n1,1,2,2500.5\n2,2,0,7\n",
    "addresses": CLEAN.replace("r0", "10.0.0.7").replace("r1", "10.0.1.200"),
    "units": "src,dst,Traffic (kB)\nr0,r1,1500\nr1,r2,2.5005\nr2,r0,0.007\n",
    "labelled": ",r1,r0,r2\nr2,,7,0\nr0,1500000,0,0\nr1,0,0,2500.5\n",
    "labelled last": "Title\n,,,,\nr2,r1,r0,,note\n0,0,7,r2,a\n0,1500000,0,r0,\n2500.5,0,0,r1,\n",
    "headed": "r0;r1;r2\n0;1500000;0\n0;0;2500,5\n7;0;0\n",
    "numbered": ",0,1,2\n0,0,1500000,0\n1,0,0,2500.5\n2,7,0,0\n",
    "square": "0 1500000 0\n0 0 2500.5\n7 0 0\n",
    "flattened": "5,1500000,0,0,5,2500.5,7,0,5\n",
    "json": json.dumps(MATRIX.tolist()),
    "npy": saved(np.save, MATRIX),
    "npz": saved(np.savez_compressed, MATRIX[None]),
}


@pytest.mark.parametrize("form", SAME)
def test_each_form_gives_the_clean_files_matrix(read, form):
    assert read(SAME[form]).matrices == pytest.approx(MATRIX[None])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.replace(",7", ",-7"), "line 4: '-7' under 'bytes' is negative"),
        (CLEAN.replace(",7", ",NaN"), "line 4: 'NaN' under 'bytes' is not a number"),
        (CLEAN.replace(",7", ",inf"), "line 4: 'inf' under 'bytes' is not a number"),
        (CLEAN.replace(",7", ","), "line 4: an empty cell"),
        ("Title\n\n" + CLEAN.replace("r1,r2", "\nr1,r9"), "line 6: 'r9' under 'dst' is not one of"),
        (CLEAN.replace("1500000", "1,500,000"), "line 2: '500' is beyond the last column"),
        (CLEAN.replace("r2,r0", '"r2,r0'), "line 4: a quote is never closed"),
        ('src,dst,bytes\nr0,r1,"1,500"\n', "line 2: '1,500' .* thousands or decimals"),
        ("src;dst;bytes\nr0;r1;1.500\n", "line 2: '1.500' .* thousands or decimals"),
        ("src,dst,flows\nr0,r1,3\n", "line 1: one column must hold the amount"),
        ("src,dst,bytes,bytes\nr0,r1,3,4\n", "line 1: two columns are called 'bytes'"),
        ("src,dst,bytes\n", "no rows"),
        ("src,dst,bytes\n8.8.8.8,10.0.0.1,5\n", "no row has both"),
        ("time,src,dst,bytes\n01/02/2024,r0,r1,5\n", "line 2: .* day or the month first"),
        ("time,src,dst,bytes\n2024-01-02,r0,r1,5\nsoon,r0,r1,5\n", "line 3: 'soon' .* not a date"),
        ("time,src,dst,bytes\n45352.41,r0,r1,5\n45352.42,r0,r1,5\n", "spreadsheet's day number"),
        ("0 1 2\n3 x 5\n6 7 8\n", "line 2: 'x' is not a number"),
        ("0 1 2\n3 4 5\n", "2 rows do not make whole matrices"),
        ("0 1 2 3\n", "line 1: 4 numbers are neither a row nor a matrix for 3 racks"),
        (",r0,r1,r7\nr0,1,2,3\n", "line 1: 'r7' heads a column of numbers"),
        (",r0,r1\nr0,0,1\nr1,1,0\nr2,1,1\n", "line 1: a matrix needs one row and one column"),
        ("", "is empty"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-9], "ended before"),
        (saved(np.save, -MATRIX), r"at \[0, 1\] is not a number of zero or more"),
        (saved(np.save, np.ones((4, 4))), "not matrices for 3 racks"),
        (saved(np.save, np.array([{}])), "not .* of object"),
        ("3 1\n1 0 1 0 1 9:1.0\n", "line 2: not a coflow: it names a rack beyond"),
    ],
)
def test_mistakes_name_the_file_the_place_and_the_cause(read, content, message):
    with pytest.raises(InputError, match=f"demand.*{message}"):
        read(content)


@pytest.mark.parametrize(
    "times",
    [
        ("1706695200", "1706695260"),
        ("1706695200000", "1706695260000"),
        ("2024-01-31 10:00:00", "2024-01-31T10:01"),
        ("2024-01-31T11:00:00+01:00", "2024-01-31T10:01:00Z"),
        ("31/01/2024 10:00", "31/01/2024 10:01"),
        ("1/31/2024 10:00:00 AM", "1/31/2024 10:01:00 AM"),
        ("31.01.2024 10:00:00", "31.01.2024 10:01:00"),
        ("31 Jan 2024 10:00:00", "31 Jan 2024 10:01:00"),
    ],
)
def test_times_in_any_spelling_and_order_make_the_same_series(read, times):
    series = read(f"time,src,dst,bytes\n{times[1]},r0,r1,2\n{times[0]},r0,r1,1\n")
    assert series.times.tolist() == [1706695200, 1706695260]
    assert (series.period_s, series.matrices[:, 0, 1].tolist()) == (60, [1, 2])


def test_a_date_column_joins_the_time_column(read):
    rows = "date,time,src,dst,bytes\n2024-01-31,10:00:00,r0,r1,1\n2024-02-01,10:00:00,r0,r1,2\n"
    assert read(rows).period_s == 86_400


def test_rates_last_for_their_step_however_they_are_binned(read):
    rates = "time,src,dst,gbps\n0,r0,r1,8\n10,r0,r1,16\n20,r0,r1,8\n"
    assert read(rates).matrices[:, 0, 1].tolist() == [10e9, 20e9, 10e9]
    assert read(rates, interval_s=20).matrices[:, 0, 1].tolist() == [30e9, 10e9]
    assert read("0 8 0\n0 0 0\n0 0 0\n", unit="mbps", interval_s=5, scale=2).matrices.sum() == 1e7


def test_columns_can_be_named_and_hosts_counted_into_racks(read):
    columns = ("-", "time", "src", "dst", "bytes")
    series = read("0 5 0 47 72\n0 65 16 17 9\n", columns=columns, hosts_per_rack=16, interval_s=30)
    assert np.argwhere(series.matrices).tolist() == [[0, 0, 2]]
    assert len(series.matrices) == 3


def test_a_reducers_bytes_come_evenly_from_its_mappers(read):
    coflows = "3 2\n1 0 2 0 1 1 2:4.0\n2 61000 1 2 2 0:1.0 2:9.0\n"
    assert read(coflows).matrices.tolist() == [[[0, 0, 2e6], [0, 0, 2e6], [1e6, 0, 0]]]
    assert read(coflows, interval_s=60).matrices.sum(axis=(1, 2)).tolist() == [4e6, 1e6]


@pytest.mark.parametrize("names", [["a,b", 'q"', "NA"], ["=1+1", "b", "c"]])
def test_what_is_written_reads_back_and_is_never_a_formula(read, names):
    matrices = np.rint(generate("skewed", 3, 4))
    matrices[2] = 0
    write_series(file := io.StringIO(), names, matrices, 0.5)
    series = read(file.getvalue(), leaf_spine(names))
    assert np.array_equal(series.matrices, matrices)
    assert series.period_s == 0.5 and "=" not in file.getvalue()


def test_inputs_past_a_limit_are_refused(read, monkeypatch):
    with pytest.raises(InputError, match="the limit is 200,000; use a longer --interval"):
        read("time,src,dst,bytes\n0,r0,r1,1\n1e9,r0,r1,1\n", interval_s=1)
    monkeypatch.setattr(table, "MAX_BYTES", 1 << 20)
    for content in (b"0" * (2 << 20), gzip.compress(b"0" * (2 << 20), mtime=0)):
        with pytest.raises(InputError, match="the limit is 1 MB"):
            read(content)


def test_bins_after_long_flows_have_ended_hold_exactly_nothing(read):
    rows = np.random.default_rng(1).uniform(3, 40, (50, 3))
    flows = "".join(f"{start},{duration},r0,r1,{size}\n" for start, duration, size in rows)
    series = read(f"time,duration,src,dst,bytes\n{flows}99,0,r0,r2,1\n", interval_s=1)
    assert series.matrices[-15:].sum(axis=0).tolist() == [[0, 0, 1], [0, 0, 0], [0, 0, 0]]
