"""The BGP data plane against FRR, the kernel's forwarding and pmacct's sFlow."""

import json
import time

import pytest
from helpers.frr import PAIRINGS, await_steered, bgp_lab, subnet, uses_circuit, vtysh
from helpers.live import await_circuits, change_states, is_healthy, live
from helpers.waiting import eventually

from hybrid_dcn.client import Client
from hybrid_dcn.doctor import switches

pytestmark = pytest.mark.emulation

ENDLESS = 1e12


def stop(traffic, transfers):
    traffic.stop_transfers()
    for transfer in transfers.values():
        transfer.result(60)


def test_from_observe_to_auto_with_no_probe_lost(tmp_path, long):
    (tmp_path / "key").write_text("a-secret\n")
    racks = {
        f"r{n}": {"subnet": f"10.0.{n}.0/24", "subnet6": f"fd00:{n}::/64", "host_ports": [1, 2]}
        for n in range(4)
    }
    fabric = bgp_lab(racks, mode="observe", bgp={"password_file": str(tmp_path / "key")})
    with live(fabric) as (controller, testbed, traffic):
        transfers = traffic.start(dict.fromkeys(PAIRINGS[0], ENDLESS))
        wanted = [list(pair) for pair in PAIRINGS[0]]
        eventually(
            lambda: (controller.request("/v1/advice")["advice"] or {}).get("circuits") == wanted
        )
        summary = json.loads(vtysh(testbed, "r0", "show bgp ipv4 summary json"))
        session = summary["ipv4Unicast"]["peers"]["198.18.255.254"]
        assert (session["state"], session["pfxRcd"]) == ("Established", 0)
        stop(traffic, transfers)

        controller.request("/v1/intent", "PATCH", {"mode": "auto"})
        traffic.probe(pair for pairs in PAIRINGS for pair in pairs)
        changes = 11 if long else 3
        for nth in range(changes):
            pairs = PAIRINGS[nth % 3]
            transfers = traffic.start(dict.fromkeys(pairs, ENDLESS))
            await_circuits(controller, pairs)
            await_steered(testbed, pairs)
            time.sleep(0.3)
            stop(traffic, transfers)
        sent, lost = traffic.end_probes()
        print(f"lost {lost.total()} of {sent} probes over", change_states(controller))
        assert not lost and traffic.probes_on_circuits() > 200
        assert change_states(controller).count("done") >= changes
        (a, b), _ = pairs
        assert uses_circuit(testbed, a, f"fd00:{b[1:]}::/64")
        assert "fd78" not in vtysh(testbed, "s0", "show bgp ipv6")
        assert "Not advertised to any peer" in vtysh(testbed, a, f"show bgp ipv4 {subnet(b)}")
        eventually(lambda: is_healthy(controller))
        client = Client(controller.url, controller.token_file)
        findings = list(switches.examine(controller.fabric, client))
        assert {finding.level for finding in findings} == {"ok"}, findings
        assert findings[-1].text == "4 optical ports hear the port that they are patched to"
        assert "a-secret" not in controller.log
