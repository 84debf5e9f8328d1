"""Checks the electrical switches by asking the running controller, which has their sessions."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from hybrid_dcn.base.errors import InputError, RunError
from hybrid_dcn.base.text import some
from hybrid_dcn.client import Client, Unreachable
from hybrid_dcn.doctor import mtu, routers
from hybrid_dcn.doctor.finding import Finding
from topologies import Fabric, Port


def examine(fabric: Fabric, client: Client) -> Iterator[Finding]:
    untested = "the switches were not tested"
    try:
        parts = "status", "devices", "ports", "links"
        status, devices, ports, links = (client.get(f"/v1/{part}") for part in parts)
    except Unreachable:
        remedy = "run `XWEAVER_FABRIC=FILE ryu-manager ryu_apps.xweaver`, or give its --api"
        yield Finding("warning", f"{untested}: no controller answers at {client.url}", remedy)
        return
    except (InputError, RunError) as error:
        yield Finding("fault", f"{untested}: the controller cannot be asked", str(error))
        return
    names = [switch["name"] for switch in devices["switches"]]
    if (status["fabric"], names) != (fabric.name, list(fabric.nodes)):
        text = f"{untested}: the controller runs other switches, as {status['fabric']!r}"
        yield Finding("fault", text, "`xweaver reload`, or start it with XWEAVER_FABRIC=FILE")
        return
    yield Finding("ok", f"the controller at {client.url} runs in mode {status['intent']['mode']}")
    for problem in devices["controller"]:
        if problem.endswith("starting"):
            yield Finding("warning", f"the controller's {problem}", "wait: a first start compiles")
        else:
            yield Finding("fault", f"the controller: {problem}", "its log says more")
    if not _wired_alike(fabric, devices, links["links"]):
        text = "the controller's links or optical ports are not those of this file"
        yield Finding("warning", text, "`xweaver reload`")
    for ocs in devices["optical"]:
        if ocs["problem"]:
            text = f"the controller cannot use optical switch {ocs['name']}: {ocs['problem']}"
            remedy = "if it answers below, give the controller a `password_file`; `xweaver reload`"
            yield Finding("fault", text, remedy)
    if fabric.dataplane == "bgp":
        optical = [port for ocs in devices["optical"] for port in ocs["ports"]]
        yield from routers.examine(fabric, devices["switches"], optical, status["intent"]["mode"])
        return
    yield from _connections(devices)
    yield from _abilities(fabric, devices["switches"])
    up = {Port.parse(name): port["up"] for name, port in ports["ports"].items()}
    yield from _ports(fabric, up)
    yield from _cabling(links["links"], up)
    yield from mtu.examine(fabric, client)


def _wired_alike(fabric: Fabric, devices: dict[str, Any], links: list[dict[str, Any]]) -> bool:
    fixed = {(link["a"], link["b"]) for link in links if link["kind"] == "fixed"}
    optical = {port["port"] for ocs in devices["optical"] for port in ocs["ports"]}
    same_links = fixed == {(str(link.a), str(link.b)) for link in fabric.links}
    return same_links and optical == {str(p) for ocs in fabric.ocs.values() for p in ocs.ports}


def _connections(devices: dict[str, Any]) -> Iterator[Finding]:
    def named(state: str) -> list[str]:
        return [switch["name"] for switch in devices["switches"] if switch["state"] == state]

    if ready := named("ready"):
        yield Finding("ok", f"{len(ready)} switches are connected and hold their rules")
    if absent := named("disconnected"):
        remedy = (
            "turn OpenFlow 1.3 on, point each at port 6653 of control.openflow_host, and compare "
            "its datapath id with the file's"
        )
        yield Finding("fault", f"not connected: {some(absent)}", remedy)
    if held := named("held"):
        remedy = "stop one of the two controllers; this one takes over once the other has gone"
        yield Finding("fault", f"another controller holds: {some(held)}", remedy)
    if waiting := named("connecting"):
        remedy = "wait: the first rules go out once every switch has connected, or after 10 s"
        yield Finding("warning", f"connected, but with no rules yet: {some(waiting)}", remedy)
    if devices["refused"]:
        text = f"switches with these datapath ids were refused: {some(devices['refused'])}"
        yield Finding("warning", text, "if one is yours, write that as its dpid; `xweaver reload`")


def _abilities(fabric: Fabric, switches: list[dict[str, Any]]) -> Iterator[Finding]:
    for switch in switches:
        if switch["problem"]:
            remedy = "see its log and the controller's; `xweaver conformance` tests it by itself"
            yield Finding("fault", f"switch {switch['name']}: {switch['problem']}", remedy)
    alike = defaultdict(list)
    for switch in switches:
        if switch.get("limits"):
            alike[switch["pipeline"], switch["limits"]].append(switch["name"])
    for (pipeline, limits), names in alike.items():
        yield Finding("ok", f"the {pipeline} pipeline runs on {some(names)}, with {limits}")
    slow = [s["name"] for s in switches if s.get("fast_failover") is False]
    if slow := [name for name in slow if fabric.nodes[name].fast_failover is None]:
        text = f"with no fast failover, these wait for the controller after a cut: {some(slow)}"
        yield Finding("warning", text, "to accept that, give them `fast_failover: false`")


def _ports(fabric: Fabric, up: dict[Port, bool]) -> Iterator[Finding]:
    listed = {port.switch for port in up}
    hosts = [
        Port(name, number) for name, rack in fabric.racks.items() for number in rack.host_ports
    ]
    ours = (port for port in (*fabric.port_gbps, *hosts) if port.switch in listed)
    if missing := [str(port) for port in ours if port not in up]:
        remedy = "use OpenFlow's port numbers, which may differ from those on the front panel"
        yield Finding("fault", f"the switches have no such ports: {some(missing)}", remedy)
    seen = [link for link in fabric.links if link.a in up or link.b in up]
    if down := [k for k in seen if not (up.get(k.a, True) and up.get(k.b, True))]:
        remedy = "check their cables and transceivers, and that the ports are not shut down"
        if any(link.via for link in down):
            remedy += "; a link `via` an optical switch is not patched in mode observe"
        yield Finding("fault", f"links down: {some([(str(k.a), str(k.b)) for k in down])}", remedy)
    elif seen:
        yield Finding("ok", f"{len(seen)} of {len(fabric.links)} fixed links were seen to be up")


def _cabling(links: list[dict[str, Any]], up: dict[Port, bool]) -> Iterator[Finding]:
    """What the controller's probes found, on links that have light at both ends."""
    remedy = "move the cable, or correct the link's ports in the file and `xweaver reload`"
    for link in links:
        if link.get("problem") and all(up.get(Port.parse(link[end])) for end in "ab"):
            yield Finding("fault", f"link {link['a']} - {link['b']} {link['problem']}", remedy)
