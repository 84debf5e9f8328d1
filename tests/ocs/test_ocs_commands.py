import json
import signal
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
import yaml

from hybrid_dcn.base.listening import CHALLENGE
from hybrid_dcn.cli.main import main
from ocs_drivers import OcsError, OcsUsageError, Patch, discovery, open_driver
from ocs_drivers.emulator import Faults, serve
from ocs_drivers.manual import parse_ports, paths_of
from ocs_drivers.polatis import restconf
from topologies import Port, make_fabric


@pytest.fixture
def switch(request, monkeypatch):
    monkeypatch.setenv("XWEAVER_OCS_PASSWORD", "pw")
    monkeypatch.setattr(restconf, "SETTLE_S", 0)
    scheme = getattr(request, "param", "polatis-tl1")
    with serve(f"{scheme}://admin@127.0.0.1:0", ports=12, password="pw", dark_s=0) as switch:
        yield switch


@pytest.fixture
def ocs(switch, monkeypatch, capsys):
    def run(*words, code=0):
        monkeypatch.setattr(sys, "argv", ["xweaver", "ocs", switch.url, *map(str, words)])
        with pytest.raises(SystemExit) as stop:
            main()
        printed = capsys.readouterr()
        assert stop.value.code == code, printed.err
        return printed

    handler = signal.getsignal(signal.SIGTERM)
    yield run
    signal.signal(signal.SIGTERM, handler)


def patch(switch, *paths):
    switch.device.change(add=[Patch(str(src), str(dst)) for src, dst in paths])


def table(switch):
    return {(int(src), int(dst)) for src, dst in paths_of(switch.device.patches)}


def test_the_installed_commands_work_together(monkeypatch):
    monkeypatch.setenv("XWEAVER_OCS_PASSWORD", "pw")
    command = ["xweaver", "ocs-sim", "polatis-tl1://admin@127.0.0.1:0", "--ports", "8"]
    with subprocess.Popen(
        [*command, "--fault", "chatty"], stdout=subprocess.PIPE, text=True
    ) as sim:
        try:
            client = ["xweaver", "ocs", sim.stdout.readline().strip()]
            subprocess.run([*client, "connect", "2", "1"], check=True)
            assert subprocess.check_output([*client, "list", "--json"]) == b"[[1, 2]]\n"
        finally:
            sim.terminate()
    assert sim.returncode == 0


def test_list_shows_one_way_patches_too(ocs, switch):
    patch(switch, (10, 2), (2, 10), (3, 4))
    assert ocs("list").out == "2 <-> 10\n3 -> 4  (one-way)\n"
    assert ocs("list", "--json") == ("[[2, 10]]\n", "also one-way: 3 -> 4\n")
    assert ocs("list", "--json", "--one-way").out == "[[3, 4]]\n"


@pytest.mark.parametrize(
    "switch",
    ["polatis-tl1", "polatis-restconf+http", "calient-tl1", "calient-rest+http"],
    indirect=True,
)
def test_a_busy_port_is_taken_only_by_force(ocs, switch):
    a, b, c, *_ = switch.port_ids
    ocs("connect", a, b)
    ocs("connect", b, a)
    assert "--force" in ocs("connect", a, c, code=2).err
    assert "no " in ocs("connect", a, "99", "--force", code=2).err
    assert "not joined" in ocs("disconnect", a, c, code=2).err
    assert paths_of(switch.device.patches) == {(a, b), (b, a)}
    assert "breaking" in ocs("connect", a, c, "--force").err
    assert paths_of(switch.device.patches) == {(a, c), (c, a)}
    switch.faults = Faults(stuck={b}, cut={c})
    assert json.loads(ocs("power", "--json").out)[0]["out_dbm"] == -48
    assert "major" in ocs("alarms").out
    ocs("disconnect", c, a)
    assert not switch.device.patches


def test_connect_takes_split_fibres_and_refuses_a_loop(ocs, switch):
    ocs("connect", "1/2", "3/4")
    ocs("connect", "5", "5", code=2)
    ocs("connect", "5", "05", code=2)
    assert table(switch) == {(1, 4), (3, 2)}


def test_connection_options_may_come_last(ocs, tmp_path):
    (tmp_path / "password").write_text("wrong")
    failure = ocs("list", "--password-file", tmp_path / "password", "--timeout-s=5", code=1).err
    assert "login was refused" in failure


def test_restore_keeps_to_its_ports(ocs, switch, tmp_path):
    file = tmp_path / "saved.json"
    patch(switch, (1, 2), (2, 1), (3, 4), (5, 6), (9, 10))
    ocs("save", file)
    switch.reboot()
    patch(switch, (1, 3), (3, 1), (11, 6), (10, 12))
    assert "exists" in ocs("save", file, code=2).err
    assert "all but 5>6" in ocs("restore", file, "--ports", "1-6", code=1).err
    assert table(switch) == {(1, 2), (2, 1), (3, 4), (11, 6), (10, 12)}


@pytest.mark.parametrize("switch", ["calient-tl1"], indirect=True)
def test_restore_turns_a_two_way_connection_back_into_a_one_way(ocs, switch, tmp_path):
    patch(switch, ("1.1.1", "1.1.2"))
    ocs("save", tmp_path / "saved")
    ocs("connect", "1.1.1", "1.1.2")
    ocs("restore", tmp_path / "saved", "--ports", "1.1.1-1.1.4")
    assert switch.device.patches == [Patch("1.1.1", "1.1.2")]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"format": 2}, "format"),
        ({"circuits": [[1, 2], [2, 3]]}, "port 2 is in 2 patches"),
        ({"one_way": [["1;", 2]]}, "one_way.0.0"),
        ({"host": "another"}, "--force"),
    ],
)
def test_a_bad_saved_file_changes_nothing(ocs, switch, tmp_path, change, cause):
    patch(switch, (1, 2))
    file = tmp_path / "saved.json"
    ocs("save", file)
    file.write_text(json.dumps(json.loads(file.read_text()) | {"one_way": []} | change))
    message = ocs("restore", file, "--ports", "1-4", code=2).err
    assert cause in message
    assert str(file) in message
    assert table(switch) == {(1, 2)}


def test_port_lists():
    assert list(parse_ports("1-3, 7/8,1.2.7-1.2.8")) == ["1", "2", "3", "7/8", "1.2.7", "1.2.8"]
    for text in ("", "3-1", "1-99999", "1&2", "1.1.1-1.2.8", "1.1.1-2.1.1"):
        with pytest.raises(OcsUsageError):
            parse_ports(text)


def test_faults_by_name():
    named = Faults.parse(["slow=2", "stuck", "stuck=3,4", "flapping", "lying"], first_port="1")
    assert named == Faults(slow_s=2, stuck=("1", "3", "4"), flap_s=6, lying=True)
    for text in ("broken", "slow=nan", "dropped=1.5", "silent=no"):
        with pytest.raises(OcsUsageError):
            Faults.parse([text], first_port="1")


CABLES = {"left:50": 5, "right:50": 2, "right:51": 7}


def ports_up(switch):
    lit = {dst for _, dst in switch.device.lit}
    return {"left:1"} | {port for port, n in CABLES.items() if switch.port_ids[n - 1] in lit}


@pytest.fixture
def controller(switch):
    class Api(BaseHTTPRequestHandler):
        def do_GET(self):
            admitted = self.path == "/v1/ports" and self.headers["Authorization"] == "Bearer t0ken"
            ports = {port: {"up": port in ports_up(switch)} for port in [*CABLES, "left:1"]}
            status = "200 OK" if admitted else f"401 Unauthorized\r\nWWW-Authenticate: {CHALLENGE}"
            self.wfile.write(f"HTTP/1.0 {status}\r\n\r\n{json.dumps({'ports': ports})}".encode())

    with HTTPServer(("127.0.0.1", 0), Api) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.mark.parametrize("switch", ["polatis-tl1", "calient-rest+http"], indirect=True)
def test_discover_writes_the_fabrics_optical_part(ocs, switch, controller, clock, tmp_path):
    ids = switch.port_ids
    patch(switch, (ids[10], ids[11]))
    (tmp_path / "token").write_text("t0ken\n")
    words = ["discover", "--ports", f"{ids[0]}-{ids[7]}", "--api", controller, "--wait-s", "0.5"]
    assert "--token-file" in ocs(*words, code=2).err
    printed = ocs(*words, "--gbps", "100", "--token-file", tmp_path / "token")
    fixed = {"racks": ["left", "right"], "fixed": {"kind": "ring", "gbps": 10}}
    found = make_fabric(fixed | yaml.safe_load(printed.out)).ocs["main"]
    assert (found.url, found.gbps) == (switch.url, 100)
    assert {port: fibres.rx for port, fibres in found.ports.items()} == {
        Port.parse(port): ids[nth - 1] for port, nth in CABLES.items()
    }
    assert switch.device.patches == [Patch(ids[10], ids[11])]


def test_discover_refuses_busy_ports(ocs, switch, controller):
    patch(switch, (11, 3), (4, 4))
    assert "11>3, 4>4" in ocs("discover", "--ports", "1-8", "--api", controller, code=2).err
    assert table(switch) == {(11, 3), (4, 4)}


def test_discover_measures_a_slow_link_and_ignores_a_restless_port(switch, clock):
    def slow_ports_up():
        flapped = 2 < clock.now < 3 or clock.now > 6
        return ports_up(switch) - (set() if flapped else {"left:50"}) | restless()

    def restless():
        return {"left:2"} if clock.now > 1 else set()

    with open_driver(switch.url) as driver:
        result = discovery.discover(driver, parse_ports("1-8"), slow_ports_up, wait_s=10)
    assert {port: int(fibres.rx) for port, fibres in result.found.items()} == CABLES
    assert (result.dark_s, result.unclear) == (pytest.approx(6, abs=0.2), ["left:2"])


def test_discover_puts_everything_back_when_the_controller_goes_away(switch, clock):
    def failing():
        if clock.now:
            raise OcsError("gone")
        return set()

    with open_driver(switch.url) as driver, pytest.raises(OcsError, match="gone"):
        discovery.discover(driver, parse_ports("1-8"), failing, wait_s=10)
    assert not switch.device.patches


def test_discovery_takes_few_rounds():
    assert [discovery.patterns(ports)[0] for ports in (1, 8, 48, 320)] == [2, 5, 8, 11]
