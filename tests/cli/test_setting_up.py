"""init, check, schema and doctor."""

import json
import subprocess
from pathlib import Path

import jsonschema
import networkx as nx
import pytest
import yaml
from helpers.serving import run_command, served
from helpers.waiting import eventually

from hybrid_dcn.client import Client
from hybrid_dcn.dataplane.openflow.messages import Connected
from hybrid_dcn.doctor import machine, optics, switches
from ocs_drivers import manual, open_driver
from ocs_drivers.emulator import serve
from topologies import load_fabric, make_fabric

ROOT = Path(__file__).parents[2]
SHORT = {"racks": 2, "fixed": {"kind": "ring", "gbps": 10}}


@pytest.fixture
def xweaver(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda line: run_command(capsys, *line.split())


@pytest.mark.parametrize(
    ("options", "links", "ports", "mode"),
    [
        ("", 16, 8, "auto"),
        ("--kind fat-tree --racks 18", 108, 18, "auto"),
        ("--kind ring --racks 5 --optical-ports 2", 5, 10, "auto"),
        ("--hardware", 16, 0, "observe"),
        ("--ocs polatis-tl1://admin@127.0.0.1", 16, 8, "observe"),
    ],
)
def test_what_init_writes_passes_check_and_the_schema(xweaver, options, links, ports, mode):
    assert xweaver(f"init {options}").code == 0
    checked = json.loads(xweaver("check fabric.yaml --json").out)
    assert [checked[k] for k in ("fixed_links", "optical_ports", "mode")] == [links, ports, mode]
    schema = json.loads(xweaver("schema").out)
    jsonschema.validate(yaml.safe_load(Path("fabric.yaml").read_text()), schema)


def test_init_numbers_a_calients_ports_as_it_does(xweaver):
    xweaver("init --racks 9 --ocs calient-rest://127.0.0.1")
    ports = [fibres.tx for fibres in load_fabric("fabric.yaml").ocs["main"].ports.values()]
    assert ports[::8] == ["1.1.1", "1.2.1"]
    assert "1.1.1\n" in Path("fabric.yaml").read_text()


def test_the_schema_knows_every_spelling_and_refuses_a_misspelling(xweaver):
    validator = jsonschema.Draft202012Validator(json.loads(xweaver("schema").out))
    validator.check_schema(validator.schema)
    for example in (ROOT / "topologies" / "examples").glob("*.yaml"):
        validator.validate(yaml.safe_load(example.read_text()))
    ports = {"r0:9": "1.1.1", "r1:9": {"port": 2, "side": "a"}, "r1:8": {"tx": 3, "rx": 4}}
    validator.validate(SHORT | {"ocs": {"main": {"gbps": 100, "ports": ports}}})
    for wrong in ({"rack": 2}, {"mode": "on"}, {"control": {"period": 1}}, {"racks": 1}):
        assert not validator.is_valid(SHORT | wrong)


def test_init_keeps_a_file_that_is_there_and_writes_no_bad_one(xweaver):
    Path("fabric.yaml").write_text("mine")
    assert "--force" in xweaver("init").err
    assert xweaver("init --force --kind fat-tree --racks 7").code == 2
    assert xweaver("init --force --ocs polatis-tl1://admin:secret@127.0.0.1").code == 2
    assert Path("fabric.yaml").read_text() == "mine"


def test_an_imported_graph_keeps_its_names_and_will_observe_real_optics(xweaver):
    names = ["no", "1.10", "a: b #c", "Zürich"]
    nx.write_graphml(nx.path_graph(names), "site.graphml")
    assert xweaver("init --from site.graphml --gbps 25").code == 0
    fabric = load_fabric("fabric.yaml")
    assert (list(fabric.racks), {link.gbps for link in fabric.links}) == (names, {25})
    text = Path("fabric.yaml").read_text()
    Path("fabric.yaml").write_text(text.replace("main:", "main:\n    url: polatis-tl1://127.0.0.1"))
    assert load_fabric("fabric.yaml").mode == "observe"


@pytest.mark.parametrize(
    ("keys", "error"),
    [
        ({"rakcs": 3}, "line 5: rakcs: unknown key"),
        ({"optical": {"ports": 1, "gbps": 1, "url": "polatis://h"}}, "no dialect called"),
        ({"control": {"planner": "edmond"}}, "there is no planner 'edmond'"),
    ],
)
def test_check_refuses_what_the_controller_would(xweaver, keys, error):
    Path("f.yaml").write_text(yaml.safe_dump(SHORT | keys, sort_keys=False))
    ran = xweaver("check f.yaml")
    assert ran.code == 2
    assert "f.yaml" in ran.err
    assert error in ran.err


def test_the_shell_completes_commands(monkeypatch):
    words = {"_XWEAVER_COMPLETE": "complete_bash", "COMP_WORDS": "xweaver un", "COMP_CWORD": "1"}
    for name, value in words.items():
        monkeypatch.setenv(name, value)
    offered = subprocess.run(["xweaver"], capture_output=True, text=True).stdout
    assert sorted(offered.split()) == ["undrain", "unfreeze", "unpin"]


def troubles(findings):
    found = [finding for finding in findings if finding.level != "ok"]
    assert all(finding.remedy for finding in found)
    return "\n".join(f"{finding.level}: {finding.text}" for finding in found)


def test_doctor_exits_1_on_a_fault(xweaver, monkeypatch):
    assert xweaver("doctor").code == 0
    Path("file").touch()
    monkeypatch.setenv("XWEAVER_STATE_DIR", "file/state")
    ran = xweaver("doctor")
    assert ran.code == 1
    assert "To mend: set XWEAVER_STATE_DIR" in ran.out


@pytest.mark.emulation
def test_doctor_names_a_missing_kernel_feature(monkeypatch):
    assert "emulation" not in troubles(machine.examine(10))
    monkeypatch.setitem(machine.KERNEL_FEATURES, "sch_none", "tc qdisc add dev lo root none")
    assert "the kernel lacks what the emulation needs: sch_none" in troubles(machine.examine(10))


def test_doctor_reads_the_optics_and_changes_nothing(monkeypatch):
    def examine(password, ports):
        monkeypatch.setenv("XWEAVER_OCS_PASSWORD", password)
        ocs = {"main": {"url": switch.url, "gbps": 100, "ports": ports}}
        return troubles(optics.examine(make_fabric(SHORT | {"ocs": ocs})))

    ours = {"r0:9": 1, "r1:9": 2}
    with serve("polatis-tl1://admin@127.0.0.1:0", ports=8, password="right", dark_s=0) as switch:
        assert examine("right", ours) == ""
        assert examine("wrong", ours).startswith("fault")
        assert "no input port '9'" in examine("right", {"r0:9": 1, "r1:9": 9})
        with open_driver(switch.url, password="right") as driver:
            manual.connect(driver, manual.parse_port("2"), manual.parse_port("7"), force=False)
            before = driver.patches()
            assert "not ours: r1:9" in examine("right", ours)
            assert driver.patches() == before


def test_doctor_finds_wrong_ports_dead_links_and_strangers(tmp_path):
    with served(tmp_path, mode="observe") as api:
        simulation, client = api.simulation, Client(api.url)
        fabric = simulation.network.fabric
        eventually(lambda: not troubles(switches.examine(fabric, client)))

        spec = fabric.to_spec()
        spec["racks"]["r0"]["host_ports"] = [1, 48]
        assert "no such ports: r0:48" in troubles(switches.examine(make_fabric(spec), client))
        del spec["ocs"]
        assert "not those of this file" in troubles(switches.examine(make_fabric(spec), client))
        assert "runs other switches" in troubles(switches.examine(make_fabric(SHORT), client))

        cut = {fabric.links[0].a, fabric.links[0].b}
        with simulation._changing():
            paths = simulation.network.paths.items()
            simulation.network.connect([path for path in paths if set(path) != cut])
        simulation.runtime.post(Connected(0xBAD, 2))
        eventually(lambda: api.get("/v1/devices")["refused"])
        found = troubles(switches.examine(fabric, client))
        assert "fault: links down: r0:3 - s0:1" in found
        assert "refused: 0000000000000bad" in found

        controller, link = simulation.runtime.controller, fabric.links[1]
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(
                controller.dataplane.forwarder.links, "problems", lambda: {link: "is miswired"}
            )
            patch.setattr(type(controller.dataplane.fence), "held_by_others", {"s1"})
            patch.setattr(simulation.runtime, "watchers", [lambda: ["no samples come in"]])
            found = troubles(switches.examine(fabric, client))
        assert "fault: link r0:4 - s1:1 is miswired" in found
        assert "fault: another controller holds: s1" in found
        assert "fault: the controller: no samples come in" in found
