import http.client
import json
import select
import socket
import ssl
import stat
import subprocess
import sys
from contextlib import ExitStack, closing, suppress
from urllib.parse import urlsplit

import pytest
from helpers.live import checked_controller, lab
from helpers.serving import direct_session, served
from helpers.waiting import eventually

from hybrid_dcn import Client, InputError, RunError
from hybrid_dcn.api import server
from hybrid_dcn.api.access import MOST_BODY_BYTES
from hybrid_dcn.api.app import make_app
from hybrid_dcn.api.events import MOST_STREAMS
from hybrid_dcn.api.scopes import Scope, lesser_token
from hybrid_dcn.emulation.own_controller import free_port
from hybrid_dcn.runtime.runtime import Runtime
from topologies.file import DEMO_FABRIC

OPENFLOW_HELLO = 0


@pytest.fixture(scope="module")
def api(tmp_path_factory):
    with served(tmp_path_factory.mktemp("access"), mode="observe") as running:
        yield running


def operations(api):
    for path, methods in api.get("/openapi.json")["paths"].items():
        yield from (
            (m.upper(), path.format(number=1, name="job", address="10.0.0.1")) for m in methods
        )


def test_the_token_is_its_owners_alone(api):
    assert stat.S_IMODE(api.token_file.stat().st_mode) == 0o600


@pytest.mark.parametrize("shown", [None, "Bearer", "Bearer wrong", "Basic {}", "{}", "Bearer {}x"])
def test_no_write_goes_through_without_the_token(api, shown):
    headers = {"Authorization": shown.format(api.token)} if shown else {}
    writes = [(method, path) for method, path in operations(api) if method != "GET"]
    assert len(writes) >= 10
    for method, path in writes:
        reply = api.ask(method, path, {"frozen": True}, headers=headers)
        assert (reply.status_code, list(reply.json())) == (401, ["error"])
    assert api.get("/v1/intent/log") == {"intents": []}


@pytest.mark.parametrize(
    ("scope", "allows"),
    [
        (Scope.READ, lambda method, _path: method == "GET"),
        (Scope.ANNOUNCE, lambda _method, path: path.startswith("/v1/announcements")),
        (Scope.TELEMETRY, lambda *_: False),
    ],
    ids=list(Scope),
)
def test_a_lesser_token_allows_its_scope_and_no_more(api, scope, allows):
    app = make_app(api.simulation.runtime, api.token, on_loopback=False)
    app.add_url_rule("/another-app", view_func=lambda: "done")
    client, shown = app.test_client(), {"Authorization": f"Bearer {lesser_token(api.token, scope)}"}
    for method, path in operations(api):
        with client.open(path, method=method, headers=shown) as reply:
            assert (reply.status_code not in (401, 403)) == allows(method, path), (method, path)
    assert client.get("/another-app", headers=shown).status_code == 403
    stale = {"Authorization": f"Bearer {lesser_token('an earlier token', scope)}"}
    assert client.get("/v1/announcements", headers=stale).status_code == 401


def test_off_loopback_only_the_dashboards_code_is_open(api):
    client = make_app(api.simulation.runtime, api.token, on_loopback=False).test_client()
    for method, path in [*operations(api), ("GET", "/openapi.json"), ("GET", "/")]:
        assert client.open(path, method=method).status_code == 401
    assert "lab" not in client.get("/").text.replace("label", "")
    assert client.get("/dashboard/main.js").status_code == 200
    shown = {"Authorization": f"bearer {api.token}"}
    assert client.get("/v1/topology", headers=shown).json["racks"] == ["r0", "r1", "r2", "r3"]


@pytest.mark.emulation
def test_a_listener_on_every_address_wants_the_token_even_from_loopback(tmp_path):
    (tmp_path / "state").mkdir()
    script = """
import subprocess, requests
from hybrid_dcn.api.server import ApiServer
from hybrid_dcn.runtime.runtime import Runtime
from topologies.file import DEMO_FABRIC
subprocess.run("ip link set lo up".split(), check=True)
server = ApiServer(Runtime(DEMO_FABRIC, None), "0.0.0.0", 0, None, None)
server.start()
session = requests.Session()
session.trust_env = False
print(session.get(server.url.replace("0.0.0.0", "127.0.0.1") + "healthz").status_code)
server.close()
"""
    command = ["unshare", "--net", sys.executable, "-c", script]
    done = subprocess.run(command, capture_output=True, text=True, timeout=240)
    assert done.stdout == "401\n"
    assert "unencrypted" in done.stderr


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({}, 200),
        ({"Host": "localhost:8080"}, 200),
        ({"Host": "[::1]:8080"}, 200),
        ({"Sec-Fetch-Site": "same-origin"}, 200),
        ({"Host": "rebound.example"}, 403),
        ({"Host": "127.0.0.1.rebound.example"}, 403),
        ({"Host": "rebound.example@127.0.0.1"}, 403),
        ({"Host": "[oops"}, 403),
        ({"Origin": "https://elsewhere.example"}, 403),
        ({"Origin": "null"}, 403),
        ({"Sec-Fetch-Site": "cross-site"}, 403),
        ({"Sec-Fetch-Site": "same-site"}, 403),
    ],
)
def test_a_web_page_cannot_read_through_the_browser(api, headers, status):
    assert api.ask("GET", "/v1/topology", headers=headers).status_code == status


def test_no_other_origin_is_ever_allowed(api):
    asks = {"Origin": "https://elsewhere.example", "Access-Control-Request-Method": "PUT"}
    reply = api.ask("OPTIONS", "/v1/topology", headers=asks)
    assert reply.status_code == 403
    assert not any(name.startswith("Access-Control") for name in reply.headers)
    assert "frame-ancestors 'none'" in api.ask("GET", "/").headers["Content-Security-Policy"]


@pytest.mark.parametrize("with_token", [True, False])
def test_a_large_body_is_refused_unread(api, with_token):
    connection = http.client.HTTPConnection(urlsplit(api.url).netloc, timeout=30)
    headers = {"Content-Length": str(MOST_BODY_BYTES + 1)}
    headers |= {"Authorization": f"Bearer {api.token}"} if with_token else {}
    connection.request("PUT", "/v1/topology", headers=headers)
    reply = connection.getresponse()
    assert (reply.status, list(json.load(reply))) == (413, ["error"])


@pytest.mark.parametrize(
    "body",
    [b"", b"{", b"[" * 100_000, b"\xff", b'{"circuits": [["\\ud800", "r1"]]}'],
    ids=["empty", "cut short", "endless", "not text", "half a character"],
)
def test_a_body_that_is_not_json_is_a_mistake(api, body):
    reply = api.ask("PUT", "/v1/topology", data=body)
    assert reply.status_code == 400
    assert reply.json()["error"].startswith("the body is not JSON")


def test_a_body_in_chunks_is_held_to_the_limit_too(api):
    assert api.ask("POST", "/v1/dry-run", data=iter([b"{", b"}"])).ok
    padded = iter([b"{", b" " * MOST_BODY_BYTES, b"}"])
    assert api.ask("POST", "/v1/dry-run", data=padded).status_code in (400, 413)


def test_long_headers_are_refused(api):
    assert api.ask("GET", "/healthz", headers={"X-Long": "x" * 17_000}).status_code == 413


def test_streams_are_capped_and_their_places_come_back(api):
    with ExitStack() as stack:
        for _ in range(MOST_STREAMS):
            assert stack.enter_context(api.ask("GET", "/v1/events", stream=True)).ok
        assert api.ask("GET", "/v1/events").status_code == 429
        assert api.ask("GET", "/healthz").ok
    eventually(lambda: api.ask("GET", "/v1/events?seconds=0").ok)


def test_connections_beyond_the_limit_are_turned_away(tmp_path, monkeypatch):
    (tmp_path / "state").mkdir()
    for name, value in (("THREADS", 2), ("WAITING_CONNECTIONS", 4), ("CLIENT_TIMEOUT_S", 60)):
        monkeypatch.setattr(server, name, value)
    runtime = Runtime(DEMO_FABRIC, None)
    small = server.ApiServer(runtime, "127.0.0.1", 0, None, None)
    small.start()
    with closing(runtime), closing(small), ExitStack() as stack:
        address = "127.0.0.1", urlsplit(small.url).port
        silent = [stack.enter_context(socket.create_connection(address)) for _ in range(7)]
        refused, _, _ = select.select(silent, [], [], 30)
        assert b" 503 " in refused[0].recv(100)


def test_unknown_paths_and_methods_have_the_one_error_shape(request):
    runtime = Runtime(DEMO_FABRIC, None)
    request.addfinalizer(runtime.close)
    client = make_app(runtime, "t", on_loopback=True).test_client()
    for path, status in (("/nothing", 404), ("/dashboard/__init__.py", 404), ("/v1/reload", 405)):
        reply = client.get(path)
        assert (reply.status_code, list(reply.json)) == (status, ["error"])


@pytest.mark.parametrize("framework", ["ryu", "os-ken"])
def test_tls_serves_the_api_and_openflow(tmp_path, framework):
    cert, key = str(tmp_path / "cert.pem"), str(tmp_path / "key.pem")
    make = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=lab"
    names = "-addext", "subjectAltName=IP:127.0.0.1", "-out", cert, "-keyout", key
    subprocess.run([*make.split(), *names], check=True, capture_output=True)
    openflow = "127.0.0.1", free_port()
    flags = ["--wsapi-cert", cert, "--wsapi-privkey", key, "--ctl-cert", cert, "--ctl-privkey", key]
    flags += ["--ofp-ssl-listen-port", str(openflow[1])]
    with checked_controller(lab(), flags, XWEAVER_FRAMEWORK=framework) as controller:
        url = controller.url.replace("http:", "https:")
        client = Client(url, controller.folder / "token", cert)
        eventually(lambda: answers(client))
        address = urlsplit(url).hostname, urlsplit(url).port

        def served_beside_a_silent_client():
            with socket.create_connection(address) as silent:
                assert client.send("PATCH", "/v1/intent", {"frozen": True})["frozen"]
                assert Client(url, ca_file=cert).get("/v1/intent")["frozen"]
                return not select.select([silent], [], [], 0)[0]  # it has not yet timed out

        eventually(served_beside_a_silent_client)
        assert [name for name, _ in client.events(seconds=0)][-1] == "topology"
        with pytest.raises(RunError, match="--ca-file"):
            Client(url).get("/healthz")
        with direct_session() as session, suppress(OSError):
            assert session.get(controller.url + "/healthz", timeout=30).status_code == 400
        context = ssl.create_default_context(cafile=cert)
        eventually(lambda: "OpenFlow listens" in controller.log)
        for _ in range(2):
            plain = socket.create_connection(openflow, timeout=120)
            with context.wrap_socket(plain, server_hostname="127.0.0.1") as switch:
                assert switch.recv(8)[1] == OPENFLOW_HELLO


def answers(client):
    with suppress(RunError):
        return client.get("/healthz")


def test_the_users_own_token_never_leaves_loopback():
    with pytest.raises(InputError, match="--token-file"):
        Client("https://controller.example").token()
