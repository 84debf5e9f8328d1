"""An order of the racks that depends on their traffic and wiring, and not on their names.

Searches and meshes break ties by position, so two spellings of one problem can get different plans.
Sorting first gives both the same plan. The method is colour refinement, as in graph canonisation:
each switch gets a hash of what it sends and how it is cabled, then of its neighbours' hashes.
Switches that are still alike are placed one at a time, and each one placed tells the rest apart.
"""

from __future__ import annotations

import numpy as np

from hybrid_dcn.domain.network import Network
from hybrid_dcn.planning.score import optical_gbps
from topologies import Fabric, make_fabric

REFINEMENTS = 3  # more would tell apart switches that differ only further away


def in_canonical_order(fabric: Fabric, matrices: np.ndarray) -> tuple[Fabric, np.ndarray]:
    """The fabric with its switches sorted, and the old index of each of its racks."""
    network = Network.of(fabric)
    order, spec = _order(network, matrices), fabric.to_spec()
    for part in spec.keys() & {"racks", "switches"}:
        names = (network.names[node] for node in order)
        spec[part] = {name: spec[part][name] for name in names if name in spec[part]}
    return make_fabric(spec), order[order < network.racks]


def _order(network: Network, matrices: np.ndarray) -> np.ndarray:
    racks, weights = network.racks, np.random.default_rng(0).uniform(1, 2, len(matrices))
    traffic, ports = np.zeros_like(network.fixed), np.full(len(network.fixed), -1.0)
    traffic[:racks, :racks] = np.tensordot(weights, matrices, 1)
    traffic /= traffic.max() or 1  # so that the unit makes no difference
    ports[:racks] = optical_gbps(network)
    sent = _mix(_hash(traffic), _hash(network.fixed))
    between, colour = _mix(sent, sent.T), _hash(ports)
    for _ in range(REFINEMENTS):
        colour = _mix(colour, _mix(between, colour[None]).sum(axis=1))
    left, order = np.arange(len(colour)), []
    while len(left):
        _, kinds, alike = np.unique(colour[left], return_inverse=True, return_counts=True)
        order.append(node := left[np.lexsort((kinds, alike[kinds]))[0]])
        left, colour = left[left != node], _mix(colour, between[node])
    return np.array(order)


def _hash(values: np.ndarray) -> np.ndarray:
    """In single precision, so that the order in which bytes were added up makes no difference."""
    return values.astype(np.float32).view(np.uint32).astype(np.uint64)


def _mix(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    mixed = (a * np.uint64(0x9E3779B97F4A7C15) + b + np.uint64(1)) * np.uint64(0xD6E8FEB86659FD93)
    return mixed ^ (mixed >> np.uint64(32))
