import json
import shutil
import socket
import struct
import subprocess
import time

import numpy as np
import pytest
from helpers.networks import leaf_spine

from hybrid_dcn.base.errors import InputError
from hybrid_dcn.traffic.files import read_series
from hybrid_dcn.traffic.series import Reading
from topologies import make_fabric

FABRIC = leaf_spine(3)
BOOT_S, UPTIME_MS, SAMPLING = 1_709_287_200, 200_000, 100


def netflow_v5(*flows):
    header = len(flows), UPTIME_MS, BOOT_S + UPTIME_MS // 1000, 0, 0, 0, 0, 0x4000 | SAMPLING
    packet = struct.pack(">HHIIIIBBH", 5, *header)
    for src, dst, size, first_ms, last_ms in flows:
        packet += socket.inet_aton(src) + socket.inet_aton(dst) + bytes(8)
        packet += struct.pack(">IIIIHHxBB9x", 1, size, first_ms, last_ms, 1234, 80, 16, 6)
    return packet


def collect(folder, packet):
    """Through a real nfcapd on loopback."""
    with socket.socket(type=socket.SOCK_DGRAM) as probe:
        probe.bind(("127.0.0.1", 0))
        address = probe.getsockname()
    command = ["nfcapd", "-b", address[0], "-p", str(address[1]), "-w", folder]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as collector:
        try:
            next(line for line in collector.stderr if "Startup" in line)
            with socket.socket(type=socket.SOCK_DGRAM) as exporter:
                exporter.sendto(packet, address)
            next(line for line in collector.stderr if "exporter" in line.lower())
        finally:
            while collector.poll() is None:  # it misses a signal that comes just before it waits
                collector.terminate()
                time.sleep(0.1)


@pytest.mark.skipif(not shutil.which("nfcapd"), reason="nfdump is not installed")
@pytest.mark.parametrize("output", ["csv", "json"])
def test_nfdumps_own_export_is_binned_over_each_flows_duration(tmp_path, output):
    (folder := tmp_path / "flows").mkdir()
    flows = [
        ("10.0.0.1", "10.0.1.1", 3000, 30_000, 180_000),
        ("10.0.2.1", "10.0.0.9", 7, 61_500, 61_500),
        ("10.0.2.1", "192.0.2.1", 5, 1000, 2000),
    ]
    collect(folder, netflow_v5(*flows))
    export = subprocess.check_output(["nfdump", "-R", folder, "-o", output])
    (path := tmp_path / "flows.csv").write_bytes(export)
    series = read_series(path, FABRIC, Reading(interval_s=60))
    assert series.matrices[:, 0, 1] / SAMPLING == pytest.approx([600, 1200, 1200])
    assert series.matrices[:, 2, 0] / SAMPLING == pytest.approx([0, 7, 0])
    assert series.notes == ("left out 500 bytes (0.2%) with an address outside the subnets",)
    path.write_bytes(export * 2)
    assert read_series(path, FABRIC).matrices.sum(axis=(1, 2)).tolist() == [2 * 3007 * SAMPLING]


def flow_line(agent, src, dst, port, size):
    frame = "020000000001,020000000002,0x0800,0,0"
    return f"FLOW,{agent},1,2,{frame},{src},{dst},6,0x00,64,{port},80,0x10,{size},{size - 18},64\n"


def test_sflowtool_lines_are_scaled_by_their_sampling_rate(tmp_path):
    counters = "CNTR,192.0.2.1,17,6,100000000,0,3,175283,1364,25,29,0,3,0,0,0,0,0,0,0,1\n"
    lines = [flow_line("192.0.2.1", *ends, 9, 1000) for ends in (("10.0.0.1", "10.0.1.1"), "--")]
    (path := tmp_path / "sflow.txt").write_text(counters + "".join(lines))
    assert read_series(path, FABRIC).matrices.sum() == 64_000


def test_a_flow_seen_at_two_hops_counts_once_but_flows_on_two_spines_add_up(tmp_path):
    two_hops = [flow_line(agent, "10.0.0.1", "10.0.1.1", 9, 100) for agent in "aab"]
    two_spines = [flow_line(a, "10.0.0.1", "10.0.2.1", p, 100) for a, p in (("b", 1), ("c", 2))]
    (path := tmp_path / "sflow.txt").write_text("".join(two_hops + two_spines))
    series = read_series(path, FABRIC)
    assert series.matrices[0, 0].tolist() == [0, 12_800, 12_800]
    assert series.left_out == {"that other exporters also saw": 6400}


def test_sflowtools_default_output_has_times(tmp_path):
    def datagram(unix_s):
        return (
            f"startDatagram ====\nunixSecondsUTC {unix_s}\nagent 192.0.2.1\n"
            "startSample ----\nsampleType FLOWSAMPLE\nmeanSkipCount 10\nsampledPacketSize 64\n"
            "srcIP 10.0.2.5\ndstIP 10.0.1.5\nUDPSrcPort 1\nUDPDstPort 2\nendSample   ----\n"
            "startSample ----\nsampleType COUNTERSSAMPLE\nifInOctets 999\nendSample   ----\n"
            "endDatagram   ====\n"
        )

    (path := tmp_path / "sflow.txt").write_text("".join(map(datagram, (600, 601, 625))))
    series = read_series(path, FABRIC, Reading(interval_s=10))
    assert np.array_equal(series.matrices[:, 2, 1], [1280, 0, 640])
    assert len(read_series(path, FABRIC).matrices) == 1


@pytest.fixture
def read(tmp_path):
    def read(*lines, fabric=FABRIC, **options):
        (tmp_path / "export").write_text("\n".join(lines))
        return read_series(tmp_path / "export", fabric, Reading(**options))

    return read


@pytest.mark.skipif(not shutil.which("pmacctd"), reason="pmacct is not installed")
def test_pmaccts_own_export_of_a_capture(tmp_path):
    capture = struct.pack("<IHHiIII", 0xA1B2C3D4, 2, 4, 0, 0, 65535, 1)
    for second, size in ((0, 100), (61, 300), (62, 500)):
        frame = bytes(12) + struct.pack(">HBBHIBBH", 0x800, 0x45, 0, size, 0, 64, 17, 0)
        frame = (frame + bytes([10, 0, 2, 1, 10, 0, 0, 1])).ljust(14 + size, b"\1")
        capture += struct.pack("<IIII", BOOT_S + second, 0, len(frame), len(frame)) + frame
    (tmp_path / "in.pcap").write_bytes(capture)
    settings = ["pcap_savefile: in.pcap", "plugins: print", "print_output: json"]
    settings += ["print_output_file: out", "aggregate: src_host,dst_host,timestamp_start"]
    (tmp_path / "conf").write_text("\n".join(settings) + "\n")
    subprocess.run(["pmacctd", "-f", "conf"], cwd=tmp_path, check=True, capture_output=True)
    series = read_series(tmp_path / "out", FABRIC, Reading(interval_s=60))
    assert series.matrices[:, 2, 0].tolist() == [100, 800]


@pytest.mark.parametrize("column", ["routerIP", "sampler_address", "interface-id", "direction"])
def test_each_flow_counts_once_wherever_it_was_measured(read, column):
    """The first place sees more in all, and only the second sees the last flow."""
    rows = ["0,10.0.0.1,10.0.1.1,900", "0,10.0.0.2,10.0.1.1,50", "1,10.0.0.2,10.0.1.1,50"]
    series = read(f"{column},src,dst,bytes", *rows, "1,10.0.0.3,10.0.1.1,7")
    assert series.matrices.sum() == 957


def test_a_flow_that_moves_to_another_exporter_keeps_its_bytes(read):
    rows = ["0,60,a,r0,r1,5", "1,61,b,r0,r1,5", "600,660,c,r0,r1,3", "600,660,d,r0,r1,3"]
    assert read("start,end,exporter,src,dst,bytes", *rows).matrices.sum() == 8


def test_with_no_exporter_named_records_of_a_flow_that_overlap_count_once(read):
    rows = [
        "0,60,r0,1,r1,80,5",
        "0.01,60,r0,1,r1,80,5",
        "60.02,9,r0,1,r1,80,2",
        "0,60,r0,2,r1,80,1",
    ]
    header = "firstSeen,duration,srcAddr,srcPort,dstAddr,dstPort,bytes"
    assert read(header, *rows).matrices.sum() == 8
    assert read(header, *rows, one_exporter=True).matrices.sum() == 13


def test_small_flows_sampled_at_every_port_of_their_path_are_not_overcounted(read):
    rng = np.random.default_rng(0)
    packets = rng.integers(1, 100, 4000)
    rows = [
        f"9,{agent},0:{port},10.0.0.1,10.0.1.1,{flow},1000,100"
        for agent in ("leaf", "spine")
        for port in (1, 2)
        for flow in np.arange(len(packets)).repeat(rng.binomial(packets, 0.01))
    ]
    names = "unixSecondsUTC,agent,sourceId,srcIP,dstIP,TCPSrcPort,sampledPacketSize,meanSkipCount"
    found = read(*rows, columns=tuple(names.split(","))).matrices.sum()
    assert found == pytest.approx(1000 * packets.sum(), rel=0.06)


def test_sflowtools_custom_lines_skip_arp_and_must_name_the_agent_if_samples_repeat(read):
    columns = ("unixSecondsUTC", "srcIP", "dstIP", "sampledPacketSize", "meanSkipCount")
    arp, sample = "5,,,60,10", "5,10.0.2.2,10.0.0.2,900,10"
    series = read(arp, sample, arp, columns=columns)
    assert (series.matrices.sum(), series.left_out) == (9000, {"with no IP address": 1200})
    with pytest.raises(InputError, match=r"line 2: .* add agent,sourceId"):
        read(sample, sample, columns=columns)
    assert read(sample, sample, columns=columns, one_exporter=True).matrices.sum() == 18_000


def test_ipv6_flows_find_their_racks_in_their_own_fields(read):
    spec = FABRIC.to_spec()
    for nth, rack in enumerate(spec["racks"].values()):
        rack["subnet6"] = f"2001:db8:{nth}::/48"
    flows = [
        {"src4_addr": "10.0.0.1", "dst4_addr": "10.0.1.1", "in_bytes": 3},
        {"src6_addr": "2001:db8:0::1", "dst6_addr": "2001:db8:2::1", "in_bytes": 4},
    ]
    assert read(json.dumps(flows), fabric=make_fabric(spec)).matrices[0, 0].tolist() == [0, 3, 4]


@pytest.mark.parametrize("no_time", ["0000-00-00 00:00:00", "1970-01-01 01:00:00"])
def test_a_flow_with_no_start_counts_in_the_total_and_in_no_bin(read, no_time):
    rows = ["ts,td,sa,da,ibyt", f"{no_time},5,r0,r1,2", "2025-05-01 08:00:00,5,r0,r1,6", ",,-,-,-"]
    assert read(*rows).matrices.sum() == 8
    binned = read(*rows, interval_s=10)
    assert (binned.matrices.sum(), binned.left_out) == (6, {"with no start time": 2})


@pytest.mark.parametrize(
    "lines",
    [
        [
            "#separator \\x09",
            "#fields\tts\tid.orig_h\tid.resp_h\tduration\torig_bytes\tresp_bytes",
            "#types\ttime\taddr\taddr\tinterval\tcount\tcount",
            "1746086400.1\t10.0.2.1\t10.0.0.1\t1.5\t30\t70",
            "1746086400.2\t10.0.2.1\t10.0.0.1\t-\t-\t-",
            "#close\t2025-05-01-09-00-00",
        ],
        ["Address A,Address B,Bytes,Bytes A → B,Bytes B → A", "10.0.0.1,10.0.2.1,100,70,30"],
        ["Nodes 3", "Connections 2", "2->0 start 0 size 30", "0->2 id 2 size 70"],
    ],
    ids=["zeek", "wireshark", "htsim"],
)
def test_other_programs_lists_give_each_direction_its_bytes(read, lines):
    assert read(*lines).matrices.tolist() == [[[0, 0, 70], [0, 0, 0], [30, 0, 0]]]
