"""Drivers against scripted devices, and the emulator against scripted clients.

Both scripts are written from the documented forms, so the two cannot share a mistake.
"""

import json
import re
import socket
import socketserver
import threading
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler

import pytest
import requests

from ocs_drivers import Alarm, Patch, Power, SharedSwitch, Transceiver, open_driver
from ocs_drivers.emulator import Faults, serve
from ocs_drivers.errors import (
    OcsDisconnected,
    OcsError,
    OcsLoginError,
    OcsProtocolError,
    OcsTimeout,
)

pytestmark = pytest.mark.usefixtures("clock")

CIRCUIT = [frozenset("ab")]
OK = "M  {} COMPLD\r\n;"
LOGIN = ("ACT-USER::admin:#::secret;", OK)


def rows(*texts):
    return "M  {} COMPLD\r\n" + "".join(f'   "{text}"\r\n' for text in texts) + ";"


def deny(code, text):
    return f"M  {{}} DENY\r\n   {code}\r\n   /* {text} */\r\n;"


SIZE = ("RTRV-EQPT::SYSTEM:#:::PARAMETER=SIZE;", rows("SYSTEM:SIZE=48x48"))


@contextmanager
def driver_against(handler, scheme, timeout_s):
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), handler) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        url = f"{scheme}://admin@127.0.0.1:{server.server_address[1]}"
        try:
            with open_driver(url, password="secret", timeout_s=timeout_s) as driver:
                yield driver
        finally:
            server.shutdown()


@contextmanager
def tl1_device(scheme, script, timeout_s=60):
    """Each step is the command expected, with # for its tag, and the reply or its maker."""
    heard, replies = [], (reply for _, reply in script)

    class Device(socketserver.StreamRequestHandler):
        def handle(self):
            for line in self.rfile:
                blocks = line.decode().strip().removesuffix(";").split(":")
                if blocks[0] == "CANC-USER":
                    return
                heard.append(":".join([*blocks[:3], "#", *blocks[4:]]) + ";")
                reply = next(replies)
                for part in reply() if callable(reply) else [reply]:
                    self.wfile.write(part.format(blocks[3]).encode())

    with driver_against(Device, scheme, timeout_s) as driver:
        yield driver
    assert heard == [command for command, _ in script]


@contextmanager
def http_device(scheme, script, timeout_s=60):
    """Each step is the request expected, its body, and the reply: JSON, None, or raw bytes."""
    heard, replies = [], (reply for *_, reply in script)

    class Device(BaseHTTPRequestHandler):
        def do_GET(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            assert self.headers["Authorization"] == "Basic YWRtaW46c2VjcmV0"
            heard.append((f"{self.command} {self.path}", json.loads(body or "null")))
            reply = next(replies)
            if not isinstance(reply, bytes):
                status, text = ("204", "") if reply is None else ("200", json.dumps(reply))
                reply = f"HTTP/1.0 {status} OK\r\n\r\n{text}".encode()
            self.wfile.write(reply)

        do_POST = do_PATCH = do_DELETE = do_GET

    with driver_against(Device, scheme, timeout_s) as driver:
        yield driver
    assert heard == [step[:2] for step in script]


def two_ports(driver, a, b):
    return SharedSwitch(driver, {"a": Transceiver(a, a), "b": Transceiver(b, b)})


def test_polatis_tl1_sends_the_difference():
    script = [
        LOGIN,
        SIZE,
        ("RTRV-PATCH:::#:;", rows("1,49", "7,56", "9,0", "10")),
        ("DLT-PATCH::1:#:;", OK),
        ("ENT-PATCH::1&2,50&49:#:;", "IP {0}\r\n<M  999 DENY\r\n;M  {0} COMPLD\r\n;"),
        ("RTRV-PATCH:::#:;", rows("1,50", "2,49", "7,56")),
    ]
    with tl1_device("polatis-tl1", script) as driver:
        ports = {"a": Transceiver("01", "49"), "b": Transceiver("2", "2")}
        assert SharedSwitch(driver, ports).apply(CIRCUIT).circuits == set(CIRCUIT)


def test_a_change_that_times_out_is_read_back_and_not_repeated(clock):
    def too_late():
        clock.sleep(61)
        yield "IP {}\r\n<"

    script = [LOGIN, SIZE, ("RTRV-PATCH:::#:;", OK), ("ENT-PATCH::1&2,50&49:#:;", too_late)]
    script += [LOGIN, SIZE, ("RTRV-PATCH:::#:;", rows("1,50", "2,49"))]
    with tl1_device("polatis-tl1", script) as driver:
        assert two_ports(driver, "1", "2").apply(CIRCUIT).circuits == set(CIRCUIT)


def test_a_refused_batch_is_tried_again_patch_by_patch():
    script = [
        LOGIN,
        SIZE,
        ("RTRV-PATCH:::#:;", OK),
        ("ENT-PATCH::1&2,50&49:#:;", deny("SSRE", "Too many ports")),
        ("RTRV-PATCH:::#:;", OK),
        ("ENT-PATCH::1,50:#:;", OK),
        ("ENT-PATCH::2,49:#:;", OK),
        ("RTRV-PATCH:::#:;", rows("1,50", "2,49")),
    ]
    with tl1_device("polatis-tl1", script) as driver:
        assert two_ports(driver, "1", "2").apply(CIRCUIT).circuits == set(CIRCUIT)


def test_a_password_that_stops_working_in_mid_change_is_not_tried_again():
    change = {"pair": [{"ingress": 1, "egress": 50}, {"ingress": 2, "egress": 49}]}
    refused = b"HTTP/1.0 401 Unauthorized\r\n\r\n"
    script = [PRODUCT, (PAIRS, None, None), (f"PATCH {PAIRS[4:]}/pair", change, refused)]
    with http_device("polatis-restconf+http", script) as driver, pytest.raises(OcsLoginError):
        two_ports(driver, "1", "2").apply(CIRCUIT)


def test_a_proxy_never_sees_the_password(monkeypatch):
    monkeypatch.setenv("no_proxy", "")
    with socket.socket() as unserved:
        unserved.bind(("127.0.0.1", 0))
        monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{unserved.getsockname()[1]}")
        with http_device("polatis-restconf+http", [PRODUCT, (PAIRS, None, None)]) as driver:
            assert driver.patches() == []


def test_polatis_with_monitors_on_one_side_and_no_alarm_list():
    alarms = '** 1 REPT ALM\r\n"50:MJ,LOS,SA"\r\n"51:MN,LOS,SA"\r\n"FAN,EQPT:CR,STOPPED,SA"\r\n;'
    script = [
        LOGIN,
        SIZE,
        *[("RTRV-PORT-POWER::1&&48:#:;", deny("IIAC", "No monitor"))] * 2,
        ("RTRV-PORT-POWER::49&&96:#:;", alarms + rows("49:-3.20")),
        ("RTRV-ALM-ALL:::#;", 'A  2 REPT ALM\r\n"51:CL,LOS,SA"\r\n;' + deny("IICM", "Unknown")),
    ]
    with tl1_device("polatis-tl1", script) as driver:
        assert driver.power() == {"1": Power(None, -3.2)}
        assert driver.alarms() == [Alarm("2", "major", "LOS"), Alarm("", "critical", "FAN STOPPED")]


def test_a_password_that_the_switch_repeats_is_masked():
    script = [(LOGIN[0], deny("PICC", "ACT-USER::admin:1::secret \x1b[2J failed"))]
    with tl1_device("polatis-tl1", script) as driver, pytest.raises(OcsError) as caught:
        driver.patches()
    assert str(caught.value).endswith("(DENY PICC ACT-USER::admin:1::*** [2J failed)")


def test_calient_tl1_enters_then_activates_and_deactivates_then_deletes():
    row = "1.1.1{0}1.2.3:SRCPORT=1.1.1,DSTPORT=1.2.3,GRPNAME=LAB,CONNTYPE={1}WAY,AS={2},OC=OK"
    script = [
        (LOGIN[0], deny("SNVS", "Already logged in")),
        ("RTRV-PORT::0:#;", deny("XXXX", "Login Not Active")),
        ("RTRV-PORT::0:#;", rows("1.1.1:WX,NONE,NONE:INAS=OOS-NP", "1.2.3:WX,NONE,NONE:INAS=IS")),
        ("RTRV-CRS:::#;", rows(row.format(">", 1, "IS"))),
        ("CANC-CRS:::#::1.1.1>1.2.3;", OK),
        ("DLT-CRS:::#::1.1.1>1.2.3;", OK),
        ("ENT-CRS::1.1.1,1.2.3:#::,2WAY;", OK),
        ("ACT-CRS::1.1.1,1.2.3:#::1.1.1-1.2.3,SYSTEM;", deny("SROF", "Busy")),
        ("RTRV-CRS:::#;", rows(row.format("-", 2, "UMA"))),
        ("ACT-CRS::1.1.1,1.2.3:#::1.1.1-1.2.3,LAB;", OK),
        ("RTRV-CRS:::#;", rows(row.format("-", 2, "UMA"))),
    ]
    with tl1_device("calient-tl1", script) as driver:
        assert two_ports(driver, "1.1.1", "1.2.3").apply(CIRCUIT).circuits == set(CIRCUIT)


def test_a_calient_list_is_whole_only_at_the_prompt(monkeypatch):
    monkeypatch.setattr("ocs_drivers.tl1.connection.PROMPT_WAIT_S", 0.001)

    def blocks():
        yield rows("1.1.1>1.2.1")
        time.sleep(0.1)
        yield rows("1.1.2>1.2.2") + "\r\nagent> \r\nA  1 REPT EVT\r\n;"

    script = [(LOGIN[0], OK + "\r\nagent> "), ("RTRV-CRS:::#;", blocks)]
    with tl1_device("calient-tl1", script) as driver:
        assert driver.patches() == [Patch("1.1.1", "1.2.1"), Patch("1.1.2", "1.2.2")]


def test_a_switch_that_drops_what_is_typed_ahead_gets_one_command_at_a_time(clock):
    def dropped():
        clock.sleep(61)
        yield "\r\n"

    patches = [Patch(f"1.1.{n}", f"1.2.{n}") for n in range(1, 5)]
    script = [LOGIN, ("RTRV-HDR:::#;", ""), ("RTRV-HDR:::#;", dropped), LOGIN]
    for p in patches:
        script += [(f"ENT-CRS::{p.src},{p.dst}:#::,1WAY;", OK)]
        script += [(f"ACT-CRS::{p.src},{p.dst}:#::{p},SYSTEM;", OK)]
    with tl1_device("calient-tl1", script) as driver:
        driver.change([], patches)


def test_a_busy_switch_is_not_taken_for_a_wrong_password():
    with tl1_device("polatis-tl1", [(LOGIN[0], "RL {}\r\n<")]) as driver:
        with pytest.raises(OcsError) as caught:
            driver.patches()
        assert type(caught.value) is OcsError


PRODUCT = (
    "GET /api/data/optical-switch:product-information",
    None,
    {"optical-switch:product-information": {"model-name": "N-VST-48x48-LU1"}},
)
PAIRS = "GET /api/data/optical-switch:cross-connects"


def test_polatis_restconf_patches_and_deletes_single_pairs():
    pairs = {"pair": [{"ingress": 1, "egress": 50}, {"ingress": 2, "egress": 49}]}
    table = {"optical-switch:cross-connects": pairs}
    script = [
        PRODUCT,
        (PAIRS, None, None),
        ("PATCH /api/data/optical-switch:cross-connects/pair", pairs, None),
        *[(PAIRS, None, table)] * 2,
        ("DELETE /api/data/optical-switch:cross-connects/pair=1", None, None),
        ("DELETE /api/data/optical-switch:cross-connects/pair=2", None, None),
        (PAIRS, None, b"HTTP/1.0 404 Not Found\r\n\r\n"),
    ]
    with http_device("polatis-restconf+http", script) as driver:
        switch = two_ports(driver, "1", "2")
        assert switch.apply(CIRCUIT).circuits == set(CIRCUIT)
        assert not switch.apply([]).circuits


@pytest.mark.parametrize(
    ("reply", "asked", "error"),
    [
        (b"HTTP/1.1 200 OK\r\nContent-Ty", 2, OcsDisconnected),
        (b"HTTP/1.1 200 OK\r\nContent-Length: 90\r\n\r\n{}", 2, OcsDisconnected),
        (b"HTTP/1.0 200 OK\r\n\r\n<html>Log in</html>", 1, OcsProtocolError),
        (b"HTTP/1.0 302 Found\r\nLocation: /elsewhere\r\n\r\n", 1, OcsError),
        ({"errors": {"error": []}}, 1, OcsProtocolError),
        ({"cross-connects": {"pair": [{"ingress": 1}]}}, 1, OcsProtocolError),
    ],
)
def test_a_broken_list_is_never_taken_for_an_empty_one(reply, asked, error):
    script = [PRODUCT, *[(PAIRS, None, reply)] * asked]
    with http_device("polatis-restconf+http", script) as driver, pytest.raises(error):
        driver.patches()


def test_calient_rest_checks_each_item_of_a_200_reply():
    listed = [{"name": "lab", "dir": "bi", "half1": {"conn": "1.1.1>1.2.3"}}]
    results = [{"response": {"status": "1"}}, {"response": {"status": "0", "msg": "In use"}}]
    added = [
        {"in": "1.1.1", "out": "1.1.2", "dir": "bi"},
        {"in": "1.1.3", "out": "1.1.4", "dir": "uni"},
    ]
    script = [
        ("GET /rest/crossconnects/?id=list", None, listed),
        ("DELETE /rest/crossconnects/?conn=1.1.1-1.2.3", None, [{"status": "1"}]),
        ("POST /rest/crossconnects/?id=badd", added, results),
    ]
    add = [Patch("1.1.1", "1.1.2", duplex=True), Patch("1.1.3", "1.1.4")]
    with (
        http_device("calient-rest+http", script) as driver,
        pytest.raises(OcsError, match="In use"),
    ):
        driver.change(driver.patches(), add)


def test_calient_rest_asks_for_a_ports_detail_only_when_nothing_else_has_its_power():
    halves = [{"conn": "1.1.1>1.1.2", "inp": "-1.0", "outp": "-2.5"}, {"conn": "1.1.3>1.1.3"}]
    script = [
        ("GET /rest/ports/?id=summary", None, [{"port": f"1.1.{n}"} for n in (1, 2, 3)]),
        ("GET /rest/crossconnects/?id=list", None, [{"half1": half} for half in halves]),
        ("GET /rest/ports/?id=detail&port=1.1.3", None, [{"inpower": "-3", "outpower": "-4"}]),
    ]
    with http_device("calient-rest+http", script) as driver:
        assert list(driver.power().values()) == [Power(-1), Power(None, -2.5), Power(-3, -4)]


@pytest.mark.parametrize("scheme", ["polatis-tl1", "calient-rest+http"])
def test_a_reply_that_trickles_for_ever_times_out(scheme, clock):
    done = threading.Event()

    class Device(socketserver.BaseRequestHandler):
        def handle(self):
            with suppress(OSError):
                while not done.is_set():
                    self.request.sendall(b"H")
                    time.sleep(0.02)
                    clock.sleep(0.02)

    with driver_against(Device, scheme, 0.2) as driver, pytest.raises(OcsTimeout):
        driver.patches()
    done.set()


def converse(scheme, ports, steps, **faults):
    with serve(f"{scheme}://admin@127.0.0.1:0", ports=ports, password="secret", dark_s=0) as switch:
        switch.faults = Faults(**faults)
        with socket.create_connection(switch.server_address, timeout=30) as client:
            for command, expected in steps:
                client.sendall(command.encode())
                reply = b""
                while b"\r\n;" not in reply:
                    reply += client.recv(4096) or pytest.fail(f"hung up at {command}")
                header = r"(?:\s*agent> )?\r\n\n   \S+ \d\d-\d\d-\d\d \d\d:\d\d:\d\d\r\n"
                body = re.match(header + "(.*)\r\n;", reply.decode(), re.DOTALL)[1]
                assert body.replace("\r\n   ", " ").startswith(expected), command
        return switch.device.patches


def test_the_emulated_polatis_speaks_the_documented_tl1():
    steps = [
        ("RTRV-PATCH:::1:;", "M  1 DENY PLNA /* Not logged in */"),
        ("ACT-USER::admin:1::wrong;\n", "M  1 DENY PICC"),
        ('act-user:"":admin:abc::secret;\r\n', "M  abc COMPLD"),
        ("OPR-ARC-EQPT::REPMGR:17::IND;", "M  17 COMPLD"),
        ("RTRV-EQPT::SYSTEM:8:::PARAMETER=SIZE;", 'M  8 COMPLD "SYSTEM:SIZE=48x48"'),
        ("ENT-PATCH::1&&3,49&&51:4:;", "M  4 COMPLD"),
        ("ENT-PATCH::4,50:3::FRCD;", "M  3 COMPLD"),
        ("RTRV-PATCH:::7:;", 'M  7 COMPLD "1,49" "3,51" "4,50"'),
        ("DLT-PATCH::51:5:;", "M  5 COMPLD"),
        ("RTRV-PATCH::3&4:7:;", 'M  7 COMPLD "4,50"'),
        ("OPR-PORT-SHUTTER::4:14:;", "M  14 COMPLD"),
        ("RTRV-PORT-SHUTTER::3&&4:16:;", 'M  16 COMPLD "3:OPEN" "4:CLOSED"'),
        ("RTRV-PORT-POWER::49&&50:12:;", 'M  12 COMPLD "49:-3.20" "50:-48.00"'),
        ("ENT-PATCH::1,2:3:;", "M  3 DENY IIAC"),
        ("ENT-PATCH::1&&99999999,49:3:;", "M  3 DENY IIAC"),
        ("RTRV-FOO:::9:;", "M  9 DENY IICM"),
        ("RTRV-HDR:::toolongtag:;", "M  0 DENY"),
        ("DLT-PATCH:::6:;", "M  6 COMPLD"),
    ]
    assert converse("polatis-tl1", 48, steps) == []


def test_the_emulator_logs_an_idle_session_out():
    steps = [("ACT-USER::admin:1::secret;", "M  1 COMPLD"), ("RTRV-HDR:::2;", "M  2 DENY PLNA")]
    converse("polatis-tl1", 2, steps, idle_s=1e-9)


def test_the_emulated_calient_speaks_the_documented_tl1():
    row = "1.1.1-1.2.3:SRCPORT=1.1.1,DSTPORT=1.2.3,GRPNAME=LAB,CONNNAME=1.1.1-1.2.3,CONNTYPE=2WAY"
    steps = [
        ("RTRV-NE;", "M  0 DENY PLNA /* Login Not Active */"),
        ("ACT-USER::admin:::secret;", 'M  0 COMPLD "admin:admin,2"'),
        ("ENT-CRS::1.1.1,1.2.3:3::LAB,2WAY;", "M  3 COMPLD"),
        ("RTRV-CRS:::::ALL;", f'M  0 COMPLD "{row},AS=UMA,OS=RDY,OC=OK,PS=UPR,AL=CL"'),
        ("ENT-CRS::1.1.2,1.2.3:3::,2WAY;", "M  3 DENY"),
        ("ACT-CRS::1.1.1,1.2.3:4::1.1.1-1.2.3,LAB;", "M  4 COMPLD"),
        ("RTRV-PORT-SUM::1.1.1;", 'M  0 COMPLD "1.1.1:ALIAS=NONE,INPWR=-1.50,OUTPWR=-3.20'),
        ("CANC-CRS:::::1.1.1-1.2.3;", "M  0 COMPLD"),
        ("DLT-CRS:::6::1.1.1-1.2.3;", "M  6 COMPLD"),
        ("ent-crs::1.1.2,1.1.3:::lab-2,1way,mine,,;", "M  0 COMPLD"),
        ("ACT-CRS::::1.1.2>1.1.3;", "M  0 COMPLD"),
        ("DLT-CRS:::7::,lab-2,mine;", "M  7 COMPLD"),
        ("ent-crs-bulk::1.1.2>1.1.3,1.1.4-1.1.5;", "M  0 COMPLD"),
        ("dlt-crs-bulk::1.1.4-1.1.5;", "M  0 COMPLD"),
    ]
    assert converse("calient-tl1", 16, steps) == [Patch("1.1.2", "1.1.3")]


@contextmanager
def rest_client(scheme, root):
    with (
        serve(f"{scheme}://admin@127.0.0.1:0", ports=48, password="secret") as switch,
        requests.Session() as session,
    ):
        session.trust_env, session.auth = False, ("admin", "secret")
        base = f"http://127.0.0.1:{switch.server_address[1]}{root}"
        yield lambda method, path, **options: session.request(method, base + path, **options)


def test_the_emulated_polatis_speaks_the_documented_restconf():
    table, one, two = (
        "optical-switch:cross-connects",
        *({"ingress": n, "egress": 49 + n} for n in (1, 2)),
    )
    with rest_client("polatis-restconf+http", "/api/data/") as call:
        assert call("GET", table, auth=("admin", "wrong")).status_code == 401
        assert call("GET", table).status_code == 204
        assert call("POST", table, json={"optical-switch:pair": [one]}).status_code == 201
        in_chunks = iter([b'{"pair": ', json.dumps(two).encode(), b"}"])
        assert call("PATCH", "cross-connects/pair", data=in_chunks).ok
        assert call("GET", table).json() == {table: {"pair": [one, two]}}
        assert call("GET", "cross-connects/pair=1").json() == {"optical-switch:pair": [one]}
        assert call("PUT", table, json={table: {"pair": [two]}}).ok
        assert call("DELETE", "cross-connects/pair=1").status_code == 404
        assert call("PATCH", table, data="{nonsense").status_code == 400
        assert call("POST", "../operations/port-set-state", json={"input": {"port-disab": [2]}}).ok
        ports = call("GET", "optical-switch:port-config").json()["optical-switch:port-config"]
        assert [port["status"] for port in ports["port"][:2]] == ["ENABLED", "DISABLED"]
        assert call("DELETE", table).ok
        assert call("GET", table).status_code == 204


def test_the_emulated_calient_speaks_the_documented_rest():
    one, two = ({"in": "1.1.1", "out": out, "dir": "uni"} for out in ("1.2.3", "1.2.4"))
    with rest_client("calient-rest+http", "/rest/") as call:
        assert call("POST", "crossconnects/", data={"id": "add", **one}).json()[0]["status"] == "1"
        assert call("POST", "crossconnects/?id=add", json=two).json()[0]["status"] == "0"
        assert call("GET", "crossconnects/?id=list").json()[0]["half1"]["conn"] == "1.1.1>1.2.3"
        assert call("GET", "ports/?id=detail&port=1.2.3").json()[0]["outcircuit"] == "1.1.1>1.2.3"
        assert call("DELETE", "crossconnects/?conn=1.1.1%3E1.2.3").json()[0]["status"] == "1"
        results = call("POST", "crossconnects/?id=badd", data=json.dumps([one, two])).json()
        assert [item["response"]["status"] for item in results] == ["1", "0"]
        assert call("POST", "crossconnects/?id=deleteall", json={}).ok
        assert call("GET", "crossconnects/?id=list").json() == []
