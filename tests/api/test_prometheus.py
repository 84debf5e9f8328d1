"""The metrics, the alerts and the Grafana board's queries, against Debian's Prometheus."""

import json
import re
import shutil
import socket
import subprocess
import time
from contextlib import suppress
from pathlib import Path

import pytest
import requests
import yaml
from helpers.serving import direct_session, served
from helpers.waiting import eventually

from hybrid_dcn.dataplane.openflow.messages import PortCounters
from hybrid_dcn.simulation.switch import SimulatedSwitch

DEPLOY = Path(__file__).parents[2] / "deploy"
ODD = 'rack "3" \\ é'
UNCOUNTED = 2**64 - 1

pytestmark = pytest.mark.skipif(not shutil.which("prometheus"), reason="needs Debian's prometheus")


@pytest.fixture(scope="module")
def api(tmp_path_factory):
    """Each port drops one packet for each kilobyte, and cannot count its errors out."""
    answer = SimulatedSwitch._answer

    def with_faults(switch, *question):
        return [
            item._replace(faults=(0, item.sent_bytes // 1000, 7, UNCOUNTED))
            if isinstance(item, PortCounters)
            else item
            for item in answer(switch, *question)
        ]

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(SimulatedSwitch, "_answer", with_faults)
        with served(tmp_path_factory.mktemp("prometheus"), racks=["r0", "r1", "r2", ODD]) as api:
            api.offer(("r0", "r2"), ("r1", ODD))
            yield api


@pytest.fixture(scope="module")
def query(api):
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    targets = [{"targets": [api.url.removeprefix("http://")]}]
    config = {
        "global": {"scrape_interval": "500ms", "evaluation_interval": "500ms"},
        "rule_files": [str(DEPLOY / "alerts.yml")],
        "scrape_configs": [{"job_name": "xweaver", "static_configs": targets}],
    }
    (api.folder / "prometheus.yml").write_text(yaml.safe_dump(config))
    command = ["prometheus", "--config.file=prometheus.yml", "--storage.tsdb.path=tsdb"]
    command += [f"--web.listen-address={address}", "--log.level=error"]

    def ask(expression, **span):
        url = f"http://{address}/api/v1/query{'_range' * bool(span)}"
        with suppress(requests.ConnectionError), direct_session() as session:
            reply = session.get(url, params={"query": expression, **span})
            assert reply.status_code in (200, 503), reply.text
            return reply.ok and reply.json()["data"]["result"]

    with subprocess.Popen(command, cwd=api.folder) as prometheus:
        yield ask
        prometheus.kill()


def test_the_scrape_has_each_ports_load_drops_errors_and_light(api, query):
    odd = json.dumps(ODD)
    eventually(lambda: query('xweaver_link_load{port="r0:5", kind="circuit"} > 0.5 < 0.7'))
    assert eventually(lambda: query(f'xweaver_link_up{{switch={odd}, peer="s0:4"}} == 1'))
    drops = 'rate(xweaver_link_dropped_packets_total{port="r0:5", direction="out"}[3s])'
    eventually(lambda: query(f"{drops} > 5e6 < 1e7"))
    errors = eventually(lambda: query('xweaver_link_errors_total{port="r0:3"}'))
    assert [(e["metric"]["direction"], e["value"][1]) for e in errors] == [("in", "7")]
    eventually(lambda: query('xweaver_port_light_dbm{port="r0:5", direction="out"} == -3.2'))
    text = api.ask("GET", "/metrics").content
    subprocess.run(["promtool", "check", "metrics"], input=text, check=True)


def panels():
    """Each with its query, as Grafana would fill it in."""
    for panel in json.loads((DEPLOY / "grafana.json").read_text())["panels"]:
        [target] = panel["targets"]
        expression = re.sub(r"\$(instance|switch)", ".*", target["expr"])
        for name, value in {"rate_interval": "5s", "interval": "1s", "range": "10m"}.items():
            expression = expression.replace(f"$__{name}", value)
        yield panel | target | {"expr": expression}


def drawn(query, panel):
    now = time.time()
    span = {} if panel.get("instant") else {"start": now - 600, "end": now, "step": 0.5}
    return query(panel["expr"], **span)


def test_every_panel_of_the_board_has_data(query):
    for panel in panels():
        found = eventually(lambda panel=panel: drawn(query, panel))
        assert set(re.findall(r"{{(\w+)}}", panel["legendFormat"])) <= found[0]["metric"].keys()
        # Over a range, a figure would keep showing the last value of a controller that has died.
        assert panel.get("instant", False) == (panel["type"] == "stat")


def test_a_panel_of_ten_ports_draws_ten_while_the_traffic_moves(api, query):
    racks = ["r0", "r1", "r2", ODD]
    for source in racks:
        api.offer(*((source, other) for other in racks if other != source))
        uplinks = f'xweaver_link_load{{switch={json.dumps(source)}, kind="fixed"}}'
        eventually(lambda uplinks=uplinks: query(f"{uplinks} > 0.5"))
    api.offer(("r0", "r2"), ("r1", ODD))
    for panel in panels():
        if "k(10" in panel["expr"]:
            assert len(eventually(lambda panel=panel: drawn(query, panel))) <= 10


def test_a_cut_link_raises_its_alert_and_each_alert_reads_metrics_that_exist(api, query):
    for name in set(re.findall(r"xweaver_\w+", (DEPLOY / "alerts.yml").read_text())):
        assert eventually(lambda name=name: query(name))
    alert = 'ALERTS{alertname="XWeaverLinkDown"}'
    assert not query(alert)
    with api.cut("r0:3"):
        eventually(lambda: query(alert))
        eventually(lambda: query('xweaver_link_up{port="s0:1"} == 0'))
    eventually(lambda: query(alert) == [])


def test_the_alerts_on_ports_fire_for_the_failing_one_alone(tmp_path):
    def series(metric, port, values):
        return {"series": f'xweaver_{metric}{{port="{port}", direction="in"}}', "values": values}

    def fires(alert, severity):
        names = f'alertname="{alert}", alertstate="firing", severity="{severity}"'
        samples = [{"labels": f'ALERTS{{{names}, port="bad", direction="in"}}', "value": 1}]
        return {"expr": f"ALERTS{{{names}}}", "eval_time": "30m", "exp_samples": samples}

    case = {
        "interval": "1m",
        "input_series": [
            series("port_light_dbm", "bad", "-2x10 -6x20"),
            series("port_light_dbm", "steady", "-2x10 -3x20"),
            series("port_light_dbm", "unplugged", "-2x10 -48x20"),
            series("link_errors_total", "bad", "0+600x31"),
            series("link_errors_total", "steady", "900x31"),
            series("link_dropped_packets_total", "bad", "0+60000x31"),
            series("link_dropped_packets_total", "steady", "0+60x31"),
        ],
        "promql_expr_test": [
            fires("XWeaverLightFading", "warning"),
            fires("XWeaverLinkErrors", "warning"),
            fires("XWeaverLinkDrops", "info"),
        ],
    }
    file = tmp_path / "test.yml"
    file.write_text(yaml.safe_dump({"rule_files": [str(DEPLOY / "alerts.yml")], "tests": [case]}))
    subprocess.run(["promtool", "test", "rules", file], check=True)
