import json
import runpy

import networkx as nx
import pytest
from helpers.networks import rack_names
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

import topologies.mininet
from hybrid_dcn.cli.commands.init import init
from topologies import FabricError, demo_fabric, load_fabric, make_fabric, save_fabric
from topologies.graphs import from_networkx, graphml, node_link, to_networkx

ODD = 'a <b> & "ü"'
SITE = make_fabric(
    {
        "name": "site",
        "racks": {
            ODD: {"dpid": 2**64 - 1, "subnet": "10.0.1.0/24", "host_ports": [1, 7], "vlans": [5]},
            "007": {"dpid": 10, "subnet": "10.0.2.0/24", "host_ports": [1], "weights": False},
        },
        "switches": {"core": {"managed": False}},
        "links": [
            {"a": "core:1", "b": "007:49", "gbps": 2.5},
            {"a": f"{ODD}:49", "b": "core:2", "gbps": 10},
            {"a": f"{ODD}:51", "b": "007:51", "gbps": 100, "via": "main"},
            {"a": f"{ODD}:52", "b": "007:52", "gbps": 1},
        ],
        "ocs": {
            "main": {
                "url": "polatis-tl1://admin@127.0.0.1",
                "gbps": 100,
                "ports": {f"{ODD}:50": 1, "007:50": 2, f"{ODD}:51": 3, "007:51": 4},
            }
        },
        "control": {"period_s": 5},
    }
)


def write_node_link(graph, path):
    path.write_text(json.dumps(nx.node_link_data(graph, edges="links")))


WRITERS = {"graphml": nx.write_graphml, "gml": nx.write_gml, "json": write_node_link}


def rates(fabric):
    return sorted((*sorted((k.a.switch, k.b.switch)), k.gbps) for k in fabric.links)


@pytest.mark.parametrize("suffix", WRITERS)
@pytest.mark.parametrize("fabric", [SITE, demo_fabric()], ids=["site", "demo"])
def test_a_fabric_comes_back_whole(tmp_path, fabric, suffix):
    graph = to_networkx(fabric, [tuple(fabric.racks)[:2]])
    assert from_networkx(graph).to_spec() == fabric.to_spec()
    WRITERS[suffix](graph, tmp_path / f"f.{suffix}")
    assert load_fabric(tmp_path / f"f.{suffix}").to_spec() == fabric.to_spec()


def test_the_apis_graphml_can_be_planned_on_and_holds_no_address(tmp_path, caplog):
    text = "\n".join(graphml(node_link(SITE, [(ODD, "007")])))
    assert "polatis" not in text
    (tmp_path / "f.graphml").write_text(text, encoding="utf-8")
    fabric = load_fabric(tmp_path / "f.graphml")
    assert (fabric.nodes, rates(fabric), len(fabric.circuit_ports)) == (SITE.nodes, rates(SITE), 2)
    assert not caplog.text


@pytest.mark.parametrize(
    ("attributes", "gbps", "assumed"),
    [
        ({"gbps": 25}, 25, None),
        ({"bw": 100}, 0.1, None),
        ({"LinkSpeedRaw": 2.5e9, "LinkLabel": "1 Gbps"}, 2.5, None),
        ({"LinkLabel": "155 Mbps"}, 0.155, None),
        ({"LinkLabel": "OC-48c"}, 2.48832, None),
        ({"speed": "100GbE"}, 100, None),
        ({"capacity": 40}, 40, "assuming Gbit/s"),
        ({"capacity": 40_000}, 40, "assuming Mbit/s"),
        ({"Capacity": 4e10}, 40, "assuming bit/s"),
        ({"LinkLabel": "2 x 400GbE"}, 800, None),
        ({"LinkLabel": "25Gx4", "LinkSpeedRaw": 25e9}, 100, None),
        ({"LinkLabel": "25Gx4", "LinkSpeedRaw": 100e9}, 100, None),
        ({"LinkType": "STM-4"}, 0.62208, None),
        ({"speed": "1000BASE-T"}, 1, None),
        ({"label": "40G backup"}, 40, "more than a rate"),
        ({"label": "300 m"}, 10, "no rate that is certain"),
        ({"LinkLabel": "<2.5 Gbps"}, 10, "no rate that is certain"),
        ({"LinkLabel": "34-155 Mbps"}, 10, "no rate that is certain"),
        ({"weight": 3}, 10, "1 of 1 links give no rate"),
    ],
)
def test_rates_as_graphs_spell_them(caplog, attributes, gbps, assumed):
    fabric = from_networkx(nx.Graph([("x", "y", attributes)], optical_ports=2))
    assert (rates(fabric), len(fabric.circuit_ports)) == ([("x", "y", gbps)], 4)
    assert assumed in caplog.text if assumed else not caplog.text


def test_a_directed_pair_is_one_link_and_marked_nodes_are_not_racks():
    graph = nx.DiGraph([("x", "s"), ("s", "x"), ("s", "y")])
    graph.nodes["s"]["role"] = "Spine"
    fabric = from_networkx(graph, gbps=25)
    assert (list(fabric.racks), rates(fabric)) == (["x", "y"], [("s", "x", 25), ("s", "y", 25)])


def test_gml_with_repeated_labels_and_undeclared_parallel_links(tmp_path):
    nodes = 'node [ id 0 label "Köln" ]\r\nnode [ id 1 label "Köln" ]'
    edge = "edge [ source 0 target 1 gbps 1 ]"
    (tmp_path / "F.GML").write_text(f"graph [ {nodes} {edge} {edge} ]", encoding="utf-8-sig")
    assert rates(load_fabric(tmp_path / "F.GML")) == [("Köln 0", "Köln 1", 1)] * 2


def linked(*links, **keys):
    edges = [{"source": a, "target": b, "gbps": gbps} for a, b, gbps in links]
    return json.dumps({"nodes": [{"id": "x"}, {"id": "y"}], "links": edges} | keys)


@pytest.mark.parametrize(
    ("name", "text", "error"),
    [
        ("f.graphml", "<graphml>\n<graph>", "line 2"),
        ("f.gml", "graph [ node [ id 0 ] edge [ source 0 target 5 ] ]", "undefined target 5"),
        ("f.gml", "graph " + "[ a " * 5000, "cannot be read as GML"),
        ("f.json", '{"nodes": [\n', "line 2"),
        ("f.json", linked(("x", "z", 1)), "a node that is not listed"),
        ("f.json", linked(("x", "y", -1)), "x - y: gbps: -1 is not a rate"),
        ("f.json", linked(("x", "y", "fast")), "x - y: gbps: 'fast' is not a rate"),
        ("f.json", linked(("x", "y", 1), ("y", "x", 2), directed=True), "links are duplex"),
        ("f.json", linked(("x", "y", 1), graph={"optical_ports": 1e9}), "up to 64"),
        ("f.json", linked(("x", "y", 1), graph={"optical_gbps": "fast"}), "optical_gbps"),
        ("f.json", linked(("x", "y", 1), graph=[1]), "cannot be read as node-link"),
        ("f.json", linked(("x", "y", True)), "True is not a rate"),
        ("f.json", linked(("x", "y", "3 GB/s")), "is not a rate"),
        ("f.json", linked(("x", "y", 1), ("x", "y", 1), multigraph=False), "listed twice"),
        ("f.dot", "graph { a -- }", "cannot be read as DOT"),
        ("f.yml", "topology:\n  nodes: {}\n", "a containerlab topology. What can be read"),
        ("f.json", linked(graph={"optical_ports": 0}), "disconnected"),
    ],
    ids=range(17),
)
def test_a_bad_graph_names_the_file_and_the_cause(tmp_path, name, text, error):
    (tmp_path / name).write_text(text)
    with pytest.raises(FabricError, match=f"{name}: .*{error}"):
        load_fabric(tmp_path / name)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(rack_names, st.integers(100, 2**64 - 9) | st.integers(10**15, 10**16))
@example(["b", "a"], 0x0010_0000_0000_0001)
@example(["1", "0"], 0x1000_0000_0000_0001)
def test_whatever_writes_a_fabric_it_reads_back_the_same(tmp_path, names, dpid):
    short = {"racks": names, "fixed": {"kind": "ring", "gbps": 2.5}}
    spec = make_fabric(short | {"optical": {"ports": 1, "gbps": 100}}).to_spec()
    spec["racks"][names[0]]["dpid"] = dpid
    fabric, saved, graph = make_fabric(spec), tmp_path / "f.yaml", tmp_path / "f.json"
    save_fabric(fabric, saved)
    assert load_fabric(saved).model_dump(exclude="name") == fabric.model_dump(exclude="name")
    write_node_link(to_networkx(fabric), graph)
    init(saved, graph=graph, force=True)
    found = load_fabric(saved)
    assert (list(found.racks.items()), found.links) == (list(fabric.racks.items()), fabric.links)
    assert found.ocs == fabric.ocs


@pytest.mark.parametrize(
    ("written", "dpid"),
    [("4503599627370497", 2**52 + 1), ("'1000000000000001'", 2**60 + 1), ("0" * 14 + "10", 16)],
)
def test_sixteen_digits_are_decimal_unless_quoted_or_padded(tmp_path, written, dpid):
    text = f"racks: 2\nswitches: {{s0: {{dpid: {written}}}}}\n"
    (tmp_path / "f.yaml").write_text(text + "fixed: {kind: leaf-spine, spines: 1, gbps: 1}")
    assert load_fabric(tmp_path / "f.yaml").switches["s0"].dpid == dpid


STARS = {
    "f.graphml": '<graphml xmlns="http://graphml.graphdrawing.org/xmlns">'
    '<key id="t" for="node" attr.name="type" attr.type="string"><default>ToR</default></key>'
    '<key id="r" for="all" attr.name="mbps" attr.type="int"><default>25000</default></key>'
    '<graph><node id="x"/><node id="y"/><node id="s"><data key="t">Super-Spine</data></node>'
    '<edge source="x" target="s"/><edge source="y" target="s"/></graph></graphml>',
    "f.dot": 'graph { edge [label="25G"]; subgraph top { node [role=spine]; s }\n'
    '"x":swp1 -- s:swp1; s -- {y}; h [type=server]; h -- x [label="1G"] }',
    "f.gv": "digraph { node [type=switch]; x -> s -> y [gbps=25]; node [type=host]; "
    "x -> g; y -> h }",
}


@pytest.mark.parametrize("name", STARS)
def test_roles_and_defaults_as_each_format_states_them(tmp_path, name):
    (tmp_path / name).write_text(STARS[name])
    fabric = load_fabric(tmp_path / name)
    assert (list(fabric.racks), rates(fabric)) == (["x", "y"], [("s", "x", 25), ("s", "y", 25)])


def test_an_sndlib_link_has_its_installed_capacity(tmp_path):
    (tmp_path / "f.txt").write_text(
        "?SNDlib native format; type: network; version: 1.0\nNODES (\n x ( 0 0 )\n y ( 1 1 )\n)\n"
        "LINKS (\n xy ( x y ) 2480.00 0.00 0.00 0.00 ( 40000.00 7.00 )\n)\n"
    )
    assert rates(load_fabric(tmp_path / "f.txt")) == [("x", "y", 2.48)]


def test_racks_come_in_the_order_of_their_ids_and_doubts_are_logged(caplog):
    graph = nx.Graph([(2, 10), (10, 1)])
    nx.set_node_attributes(graph, {1: "spine1", 2: "x" * 70, 10: "x" * 71}, "label")
    graph.nodes[2]["type"] = "PoP"
    assert list(from_networkx(graph).racks) == ["spine1", "x" * 62 + " 2", "x" * 61 + " 10"]
    assert all(word in caplog.text for word in ("too long", "'PoP'", "'spine1' have no `role`"))


def test_init_leaves_out_the_nodes_that_no_link_reaches(tmp_path, caplog):
    graph = nx.Graph([("x", "y")])
    graph.add_node("island")
    write_node_link(graph, tmp_path / "f.json")
    init(tmp_path / "f.yaml", graph=tmp_path / "f.json")
    assert list(load_fabric(tmp_path / "f.yaml").racks) == ["x", "y"]
    assert "island" in caplog.text


def test_mn_custom_gets_the_fabrics_ports_addresses_and_circuits():
    build = runpy.run_path(topologies.mininet.__file__)["topos"]["fabric"]
    topo = build(topologies.file.DEMO_FABRIC, "r0:r5")
    assert (len(topo.switches()), len(topo.hosts()), len(topo.links())) == (10, 16, 33)
    assert topo.nodeInfo("r5h2")["ip"] == "10.0.5.2/24"
    assert (topo.nodeInfo("s1")["dpid"], topo.port("r0", "r5")) == ("000000000000000a", (5, 5))
    with pytest.raises(SystemExit, match="free optical port"):
        build(topologies.file.DEMO_FABRIC, "r0:r5", "r0:r1")
