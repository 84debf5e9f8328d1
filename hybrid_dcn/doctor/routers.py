"""The routers of a BGP fabric, as the running controller sees them: sessions, samples, cabling."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from hybrid_dcn.base.text import some
from hybrid_dcn.dataplane.state import Detail
from hybrid_dcn.doctor.finding import Finding
from topologies import Fabric

Facts = Mapping[str, Detail]  # one entry of `/v1/devices`
ADD_LINES = "add the lines that `xweaver config FABRIC RACK` prints"


def examine(
    fabric: Fabric,
    switches: Sequence[Facts],
    optical_ports: Sequence[Facts],
    mode: str,
) -> Iterator[Finding]:
    routers = {str(each["name"]): each for each in switches if each["name"] in fabric.racks}
    yield from _sessions(routers, mode)
    yield from _samples(fabric, routers)
    yield from _cabling(routers, optical_ports)


def _sessions(routers: Mapping[str, Facts], mode: str) -> Iterator[Finding]:
    up = {name: facts for name, facts in routers.items() if facts["session"]}
    if up:
        yield Finding("ok", f"{len(up)} of {len(routers)} routers have a BGP session")
    if absent := [name for name in routers if name not in up]:
        remedy = f"{ADD_LINES}, and compare the addresses and the password"
        errors = {str(routers[name].get("last_error", "")) for name in absent} - {""}
        text = "; ".join([f"no BGP session: {some(absent)}", *sorted(errors)[:1]])
        yield Finding("warning" if mode == "observe" else "fault", text, remedy)
    for name, facts in up.items():
        if facts["problem"]:
            remedy = f"{ADD_LINES}, and compare the file's subnets with `show bgp ipv4` there"
            yield Finding("fault", f"router {name}: {facts['problem']}", remedy)
    if short := [name for name, facts in up.items() if facts["missing_routes"]]:
        text = f"these routers' own BGP lacks a route to some rack's subnet: {some(short)}"
        yield Finding("warning", text, "check their fixed links; such a subnet is not steered")
    if single := [name for name, facts in up.items() if not facts["add_path"]]:
        text = f"with no add-path, these get one next hop for each subnet: {some(single)}"
        yield Finding("warning", text, "remove `disable-addpath-rx`, or state `max_buckets: 1`")
    if forgetful := [name for name, facts in up.items() if not facts["graceful_restart"]]:
        text = f"these drop our routes as soon as the controller stops: {some(forgetful)}"
        yield Finding("warning", text, "enable `graceful-restart-helper` for the controller")


def _samples(fabric: Fabric, routers: Mapping[str, Facts]) -> Iterator[Finding]:
    if silent := [name for name, facts in routers.items() if not facts["samples"]]:
        remedy = (
            f"send sFlow to port {fabric.bgp.sflow_port} of the controller, from each router's "
            "`address` and with that as its agent address"
        )
        yield Finding("fault", f"no sFlow in the last minute from: {some(silent)}", remedy)
    else:
        yield Finding("ok", f"all {len(routers)} routers send sFlow")
    for name, facts in routers.items():
        if ifindex := facts["unknown_ifindex"]:
            text = f"{name} sends to other racks by ifIndex {ifindex}, which is no port in the file"
            remedy = f"list that link, or give its port's ifIndex in bgp.routers.{name}.ifindexes"
            yield Finding("warning", text, remedy)


def _cabling(routers: Mapping[str, Facts], optical_ports: Sequence[Facts]) -> Iterator[Finding]:
    """Compares each patch that the optical switches show with the neighbour that BGP found."""
    heard = {
        f"{name}:{number}": far
        for name, facts in routers.items()
        for number, _, far in (n.partition(" to ") for n in str(facts["neighbours"]).split(", "))
    }
    right = 0
    for each in (each for each in optical_ports if each["state"] != "fixed"):
        port, patched = str(each["port"]), each["patched_to"]
        if not routers[port.rpartition(":")[0]]["session"]:
            continue
        if heard.get(port) == patched:
            right += bool(patched)
        elif port in heard:
            text = f"{port} is patched to {patched or 'nothing'}, and hears {heard[port]}"
            yield Finding("fault", text, "move the fibre, or correct its port under `ocs`")
        else:
            remedy = "check the fibres, both routers' lines, and the interfaces' names"
            yield Finding("fault", f"{port} is patched to {patched}, and hears nobody", remedy)
    if right:
        yield Finding("ok", f"{right} optical ports hear the port that they are patched to")
