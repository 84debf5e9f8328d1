"""Proposing circuits, making samples, training, and recording traffic for adaptation."""

import json
from functools import partial

import numpy as np

from hybrid_dcn.domain.network import Network
from hybrid_dcn.planning.matching import edmonds
from hybrid_dcn.planning.proposal import load_proposer
from hybrid_dcn.traffic.patterns import generate
from hybrid_dcn.training.adaptation import Adapter
from hybrid_dcn.training.scoring import Exact
from timing import Row, call, median_s, xweaver
from topologies import Control, make_fabric, save_fabric

SEED = 777


def leaf_spine(racks):
    fixed, optical = {"kind": "leaf-spine", "spines": 2, "gbps": 25}, {"ports": 4, "gbps": 100}
    return Network.of(make_fabric({"racks": racks, "fixed": fixed, "optical": optical}))


def fat_tree(k):
    fixed, optical = {"kind": "fat-tree", "k": k, "gbps": 10}, {"ports": 1, "gbps": 10}
    return make_fabric({"racks": k * k // 2, "fixed": fixed, "optical": optical})


def choosing(choose, network):
    demand = generate("skewed", network.racks, seed=SEED)[0]
    return partial(choose, network, demand)


def proposing(network, routing, model=None):
    job = choosing(load_proposer(model, routing), network)
    job()
    return job


def proposals():
    for racks, routing in ((16, "weighted"), (128, "weighted"), (128, "ecmp"), (512, "weighted")):
        network = leaf_spine(racks)
        cost, peer_s = call(proposing, network, routing), median_s(choosing(edmonds, network))
        yield Row(
            "shipped FPNN",
            "Python",
            f"{racks} racks, {routing}",
            cost,
            "Edmonds",
            peer_s,
            peer=True,
        )
    cost = call(proposing, leaf_spine(1280), "weighted")
    yield Row("shipped FPNN", "Python", "1,280 racks, weighted", cost)


def sampling(count):
    from hybrid_dcn.training.run import Run
    from hybrid_dcn.training.samples import simulate

    network, demands = Network.of(fat_tree(4)), generate("random", 8, count // 10, SEED)
    job = partial(simulate, "simulating", network, demands, Exact("ecmp", "mean-fct"))
    job(10, Run())
    return partial(job, count, Run())


def samples():
    for count in (1000, 10_000):
        yield Row("AIMD samples", "Python", f"{count:,}", call(sampling, count))


def reading(path):
    from hybrid_dcn.training.samples import read_measurements

    return partial(read_measurements, path, Network.of(fat_tree(4)), generate("random", 8))


def measurements(folder):
    circuits = [[f"r{rack}", f"r{rack + 4}"] for rack in range(4)]
    line, costs = json.dumps({"matrix": 0, "circuits": circuits, "score": 41.2}), []
    for count in (10_000, 100_000):
        (folder / "measured.jsonl").write_text(f"{line}\n" * count)
        costs.append(call(reading, folder / "measured.jsonl"))
    tenth = "a tenth of the lines", costs[0].seconds
    yield Row("read measurements", "Python", "100,000 lines", costs[1], *tenth)


def training(folder, k, matrices, *options):
    fabric, traffic = folder / "fabric.yaml", folder / "traffic.npy"
    save_fabric(fat_tree(k), fabric)
    np.save(traffic, generate("random", k * k // 2, matrices, SEED))
    files = fabric, "--traffic", traffic, "--out", folder / f"model-{k}"
    return xweaver("train", *files, "--routing", "ecmp", *options)


def trainings(folder):
    """Short ones; `bench_learning.py --train` has those of full length."""
    cost = training(folder, 4, 600, "--steps", 200)
    yield Row("train", "CLI", "8 racks, 200 steps", cost)
    cost = training(folder, 16, 100, "--steps", 20)
    yield Row("train", "CLI", "128 racks, 20 steps", cost)


def observing(folder, racks):
    network = leaf_spine(racks)
    adapter = Adapter(folder / f"adapting-{racks}", network, Control(), window=10**6)
    return choosing(adapter.observe, network)


def recording(folder):
    for racks in (16, 128, 1280):
        cost = call(observing, folder, racks)
        yield Row("record a matrix", "Python", f"{racks:,} racks", cost)


def rows(folder):
    yield from proposals()
    yield from samples()
    yield from measurements(folder)
    yield from trainings(folder)
    yield from recording(folder)
