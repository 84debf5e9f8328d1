"""Real processes and sockets, with collectd itself as the sender."""

import socket
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from types import SimpleNamespace

import pytest
import requests
from helpers import datagrams as wire
from helpers.waiting import eventually
from werkzeug.serving import make_server

from hybrid_dcn.api.app import make_app
from hybrid_dcn.api.scopes import Scope, lesser_token
from hybrid_dcn.base.errors import InputError
from hybrid_dcn.runtime.runtime import Runtime
from hybrid_dcn.telemetry.collector import Collector
from hybrid_dcn.telemetry.service import TelemetryService
from topologies import demo_fabric
from topologies.file import DEMO_FABRIC
from topologies.telemetry import Telemetry

TOKEN = "a-token"
QUICK = {"period_s": 0.5, "lateness_s": 1.5, "day_s": 6, "sflow": {"port": 0}}


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("telemetry")
    (folder / "password").write_text("secret\n")
    collectd = {"port": 0, "password_file": str(folder / "password")}
    service = TelemetryService(demo_fabric(), Telemetry(**QUICK, collectd=collectd), folder)
    service.start()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XWEAVER_STATE_DIR", str(folder / "state"))
        runtime = Runtime(DEMO_FABRIC, None)
    runtime.telemetry = service
    app = make_app(runtime, TOKEN, on_loopback=True)
    server = make_server("127.0.0.1", 0, app, threaded=True)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    yield SimpleNamespace(service=service, url=f"http://127.0.0.1:{server.port}")
    server.shutdown()
    service.close()
    runtime.close()


def get(site, path, **query):
    answer = requests.get(site.url + path, query, timeout=120)
    assert answer.ok, answer.text
    return answer


def forecast_of(site, vm, metric):
    def found():
        return get(site, "/v1/forecasts", vm=vm, metric=metric).json()["series"]

    return eventually(found)[0]


@contextmanager
def running_collectd(folder, plugins):
    head = f'Hostname "guest"\nBaseDir "{folder}"\nPIDFile "{folder}/pid"\nInterval 0.25\n'
    (folder / "collectd.conf").write_text(head + plugins)
    command = ["collectd", "-f", "-C", folder / "collectd.conf"]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
        try:
            yield
        finally:
            process.kill()


def network_plugin(site, security):
    port = site.service.status()["collector"]["collectd"]["port"]
    return f"""
        <LoadPlugin network>
          FlushInterval 0.25
        </LoadPlugin>
        <Plugin network>
          <Server "127.0.0.1" "{port}">
            SecurityLevel "{security}"
            Username "xweaver"
            Password "secret"
          </Server>
        </Plugin>
    """


def test_collectds_network_plugin_signed_from_a_guest(site, tmp_path):
    plugins = "LoadPlugin cpu\nLoadPlugin disk" + network_plugin(site, "Sign")
    with running_collectd(tmp_path, plugins):
        assert 0 <= forecast_of(site, "guest", "cpu")["median"][0] <= 100
        assert forecast_of(site, "guest", "io")["unit"] == "bytes/s"
    assert ",cpu,guest,," in get(site, "/v1/telemetry/samples.csv", vm="guest").text


def test_collectds_network_plugin_encrypted_from_a_hypervisor(site, tmp_path):
    plugins = """
        LoadPlugin virt
        <Plugin virt>
          Connection "test:///default"
          ExtraStats "vcpu"
          HostnameFormat "hostname"
          PluginInstanceFormat "name"
        </Plugin>
    """
    # libvirt's test guest uses 0.1 ms of each core's time a second. A pause between a reading
    # and its time stamp skews a sample, so this waits for one without.
    true_use = pytest.approx(0.01, rel=0.1)
    with running_collectd(tmp_path, plugins + network_plugin(site, "Encrypt")):
        eventually(lambda: forecast_of(site, "test", "cpu")["latest"] == true_use)


def test_collectds_write_http_plugin(site, tmp_path):
    plugins = f"""
        Hostname "poster"
        LoadPlugin cpu
        <LoadPlugin write_http>
          FlushInterval 0.25
        </LoadPlugin>
        <Plugin write_http>
          <Node "xweaver">
            URL "{site.url}/v1/telemetry/collectd"
            Header "Authorization: Bearer {lesser_token(TOKEN, Scope.TELEMETRY)}"
            Format "JSON"
          </Node>
        </Plugin>
    """
    with running_collectd(tmp_path, plugins):
        forecast = forecast_of(site, "poster", "cpu")
    assert len(forecast["upper"]) == len(forecast["errors"]["lstm"]) == 6


def test_a_post_needs_the_token_and_a_readable_body(site):
    url, body = f"{site.url}/v1/telemetry/collectd", wire.collectd_post("vm", 1, {})
    bearer = {"Authorization": f"Bearer {TOKEN}"}
    assert requests.post(url, body, timeout=30).status_code == 401
    assert requests.post(url, body, headers=bearer, timeout=30).status_code == 204
    refusal = requests.post(url, b'[{"host": "vm"}]', headers=bearer, timeout=30)
    assert refusal.status_code == 422
    assert "0.plugin: Field required" in refusal.json()["error"]


def test_the_api_describes_itself_and_checks_queries(site):
    assert "/v1/forecasts" in get(site, "/openapi.json").json()["paths"]
    assert requests.get(f"{site.url}/v1/forecasts?metric=ram", timeout=30).status_code == 422
    assert get(site, "/v1/telemetry").json()["collector"]["error"] is None
    assert site.service.problems() == []
    assert site.service.rack_traffic().total_bytes.sum() == 0


def test_bad_datagrams_and_strangers_are_counted_and_dropped(tmp_path):
    settings = Telemetry(**QUICK, collectd={"port": 0, "senders": "127.0.0.2"})
    collector = Collector(demo_fabric(), settings, tmp_path / "store")
    good = wire.collectd_datagram("vm", time.time(), {"cpu//percent/active": [5.0]})
    try:
        for source, data in ("127.0.0.1", good), ("127.0.0.2", good[:-1]), ("127.0.0.2", good):
            with socket.socket(type=socket.SOCK_DGRAM) as sender:
                sender.bind((source, 0))
                sender.sendto(data, ("127.0.0.1", collector.status()["collectd"]["port"]))
        names = "unknown_sender", "malformed", "received"
        eventually(lambda: collector.status()["collectd"]["counts"].keys() >= set(names))
        counts = collector.status()["collectd"]["counts"]
        assert [counts[name] for name in names] == [1, 1, 1]
        with pytest.raises(InputError, match=r"127.0.0.1 is not in collectd.senders"):
            collector.post(b"[]", "127.0.0.1")
    finally:
        collector.close()


def test_a_port_that_is_taken_is_named(site, tmp_path):
    port = site.service.status()["collector"]["collectd"]["port"]
    with pytest.raises(InputError, match=f"telemetry.collectd: cannot listen on .* {port}"):
        Collector(demo_fabric(), Telemetry(collectd={"port": port}), tmp_path / "store")


def test_the_controller_and_the_collector_import_nothing_heavy():
    modules = "hybrid_dcn.api.telemetry, hybrid_dcn.telemetry.collector"
    check = f"import sys, {modules}; sys.exit(bool({{'torch', 'numba'}} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", check], timeout=60).returncode == 0


def test_a_collector_that_dies_is_started_again(site):
    started_s = site.service.rack_traffic().started_s
    worker = site.service._collector
    process, _ = worker._running
    process.kill()
    eventually(lambda: (running := worker._running) and running[0] is not process)
    assert site.service.rack_traffic().started_s > started_s
