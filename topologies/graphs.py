"""Fabrics as graphs: NetworkX, node-link data and GraphML.

Attributes are plain numbers and text, so that every graph format can hold them.
"""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import TYPE_CHECKING
from xml.sax.saxutils import escape, quoteattr

from topologies.fabric import Fabric, Switch
from topologies.file import make_fabric
from topologies.generators import Spec
from topologies.graph_import import SETTINGS, GraphReader

if TYPE_CHECKING:
    import networkx as nx

_WIRING = {"name", "racks", "switches", "links"}
_GRAPHML_TYPES = {bool: "boolean", int: "long", float: "double", str: "string"}


def to_networkx(fabric: Fabric, circuits: Iterable[tuple[str, str]] = ()) -> nx.MultiGraph:
    """A node for each switch, and an edge for each fixed link and each of these circuits."""
    import networkx as nx

    graph = nx.node_link_graph(node_link(fabric, circuits), edges="edges")
    rest = {key: value for key, value in fabric.to_spec().items() if key not in _WIRING}
    graph.graph[SETTINGS] = json.dumps(rest)
    return graph


def from_networkx(graph: nx.Graph, gbps: float | None = None) -> Fabric:
    """`gbps` is for links that give no rate. Whatever else is assumed is logged as a warning."""
    return make_fabric(GraphReader(graph, "the graph", gbps).spec())


def node_link(fabric: Fabric, circuits: Iterable[tuple[str, str]] = ()) -> Spec:
    """The wiring and these circuits, without the fabric's settings."""
    ports = Counter(port.switch for port in fabric.circuit_ports)
    rates = {port.switch: fabric.ocs[ocs].gbps for port, ocs in fabric.circuit_ports.items()}
    nodes = [
        {"id": name, "kind": "rack" if name in fabric.racks else "switch", **_flat(switch)}
        | ({"optical_ports": ports[name]} if name in fabric.racks else {})
        | ({"optical_gbps": rates[name]} if name in rates else {})
        for name, switch in fabric.nodes.items()
    ]
    edges = [
        _edge(link.a.switch, link.b.switch, "fixed", link.gbps)
        | {"a": str(link.a), "b": str(link.b), "order": nth}
        | ({"via": link.via} if link.via else {})
        for nth, link in enumerate(fabric.links)
    ]
    edges += [_edge(a, b, "circuit", min(rates[a], rates[b])) for a, b in circuits]
    shape = {"directed": False, "multigraph": True, "graph": {"name": fabric.name}}
    return shape | {"nodes": nodes, "edges": edges}


def graphml(data: Spec) -> Iterator[str]:
    """The lines of `node_link` data as GraphML, several times sooner than NetworkX writes them."""
    quoted, ends = lru_cache(None)(quoteattr), ("id", "source", "target")

    def attributes(domain: str, item: Spec) -> str:
        return "".join(
            f'<data key="{domain}_{key}">{_text(value)}</data>'
            for key, value in item.items()
            if key not in ends
        )

    yield '<?xml version="1.0" encoding="utf-8"?>'
    yield '<graphml xmlns="http://graphml.graphdrawing.org/xmlns">'
    domains = {"graph": [data["graph"]], "node": data["nodes"], "edge": data["edges"]}
    for domain, items in domains.items():
        samples = {key: value for item in items for key, value in item.items() if key not in ends}
        for key, value in samples.items():
            kind = _GRAPHML_TYPES[type(value)]
            yield f'<key id="{domain}_{key}" for="{domain}" attr.name="{key}" attr.type="{kind}"/>'
    yield f'<graph edgedefault="undirected">{attributes("graph", data["graph"])}'
    for node in data["nodes"]:
        yield f"<node id={quoted(node['id'])}>{attributes('node', node)}</node>"
    for edge in data["edges"]:
        between = f"source={quoted(edge['source'])} target={quoted(edge['target'])}"
        yield f"<edge {between}>{attributes('edge', edge)}</edge>"
    yield "</graph></graphml>"


def _edge(source: str, target: str, kind: str, gbps: float) -> Spec:
    return {"source": source, "target": target, "kind": kind, "gbps": gbps}


def _flat(switch: Switch) -> Spec:
    spec = switch.model_dump(mode="json", exclude_defaults=True)
    if "dpid" in spec:  # too large a number for most formats
        spec["dpid"] = f"{spec['dpid']:016x}"
    return {k: " ".join(map(str, v)) if isinstance(v, list) else v for k, v in spec.items()}


def _text(value: object) -> str:
    return escape(value) if isinstance(value, str) else str(value).lower()
