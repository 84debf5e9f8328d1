"""The paper's testbed: four racks, and four Hadoop clusters of a name node and two data nodes."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from hybrid_dcn.orchestration.drivers.base import Guest, Hypervisor, Inventory
from topologies import Fabric, make_fabric

SERVERS = {f"h{n}": f"r{n % 4}" for n in range(6)}  # each with its rack
CLUSTERS = "abcd"
DATA_NODES = {cluster: (f"{cluster}-data1", f"{cluster}-data2") for cluster in CLUSTERS}
VMS = tuple(vm for cluster, nodes in DATA_NODES.items() for vm in (f"{cluster}-name", *nodes))
SERVER = Hypervisor(ram=40, cpu=2, disk=500)  # room for five VMs; one busy VM takes both cores
PORT_LIMIT = 0.4  # the paper's 3 GB a minute, on a port of 1 Gbit/s


def testbed_fabric(telemetry: Mapping[str, Any], **orchestration: Any) -> Fabric:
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
        "racks": len(SERVERS),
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
