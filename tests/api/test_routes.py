import io
import re
import time
from concurrent.futures import Future, ThreadPoolExecutor
from ipaddress import ip_address

import networkx as nx
import pytest
from helpers.serving import served
from helpers.waiting import eventually

from hybrid_dcn import Client
from hybrid_dcn.api import routes
from hybrid_dcn.runtime.light import LightReader
from ocs_drivers import Alarm, Health, Power

HOT = [["r0", "r2"], ["r1", "r3"]]
OTHER = [["r0", "r3"], ["r1", "r2"]]


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    with served(tmp_path_factory.mktemp("routes")) as api:
        yield api


@pytest.fixture
def api(running):
    """Steady traffic on the circuits that suit it."""
    running.send("PATCH", "/v1/intent", {"pinned": [], "forbidden": [], "drained": []})
    running.offer(*HOT)
    eventually(lambda: running.circuits() == HOT)
    eventually(lambda: running.get("/v1/status")["last_change"]["state"] == "done")
    return running


def move(api, circuits):
    api.send("PUT", "/v1/topology", {"circuits": circuits})
    eventually(lambda: api.circuits() == circuits)


def test_a_past_topology_comes_in_every_format(api):
    eventually(lambda: api.get(f"/v1/topology?at={time.time()}")["circuits"] == HOT)
    then = time.time()
    move(api, OTHER)
    assert api.get(f"/v1/topology?at={then}")["circuits"] == HOT
    assert api.get("/v1/topology?at=2001-01-01T00:00:00")["circuits"] == []
    assert api.ask("GET", "/v1/topology?at=9999-01-01T00:00:00Z").status_code == 422
    for query, circuits in ((f"?at={then}", HOT), ("", OTHER)):
        graphml = nx.read_graphml(
            io.BytesIO(api.ask("GET", f"/v1/topology/graphml{query}").content)
        )
        node_link = nx.node_link_graph(api.get(f"/v1/topology/node-link{query}"), edges="edges")
        for graph in (graphml, node_link):
            edges = graph.edges(data="kind")
            assert sorted([a, b] for a, b, kind in edges if kind == "circuit") == circuits
            assert (len(graph), len(edges)) == (6, 10)


def test_demand_and_links_show_the_traffic(api):
    def measured():
        rates = api.get("/v1/demand")["bytes_per_s"]
        return rates[0][2] == pytest.approx(8e9, rel=0.1) and rates[2][0] == 0

    def loaded():
        links = [link for link in api.get("/v1/links")["links"] if link["a"].startswith("r0:")]
        return sum(link["load"][0] * link["gbps"] for link in links) == pytest.approx(64, rel=0.1)

    eventually(measured)
    eventually(loaded)


def test_the_path_is_the_one_that_packets_take(api):
    def agrees(src, dst):
        way = api.get(f"/v1/path?src=10.0.{src}.1&dst=10.0.{dst}.1")
        with api.simulation._lock:
            sent = api.simulation.network.trace(f"r{src}", f"r{dst}").sent
        shares = {hop["a"]: hop["share"] for hop in way["hops"]}
        return way if shares == pytest.approx({str(p): s for p, s in sent.items()}) else {}

    eventually(lambda: agrees(0, 2).get("path") == ["r0", "r2"])
    eventually(lambda: agrees(0, 1).get("delivered") == 1)
    assert api.get("/v1/path?src=r1&dst=10.0.1.9")["path"] == ["r1"]
    forwarder, pair = (
        api.simulation.runtime.controller.dataplane.forwarder,
        ("10.0.0.1", "10.0.2.1"),
    )
    api.simulation.runtime.run(lambda: forwarder.steer({tuple(map(ip_address, pair)): False}))
    eventually(lambda: {hop["kind"] for hop in agrees(0, 2).get("hops", ())} == {"fixed"})
    api.simulation.runtime.run(lambda: forwarder.steer({}))


@pytest.mark.parametrize(
    ("method", "path", "body", "error"),
    [
        ("GET", "/v1/path?src=r0&dst=r9", None, "dst: 'r9' is neither a rack nor an IP address"),
        ("GET", "/v1/path?src=9.9.9.9&dst=r1", None, "src: 9.9.9.9 is in no rack's subnet"),
        ("GET", "/v1/changes?limit=0", None, "limit: Input should be greater"),
        ("PUT", "/v1/topology", {"circuit": []}, "circuit: Extra inputs"),
        ("PUT", "/v1/topology", {"circuits": HOT + OTHER}, "cannot be pinned"),
        ("PATCH", "/v1/intent", {"pinned": HOT * 9}, "18 circuits cannot be pinned on 4 optical"),
        ("POST", "/v1/intent/edit", {"remove": {"drained": ["s0"]}}, "'s0' is not drained"),
        ("POST", "/v1/what-if", {"down": ["s9"]}, "down: 's9' is not a switch"),
        ("POST", "/v1/what-if", {"circuits": [["r0", "s0"]]}, "circuits: 'r0' and 's0' are not"),
        ("POST", "/v1/what-if", {"circuits": HOT + OTHER}, "no free optical ports"),
    ],
)
def test_a_mistake_is_named(running, method, path, body, error):
    reply = running.ask(method, path, body)
    assert reply.status_code == 422
    assert error in reply.json()["error"]


def test_the_plans_pages_make_up_the_whole(api, monkeypatch):
    assert set(api.get("/v1/plan")["forwarding"]["r0"]) == {"r1", "r2", "r3"}
    monkeypatch.setattr(routes, "WEIGHTS_A_PAGE", 30)
    pages = [api.get("/v1/plan")]
    while pages[-1]["next_offset"]:
        pages.append(api.get(f"/v1/plan?offset={pages[-1]['next_offset']}"))
    assert len(pages) > 1
    switches = [name for page in pages for name in page["forwarding"]]
    assert switches == ["r0", "r1", "r2", "r3", "s0", "s1"]


def test_gains_and_what_if_agree_with_the_arithmetic(api):
    """A hot pair has 20 Gbit/s of fixed links, and 100 more with a circuit."""

    def settled():
        gains = api.get("/v1/gains")["gains"]
        return (
            gains
            and 5 < gains["over_no_circuits"] < 6.01
            and gains["over_matching"] == pytest.approx(gains["over_no_circuits"] / 5, rel=0.01)
        )

    eventually(settled, timeout_s=280)

    def what_if(**keys):
        traffic = [{"src": "r0", "dst": "10.0.1.7", "bytes": 15e9}]
        return api.send("POST", "/v1/what-if", {"traffic": traffic} | keys)

    assert what_if(circuits=[])["bottleneck_s"] == pytest.approx(6, rel=0.02)
    assert what_if(circuits=[], down=["s0"])["bottleneck_s"] == pytest.approx(12)
    chosen = what_if()
    assert ["r0", "r1"] in chosen["circuits"]
    assert chosen["bottleneck_s"] == pytest.approx(1, rel=0.02)
    assert chosen["in_force_s"] > 2
    cut_off = what_if(down=["r1"])
    assert (cut_off["unreachable_bytes"], cut_off["bottleneck_s"]) == (15e9, 0)
    assert api.get("/v1/intent")["drained"] == []


def test_announced_traffic_gets_its_circuits_before_it_starts(api):
    api.offer()
    traffic = [{"src": a, "dst": b, "bytes": 1e14} for a, b in OTHER]
    told = api.send("PUT", "/v1/announcements/job 7", {"traffic": traffic, "seconds": 1000})
    assert [(a["name"], a["bytes_per_s"]) for a in told["announcements"]] == [("job 7", 2e11)]
    eventually(lambda: api.circuits() == OTHER)
    api.send("DELETE", "/v1/announcements/job 7")
    assert api.get("/v1/announcements") == {"announcements": []}
    assert api.ask("DELETE", "/v1/announcements/job 7").status_code == 404


def test_the_stream_tells_of_a_change_and_resumes(api):
    events = Client(api.url).events(seconds=280)
    assert [next(events)[0] for _ in range(4)] == ["health", "intent", "advice", "topology"]
    move(api, OTHER)
    done = (data for name, data in events if name == "change" and data["state"] == "done")
    change = next(change for change in done if change["after"] == OTHER)
    assert change["who"] == "someone at 127.0.0.1"
    events.close()
    missed = api.ask("GET", "/v1/events?seconds=0", headers={"Last-Event-ID": "0"}).text
    ids = list(map(int, re.findall(r"^id: (\d+)$", missed, re.MULTILINE)))
    assert ids[: change["id"]] == list(range(1, change["id"] + 1))


def test_edits_at_once_are_all_kept(api):
    ports = ["r0:3", "r1:3", "r2:3", "r3:3"]
    with ThreadPoolExecutor(4) as pool:
        edits = ({"add": {"drained": [port]}} for port in ports)
        list(pool.map(lambda edit: api.send("POST", "/v1/intent/edit", edit), edits))
    assert sorted(api.get("/v1/intent")["drained"]) == ports

    def drained():
        return [k["a"] for k in api.get("/v1/links")["links"] if k["state"] == "drained"]

    eventually(lambda: drained() == ports)
    assert len(api.get("/v1/intent/log?limit=1")["intents"][0]["intent"]["drained"]) == 4


def test_devices_and_hosts(api):
    def measured():
        devices = api.get("/v1/devices")
        ready = {switch["state"] for switch in devices["switches"]} == {"ready"}
        [ocs] = devices["optical"]
        return ready and ocs["alarms"] == [] and ocs["ports"][0]["in_dbm"] and ocs

    assert all(port["in_dbm"] < 0 for port in eventually(measured)["ports"])
    ports = {f"r{n}:1" for n in range(4)}
    eventually(lambda: {host["port"] for host in api.get("/v1/hosts")["hosts"]} == ports)
    for query in ("on=R2", "on=r2:1", "search=10.0.2."):
        assert [host["address"] for host in api.get(f"/v1/hosts?{query}")["hosts"]] == ["10.0.2.1"]


def test_light_levels_follow_the_circuits(api):
    def ports():
        found = api.get("/v1/devices")["optical"][0]["ports"]
        return [(port["state"], port["out_dbm"]) for port in found]

    lit, free = ("lit", -3.2), ("free", -48)
    eventually(lambda: ports() == [lit] * 4)
    forbidden = [["r0", "r1"], ["r0", "r2"], ["r0", "r3"], ["r1", "r2"], ["r2", "r3"]]
    api.send("PATCH", "/v1/intent", {"forbidden": forbidden})
    api.simulation.optics["main"].reboot()
    eventually(lambda: ports() == [free, lit, free, lit])


def test_levels_from_before_a_change_are_not_shown_and_no_read_delays_one():
    reads, alarms = [], (Alarm("r0:5", "major", "loss of light"),)
    reader = LightReader(lambda: reads.append(Future()) or reads[-1])
    assert (reader.get("old circuits", at_rest=False), reads) == ({}, [])
    reader.get("old circuits", at_rest=True)
    reads[0].set_result(({"main": Health({"r0:5": Power(-2, -3)}, alarms)}, {}))
    assert reader.get("old circuits", at_rest=True)["main"].power
    assert reader.get("new circuits", at_rest=False) == {"main": Health({}, alarms)}
    assert len(reads) == 1


def test_the_model_is_described_while_the_planner_is_busy(api):
    eventually(lambda: api.simulation.runtime.dispatcher.model_status)
    with api.simulation.runtime.dispatcher.worker._lock:
        assert api.get("/v1/model")["adapted"] is False
