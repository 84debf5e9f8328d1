"""The paper's testbed: four racks, and four Hadoop clusters of a name node and two data nodes."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from hybrid_dcn.forecasting.jobs import Jobs, arrivals
from hybrid_dcn.orchestration.drivers.base import Guest, Hypervisor, Inventory
from topologies import Fabric, make_fabric

RACKS = 4
SERVERS = {f"h{n}": f"r{n % RACKS}" for n in range(6)}  # each with its rack
CLUSTERS = "abcd"
DATA_NODES = {cluster: (f"{cluster}-data1", f"{cluster}-data2") for cluster in CLUSTERS}
VMS = tuple(vm for cluster, nodes in DATA_NODES.items() for vm in (f"{cluster}-name", *nodes))
SERVER = Hypervisor(ram=40, cpu=2, disk=500)  # room for five VMs; one busy VM takes both cores
PORT_LIMIT = 0.4  # the paper's 3 GB a minute, on a port of 1 Gbit/s


def testbed_fabric(telemetry: Mapping[str, object], **orchestration: object) -> Fabric:
    """A cluster's data nodes never share a server, since each holds the other's replicas."""
    settings = {
        "driver": "mininet",
        "socket": "vms.sock",
        "servers": {name: {"rack": rack} for name, rack in SERVERS.items()},
        "anti_affinity": list(DATA_NODES.values()),
        "vcpus_per_core": 5,
        "port_limit": PORT_LIMIT,
        "max_moves": None,
        "cooldown_s": 0,
    }
    wiring = {
        "racks": RACKS,
        "fixed": {"kind": "leaf-spine", "spines": 1, "gbps": 1},
        "optical": {"ports": 1, "gbps": 10},
    }
    sections = {"telemetry": dict(telemetry), "orchestration": settings | orchestration}
    return make_fabric({"name": "kd-no", **wiring, **sections})


def inventory_of(placement: Mapping[str, str]) -> Inventory:
    vms = {vm: Guest(ram=8, cpu=2, disk=40, server=server) for vm, server in placement.items()}
    return Inventory(servers=dict.fromkeys(SERVERS, SERVER), vms=vms)


class Work(NamedTuple):
    """What each of a job's two data nodes does, phase by phase."""

    map_s: float  # with a server to itself
    shuffle_bytes: float  # sent to the other node
    reduce_s: float


DAILY_JOBS = Jobs(per_day=3)  # in each cluster
CPU_BOUND, IO_BOUND = Work(45, 1e8, 15), Work(2, 6e9, 1)
KINDS = ("CPU-bound", "I/O-bound", "mixed")
MAP, SHUFFLE, REDUCE, DONE = range(4)


@dataclass(eq=False)
class Job:
    cluster: str
    start_s: float
    work: Work
    phase: int = MAP
    end_s: float = 0.0
    left: dict[str, float] = field(init=False)  # of this phase, for each node that is still at it

    def __post_init__(self) -> None:
        self.left = dict.fromkeys(DATA_NODES[self.cluster], self.work[MAP])

    def advance(self, node: str, amount: float, now_s: float) -> None:
        """A phase begins when both nodes have finished the one before."""
        self.left[node] -= amount
        if self.left[node] <= 0:
            del self.left[node]
        if not self.left:
            self.phase, self.end_s = self.phase + 1, now_s
            if self.phase < DONE:
                self.left = dict.fromkeys(DATA_NODES[self.cluster], self.work[self.phase])

    def peer_of(self, node: str) -> str:
        first, second = DATA_NODES[self.cluster]
        return second if node == first else first


def draw_jobs(kind: str, seed: int, days: int, daily: Jobs = DAILY_JOBS) -> list[Job]:
    """Each cluster has its own peak and valley."""
    jobs = []
    for nth, cluster in enumerate(DATA_NODES):
        drawn = arrivals(np.random.default_rng([seed, nth]), days, daily)
        for start_s, size, on_cpu in zip(*drawn, strict=True):
            work = (CPU_BOUND, IO_BOUND, CPU_BOUND if on_cpu else IO_BOUND)[KINDS.index(kind)]
            jobs.append(Job(cluster, float(start_s), Work(*(float(size) * part for part in work))))
    return sorted(jobs, key=lambda job: job.start_s)


def draw_placement(seed: int) -> dict[str, str]:
    """Two VMs on each server, at random but for the rule that parts a cluster's data nodes."""
    rng = np.random.default_rng(seed)
    while True:
        placement = dict(zip(VMS, rng.permutation([*SERVERS] * 2).tolist(), strict=True))
        if all(placement[a] != placement[b] for a, b in DATA_NODES.values()):
            return placement


def compute(
    jobs: Iterable[Job], placement: Mapping[str, str], step_s: float, now_s: float
) -> dict[str, float]:
    """Runs the map and reduce tasks for a while. Returns each busy VM's share of its server."""
    tasks = [(job, node) for job in jobs if job.phase != SHUFFLE for node in job.left]
    of_vm = Counter(node for _, node in tasks)
    of_server = Counter(placement[vm] for vm in of_vm)
    shares = {vm: 1 / of_server[placement[vm]] for vm in of_vm}
    for job, node in tasks:
        job.advance(node, step_s * shares[node] / of_vm[node], now_s)
    return shares
