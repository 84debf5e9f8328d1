"""Looking into the emulation's FRR routers."""

import json

from helpers.live import lab
from helpers.waiting import eventually

PAIRINGS = [
    [("r0", "r1"), ("r2", "r3")],
    [("r0", "r2"), ("r1", "r3")],
    [("r0", "r3"), ("r1", "r2")],
]


def bgp_lab(racks=4, **keys):
    return lab(racks, dataplane="bgp", **keys)


def vtysh(testbed, router, *commands):
    return testbed.run_on_switch(router, "vtysh", *(w for c in commands for w in ("-c", c)))


def kernel_weights(testbed, router, prefix):
    """By interface, as the router's kernel forwards."""
    family = "-6" if ":" in prefix else "-4"
    routes = json.loads(testbed.run_on_switch(router, "ip", family, "-j", "route", "show", prefix))
    hops = routes[0].get("nexthops", routes) if routes else []
    return {hop["dev"]: hop.get("weight", 1) for hop in hops}


def uses_circuit(testbed, router, prefix):
    layout = testbed.layout
    optical = {layout.interface(p) for p in layout.fabric.circuit_ports if p.switch == router}
    return not optical.isdisjoint(kernel_weights(testbed, router, prefix))


def subnet(rack):
    return f"10.0.{rack[1:]}.0/24"


def await_steered(testbed, pairs):
    eventually(lambda: all(uses_circuit(testbed, a, subnet(b)) for a, b in pairs))
