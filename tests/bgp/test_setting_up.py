"""A BGP fabric's file, its routers' lines, its samples, and what doctor makes of them."""

from collections import Counter
from dataclasses import astuple

import pytest
import yaml
from helpers import datagrams as wire
from helpers.frr import bgp_lab
from helpers.serving import run_command

from hybrid_dcn.base.errors import InputError
from hybrid_dcn.doctor import routers as doctor
from hybrid_dcn.domain.routers import Routers
from hybrid_dcn.emulation import namespaces
from hybrid_dcn.emulation.router_relay import check_controller
from hybrid_dcn.telemetry.flows import Flows
from hybrid_dcn.telemetry.sflow import Datagram, Packet, parse_datagram
from topologies import FabricError, Port

ROUTERS = {"r0": {"address": "192.0.2.1"}, "r1": {"address": "192.0.2.2", "ifindexes": {3: 30}}}
SITE = {"controllers": "192.0.2.5", "routers": ROUTERS}


@pytest.mark.parametrize(
    "keys, message",
    [
        ({"racks": 4, "fixed": {"kind": "ring", "gbps": 1}}, "no fixed link may join two racks"),
        ({"bgp": {"routers": ROUTERS}}, "bgp.controllers: give the address"),
        ({"racks": 3, "bgp": SITE}, "the rack r2 is missing"),
        ({"bgp": SITE | {"controllers": "192.0.2.2"}}, "r1.address: 192.0.2.2 is a controller's"),
        ({"bgp": {"interface": "swp{port}\nno router bgp"}}, "bgp.interface"),
        ({"gateways": ["10.0.0.9"]}, "gateways: with `dataplane: bgp`"),
    ],
)
def test_mistakes_are_named(keys, message):
    with pytest.raises(FabricError, match=message):
        bgp_lab(**{"racks": 2} | keys)


def test_a_fat_tree_is_taken():
    assert bgp_lab(8, fixed={"kind": "fat-tree", "k": 4, "gbps": 1}).is_steered("a0") is False


def test_config_prints_one_routers_lines(tmp_path, capsys):
    spec = bgp_lab(2, bgp=SITE | {"interface": "Ethernet{port}", "password_file": "key"}).to_spec()
    (tmp_path / "site.yaml").write_text(yaml.safe_dump(spec))

    def config(rack):
        return astuple(run_command(capsys, "config", tmp_path / "site.yaml", rack))

    (tmp_path / "key").write_text("secret\n")
    code, lines, _ = config("r1")
    assert code == 0
    assert " neighbor 192.0.2.5 password secret\n" in lines
    assert "ip prefix-list XWEAVER-RACKS permit 10.0.0.0/23 le 32\n" in lines
    assert " neighbor Ethernet5 interface v6only remote-as external\n" in lines
    assert config("s0")[0] == 2
    (tmp_path / "key").write_text("secret\nno router bgp")
    code, lines, said = config("r1")
    assert (code, lines) == (2, "") and "bgp.password_file" in said


def test_the_emulation_names_what_it_lacks(monkeypatch):
    monkeypatch.setattr(namespaces.shutil, "which", lambda tool, path: tool != "vtysh")
    with pytest.raises(InputError, match=r"apt-get install frr\n"):
        namespaces.check_machine("bgp")
    with pytest.raises(InputError, match="would call the real routers"):
        check_controller(bgp_lab(2, bgp=SITE))


def test_samples_give_the_matrix_the_links_and_the_flows():
    fabric = bgp_lab(2, bgp=SITE)
    flows = Flows(fabric, Routers(fabric).telemetry(), Counter(), 0)

    def send(agent, *samples):
        ends = bytes([10, 0, 0, 1]), bytes([10, 0, 1, 1])
        packets = [Packet(into, *ends, 1000, 10, out, ports) for into, out, ports in samples]
        flows.add(Datagram(bytes([192, 0, 2, agent]), 0, 1, 0, packets, []), "192.0.2.1", 1)

    send(1, (1, 3, b"aaaa"), (1, 3, b"aaaa"), (2, 5, b"bbbb"), (1, 99, b"bbbb"))
    send(2, (30, 1, b"aaaa"), (5, 1, b"bbbb"))
    traffic = flows.racks(1)
    assert traffic.total_bytes.tolist() == [[0, 40_000], [0, 0]]
    assert traffic.port_bytes == {
        Port("r0", 3): 20_000,
        Port("r0", 5): 10_000,
        Port("s0", 2): 10_000,
    }
    assert list(traffic.bucket_bytes.values()) == [20_000, 20_000]
    assert traffic.unknown_ifindexes == {0: 99} and not flows.racks(2).bucket_bytes


def test_a_sample_tells_tcp_flows_apart():
    header = bytearray(wire.frame("10.0.0.1", "10.0.1.1")[:-1] + b"\x12\x34\0\x50")
    header[14], header[23] = 0x45, 6
    [packet] = parse_datagram(wire.sflow_datagram(1, [wire.flow_sample(7, bytes(header))])).packets
    assert (packet.ports, packet.output) == (b"\x12\x34\0\x50", 0)


def test_doctor_names_a_crossed_fibre_a_silent_agent_and_a_lost_session():
    well = {"session": True, "samples": True, "problem": None, "unknown_ifindex": None}
    well |= {"missing_routes": 0, "add_path": True, "graceful_restart": True, "neighbours": ""}
    switches = [
        well | {"name": "r0", "neighbours": "5 to r2:5"},
        well | {"name": "r1", "samples": False},
        well | {"name": "r2", "session": False, "last_error": "Connection refused"},
    ]
    patches = {"r0:5": "r1:5", "r1:5": "r0:5", "r2:5": None}
    ports = [{"port": a, "state": "lit", "patched_to": b} for a, b in patches.items()]
    findings = doctor.examine(bgp_lab(3), switches, ports, "auto")
    assert [finding.text for finding in findings if finding.level == "fault"] == [
        "no BGP session: r2; Connection refused",
        "no sFlow in the last minute from: r1",
        "r0:5 is patched to r1:5, and hears r2:5",
        "r1:5 is patched to r0:5, and hears nobody",
    ]
