import shutil
import socket
import struct
import subprocess
import time

import numpy as np
import pytest
from helpers.networks import leaf_spine

from hybrid_dcn.traffic.files import read_series
from hybrid_dcn.traffic.series import Reading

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
def test_nfdumps_own_csv_is_binned_over_each_flows_duration(tmp_path):
    (folder := tmp_path / "flows").mkdir()
    flows = [
        ("10.0.0.1", "10.0.1.1", 3000, 30_000, 180_000),
        ("10.0.2.1", "10.0.0.9", 7, 61_500, 61_500),
        ("10.0.2.1", "192.0.2.1", 5, 1000, 2000),
    ]
    collect(folder, netflow_v5(*flows))
    export = subprocess.check_output(["nfdump", "-R", folder, "-o", "csv"])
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
    assert series.notes == ("left out 6,400 bytes that other exporters also saw",)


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
