"""From GraphML, GML, node-link JSON or a NetworkX graph to the keys of a fabric file."""

from __future__ import annotations

import io
import json
import logging
import math
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping
from itertools import count, zip_longest
from pathlib import Path
from typing import Any, NamedTuple

from topologies.fabric import MAX_LINKS, MAX_SWITCHES, Fabric, FabricError, Rack, Switch
from topologies.generators import Spec, default_rack

log = logging.getLogger(__name__)

SETTINGS = "xweaver_settings"  # a graph's attribute: the rest of the fabric file, as JSON
USUAL_GBPS = 10.0
USUAL_HOSTS = 2
MOST_OPTICAL_PORTS = 64
NOT_RACKS = {"switch", "spine", "core", "aggregation", "agg"}
# Gbit/s for each unit of an attribute: ours, the Topology Zoo's and Mininet's among them.
UNITS = {"gbps": 1.0, "mbps": 1e-3, "bps": 1e-9, "linkspeedraw": 1e-9, "bw": 1e-3}
UNITLESS = "capacity", "bandwidth", "speed", "rate"
LABELS = "linklabel", "linktype", "label"
_SPELLED = re.compile(r"(?<![\d.,-])(\d+(?:\.\d+)?)\s*([kmgt])(?:(?:bit|b)(?:/s|ps|e)?)?\b", re.I)
_SONET = re.compile(r"\bOC-?(\d+)", re.I)
_PREFIXES = {"k": 1e-6, "m": 1e-3, "g": 1.0, "t": 1e3}
_OC_1_GBPS = 0.05184


def is_graph(path: Path, text: bytes) -> bool:
    """A fabric file may be JSON too, but it has no `nodes`."""
    suffix = path.suffix.lower()
    return suffix in (".graphml", ".xml", ".gml") or (suffix == ".json" and b'"nodes"' in text)


def import_graph(
    path: Path, text: bytes, make: Callable[[Spec], Fabric], gbps: float | None = None
) -> Fabric:
    try:
        reader = GraphReader(_parse(path.suffix.lower(), text), str(path), gbps)
        return make({"name": path.stem[:64]} | reader.spec())
    except FabricError as error:
        raise FabricError(f"{path}: {error}") from None


def _parse(suffix: str, text: bytes) -> Any:
    import networkx as nx

    try:
        if suffix == ".json":
            return _from_node_link(json.loads(text))
        if suffix == ".gml":  # files often have parallel links without declaring a multigraph
            gml = re.sub(r"\bmultigraph\s+\d", "", text.decode("utf-8-sig"), count=1)
            return nx.parse_gml(
                re.sub(r"\bgraph\s*\[", "graph [ multigraph 1 ", gml, count=1), None
            )
        return nx.read_graphml(io.BytesIO(text.lstrip()), force_multigraph=True)
    except Exception as error:  # NetworkX lets through whatever a malformed file trips
        cause = f"{error} is missing or unknown" if isinstance(error, KeyError) else error
        kind = {".json": "node-link JSON", ".gml": "GML"}.get(suffix, "GraphML")
        raise FabricError(f"cannot be read as {kind}: {cause}") from None


def _from_node_link(data: Spec) -> Any:
    import networkx as nx

    edges = "links" if "links" in data else "edges"
    graph = nx.node_link_graph(data | {"graph": dict(data.get("graph") or {})}, edges=edges)
    if len(graph) != len(data["nodes"]):
        raise ValueError("a node's id is used twice, or a link names a node that is not listed")
    return graph


class _Edge(NamedTuple):
    a: str
    b: str
    gbps: float | None
    attributes: Spec


class GraphReader:
    """Nodes are racks unless marked as switches. What a graph leaves out is assumed, and logged."""

    def __init__(self, graph: Any, source: str, gbps: float | None) -> None:
        if len(graph) > MAX_SWITCHES or graph.number_of_edges() > 2 * MAX_LINKS:
            raise FabricError(f"a fabric has at most {MAX_SWITCHES} switches and {MAX_LINKS} links")
        self._graph, self._source, self._gbps = graph, source, gbps
        nodes = {node: _lowered(found) for node, found in graph.nodes(data=True)}
        self._names = _names(nodes)
        self._nodes = {self._names[node]: found for node, found in nodes.items()}
        self._taken: defaultdict[str, set[str]] = defaultdict(set)
        self._next: defaultdict[str, Iterator[int]] = defaultdict(lambda: count(1))

    def spec(self) -> Spec:
        spec = self._switches()
        if name := self._graph.graph.get("name"):
            spec["name"] = str(name)[:64]
        edges = self._duplex(self._edges())
        rates = Counter(edge.gbps for edge in edges if edge.gbps)
        usual = self._gbps or (rates.most_common(1)[0][0] if rates else USUAL_GBPS)
        if not self._gbps and (unrated := len(edges) - rates.total()):
            self._assume(f"{unrated} of {len(edges)} links give no rate", f"{usual:g} Gbit/s")
        spec["links"] = self._links(edges, usual)
        if SETTINGS in self._graph.graph:
            return spec | self._settings()
        return spec | {"ocs": self._optics(list(spec["racks"]), usual)}

    def _assume(self, lacking: str, assumed: str) -> None:
        log.warning("%s: %s; assuming %s", self._source, lacking, assumed)

    def _settings(self) -> Spec:
        try:
            return dict(json.loads(self._graph.graph[SETTINGS]))
        except (TypeError, ValueError, RecursionError) as error:
            raise FabricError(f"not a JSON object: {error}", (SETTINGS,)) from None

    def _switches(self) -> Spec:
        racks: Spec = {}
        switches: Spec = {}
        for nth, (name, found) in enumerate(self._nodes.items()):
            marks = {str(found.get(key)).lower() for key in ("kind", "role", "layer")}
            model = Switch if marks & NOT_RACKS else Rack
            given = {key: found[key] for key in model.model_fields if key in found}
            for key in given.keys() & {"host_ports", "vlans"}:
                given[key] = re.findall(r"[^\s,()\[\]]+", str(given[key]))
            if model is Rack:
                racks[name] = default_rack(len(racks), USUAL_HOSTS) | {"dpid": nth + 1} | given
                self._taken[name] = {f"{name}:{number}" for number in racks[name]["host_ports"]}
            else:
                switches[name] = ({"dpid": nth + 1} if given.get("managed", True) else {}) | given
        return {"racks": racks, "switches": switches}

    def _edges(self) -> list[_Edge]:
        listed = [(a, b, _lowered(found)) for a, b, found in self._graph.edges(data=True)]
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
                edges.append(_Edge(*ends, _rate(found, units), found))
            except ValueError as error:
                raise FabricError(f"the link {ends[0]} - {ends[1]}: {error}") from None
        return edges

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


def _lowered(attributes: Mapping[Any, Any]) -> Spec:
    return {str(key).lower(): value for key, value in attributes.items() if value not in ("", None)}


def _names(nodes: dict[Any, Spec]) -> dict[Any, str]:
    """A node's label if it has one, with its id if another has the same."""
    labels = {n: str(f.get("label", f.get("name", n))).strip() for n, f in nodes.items()}
    uses = Counter(labels.values())
    names = {n: label if uses[label] == 1 else f"{label} {n}" for n, label in labels.items()}
    for name, times in Counter(names.values()).items():
        if times > 1:
            raise FabricError(f"two nodes are called {name!r}")
    return names


def _number(value: Any) -> float | None:
    try:
        return float(value)
    except (TypeError, ValueError, OverflowError):
        return None


def _rate(found: Spec, units: Mapping[str, float]) -> float | None:
    for key in (key for key in units if key in found):
        number = _number(found[key])
        gbps = _spelled(found[key]) if number is None else number * units[key]
        if gbps is None or not 0 < gbps < math.inf:
            raise ValueError(f"{key}: {found[key]!r} is not a rate above zero")
        return float(f"{gbps:.12g}")
    return next(filter(None, (_spelled(found.get(key)) for key in LABELS)), None)


def _spelled(text: Any) -> float | None:
    """A rate such as `2.5 Gbps`, `100G` or `OC-192`."""
    text = str(text)[:100]
    if rate := _SPELLED.search(text):
        return round(float(rate[1]) * _PREFIXES[rate[2].lower()], 9)
    sonet = _SONET.search(text)
    return round(int(sonet[1]) * _OC_1_GBPS, 9) if sonet else None
