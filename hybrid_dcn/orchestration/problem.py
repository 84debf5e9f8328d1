"""One cycle's problem and an action for it, as arrays over VMs, servers and flows."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from itertools import permutations
from typing import NamedTuple

import numpy as np

from hybrid_dcn.domain.network import GBIT_PER_BYTE, Circuit, Network

RESOURCES = ("ram", "cpu", "disk")
LOADS = ("cpu", "io")
LEEWAY = 1 + 1e-9  # so that 0.1 + 0.2 does not exceed 0.3
MOST_AHEAD = 6  # periods

Group = tuple[int, ...]


class CostWeights(NamedTuple):
    """Eq. 1's alpha, beta and gamma."""

    hot_spot: float = 1.0
    move: float = 0.5
    rewire: float = 0.05


PAPER_WEIGHTS = CostWeights()


class Ahead(NamedTuple):
    """The forecasts period by period. The last axis has the median and the upper quantile."""

    weights: np.ndarray  # [periods] what a hot spot in each counts for
    load: np.ndarray  # [vms, LOADS, periods, 2]
    bytes: np.ndarray  # [flows, periods, 2]


@dataclass(frozen=True, eq=False)
class Problem:
    network: Network
    circuits: tuple[Circuit, ...]  # lit now
    port_s: float  # L_p: a port that needs longer than this for its bytes is congested

    servers: tuple[str, ...]
    rack: np.ndarray  # [servers]
    capacity: np.ndarray  # [servers, RESOURCES]
    limit: np.ndarray  # [servers, LOADS]
    closed: np.ndarray  # [servers] no VM may arrive
    maintenance: np.ndarray  # [servers] closed, and its VMs must leave

    vms: tuple[str, ...]
    home: np.ndarray  # [vms] the server that each is on now
    need: np.ndarray  # [vms, RESOURCES]
    load: np.ndarray  # [vms, LOADS]
    fixed: np.ndarray  # [vms] pinned, or cooling down

    src: np.ndarray  # [flows]; each directed pair of different VMs comes once
    dst: np.ndarray
    bytes: np.ndarray

    together: tuple[Group, ...] = ()  # disjoint; each shares a server
    apart: tuple[Group, ...] = ()  # no two of a group share a server
    max_moves: int = 2**31
    max_overload: float | None = None  # no move takes a server past this many times its limits
    ahead: Ahead | None = None
    weights: CostWeights = PAPER_WEIGHTS

    @cached_property
    def footprint(self) -> np.ndarray:
        """[vms, RESOURCES + LOADS]: what each takes of a server's `room`."""
        return np.hstack([self.need, self.load])

    @cached_property
    def room(self) -> np.ndarray:
        ceiling = np.tile(self.load.sum(0) + 1, (len(self.servers), 1))
        if self.max_overload is not None:
            now = self.per_server(self.home, self.load)
            ceiling = np.maximum(self.max_overload * self.limit, now)
        return np.hstack([self.capacity, ceiling]) * LEEWAY + 1e-12

    @cached_property
    def budget_per_gbps(self) -> float:
        """The bytes that 1 Gbit/s carries before it counts as congested."""
        return self.port_s / GBIT_PER_BYTE * LEEWAY

    @cached_property
    def electrical_budget(self) -> np.ndarray:
        """[racks] bytes. A rack whose links are all down gets one, to keep shares finite."""
        gbps = self.network.fixed[: self.network.racks].sum(1)
        return np.maximum(gbps * self.budget_per_gbps, 1)

    @cached_property
    def units(self) -> list[Group]:
        """For each VM, the VMs that move with it, itself included."""
        grouped = {vm: group for group in self.together for vm in group}
        return [grouped.get(vm, (vm,)) for vm in range(len(self.vms))]

    @cached_property
    def kept_apart(self) -> list[list[int]]:
        """For each VM, those that may not share its server."""
        kept_apart: list[list[int]] = [[] for _ in self.vms]
        for group in self.apart:
            for vm, other in permutations(group, 2):
                kept_apart[vm].append(other)
        return kept_apart

    def per_server(self, placement: np.ndarray, amounts: np.ndarray) -> np.ndarray:
        """Sums [vms, n] into [servers, n]."""
        totals = np.zeros((len(self.servers), amounts.shape[1]))
        np.add.at(totals, placement, amounts)
        return totals

    def flow_racks(self, placement: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        racks = self.rack[placement]
        return racks[self.src], racks[self.dst]

    def rack_matrix(self, placement: np.ndarray) -> np.ndarray:
        """The bytes between racks that this placement gives."""
        matrix = np.zeros((self.network.racks, self.network.racks))
        np.add.at(matrix, self.flow_racks(placement), self.bytes)
        np.fill_diagonal(matrix, 0)
        return matrix


@dataclass(frozen=True, eq=False)
class Action:
    placement: np.ndarray  # [vms] servers
    circuits: tuple[Circuit, ...]
    optical: np.ndarray | None = None  # [flows] sent by circuit; None: wherever there is one
