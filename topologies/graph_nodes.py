"""Which of a graph's nodes are racks, what they are called, and in what order they come."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import TYPE_CHECKING

from topologies.base import LONGEST_NAME
from topologies.fabric import FabricError

if TYPE_CHECKING:
    import networkx as nx

Attributes = Mapping[str, object]
Assume = Callable[[str, str], None]  # given what is lacking, and what is assumed for it

ROLE_KEYS = "kind", "role", "layer", "type", "tier", "node_type", "device_type", "device_role"
_UPPER = "spine superspine core aggregation agg aggr distribution"
_WORDS = {
    "rack": "rack leaf tor topofrack edge access pod",
    "upper": _UPPER,
    "host": "host server vm",
    "switch": "switch",  # which says nothing of its tier
}
_ROLES = {word: role for role, words in _WORDS.items() for word in words.split()}
_SUGGESTIVE = re.compile(rf"({_UPPER.replace(' ', '|')}|host|server)[\W_]*\d*", re.IGNORECASE)


def in_order(nodes: list[Hashable], assume: Assume) -> list[Hashable]:
    """Published matrices count nodes by their ids, so ids that are numbers set the order."""
    ids = [re.fullmatch(r"(\D*)(\d{1,18})", str(node)) for node in nodes]
    numbers = {
        node: (found[1], int(found[2])) for node, found in zip(nodes, ids, strict=True) if found
    }
    prefixes = {prefix for prefix, _ in numbers.values()}
    if len(numbers) < len(nodes) or len(prefixes) != 1:
        return nodes
    ordered = sorted(nodes, key=numbers.__getitem__)
    if ordered != nodes:
        order = "their ids" if prefixes == {""} else "the file"
        assume("the nodes are not listed by id", f"that matrices follow the order of {order}")
    return ordered if prefixes == {""} else nodes


def names_of(nodes: Mapping[Hashable, Attributes], assume: Assume) -> dict[Hashable, str]:
    """A node's label if it has one, with its id if another has the same."""
    labels = {n: str(f.get("label", f.get("name", n))).strip() for n, f in nodes.items()}
    labels = {n: re.sub(r"\s*[^\S ]\s*", " ", label) or str(n) for n, label in labels.items()}
    if long := [label for label in labels.values() if len(label) > LONGEST_NAME]:
        assume(f"{len(long)} labels are too long, such as {long[0][:200]!r}", "their beginnings")
    uses, names = Counter(label[:LONGEST_NAME].strip() for label in labels.values()), {}
    for node, label in labels.items():
        suffix = "" if uses[label[:LONGEST_NAME].strip()] == 1 else f" {node}"
        names[node] = label[: max(LONGEST_NAME - len(suffix), 0)].strip() + suffix
    for name, times in Counter(names.values()).items():
        if times > 1:
            raise FabricError(f"two nodes are called {name!r}")
    return names


def roles_of(
    graph: nx.Graph, nodes: Mapping[Hashable, Attributes], assume: Assume
) -> dict[Hashable, str]:
    """`rack`, `switch` or `host`. A node is a rack unless an attribute says otherwise."""
    marks = {n: [str(f[key]) for key in ROLE_KEYS if key in f] for n, f in nodes.items()}
    known = {node: set(filter(None, map(_role, words))) for node, words in marks.items()}
    roles = {}
    for node, found in known.items():
        if len(found - {"switch"}) > 1:
            raise FabricError(f"the node {node} has two roles: {' and '.join(marks[node])}")
        roles[node] = min(found - {"switch"}, default="switch" if found else "rack")
    hosts = {node for node, role in roles.items() if role == "host"}
    if hosts:
        assume(f"{len(hosts)} nodes are hosts", "that they and their links are inside the racks")
    plain = [node for node, role in roles.items() if role == "switch"]
    if plain and "rack" not in roles.values():
        joined = graph.to_undirected(as_view=True)
        serving = [node for node in plain if not hosts.isdisjoint(joined[node])]
        assume("no node is marked as a rack", f"each switch{' with hosts' * bool(serving)} is one")
        roles |= dict.fromkeys(serving or plain, "rack")
    if unknown := [words[0] for node, words in marks.items() if words and not known[node]]:
        assume(f"{len(unknown)} nodes have a role that is not known ({_some(unknown)})", "racks")
    unmarked = [str(f.get("label", f.get("name", n))) for n, f in nodes.items() if not marks[n]]
    if doubtful := list(filter(_SUGGESTIVE.fullmatch, unmarked)):
        assume(f"{_some(doubtful)} have no `role`, such as spine or host", "that they are racks")
    return {node: "switch" if role == "upper" else role for node, role in roles.items()}


def _role(mark: str) -> str | None:
    word = re.sub(r"[\W_]", "", mark.lower())
    return _ROLES.get(word) or _ROLES.get(word.removesuffix("switch"))


def _some(words: Iterable[str]) -> str:
    return ", ".join(repr(word[:40]) for word in list(dict.fromkeys(words))[:4])
