"""Both apps together: on simulated switches with Nova, and on Mininet."""

import time
from contextlib import closing
from dataclasses import replace
from ipaddress import ip_address

import numpy as np
import pytest
import yaml
from helpers.kdno_site import ADDRESSES, RATES, SECTION, TELEMETRY, steady_forecast
from helpers.serving import FABRIC, served
from helpers.waiting import eventually

from hybrid_dcn.api.app import make_app
from hybrid_dcn.api.orchestration import orchestration_blueprint
from hybrid_dcn.base.errors import InputError, RunError
from hybrid_dcn.base.state_folder import load_token
from hybrid_dcn.domain.network import Network
from hybrid_dcn.emulation.kdno import hadoop_site
from hybrid_dcn.orchestration import orchestrator as orchestrator
from hybrid_dcn.orchestration.deciders import warm_up
from hybrid_dcn.orchestration.hadoop import DATA_NODES, DONE, VMS, Job, Work
from hybrid_dcn.orchestration.orders import Conditions
from hybrid_dcn.runtime.orchestration import OrchestrationService
from topologies import make_fabric


def test_advice_waits_for_approval_and_a_reload_brings_new_rules(nova, tmp_path):
    with served(tmp_path, telemetry=TELEMETRY, orchestration=SECTION) as lab:
        runtime = lab.simulation.runtime
        runtime.telemetry.close()
        runtime.telemetry.snapshot = steady_forecast
        service, app = OrchestrationService(runtime), make_app(runtime, load_token(), True)
        app.register_blueprint(orchestration_blueprint(service))
        client, token = app.test_client(), {"Authorization": f"Bearer {lab.token}"}

        def status():
            return client.get("/v1/orchestration").json

        def approve(number, headers=token):
            return client.post("/v1/orchestration/approve", json={"id": number}, headers=headers)

        def approve_the_latest():
            latest = status()["decision"]  # another may replace it before the approval arrives
            return latest if approve(latest["id"]).status_code == 200 else None

        warm_up()
        service.start(on_mistake=pytest.fail)
        try:
            advice = eventually(lambda: status()["decision"])
            assert advice["awaits_approval"] and [m["vm"] for m in advice["moves"]] == ["web"]
            eventually(lambda: {"racks": ["r1", "r3"], "by": "ddpg"} in status()["circuits"])
            assert runtime.controller.dataplane.forwarder.steered == {
                tuple(map(ip_address, ADDRESSES.values())): True
            }
            assert client.get("/v1/orchestration/state").json["vms"]["web"]["cpu_load"] == 2
            assert not nova.records and not status()["acting"]

            assert approve(advice["id"], {}).status_code == 401
            assert approve(advice["id"] + 1000).status_code == 422
            advice = eventually(approve_the_latest)
            eventually(lambda: status()["migrations"][0]["state"] == "done")
            assert "web" in status()["servers"][nova.homes["web"]]["vms"]
            assert nova.homes["web"] == advice["moves"][0]["target"]

            section = SECTION | {"act": True, "maintenance": ["h3"]}
            keys = {"telemetry": TELEMETRY, "orchestration": section}
            lab.fabric_file.write_text(yaml.safe_dump(FABRIC | keys, sort_keys=False))
            runtime.reload()
            eventually(lambda: "h3" not in nova.homes.values())
            assert nova.homes["db"] == "h0"
        finally:
            service.close()


def test_no_vm_moves_before_its_circuits_are_lit_nor_while_frozen(nova, tmp_path, monkeypatch):
    monkeypatch.setattr("hybrid_dcn.runtime.orchestration.CIRCUIT_PATIENCE_S", 0.1)
    keys = {"telemetry": TELEMETRY, "orchestration": SECTION | {"act": True}}
    with served(tmp_path, **keys, control=FABRIC["control"] | {"planner": "static"}) as lab:
        runtime = lab.simulation.runtime
        runtime.telemetry.close()
        runtime.telemetry.snapshot = steady_forecast
        monkeypatch.setattr(type(runtime.controller.loop), "reserve", lambda *_: None)
        with closing(OrchestrationService(runtime)) as service:
            service.start(on_mistake=pytest.fail)
            eventually(lambda: any(m.state != "waiting" for m in service.status().migrations))
            assert "not lit in time" in service.status().migrations[-1].detail

            lab.send("PATCH", "/v1/intent", {"frozen": True})
            eventually(lambda: service.status().decision.awaits_approval)
            with pytest.raises(InputError, match="frozen"):
                service.approve(service.status().decision.id, "a test")
    assert not nova.records


@pytest.fixture
def decide(nova, tmp_path):
    """One cycle of a orchestrator in this process, given changes to the steady forecast."""
    fabric = make_fabric(FABRIC | {"telemetry": TELEMETRY, "orchestration": SECTION})
    whole = Network.of(fabric)
    with closing(orchestrator.Orchestrator(fabric, tmp_path)) as deciding:

        def cycle(network=whole, **changes):
            forecasts = replace(steady_forecast(), **changes)
            deciding.decide(Conditions(forecasts, network, (), acting=False))
            return deciding

        yield cycle


def test_nothing_moves_on_old_or_missing_knowledge(decide, nova, monkeypatch):
    with pytest.raises(RunError, match="the forecasts are"):
        decide(start_s=time.time() - 600)
    assert not decide(latest=np.full(len(RATES), np.nan)).status().decision.moves
    deciding = decide()
    number, nova.homes["log"] = deciding.status().decision.id, "h2"
    with pytest.raises(InputError, match="VMs have moved"):
        deciding.approve(number, "a test")
    monkeypatch.setattr(orchestrator, "ADVICE_LASTS_S", -60)
    with pytest.raises(InputError, match="too old"):
        deciding.approve(number, "a test")


def test_no_vm_leaves_a_rack_that_is_cut_off(decide):
    network = Network.of(make_fabric(FABRIC))
    fixed = network.fixed.copy()
    fixed[0] = fixed[:, 0] = 0
    assert "web" in decide(replace(network, fixed=fixed)).state()["pinned"]


def test_names_that_telemetry_does_not_share_are_pointed_out(decide):
    keys = [key._replace(vm=f"{key.vm}.example") for key in RATES]
    (problem,) = decide(keys=keys).status().problems
    assert "names like db, telemetry like db.example" in problem


def test_the_app_says_what_the_fabric_file_lacks(tmp_path):
    with served(tmp_path) as lab, pytest.raises(InputError, match="`orchestration` section"):
        OrchestrationService(lab.simulation.runtime)


@pytest.mark.emulation
@pytest.mark.timeout(600)  # it may be the first to compile the kernels of both apps
def test_on_mininet_a_vm_moves_and_its_connection_lasts():
    homes = "h5 h0 h2", "h5 h0 h3", "h4 h1 h2", "h4 h1 h3"
    placement = dict(zip(VMS, " ".join(homes).split(), strict=True))

    def run_jobs_and_see_a_move():
        site.run([Job(cluster, 0, Work(60, 1e9, 30)) for cluster in "ab"])
        return ("h0", "done") in [(move["source"], move["state"]) for move in site.outcome.moves]

    with hadoop_site(placement, orchestrated=True) as site:
        eventually(run_jobs_and_see_a_move, timeout_s=200)
        site.run([Job(cluster, 0, Work(1, 1e9, 1)) for cluster in DATA_NODES])
    assert all(job.phase == DONE for job in site.outcome.jobs)
    assert site.outcome.connections_kept == site.outcome.connections == 8
