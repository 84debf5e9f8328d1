"""Small fabrics and quick training runs for the tests of the learned models."""

import numpy as np

from hybrid_dcn.domain.network import Network
from hybrid_dcn.planning.proposal.features import LINK_FEATURES, RACK_FEATURES
from hybrid_dcn.traffic.patterns import generate
from models.size_free import fresh_weights
from topologies import make_fabric


def ring_fabric(racks=6, ports=1, gbps=100, **extra):
    fixed, optical = {"kind": "ring", "gbps": 10}, {"ports": ports, "gbps": gbps}
    return make_fabric({"racks": racks, "fixed": fixed, "optical": optical, **extra})


def ring(racks=6, ports=1, gbps=100, **extra):
    return Network.of(ring_fabric(racks, ports, gbps, **extra))


def hot_pairs(racks, count, seed=0):
    """Matrices in which the racks pair up at random, and the pairs of each."""
    rng, demands = np.random.default_rng(seed), generate("random", racks, count, seed)
    pairs = [np.sort(rng.permutation(racks).reshape(-1, 2)) for _ in demands]
    for demand, (a, b) in zip(demands, map(np.transpose, pairs), strict=True):
        demand[a, b] = demand[b, a] = 1e11
    return demands.astype(np.float32), [{(a, b) for a, b in each.tolist()} for each in pairs]


def share_found(propose, network, count=30):
    """The share of fresh `hot_pairs` matrices for which exactly those pairs get circuits."""
    demands, pairs = hot_pairs(network.racks, count, seed=99)
    found = ({circuit[:2] for circuit in propose(network, demand)} for demand in demands)
    return np.mean([ours == wanted for ours, wanted in zip(found, pairs, strict=True)])


def same_tensors(first, second):
    return first.keys() == second.keys() and all(np.array_equal(first[k], second[k]) for k in first)


def bytes_left_over(network, demand, topologies):
    """A toy score that neither input predicts alone."""
    carried = [sum(demand[a, b] + demand[b, a] for a, b, _ in each) for each in topologies]
    return demand.sum() - np.array(carried)


def contrary_weights():
    """A size-free model for ECMP that shuns heavy pairs."""
    weights = fresh_weights(RACK_FEATURES, LINK_FEATURES["ecmp"], 0)
    weights["direct"][0] = -0.2
    return weights
