"""What any data plane tells outsiders about its network. Nothing here changes once it is made."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, Protocol

from hybrid_dcn.domain.host import Address
from topologies import Link, Port

SwitchCondition = Literal["ready", "connecting", "disconnected", "unfit", "unmanaged", "held"]
Detail = str | int | float | bool | None


class SwitchState(NamedTuple):
    condition: SwitchCondition
    problem: str | None = None
    ports: Mapping[int, bool] = {}  # up or not, by number; empty if the switch does not say
    details: Mapping[str, Detail] = {}  # this data plane's own facts; `/v1/devices` shows them

    @property
    def connected(self) -> bool:
        return self.condition not in ("disconnected", "unmanaged")


class HostPlace(Protocol):
    @property
    def address(self) -> Address: ...
    @property
    def mac(self) -> str: ...
    @property
    def rack(self) -> str: ...
    @property
    def port(self) -> int: ...
    @property
    def vlan(self) -> int | None: ...


@dataclass(frozen=True, eq=False)
class NetworkState:
    switches: Mapping[str, SwitchState]  # every one of `fabric.nodes`
    failed: frozenset[Port] = frozenset()  # both ends of each fixed link that is down
    link_problems: Mapping[Link, str] = field(default_factory=dict)  # such as "is down"
    hosts: Mapping[Address, HostPlace] = field(default_factory=dict)
    refused: tuple[str, ...] = ()  # devices that called, but that the fabric file lacks
    problems: tuple[str, ...] = ()  # any others, each a whole phrase for `/healthz`


class Crossing(NamedTuple):
    """Traffic that may still cross something that is drained."""

    drained: str  # as the operator named it
    port: Port  # that sends it
    racks: tuple[str, ...]  # that it is for
    why: str


class Hop(NamedTuple):
    sender: Port
    receiver: Port
    share: float  # of the pair's flows


class Path(NamedTuple):
    """The way from one rack to another, by the forwarding that the switches hold."""

    switches: tuple[str, ...]  # those that the most flows pass
    hops: tuple[Hop, ...]  # every link that some of the flows take
    delivered: float  # the share that arrives: under 1 if a route is missing
