"""From a NetworkX graph, or a file that holds one, to the keys of a fabric file."""

from __future__ import annotations

import json
import logging
import math
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping
from itertools import count, zip_longest
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from topologies.base import LONGEST_NAME
from topologies.fabric import MAX_LINKS, MAX_SWITCHES, Fabric, FabricError, Rack, Switch
from topologies.generators import Spec, default_rack
from topologies.graph_formats import READ, graph_format, parse_graph
from topologies.graph_nodes import in_order, names_of, roles_of
from topologies.link_rates import rate_in

if TYPE_CHECKING:
    import networkx as nx

log = logging.getLogger(__name__)

SETTINGS = "xweaver_settings"  # a graph's attribute: the rest of the fabric file, as JSON
USUAL_GBPS = 10.0
USUAL_HOSTS = 2
MOST_OPTICAL_PORTS = 64
# Gbit/s for each unit of an attribute: ours, the Topology Zoo's and Mininet's among them.
UNITS = {"gbps": 1.0, "mbps": 1e-3, "kbps": 1e-6, "bps": 1e-9, "linkspeedraw": 1e-9, "bw": 1e-3}
UNITLESS = "capacity", "bandwidth", "speed", "rate"
UNITS |= {f"{key}_{unit}": UNITS[unit] for key in UNITLESS for unit in ("gbps", "mbps", "bps")}
LABELS = "linklabel", "linktype", "label"


def import_graph(
    path: Path,
    text: bytes,
    make: Callable[[Spec], Fabric],
    gbps: float | None = None,
    largest_part: bool = False,
) -> Fabric:
    """With `largest_part`, nodes that no links lead to are left out, and not refused."""
    name = graph_format(path, text)
    try:
        if name is None:
            raise FabricError(f"this is no graph. What can be read: {READ}")
        reader = GraphReader(parse_graph(name, text), str(path), gbps, largest_part)
        return make({"name": path.stem[:LONGEST_NAME]} | reader.spec())
    except FabricError as error:
        raise FabricError(f"{path}: {error}") from None


class _Edge(NamedTuple):
    a: str
    b: str
    gbps: float | None
    attributes: Spec


class GraphReader:
    """Nodes are racks unless marked as switches. What a graph leaves out is assumed, and logged."""

    def __init__(
        self, graph: nx.Graph, source: str, gbps: float | None, largest_part: bool = False
    ) -> None:
        if len(graph) > 16 * MAX_SWITCHES or graph.number_of_edges() > 2 * MAX_LINKS:
            raise FabricError(f"a fabric has at most {MAX_SWITCHES} switches and {MAX_LINKS} links")
        self._graph, self._source, self._gbps = graph, source, gbps
        is_ours = all("subnet" in f or f.get("kind") == "switch" for _, f in graph.nodes(data=True))
        order = list(graph) if is_ours else in_order(list(graph), self._assume)
        nodes = {node: _lowered(graph.nodes[node]) for node in order}
        roles = roles_of(graph, nodes, self._assume)
        nodes = {node: found for node, found in nodes.items() if roles[node] != "host"}
        self._names = names_of(nodes, self._assume)
        if largest_part and graph.number_of_edges() and not is_ours:
            self._keep_largest_part()
        self._nodes = {name: nodes[node] for node, name in self._names.items()}
        self._racks = {name for node, name in self._names.items() if roles[node] == "rack"}
        self._note_other_numbers([node for node in self._names if roles[node] == "rack"])
        self._read_labels: set[str] = set()
        self._taken: defaultdict[str, set[str]] = defaultdict(set)
        self._next: defaultdict[str, Iterator[int]] = defaultdict(lambda: count(1))

    def spec(self) -> Spec:
        spec = self._switches()
        if name := self._graph.graph.get("name"):
            spec["name"] = str(name)[:LONGEST_NAME]
        edges = self._duplex(self._edges())
        rates = Counter(edge.gbps for edge in edges if edge.gbps)
        usual = self._gbps or (rates.most_common(1)[0][0] if rates else USUAL_GBPS)
        if not self._gbps and (unrated := len(edges) - rates.total()):
            labels = (e.attributes.get(key) for e in edges if not e.gbps for key in LABELS)
            label = next(filter(None, labels), None)
            lacking = f"{unrated} of {len(edges)} links give no rate"
            lacking += f" that is certain, such as {str(label)[:60]!r}" if label else ""
            self._assume(lacking, f"{usual:g} Gbit/s")
        spec["links"] = self._links(edges, usual)
        if SETTINGS in self._graph.graph:
            return spec | self._settings()
        return spec | {"ocs": self._optics(list(spec["racks"]), usual)}

    def _assume(self, lacking: str, assumed: str) -> None:
        log.warning("%s: %s; assuming %s", self._source, lacking, assumed)

    def _keep_largest_part(self) -> None:
        import networkx as nx

        joined = self._graph.to_undirected(as_view=True).subgraph(self._names)
        kept: set[Hashable] = max(nx.connected_components(joined), key=len, default=set())
        if apart := [name for node, name in self._names.items() if node not in kept]:
            lacking = f"no links lead to {len(apart)} nodes ({', '.join(apart[:8])})"
            self._assume(lacking, "that they can be left out; matrices must leave them out too")
        self._names = {node: name for node, name in self._names.items() if node in kept}

    def _note_other_numbers(self, racks: list[Hashable]) -> None:
        """Traffic counts racks from 0, which ids do not if a switch comes between them."""
        ids = [int(str(node)) for node in racks if str(node).isdecimal()]
        if len(ids) == len(racks) > 0 and max(ids) - min(ids) >= len(ids):
            self._assume("the racks' ids have gaps", "that matrices count only the racks, from 0")

    def _settings(self) -> Spec:
        try:
            return dict(json.loads(self._graph.graph[SETTINGS]))
        except (TypeError, ValueError, RecursionError) as error:
            raise FabricError(f"not a JSON object: {error}", (SETTINGS,)) from None

    def _switches(self) -> Spec:
        racks: Spec = {}
        switches: Spec = {}
        for nth, (name, found) in enumerate(self._nodes.items()):
            model = Rack if name in self._racks else Switch
            given = {key: found[key] for key in model.model_fields if key in found}
            for key in given.keys() & {"host_ports", "vlans"}:
                given[key] = re.findall(r"[^\s,()\[\]]+", str(given[key]))
            if model is Rack:
                racks[name] = default_rack(len(racks), USUAL_HOSTS) | {"dpid": nth + 1} | given
                self._taken[name] = {f"{name}:{number}" for number in racks[name]["host_ports"]}
            else:
                managed = str(given.get("managed")).lower() not in ("false", "0", "no")
                switches[name] = ({"dpid": nth + 1} if managed else {}) | given
        return {"racks": racks, "switches": switches}

    def _edges(self) -> list[_Edge]:
        among = self._graph.edges(data=True)
        listed = [(a, b, _lowered(f)) for a, b, f in among if a in self._names and b in self._names]
        if loops := sum(a == b for a, b, _ in listed):
            self._assume(f"{loops} links join a node to itself", "that they carry nothing")
        fixed = [(a, b, f) for a, b, f in listed if a != b and f.get("kind") != "circuit"]
        if all(isinstance(found.get("order"), int) for _, _, found in fixed):
            fixed.sort(key=lambda edge: edge[2]["order"])
        units = UNITS | self._guess_units([found for _, _, found in fixed])
        edges = []
        for a, b, found in fixed:
            ends = self._names[a], self._names[b]
            try:
                edges.append(_Edge(*ends, self._gbps_of(found, units), found))
            except ValueError as error:
                raise FabricError(f"the link {ends[0]} - {ends[1]}: {error}") from None
        return edges

    def _gbps_of(self, found: Spec, units: Mapping[str, float]) -> float | None:
        """A label gives the rate where no attribute does, or says how many links are bundled."""
        stated = _stated_gbps(found, units)
        for text in (str(found[key]) for key in LABELS if key in found):
            rate = rate_in(text)
            if not rate or (stated and rate.links == 1):
                continue
            if stated and not math.isclose(stated, rate.each_gbps):
                break
            if not rate.alone and text not in self._read_labels:
                self._read_labels.add(text)
                self._assume(f"{text!r} is more than a rate", f"{rate.gbps:g} Gbit/s")
            return rate.gbps
        return stated

    def _guess_units(self, edges: list[Spec]) -> dict[str, float]:
        """One unit for each attribute: the one that makes its fastest link a real one."""
        units = {}
        for key in UNITLESS:
            numbers = [_number(edge.get(key)) for edge in edges if UNITS.keys().isdisjoint(edge)]
            most = max(filter(None, numbers), default=0)
            name, units[key] = ("Gbit/s", 1.0) if most < 1000 else ("Mbit/s", 1e-3)
            if most >= 1e7:
                name, units[key] = "bit/s", 1e-9
            if most:
                self._assume(f"`{key}` has no unit", name)
        return units

    def _duplex(self, edges: list[_Edge]) -> list[_Edge]:
        """In a directed graph, an edge and one that comes back are the same link."""
        if not self._graph.is_directed():
            return edges
        ways: defaultdict[tuple[str, ...], tuple[list[_Edge], ...]] = defaultdict(lambda: ([], []))
        for edge in sorted(edges, key=lambda edge: edge.gbps or 0):
            ways[tuple(sorted(edge[:2]))][edge.a > edge.b].append(edge)
        links = []
        for there, back in (pair for both in ways.values() for pair in zip_longest(*both)):
            if there and back and there.gbps != back.gbps:
                rates = f"{there.gbps} Gbit/s one way and {back.gbps} the other"
                raise FabricError(f"links are duplex, but {there.a} - {there.b} has {rates}")
            links.append(there or back)
        return links

    def _links(self, edges: list[_Edge], usual_gbps: float) -> list[Spec]:
        for edge in edges:
            for port in (str(edge.attributes[end]) for end in "ab" if end in edge.attributes):
                self._taken[port.rpartition(":")[0]].add(port)
        return [
            {
                "a": found.get("a") or self._free_port(a),
                "b": found.get("b") or self._free_port(b),
                "gbps": gbps or usual_gbps,
                "via": found.get("via") if SETTINGS in self._graph.graph else None,
            }
            for a, b, gbps, found in edges
        ]

    def _optics(self, racks: list[str], usual_gbps: float) -> Spec:
        whole = _lowered(self._graph.graph)
        found = {rack: whole | self._nodes[rack] for rack in racks}
        rates = {_number(rack["optical_gbps"]) for rack in found.values() if "optical_gbps" in rack}
        gbps = rates.pop() if rates else usual_gbps
        if rates or gbps is None:
            raise FabricError("give one number, the same for every rack", ("optical_gbps",))
        stated = any("optical_ports" in rack for rack in found.values())
        if not stated:
            self._assume("no `optical_ports` are given", f"one a rack, of {gbps:g} Gbit/s")
        ports = []
        for rack in racks:
            wanted = _number(found[rack].get("optical_ports", 0 if stated else 1))
            if wanted is None or wanted not in range(MOST_OPTICAL_PORTS + 1):
                cause = f"give a whole number up to {MOST_OPTICAL_PORTS}"
                raise FabricError(cause, (rack, "optical_ports"))
            ports += [self._free_port(rack) for _ in range(int(wanted))]
        return {"main": {"gbps": gbps, "ports": dict(zip(ports, count(1)))}} if ports else {}

    def _free_port(self, switch: str) -> str:
        ports = (f"{switch}:{number}" for number in self._next[switch])
        return next(port for port in ports if port not in self._taken[switch])


def _lowered(attributes: Mapping[Hashable, object]) -> Spec:
    return {str(key).lower(): value for key, value in attributes.items() if value not in ("", None)}


def _number(value: object) -> float | None:
    try:
        return float(str(value))
    except ValueError:
        return None


def _stated_gbps(found: Spec, units: Mapping[str, float]) -> float | None:
    """From an attribute that is meant for the rate, so that anything else there is a mistake."""
    for key in (key for key in units if key in found):
        number, rate = _number(found[key]), rate_in(str(found[key]))
        gbps = number * units[key] if number is not None else rate and rate.alone and rate.gbps
        if not gbps or not 0 < gbps < math.inf:
            raise ValueError(f"{key}: {found[key]!r} is not a rate above zero, like 10 Gbit/s")
        return float(f"{gbps:.12g}")
    return None
