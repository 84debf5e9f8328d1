from pathlib import Path

import numpy as np
import pytest

import topologies
from hybrid_dcn.domain.network import Circuit, Network
from topologies import FabricError, Port, load_fabric, make_fabric, save_fabric

SITE = """\
name: site
racks:
  left:  {dpid: 1, subnet: 10.0.1.0/24, host_ports: [1, 2]}
  right: {dpid: 2, subnet: 10.0.2.0/24, host_ports: [1, 2], max_buckets: 32, weights: false}
switches:
  spine: {dpid: 101}
links:
  - {a: "left:49", b: "spine:1", gbps: 10}
  - {a: "right:49", b: "spine:2", gbps: 10}
ocs:
  main:
    url: polatis-tl1://admin@192.0.2.10:3082
    gbps: 100
    ports: {"left:50": 1, "right:50": 2}
"""
SHORT = "racks: 8\nfixed: {kind: fat-tree, k: 4, gbps: 10}\noptical: {ports: 1, gbps: 10}\n"


@pytest.fixture
def load(tmp_path):
    def load(text, encoding="utf-8"):
        (tmp_path / "f.yaml").write_bytes(text.encode(encoding))
        return load_fabric(tmp_path / "f.yaml")

    return load


def test_a_site_is_read_and_starts_in_observe(load):
    site = load(SITE)
    assert (site.mode, load(SITE + "mode: auto").mode, load(SHORT).mode) == (
        "observe",
        "auto",
        "auto",
    )
    assert site.circuit_ports == {Port("left", 50): "main", Port("right", 50): "main"}
    network = Network.of(site)
    assert network.slots.tolist() == [256, 32, 256]
    assert network.capacity([Circuit(0, 1)]).tolist() == [[0, 100, 10], [100, 0, 10], [10, 10, 0]]


def test_a_fat_tree_is_wired_by_pods(load):
    network = Network.of(load(SHORT))

    def neighbours(name):
        return [network.names[n] for n in np.flatnonzero(network.fixed[network.names.index(name)])]

    assert neighbours("r3") == ["a2", "a3"]
    assert neighbours("a3") == ["r2", "r3", "c2", "c3"]
    assert neighbours("c1") == ["a0", "a2", "a4", "a6"]


@pytest.mark.parametrize("path", sorted(Path(topologies.__file__).parent.glob("examples/*.yaml")))
def test_examples_survive_saving(path, tmp_path):
    save_fabric(load_fabric(path), tmp_path / "saved.yaml")
    assert load_fabric(tmp_path / "saved.yaml") == load_fabric(path)


@pytest.mark.parametrize(
    "old, new, said",
    [
        ("weights:", "wieghts:", "line 4: racks.right.wieghts: unknown key"),
        ("name: site", "nmae: site", "line 1: nmae: unknown key"),
        ('"right:49"', '"right:2"', "line 9: links.1.a: port right:2 is used twice; it is also at"),
        ('"right:50": 2', '"left:50": 2', "line 14: 'left:50' is used twice"),
        ('"right:50": 2', '"right:50": 1', "line 14: ocs.main.ports.right:50: optical port 1 is"),
        ('50": 2', '50": {tx: 2, rx: 1}', "ocs.main.ports.right:50: optical port 1 is used twice"),
        ('"right:50"', '"spine:50"', "line 14: ocs.main.ports.spine:50: circuits join racks"),
        ('"spine:2"', '"spin:2"', "line 9: links.1.b: there is no rack or switch called 'spin'"),
        ('"spine:2"', "spine", "line 9: links.1.b: 'spine' is not a port"),
        ('  - {a: "right', '#  - {a: "right', "line 4: racks.right: the fixed network is disconn"),
        ("dpid: 101", "dpid: 0x1", "line 6: switches.spine.dpid: dpid 1 is used twice"),
        ("{dpid: 101}", "{}", "line 6: switches.spine: a managed switch needs a dpid"),
        ("10.0.2.0/24", "10.0.0.0/16", "line 3: racks.left.subnet: 10.0.1.0/24 overlaps"),
        ("gbps: 100", "gbps: .nan", "line 13: ocs.main.gbps"),
        ("gbps: 100", "gbps: -1", "line 13: ocs.main.gbps"),
        ("    gbps", "\tgbps", "remove the tab"),
        ("name: site", "name:\xa0site\n\n# far above", "remove the no-break space (line 1)"),
        ("name: site", "gateways: [192.0.2.1]", "line 1: gateways.0: 192.0.2.1 is in no rack's"),
        ("name: site", "gateways: [10.0.1.1, 10.0.2.1]\nmtu: 9", "line 2: mtu"),
        ("dpid: 1,", "dpid: 1, router: 10.0.2.1,", "left.router: 10.0.2.1 is not a usable address"),
        ("dpid: 1,", "dpid: 1, router6: 'fd00::1',", "left.router6: it needs a subnet6"),
        ("dpid: 1,", "dpid: 1, extra_subnets: [10.0.2.0/25],", "extra_subnets.0: 10.0.2.0/25 over"),
        ("dpid: 1,", "dpid: 1, extra_subnets: [{subnet: 10.9.0.0/24, vlan: 3}],", "3 is not among"),
        ("name: site", "bindings: {10.0.1.5: 'left:49'}", "left:49 is not a rack's host port"),
        ("name: site", "routes: [{to: 10.0.1.0/25, via: 10.0.1.5}]", "lies within a rack's subnet"),
        ("name: site", "routes: [{to: 'fd00::/8', via: 10.0.1.5}]", "via: fd00::/8 needs IPv6"),
        ("name: site", "joined_vlans: [[0, 10]]", "joined_vlans.0: no rack lists VLAN 10"),
        ("name: site", "conflicts: [{pairs: [[left, up]], limit: 1}]", "conflicts.0.pairs.0"),
        ("admin@", "admin:hunter2@", "line 12: ocs.main.url: a URL must not hold a password"),
    ],
)
def test_a_mistake_names_its_place(load, old, new, said):
    with pytest.raises(FabricError) as mistake:
        load(SITE.replace(old, new))
    assert "f.yaml, line" in str(mistake.value)
    assert said in str(mistake.value)
    assert "hunter2" not in str(mistake.value)


@pytest.mark.parametrize(
    "text, said",
    [
        ("", "expected keys"),
        (SHORT.replace("8", "9"), "k = 4 has 8 racks, not 9"),
        (SHORT.replace("8", "10000000000"), "2 to 2048 racks"),
        (SHORT.replace("k:", "spines:"), "a fat-tree needs `k`"),
        ("a: " + "[" * 100_000, "nest"),
        (
            "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(20)),
            "nests or repeats",
        ),
        ("#" * (5 << 20), "at most 4 MB"),
    ],
    ids=range(7),
)
def test_nonsense_is_refused(load, text, said):
    with pytest.raises(FabricError, match=said):
        load(text)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_reads_the_same(load, encoding):
    assert load(SITE.replace("\n", "\r\n"), encoding) == load(SITE)


def test_scalars_mean_what_they_say(load):
    text = SITE.replace("left", "no").replace('50": 2', '50": 1.10')
    site = load(text.replace("101", "00:00:00:00:00:00:01:0a").replace("dpid: 2", "dpid: 010"))
    assert list(site.racks) == ["no", "right"]
    assert site.ocs["main"].ports[Port("right", 50)].tx == "1.10"
    assert (site.switches["spine"].dpid, site.racks["right"].dpid) == (0x10A, 10)


def test_files_are_found_beside_the_fabric(load, tmp_path):
    site = load(SITE + "    password_file: secret\ncontrol: {planner: 'mine.py:plan'}")
    assert site.ocs["main"].password_file == str(tmp_path / "secret")
    assert site.control.planner == str(tmp_path / "mine.py:plan")


def test_sides_limit_the_circuits():
    sides = {f"r{n}:9": {"port": n + 1, "side": "ab"[n % 2]} for n in range(4)}
    spec = {
        "racks": 4,
        "fixed": {"kind": "ring", "gbps": 1},
        "ocs": {"m": {"gbps": 1, "ports": sides}},
    }
    network = Network.of(make_fabric(spec))
    assert network.violation([Circuit(0, 1), Circuit(2, 3)]) is None
    assert network.violation([Circuit(0, 2)]) == "r2 needs 1 optical ports and has 0"
