"""Open vSwitch rounds weights and repeats its hash at every hop; the plan must hold anyway."""

import json
from collections import Counter
from graphlib import TopologicalSorter

import pytest
from helpers.live import await_rest, lab, live
from helpers.waiting import eventually

pytestmark = pytest.mark.emulation

FLOWS, AT_ONCE, FLOW_BYTES = 2000, 4, 1400  # light enough that nothing is sent twice
PAIRS = [("r0", "r7"), ("r0", "r4"), ("r0", "r3"), ("r5", "r2"), ("r6", "r2"), ("r1", "r2")]


def planned_loads(forwarding):
    """In units of one pair's bytes, by (switch, next hop)."""
    loads = Counter()
    for source, rack in PAIRS:
        splits = {switch: routes[rack] for switch, routes in forwarding.items() if rack in routes}
        waiting = Counter({source: 1})
        for switch in reversed(list(TopologicalSorter(splits).static_order())):
            for hop, weight in splits.get(switch, {}).items():
                share = waiting[switch] * weight / sum(splits[switch].values())
                waiting[hop] += share
                loads[switch, hop] += share
    return +loads


def test_link_loads_follow_the_plan_over_two_splitting_hops():
    tree = {"kind": "fat-tree", "k": 4, "gbps": 10}
    fabric = lab(
        8, {"period_s": 3600, "flows": "many"}, fixed=tree, optical={"ports": 1, "gbps": 10}
    )
    with live(fabric) as (controller, testbed, traffic):
        blind = controller.request("/v1/plan")
        announced = [{"src": a, "dst": b, "bytes": 1e12} for a, b in PAIRS]
        controller.request("/v1/announcements/test", "PUT", {"traffic": announced, "seconds": 600})
        eventually(lambda: controller.request("/v1/plan") != blind)
        controller.request("/v1/intent", "PATCH", {"frozen": True})
        await_rest(controller)
        plan = controller.request("/v1/plan")
        hops = [(link.a, link.b.switch) for link in fabric.links]
        hops += [(link.b, link.a.switch) for link in fabric.links]
        optical = {port.switch: port for port in fabric.circuit_ports}
        hops += [(optical[a], b) for pair in plan["circuits"] for a, b in (pair, pair[::-1])]

        def sent():
            links = json.loads(testbed.run("ip", "-s", "-json", "link"))
            counts = {link["ifname"]: link["stats64"]["tx"] for link in links}
            ports = {
                (port.switch, far): counts[testbed.layout.interface(port)] for port, far in hops
            }
            headers = 66  # so that acknowledgements, which no plan counts, weigh nothing
            return Counter(
                {hop: tx["bytes"] - headers * tx["packets"] for hop, tx in ports.items()}
            )

        before = sent()
        for _ in range(FLOWS // AT_ONCE):
            for transfer in traffic.start(
                dict.fromkeys(PAIRS, AT_ONCE * FLOW_BYTES), AT_ONCE
            ).values():
                transfer.result(60)
        measured = sent() - before
        assert controller.request("/v1/plan") == plan

    planned = planned_loads(plan["forwarding"])
    busy = {hop: load for hop, load in planned.items() if load > max(planned.values()) / 2}
    assert any(switch.startswith("a") and hop.startswith("c") for switch, hop in planned)
    errors = {hop: measured[hop] / (FLOWS * FLOW_BYTES) / load - 1 for hop, load in busy.items()}
    print({hop: round(error, 2) for hop, error in errors.items()})
    assert max(map(abs, errors.values())) < 0.15
