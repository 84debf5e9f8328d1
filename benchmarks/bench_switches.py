"""The steady workload on Mininet under each switch profile, beside plain Open vSwitch. Needs root.

Name profiles as arguments to run only those.
"""

import os
import sys
import time
from dataclasses import replace
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from helpers.live import checked_controller, circuits
from helpers.waiting import eventually

from hybrid_dcn.emulation.layout import Layout
from hybrid_dcn.emulation.profiles import PROFILES, Profile
from hybrid_dcn.emulation.testbed import emulate
from hybrid_dcn.emulation.traffic import traffic_on
from hybrid_dcn.emulation.workloads import pairs_of
from hybrid_dcn.traffic.jobs import messages_of, phases_of
from topologies import load_fabric
from topologies.file import DEMO_FABRIC

# Every counter as stale as the stalest that a manual gives, and slow rules as well.
MAKES = PROFILES | {"slow-20": replace(PROFILES["slow"], rule_refresh_s=20, port_refresh_s=20)}
GIVE_UP_S = 120
MEASURED_S = 6
FRAME_OVER_PAYLOAD = 1514 / 1448


def run(profile):
    """Seconds to the right circuits, Mbit/s, the worst rate's error, probes lost, probes sent."""
    fabric = load_fabric(DEMO_FABRIC)
    layout, profiles = Layout(fabric), profile and dict.fromkeys(fabric.nodes, profile)
    with (
        checked_controller(fabric) as controller,
        emulate(layout, controller.openflow, profiles) as testbed,
    ):
        controller.wait_ready()
        with traffic_on(testbed) as traffic:
            eventually(traffic.all_reachable)
            phase = next(iter(phases_of("steady", fabric, layout.scale, 0)))
            pairs, started = pairs_of(phase, traffic.racks), time.monotonic()
            traffic.probe(pairs)
            for message in messages_of(phase):
                traffic.send(message)
            while circuits(controller) != set(map(frozenset, pairs)):
                if time.monotonic() > started + GIVE_UP_S:
                    sys.exit(f"the right circuits were never lit\n{controller.log}")
                time.sleep(0.25)
            lit_s = time.monotonic() - started
            # A rate that covers only the new circuits needs up to two refreshes.
            time.sleep(max(2 * (profile or Profile()).rule_refresh_s - MEASURED_S + 3, 2))
            before, began, readings = traffic.counts("bytes"), time.monotonic(), []
            for _ in range(MEASURED_S):
                time.sleep(1)
                readings.append(controller.request("/v1/demand")["bytes_per_s"])
            got, took_s = traffic.counts("bytes") - before, time.monotonic() - began
            traffic.stop_transfers()
            sent, lost = traffic.end_probes()
    errors = []
    for a, b in pairs:
        true = got[layout.host(b).name, layout.host(a).name] / took_s * FRAME_OVER_PAYLOAD
        read = [matrix[fabric.index[a]][fabric.index[b]] for matrix in readings[-3:]]
        errors.append(abs(sum(read) / len(read) / true - 1))
    return lit_s, got.total() * 8e-6 / took_s, max(errors), lost.total(), sent


def main():
    if os.geteuid() != 0:
        print("skipped: the emulation needs root")
        return
    print(f"{'switch':10}{'circuits':>10}{'Mbit/s':>8}{'of OVS':>8}{'rate error':>12}  probes lost")
    plain_mbps = None
    for name in sys.argv[1:] or ["ovs", *MAKES]:
        lit_s, mbps, error, lost, sent = run(None if name == "ovs" else MAKES[name])
        plain_mbps = mbps if name == "ovs" else plain_mbps
        share = f"{mbps / plain_mbps:.0%}" if plain_mbps else "-"
        row = f"{name:10}{lit_s:8.1f} s{mbps:8.1f}{share:>8}{error:12.1%}  {lost} of {sent:,}"
        print(row, flush=True)


if __name__ == "__main__":
    main()
