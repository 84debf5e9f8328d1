import csv
import gzip
import io
import json

import numpy as np
import pytest
from helpers.networks import leaf_spine, rack_names
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

from hybrid_dcn.base.errors import InputError
from hybrid_dcn.traffic import table
from hybrid_dcn.traffic.files import read_series, write_series
from hybrid_dcn.traffic.series import Reading

FABRIC = leaf_spine(3)
MATRIX = np.array([[0, 1500000, 0], [0, 0, 2500.5], [7, 0, 0]])
CLEAN = "src,dst,bytes\nr0,r1,1500000\nr1,r2,2500.5\nr2,r0,7\n"
RECORDS = [{"src": f"r{a}", "dst": f"r{b}", "bytes": MATRIX[a, b]} for a, b in np.argwhere(MATRIX)]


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
    "joined": CLEAN.replace("r2,r0", "src,dst,bytes\nr2,r0"),
    "prefixes and ports": CLEAN.replace("r0", "10.0.0.128/25").replace("r1", "10.0.1.9:443"),
    "mapped addresses": CLEAN.replace("r2", "::ffff:10.0.2.1"),
    "a unit a row": "src,dst,value,unit\nr0,r1,1.5,MB\nr1,r2,20004,bits\nr2,r0,7,B\n",
    "unknown sampling": "src,dst,bytes,sampling_rate\nr0,r1,1500,1000\nr1,r2,2500.5,0\nr2,r0,7,\n",
    "receivers down the side": "dst,r0,r1,r2\nr0,,,7\nr1,1500000,,\nr2,,2500.5,\n",
    "numbered columns": "0,1,2,3,4,5,6,7,8\n0,1500000,0,0,0,2500.5,7,0,0\n",
    "json records": json.dumps(RECORDS, indent=1),
    "json lines": "\n".join(map(json.dumps, RECORDS)),
    "wrapped json": json.dumps({"count": 3, "flows": RECORDS}),
    "nested json": json.dumps([{"source": {"ip": r.pop("src")}, **r} for r in map(dict, RECORDS)]),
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
        (",r0,r1\nr0,0,1\nr1,1,0\nr0,1,1\n", "line 1: a rack has two rows"),
        ("r0,r1\n0,1\n1,0\n1,1\n", "line 1: .* needs a row for each column"),
        ("nan nan nan nan nan 1 2 3 4\n0 1 1 1 0 1 1 1 0\n", "line 1: 'nan' is not a number"),
        ("src,dst,mb/s\nr0,r1,3\n", "'mb/s' could be bits or bytes"),
        ("src,dst,million bytes\nr0,r1,3\n", "has a multiplier"),
        ("src,dst,value,unit\nr0,r1,3,GB\nr0,r2,3,Gbps\n", "line 3: .* mixes rates with amounts"),
        ("src,dst,bytes\n10.0.0.0/16,10.0.1.1,3\n", "line 2: .* prefix within one rack"),
        ("time,duration,src,dst,mbps\n0,0,r0,r1,3\n", "line 2: .* its row lasts no time"),
        ("src,dst,bytes,sampling_rate\nr0,r1,3,0.01\n", "line 2: '0.01' .* is below 1"),
        ("time,src,dst,bytes\n1.71E+09,r0,r1,3\n", "a spreadsheet has rounded"),
        ('{"src": "r0", "dst": "r1", "bytes": 1}\n{"src": "r0", "ds', "line 2: .* not valid JSON"),
        (
            '[{"src": "r0", "dst": "r1", "bytes": 1}, {"src": "r0", "dst": "r1"}]',
            "record 2: an empty",
        ),
        ('{"src": "r0", "dst": "r1", "bytes": true}', "record 1: 'true' .* is not a number"),
        ('{"a": "r0", "dst": "r1", "bytes": 1}', "--columns src=NAME"),
        ("<?xml version='1.0'?><TrafficMatrixFile/>", "a TOTEM traffic matrix. What can be read"),
        (b"\xd4\xc3\xb2\xa1\x02\x00", "a packet capture"),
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
        ("20240131100000", "20240131100100.000"),
        ("20240131-1000", "20240131-1001"),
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


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=100)
@given(rack_names, st.sampled_from([0.001, 0.5, 7, 60, 86_400]), st.integers(0, 999))
@example(["=1+1", "7", "0"], 60, 0)
@example(["'=a", "=a", "-", "dst", "src"], 60, 0)
@example(["a,b", 'q"', "NA", "na", "10.0.0.1"], 60, 0)
def test_what_is_written_reads_back_and_is_never_a_formula(read, names, period_s, seed):
    rng, shape = np.random.default_rng(seed), (seed % 9 + 2, len(names), len(names))
    matrices = rng.integers(10**12, size=shape) * (rng.random(shape) < rng.random() ** 2)
    matrices *= 1 - np.eye(len(names), dtype=int)
    write_series(file := io.StringIO(), names, matrices, period_s)
    series = read(file.getvalue(), leaf_spine(names))
    assert np.array_equal(series.matrices, matrices)
    assert (series.period_s, series.notes) == (period_s, ())
    cells = [cell for row in csv.reader(io.StringIO(file.getvalue())) for cell in row]
    assert not any(cell.startswith(("=", "+", "-", "@")) for cell in cells)


@pytest.mark.parametrize(
    ("name", "size"),
    [
        ("Traffic (GB)", 1e9),
        ("gb", 1e9),
        ("Traffic (Gb)", 1e9 / 8),
        ("Rate [kBps]", 1e3),
        ("KBPS", 1e3 / 8),
        ("rate_gbps", 1e9 / 8),
        ("Mbits/sec", 1e6 / 8),
        ("MiB/s", 2**20),
        ("GB per hour", 1e9 / 3600),
        ("bytesPerSecond", 1),
        ("Mega Bytes", 1e6),
    ],
)
def test_units_as_columns_and_the_option_spell_them(read, name, size):
    assert read(f"src,dst,{name}\nr0,r1,1\n").matrices.sum() == pytest.approx(size)
    assert read("src,dst,value\nr0,r1,1\n", unit=name).matrices.sum() == pytest.approx(size)


def test_a_rate_lasts_for_its_duration_and_a_second_amount_is_named(read):
    assert read("src,dst,mbps,duration\nr0,r1,8,30\n").matrices.sum() == 30e6
    assert "'reply_bytes' is not read" in read("src,dst,bytes,reply_bytes\nr0,r1,5,7\n").notes[0]


def test_a_pivot_table_need_not_list_every_rack(read):
    assert read("from,r2\nr0,4\nr1,5\n").matrices[0, :, 2].tolist() == [4, 5, 0]
    assert read("from,1,2\n0,4,5\n").matrices[0, 0].tolist() == [0, 4, 5]


def test_with_named_columns_a_bad_first_row_is_not_taken_for_a_title(read):
    with pytest.raises(InputError, match="line 1: 'n/a' under 'bytes'"):
        read("r0,r1,n/a\nr0,r1,5\n", columns=("src", "dst", "bytes"))


@pytest.mark.parametrize(
    ("header", "times"),
    [
        ("time_ms", ("0", "30000", "60000")),
        ("Elapsed (min)", ("0", "0.5", "1")),
        ("end", ("1746086400", "1746086430", "1746086460")),
        ("step", ("7", "8", "9")),
        ("when", ("2025-05-01 08:00:00", "2025-05-01 08:00:30", "2025-05-01 08:01:00")),
        ("polled_at", ("1746086400", "1746086430", "1746086460")),
        ("time", ("23:59:30", "00:00:00", "00:00:30")),
        ("time", ("11:59:30 AM", "12:00:00 PM", "12:00:30 PM")),
        ("time", ("1746086400.02", "1746086429.97", "1746086460.01")),
        ("time,timeReceived", ("0,1746086400", "0,1746086430", "0,1746086460")),
        ("date,minute", ("2025-05-01,0", "2025-05-01,0.5", "2025-05-01,1")),
        ("day,time", ("1,23:59:30", "2,00:00:00", "2,00:00:30")),
        ("year,month,day,second", ("2025,4,30,86370", "2025,5,1,0", "2025,5,1,30")),
    ],
)
@pytest.mark.parametrize("interval_s", [None, 30])
def test_each_kind_of_time_column_makes_a_series(read, header, times, interval_s):
    rows = "".join(f"{time},r0,r1,{nth}\n" for nth, time in enumerate(times, 1))
    series = read(f"{header},src,dst,bytes\n{rows}", interval_s=interval_s)
    assert series.matrices[:, 0, 1].tolist() == [1, 2, 3]
    assert series.period_s == (interval_s if header == "step" else 30)


def test_a_column_that_may_be_the_time_is_named_and_can_be_chosen(read):
    rows = "n,src,dst,bytes\n0,r0,r1,1\n5,r0,r1,2\n"
    assert "no time column was found among 'n'" in read(rows).notes[0]
    assert read(rows, columns=("time=n",)).period_s == 5
    assert "the same time under 'time'" in read("time" + rows[1:].replace("5", "0")).notes[0]


@pytest.mark.parametrize("by_pair", [False, True])
def test_the_hour_that_comes_twice_is_not_added_to_itself(read, by_pair):
    clocks = ["00:30", "01:00", "01:30", "01:00", "01:30", "02:00"]
    rows = [(f"2025-11-02 {clock}", dst, nth) for nth, clock in enumerate(clocks) for dst in "12"]
    rows.sort(key=lambda row: row[1] * by_pair)
    series = read("time,src,dst,bytes\n" + "".join("{},0,{},{}\n".format(*row) for row in rows))
    assert series.matrices[:, 0, 1:].T.tolist() == [list(range(6))] * 2


def test_days_of_times_without_dates_are_refused_where_the_day_is_unclear(read):
    day = [f"{hour:02}:00,r0,r{dst},1\n" for dst in (1, 2) for hour in range(24)]
    assert len(read("time,src,dst,bytes\n" + "".join(day)).matrices) == 24
    with pytest.raises(InputError, match="its day is unclear"):
        read("time,src,dst,bytes\n" + "".join(day[:24] * 2 + day[24:] * 2))


@pytest.mark.parametrize("interval_s", [None, 30])
@pytest.mark.parametrize("late_s", [(0, 0.004, 0.008), (0.3, -0.2, 0), (0, 11.3, 17.9)])
def test_a_pollers_stamps_give_the_clean_series(read, late_s, interval_s):
    noise_s = np.random.default_rng(0).uniform(0, 0.002, (6, 3))
    rows = [
        f"{1746086400 + 30 * step + late_s[a] + noise_s[step, a]},r{a},r{(a + 1) % 3},{8 + step}\n"
        for step in range(6)
        for a in range(3)
    ]
    series = read("time,src,dst,gbps\n" + "".join(rows), interval_s=interval_s)
    assert series.period_s == 30
    assert series.matrices.sum(axis=(1, 2)) == pytest.approx(np.arange(8, 14) * 3 * 30e9 / 8)


def test_pairs_that_send_in_turn_keep_their_own_periods(read):
    rows = "".join(f"{10 * step},r{step % 3},r{(step + 1) % 3},8\n" for step in range(12))
    assert read("time,src,dst,gbps\n" + rows).matrices.sum(axis=(1, 2)).tolist() == [10e9] * 12


def test_a_rate_is_spread_over_bins_shorter_than_its_step(read):
    rates = "time,src,dst,gbps\n0,r0,r1,8\n10,r0,r1,16\n"
    assert read(rates, interval_s=5).matrices[:, 0, 1].tolist() == [5e9, 5e9, 10e9, 10e9]


def test_one_line_says_what_was_understood(read):
    rows = "0,r0,r1,3\n0,r1,r1,1\n60,r0,192.0.2.1,4\n"
    series = read("time,src,dst,GB\n" + rows, scale=2)
    assert series.summary() == (
        "read a table, columns time, src, dst, GB; amounts in GB times 2; 2 periods of 60 s from "
        "0 s to 60 s; 6 GB between racks and 2 GB within them; "
        "left out 8 GB (50.0%) with an address outside the subnets"
    )
    assert series.missing_share == 0.5


def test_a_prometheus_answer_needs_a_unit_and_no_running_total(read):
    def answer(**labels):
        values = [[1746086400 + 15 * step, value] for step, value in enumerate(["8", "NaN", "4"])]
        result = [{"metric": {"rack": "r2", "dst": "r0", **labels}, "values": values}]
        return json.dumps({"status": "success", "data": {"resultType": "matrix", "result": result}})

    options = {"columns": ("src=rack",), "interval_s": 15}
    assert read(answer(), unit="bytes/s", **options).matrices[:, 2, 0].tolist() == [120, 0, 60]
    assert read(answer(__name__="demand_bytes"), **options).matrices.sum() == 12
    with pytest.raises(InputError, match="has no unit"):
        read(answer(), **options)
    with pytest.raises(InputError, match="running total"):
        read(answer(__name__="sent_bytes_total"), unit="bytes", **options)


@pytest.mark.parametrize(
    "text",
    [
        "?SNDlib native format; type: network; version: 1.0\n# made up\nMETA (\n granularity = "
        "5min\n unit = MBITPERSEC\n)\nDEMANDS (\n d ( r1 r2 ) 1 16.00 UNLIMITED\n)\n",
        '<network xmlns="http://sndlib.zib.de/network"><meta><granularity>5min</granularity>'
        "<unit>MBITPERSEC</unit></meta><demands><demand><source>r1</source><target>r2</target>"
        "<demandValue> 16.0 </demandValue></demand></demands></network>",
    ],
)
def test_sndlibs_rates_last_for_its_granularity(read, text):
    assert read(text).matrices[:, 1, 2].tolist() == [2e6 * 300]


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
