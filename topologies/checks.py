"""Checks that span several keys of a fabric."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator

from topologies.address_checks import check_addresses
from topologies.bgp_checks import check_bgp
from topologies.fabric import MAX_SWITCHES, Fabric, FabricError, Place, Port


def check(fabric: Fabric) -> None:
    _check_switches(fabric)
    check_addresses(fabric)
    _check_ports(fabric)
    _check_optics(fabric)
    _check_conflicts(fabric)
    _check_connected(fabric)
    _check_telemetry(fabric)
    _check_orchestration(fabric)
    check_bgp(fabric)


def _place(fabric: Fabric, name: str) -> Place:
    return ("racks" if name in fabric.racks else "switches", name)


def _refuse_repeats(what: str, uses: Iterable[tuple[Hashable, Place]]) -> None:
    seen: dict[Hashable, Place] = {}
    for item, place in uses:
        if item in seen:
            first = ".".join(map(str, seen[item]))
            raise FabricError(f"{what} {item} is used twice; it is also at {first}", place)
        seen[item] = place


def _check_switches(fabric: Fabric) -> None:
    if len(fabric.nodes) > MAX_SWITCHES:
        raise FabricError(f"a fabric has at most {MAX_SWITCHES} switches", ("switches",))
    for name in fabric.switches.keys() & fabric.racks.keys():
        raise FabricError("a rack has this name too", ("switches", name))
    for name, switch in fabric.nodes.items():
        if name in fabric.racks and not switch.managed:
            raise FabricError("a rack's switch must be managed", ("racks", name, "managed"))
        if switch.managed and switch.dpid is None and fabric.dataplane == "openflow":
            raise FabricError("a managed switch needs a dpid", _place(fabric, name))
    managed = ((name, switch) for name, switch in fabric.nodes.items() if switch.managed)
    dpids = ((s.dpid, (*_place(fabric, n), "dpid")) for n, s in managed if s.dpid is not None)
    _refuse_repeats("dpid", dpids)


def _port_uses(fabric: Fabric) -> Iterator[tuple[Port, Place]]:
    for name, rack in fabric.racks.items():
        for position, number in enumerate(rack.host_ports):
            yield Port(name, number), ("racks", name, "host_ports", position)
    for position, link in enumerate(fabric.links):
        yield link.a, ("links", position, "a")
        yield link.b, ("links", position, "b")
    patched = {(link.via, port) for link in fabric.links for port in (link.a, link.b)}
    for name, ocs in fabric.ocs.items():
        for port in ocs.ports:
            if (name, port) not in patched:
                yield port, ("ocs", name, "ports", str(port))


def _check_ports(fabric: Fabric) -> None:
    for port, place in _port_uses(fabric):
        if port.switch not in fabric.nodes:
            raise FabricError(f"there is no rack or switch called {port.switch!r}", place)
    _refuse_repeats("port", _port_uses(fabric))
    for position, link in enumerate(fabric.links):
        if link.a.switch == link.b.switch:
            raise FabricError("a link must join two different switches", ("links", position))


def _check_optics(fabric: Fabric) -> None:
    for name, ocs in fabric.ocs.items():
        places = {port: ("ocs", name, "ports", str(port)) for port in ocs.ports}
        _refuse_repeats("optical port", ((f.tx, places[p]) for p, f in ocs.ports.items()))
        _refuse_repeats("optical port", ((f.rx, places[p]) for p, f in ocs.ports.items()))
        sided = any(fibres.side for fibres in ocs.ports.values())
        for port, fibres in ocs.ports.items():
            if sided and not fibres.side:
                raise FabricError("give every port of this switch a side, or none", places[port])
            if port in fabric.circuit_ports and port.switch not in fabric.racks:
                raise FabricError("circuits join racks, and this is not one", places[port])
    for position, link in enumerate(fabric.links):
        if link.via is None:
            continue
        place = ("links", position, "via")
        if link.via not in fabric.ocs:
            raise FabricError(f"there is no optical switch called {link.via!r}", place)
        ports = fabric.ocs[link.via].ports
        if link.a not in ports or link.b not in ports:
            raise FabricError(f"list {link.a} and {link.b} among {link.via}'s ports", place)
        if ports[link.a].side and ports[link.a].side == ports[link.b].side:
            raise FabricError("both ends are on one side of the optical switch", place)


def _check_conflicts(fabric: Fabric) -> None:
    for position, conflict in enumerate(fabric.conflicts):
        for nth, (a, b) in enumerate(conflict.pairs):
            if a == b or a not in fabric.racks or b not in fabric.racks:
                place = ("conflicts", position, "pairs", nth)
                raise FabricError(f"{a!r} and {b!r} are not two different racks", place)


def _check_telemetry(fabric: Fabric) -> None:
    for address, agent in fabric.telemetry.sflow.agents.items() if fabric.telemetry else ():
        if agent.rack not in fabric.racks:
            place = ("telemetry", "sflow", "agents", str(address), "rack")
            raise FabricError(f"there is no rack called {agent.rack!r}", place)


def _check_orchestration(fabric: Fabric) -> None:
    if fabric.orchestration is None:
        return
    if fabric.telemetry is None:
        raise FabricError("it needs a telemetry section, for its forecasts", ("orchestration",))
    for name, server in fabric.orchestration.servers.items():
        if server.rack not in fabric.racks:
            place = ("orchestration", "servers", name, "rack")
            raise FabricError(f"there is no rack called {server.rack!r}", place)


def _check_connected(fabric: Fabric) -> None:
    """Either the fixed links join every switch, or there are optical ports enough to."""
    islands = fabric.islands
    if len(islands) == 1:
        return
    if fabric.dataplane == "bgp" or fabric.orchestration:
        what = "orchestration" if fabric.orchestration else "BGP"
        cause = f"no links lead here from {islands[0][0]}, and {what} needs them to"
        raise FabricError(
            f"the fixed network is disconnected: {cause}", _place(fabric, islands[1][0])
        )
    # Beside spines, a rack with no link at all is a forgotten line, and not a design.
    spined = [island for island in islands if len(island) > 1 and set(island) - set(fabric.racks)]
    alone = [island[0] for island in islands if len(island) == 1 and island[0] in fabric.racks]
    if spined and alone:
        cause = f"no links lead here from {spined[0][0]}"
        raise FabricError(f"the fixed network is disconnected: {cause}", _place(fabric, alone[0]))
    island_of = {name: nth for nth, island in enumerate(islands) for name in island}
    reached = {name: set[int]() for name in fabric.ocs}
    for port, name in fabric.circuit_ports.items():
        reached[name].add(island_of[port.switch])
    joined = {0}
    while more := set().union(*(some for some in reached.values() if some & joined)) - joined:
        joined |= more
    for nth, island in enumerate(islands):
        if nth not in joined:
            cause = f"no links or optical switches lead here from {islands[0][0]}"
            raise FabricError(f"the fabric is disconnected: {cause}", _place(fabric, island[0]))
    if (ports := len(fabric.circuit_ports)) < 2 * (len(islands) - 1):
        cause = (
            f"its fixed links leave {len(islands)} parts, which {ports} optical ports cannot join"
        )
        raise FabricError(f"the fabric is disconnected: {cause}", _place(fabric, islands[1][0]))
