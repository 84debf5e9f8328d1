"""Parses GraphML, GML, node-link JSON, DOT and SNDlib into a NetworkX graph."""

from __future__ import annotations

import io
import json
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING
from xml.etree import ElementTree

from topologies.fabric import FabricError
from topologies.sndlib import is_sndlib, read_sndlib

if TYPE_CHECKING:
    import networkx as nx
    import pydot

READ = "fabric files, GraphML, GML, node-link JSON, DOT and SNDlib"
MAX_DOT_BYTES = 256 << 10  # its parser takes about a minute a megabyte
_SUFFIXES = {".graphml": "GraphML", ".xml": "GraphML", ".gml": "GML", ".dot": "DOT", ".gv": "DOT"}
_STARTS = {
    rb"\W*<.*<graphml": "GraphML",
    rb"\W*graph\s*\[": "GML",
    rb"\W*(strict\s+)?(di)?graph\b[^\n:]*\s*\{": "DOT",
}
_NOT_READ = {
    rb"(.*\n)?topology:\s*\n.*\bnodes:": "a containerlab topology",
    rb"\W*<.*<gexf": "GEXF",
    rb"\W*<.*<domain\b.*<topology": "a TOTEM topology",
    rb"\W*<.*<mxfile": "a draw.io diagram",
    rb"\W*<.*<TrafficMatrixFile|\W*(time,)?src,dst,": "traffic, and not a fabric",
    rb"NODES \d+\s+label": "a REPETITA graph",
    rb"Topology: \( \d+ Nodes": "a BRITE topology",
    rb"\*[Vv]ertices \d": "a Pajek network",
    rb"(.*\n)?(from|import) mininet": "a Mininet script",
}


def graph_format(path: Path, text: bytes) -> str | None:
    """None for a fabric file, which may be JSON too but has no `nodes`."""
    head, suffix = text[:4096], path.suffix.lower()
    if is_sndlib(text):
        return "SNDlib"
    for start, name in _NOT_READ.items():
        if re.match(start, head, re.DOTALL):
            raise FabricError(f"{path}: this is {name}. What can be read: {READ}")
    if suffix == ".json" and b'"nodes"' in text:
        return "node-link JSON"
    if suffix in (".yaml", ".yml"):
        return None
    by_start = (name for start, name in _STARTS.items() if re.match(start, head, re.DOTALL))
    return next(by_start, _SUFFIXES.get(suffix))


def parse_graph(name: str, text: bytes) -> nx.Graph:
    try:
        return _PARSERS[name](text)
    except Exception as error:  # the libraries let through whatever a malformed file trips
        cause = f"{error} is missing or unknown" if isinstance(error, KeyError) else error
        raise FabricError(f"cannot be read as {name}: {cause}. What can be read: {READ}") from None


def _node_link(text: bytes) -> nx.Graph:
    import networkx as nx

    data = json.loads(text)
    edges = "links" if "links" in data else "edges"
    graph = nx.node_link_graph(data | {"graph": dict(data.get("graph") or {})}, edges=edges)
    if len(graph) != len(data["nodes"]):
        raise ValueError("a node's id is used twice, or a link names a node that is not listed")
    if graph.number_of_edges() < len(data[edges]):  # parallel links, in a graph that denies any
        plain = [{k: v for k, v in edge.items() if k != "key"} for edge in data[edges]]
        if not graph.is_multigraph() and not graph.is_directed():
            raise ValueError("a link is listed twice; for parallel links, set multigraph to true")
        graph = nx.node_link_graph(data | {edges: plain, "multigraph": True}, edges=edges)
    return graph


def _gml(text: bytes) -> nx.Graph:
    """Files often have parallel links without declaring a multigraph."""
    import networkx as nx

    gml = re.sub(r"\bmultigraph\s+\d", "", text.decode("utf-8-sig"), count=1)
    return nx.parse_gml(re.sub(r"\bgraph\s*\[", "graph [ multigraph 1 ", gml, count=1), None)


def _graphml(text: bytes) -> nx.Graph:
    """NetworkX reads each key's default, and leaves it to us to apply."""
    import networkx as nx

    graph = nx.read_graphml(io.BytesIO(text.lstrip()), force_multigraph=True)
    root = ElementTree.fromstring(text.lstrip())
    keys, defaults = nx.GraphMLReader().find_graphml_keys(root)
    holders = {
        "graph": [graph.graph],
        "node": [found for _, found in graph.nodes(data=True)],
        "edge": [found for _, _, found in graph.edges(data=True)],
    }
    for key, value in defaults.items():
        for domain, each in holders.items():
            for found in each if keys[key]["for"] in (domain, "all", None) else ():
                found.setdefault(keys[key]["name"], value)
    return graph


def _sndlib(text: bytes) -> nx.Graph:
    """Modules that could be bought are not installed capacity, so they give a link no rate."""
    import networkx as nx

    network, graph = read_sndlib(text), nx.MultiGraph()
    graph.add_nodes_from(network.nodes)
    for a, b, capacity in network.links:
        if a not in graph or b not in graph:
            raise ValueError(f"the link {a} - {b} names a node that is not listed")
        key = "mbps" if network.meta.get("unit") == "MBITPERSEC" else "capacity"
        graph.add_edge(a, b, **({key: capacity} if float(capacity or 0) else {}))
    return graph


def _dot(text: bytes) -> nx.Graph:
    import networkx as nx
    from pydot.dot_parser import GraphParser  # its wrapper would print errors, and not raise them

    if len(text) > MAX_DOT_BYTES:
        raise ValueError(f"the limit is {MAX_DOT_BYTES >> 10} kB")
    dot, *others = GraphParser.parser.parse_string(text.decode("utf-8-sig"), parse_all=True)
    if others:
        raise ValueError("it holds several graphs")
    graph = nx.MultiDiGraph() if dot.get_type() == "digraph" else nx.MultiGraph()
    graph.graph.update(_unquoted(dot.get_attributes()))
    _add_dot(graph, dot, {"graph": graph.graph, "node": {}, "edge": {}})
    return graph


def _add_dot(graph: nx.Graph, dot: pydot.Graph, defaults: dict[str, dict[str, str]]) -> list[str]:
    """Adds the statements in order, each with the defaults then in force. Gives the nodes named."""
    import pydot

    named = []

    def nodes(end: str | float | dict) -> Iterator[str]:
        if isinstance(end, dict):  # a subgraph, as in `s -- {a b}`
            yield from _add_dot(graph, pydot.Subgraph(obj_dict=end), defaults | {"graph": {}})
            return
        name = _unquote(re.match(r'"(\\.|[^"\\])*"|[^:]*', str(end))[0])  # type: ignore[index]
        if name not in graph:
            graph.add_node(name, **defaults["node"])
        named.append(name)
        yield name

    statements = list[pydot.Node | pydot.Edge | pydot.Subgraph](dot.get_nodes())
    statements += [*dot.get_edges(), *dot.get_subgraphs()]
    for each in sorted(statements, key=lambda each: each.get_sequence() or 0):
        given = _unquoted(each.get_attributes())
        if isinstance(each, pydot.Edge):
            tails, heads = list(nodes(each.get_source())), list(nodes(each.get_destination()))
            graph.add_edges_from((a, b, defaults["edge"] | given) for a in tails for b in heads)
        elif isinstance(each, pydot.Graph):
            named += _add_dot(graph, each, defaults | {"graph": {}})
        elif each.get_name() == "graph":
            defaults["graph"].update(given)
        elif each.get_name() in defaults:
            defaults = defaults | {each.get_name(): defaults[each.get_name()] | given}
        else:
            graph.nodes[next(nodes(each.get_name()))].update(given)
    return list(dict.fromkeys(named))


def _unquoted(attributes: dict[str, object]) -> dict[str, str]:
    found = {_unquote(key): _unquote(str(value)) for key, value in attributes.items()}
    return {key: value for key, value in found.items() if value != r"\N"}


def _unquote(text: str) -> str:
    return text[1:-1].replace('\\"', '"').replace("\\n", " ") if text[:1] == '"' else text


_PARSERS: dict[str, Callable[[bytes], nx.Graph]] = {
    "node-link JSON": _node_link,
    "GML": _gml,
    "GraphML": _graphml,
    "SNDlib": _sndlib,
    "DOT": _dot,
}
