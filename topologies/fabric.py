"""The fabric model. Its fields are the keys of a fabric file in the long form."""

from __future__ import annotations

import re
from bisect import bisect_right
from functools import cached_property
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network
from typing import Annotated, Any, Literal, NamedTuple

import rustworkx as rx
from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    IPvAnyAddress,
    PlainSerializer,
    field_validator,
    model_validator,
)

from topologies.addressing import UNTAGGED, Address, OneOrMore, Prefix, Route, Subnet, Vlan
from topologies.base import Name, Strict
from topologies.bgp import Bgp
from topologies.orchestration import Orchestration
from topologies.telemetry import Telemetry

MAX_RACKS = 2048
MAX_SWITCHES = 4096
MAX_LINKS = 131_072
MAX_ROUTES = 1 << 26  # racks times the ports that join switches; memory grows with this
MAX_PORT_NUMBER = 0xFFFFFF00  # OFPP_MAX

Place = tuple[str | int, ...]
Mode = Literal["observe", "approve", "auto"]
Routing = Literal["weighted", "ecmp"]


class FabricError(ValueError):
    """A mistake in a fabric, with the keys that lead to it."""

    def __init__(self, cause: str, place: Place = ()) -> None:
        super().__init__(f"{'.'.join(map(str, place))}: {cause}" if place else cause)
        self.place = place


def check_routes(racks: int, ports: int) -> None:
    """For whatever is about to hold routes. A larger fabric still opens, for other uses."""
    if racks * ports > MAX_ROUTES:
        size = f"{racks:,} racks times {ports:,} ports between switches"
        raise FabricError(f"{size} is more than the {MAX_ROUTES:,} routes that xWeaver holds")


class Port(NamedTuple):
    """An OpenFlow port, written `switch:number`."""

    switch: str
    number: int

    def __str__(self) -> str:
        return f"{self.switch}:{self.number}"

    @classmethod
    def parse(cls, text: object) -> Port:
        if isinstance(text, cls):
            return text
        found = re.fullmatch(r"(.+):\s*([0-9]+)", str(text).strip())
        if not found or not 0 < int(found[2]) <= MAX_PORT_NUMBER:
            raise ValueError(f'{text!r} is not a port; write it like "left:49"')
        return cls(found[1].strip(), int(found[2]))


def _datapath_id(value: object) -> object:
    """Switches print a datapath id as 16 hex digits, with or without colons."""
    if not isinstance(value, str):
        return value
    digits = value.replace(":", "")
    if re.fullmatch(r"0[xX][0-9a-fA-F]+|[0-9a-fA-F]{16}", digits):
        return int(digits, 16)
    return value


def _etcd_url(url: str) -> str:
    found = re.fullmatch(r"https?://(\[[0-9a-fA-F:.]+\]|[\w.-]+)(?::([0-9]{1,5}))?/?", url)
    if not found or not 0 < int(found[2] or 2379) < 65536:
        raise ValueError("write a member's address like http://192.0.2.1:2379")
    return url


EtcdUrl = Annotated[str, AfterValidator(_etcd_url)]
PortName = Annotated[Port, BeforeValidator(Port.parse), PlainSerializer(str)]
PortNumber = Annotated[int, Field(gt=0, le=MAX_PORT_NUMBER)]
Dpid = Annotated[int, Field(ge=0, lt=2**64), BeforeValidator(_datapath_id)]
Gbps = Annotated[float, Field(ge=1e-6, le=1e6)]


class Switch(Strict):
    dpid: Dpid | None = None
    managed: bool = True
    max_buckets: int = Field(256, ge=1)
    weights: bool = True  # never relied on: every bucket has weight 1
    max_groups: int | None = Field(None, ge=1)
    tables: int | None = Field(None, ge=1)
    fast_failover: bool | None = None

    @property
    def slots(self) -> int:
        """Buckets in a select group. Only a power of two up to 256 divides the hash evenly."""
        return 1 << min(self.max_buckets, 256).bit_length() - 1


class Rack(Switch):
    subnet: IPv4Network
    host_ports: tuple[PortNumber, ...] = Field(min_length=1)
    host_gbps: Gbps | None = None
    subnet6: IPv6Network | None = None
    vlans: tuple[Annotated[int, Field(ge=1, le=4094)], ...] = Field((), max_length=64)
    router: IPv4Address | None = None
    router6: IPv6Address | None = None
    extra_subnets: tuple[Subnet, ...] = Field((), max_length=128)
    advertise: bool = True  # IPv6 router advertisements
    broadcasts_per_s: int = Field(1000, ge=10, le=100_000_000)  # from each host port

    @property
    def subnets(self) -> tuple[Prefix, ...]:
        main = (self.subnet, self.subnet6) if self.subnet6 else (self.subnet,)
        return (*main, *(extra.subnet for extra in self.extra_subnets))

    @property
    def written_subnets(self) -> tuple[Subnet, ...]:
        """As the file has them. `Fabric.subnets` adds the default routers."""
        main = (self.subnet, self.router), (self.subnet6, self.router6)
        return (*(Subnet(subnet=n, router=a) for n, a in main if n), *self.extra_subnets)


class Link(Strict):
    """A fixed duplex link. With `via`, it is patched through that optical switch and kept so."""

    a: PortName
    b: PortName
    gbps: Gbps
    via: str | None = None


class Fibres(Strict):
    """The optical switch's ports that one transceiver sends into and receives from."""

    tx: str = Field(pattern=r"^[0-9A-Za-z.]{1,32}$")
    rx: str = Field(pattern=r"^[0-9A-Za-z.]{1,32}$")
    side: Literal["a", "b"] | None = None

    @model_validator(mode="before")
    @classmethod
    def _one_port_for_both(cls, value: object) -> object:
        if not isinstance(value, dict):
            return {"tx": value, "rx": value}
        if "port" not in value:
            return value
        rest = {key: item for key, item in value.items() if key != "port"}
        return {"tx": value["port"], "rx": value["port"]} | rest


class Ocs(Strict):
    """An optical circuit switch. One with no URL exists only in plans and in the emulation."""

    url: str | None = None
    gbps: Gbps
    ports: dict[PortName, Fibres]
    password_file: str | None = None
    ca_file: str | None = None
    dark_s: float = Field(0.3, ge=0, le=600)
    timeout_s: float = Field(30.0, gt=0, le=3600)  # for each exchange

    @field_validator("url")
    @classmethod
    def _no_password(cls, url: str | None) -> str | None:
        """Refused here, so that no copy, export or message of a fabric can hold one."""
        if url and ":" in url.partition("://")[2].rpartition("@")[0]:
            raise ValueError("a URL must not hold a password; name a password_file")
        return url


class Conflict(Strict):
    """The paper's Conf(S, n): at most `limit` circuits among these rack pairs at once."""

    pairs: tuple[tuple[str, str], ...] = Field(min_length=1)
    limit: int = Field(ge=0)


class Control(Strict):
    """How the controller runs this fabric."""

    planner: str = "xweaver"
    objective: str = "bottleneck"
    routing: Routing = "weighted"
    model: str | None = None
    adapt: bool = False
    flows: Literal["auto", "many"] = "auto"
    period_s: float = Field(1.0, ge=0.1, le=86_400)
    drain_s: float = Field(0.05, ge=0, le=60)
    max_moves_at_once: int | None = Field(None, ge=1)
    max_moves_per_hour: int | None = Field(None, ge=1)
    max_drained_share: float | None = Field(None, gt=0, le=1)
    openflow_host: str = "127.0.0.1"
    api_host: str = "127.0.0.1"
    etcd: tuple[EtcdUrl, ...] = Field((), max_length=9)
    etcd_ca_file: str | None = None
    etcd_cert_file: str | None = None
    etcd_key_file: str | None = None

    @model_validator(mode="after")
    def _certificate_with_key(self) -> Control:
        if bool(self.etcd_cert_file) != bool(self.etcd_key_file):
            raise ValueError("give both etcd_cert_file and etcd_key_file, or neither")
        return self


class _Span(NamedTuple):
    first: int
    last: int
    rack: str
    subnet: Subnet


class Fabric(Strict):
    """The wiring. Make one with `load_fabric` or `make_fabric`, which also check it."""

    name: Name = "fabric"
    mode: Mode = "auto"
    dataplane: Literal["openflow", "bgp"] = "openflow"
    racks: dict[Name, Rack] = Field(min_length=2, max_length=MAX_RACKS)
    switches: dict[Name, Switch] = {}
    links: tuple[Link, ...] = Field((), max_length=MAX_LINKS)
    ocs: dict[Name, Ocs] = {}
    conflicts: tuple[Conflict, ...] = ()
    gateways: tuple[IPv4Address | IPv6Address, ...] = Field((), max_length=16)
    routes: tuple[Route, ...] = Field((), max_length=8192)
    bindings: dict[
        IPvAnyAddress, Annotated[tuple[PortName, ...], OneOrMore, Field(min_length=1)]
    ] = {}
    joined_vlans: tuple[tuple[Vlan, ...], ...] = ()
    dhcp_servers: tuple[IPv4Address, ...] = Field((), max_length=8)
    mtu: int | None = Field(None, ge=1280, le=16_000)  # the hosts', which `doctor` tests links for
    control: Control = Control()
    bgp: Bgp = Bgp()
    telemetry: Telemetry | None = None
    orchestration: Orchestration | None = None

    @cached_property
    def nodes(self) -> dict[str, Switch]:
        """Every electrical switch, racks first. Arrays everywhere use this order."""
        return {**self.racks, **self.switches}

    @cached_property
    def index(self) -> dict[str, int]:
        return {name: node for node, name in enumerate(self.nodes)}

    @cached_property
    def circuit_ports(self) -> dict[Port, str]:
        """The ports that circuits may use, each with its optical switch's name."""
        patched = {port for link in self.links if link.via for port in (link.a, link.b)}
        return {
            port: name
            for name, ocs in self.ocs.items()
            for port in ocs.ports
            if port not in patched
        }

    @cached_property
    def islands(self) -> list[list[str]]:
        """The groups of switches that fixed links join, largest first."""
        graph, index = rx.PyGraph[str, None](), self.index
        graph.add_nodes_from(list(index))
        graph.add_edges_from_no_data([(index[k.a.switch], index[k.b.switch]) for k in self.links])
        parts = sorted(rx.connected_components(graph), key=lambda part: (-len(part), min(part)))
        return [[graph[node] for node in sorted(part)] for part in parts]

    @property
    def needs_circuits(self) -> bool:
        """The fixed links alone do not join every switch, as in a fabric with no spines."""
        return len(self.islands) > 1

    @cached_property
    def port_gbps(self) -> dict[Port, float]:
        """The rate of every port that can lead to another switch."""
        optical = {port: ocs.gbps for ocs in self.ocs.values() for port in ocs.ports}
        return optical | {port: link.gbps for link in self.links for port in (link.a, link.b)}

    def is_steered(self, name: str) -> bool:
        """Whether plans set this switch's forwarding. Under BGP, only the racks' routers' is."""
        return self.nodes[name].managed and (self.dataplane == "openflow" or name in self.racks)

    def home_of(self, address: Address) -> str | None:
        """The rack whose subnet holds this address."""
        span = self._span_of(address)
        return span.rack if span else None

    def subnet_of(self, address: Address) -> Subnet | None:
        span = self._span_of(address)
        return span.subnet if span else None

    @cached_property
    def subnets(self) -> dict[str, tuple[Subnet, ...]]:
        """Each rack's, with the default `router` addresses filled in."""
        hosts = (*self.bindings, *self.dhcp_servers, *(a for r in self.all_routes for a in r.via))
        taken = frozenset(hosts)
        return {
            name: tuple(subnet.with_router(taken) for subnet in rack.written_subnets)
            for name, rack in self.racks.items()
        }

    @cached_property
    def all_routes(self) -> tuple[Route, ...]:
        """`routes`, and then the default routes that `gateways` stands for."""
        anywhere = IPv4Network("0.0.0.0/0"), IPv6Network("::/0")
        vias = ((to, tuple(a for a in self.gateways if a in to)) for to in anywhere)
        return (*self.routes, *(Route(to=to, via=via) for to, via in vias if via))

    @cached_property
    def route_depths(self) -> dict[Prefix, int]:
        """For each route's prefix, how many other routes contain it."""
        depths: dict[Prefix, int] = {}
        around: list[Prefix] = []
        for prefix in sorted((r.to for r in self.all_routes), key=lambda to: (to.version, to)):
            around = [wider for wider in around if prefix[0] in wider]
            depths[prefix] = len(around)
            around.append(prefix)
        return depths

    @cached_property
    def vlans(self) -> frozenset[int]:
        """The tags that any rack lists."""
        return frozenset(vlan for rack in self.racks.values() for vlan in rack.vlans)

    def joined_to(self, vlan: int | None) -> set[int]:
        """The VLANs that hosts in this one can reach, itself included. 0 is the untagged one."""
        own = vlan or UNTAGGED
        return {own}.union(*(group for group in self.joined_vlans if own in group))

    def _span_of(self, address: Address) -> _Span | None:
        spans, number = self._spans[address.version], int(address)
        after = bisect_right(spans, number, key=lambda span: span.first)
        return spans[after - 1] if after and number <= spans[after - 1].last else None

    @cached_property
    def _spans(self) -> dict[int, list[_Span]]:
        """By IP version, in order."""
        spans: dict[int, list[_Span]] = {4: [], 6: []}
        for name, subnets in self.subnets.items():
            for each in subnets:
                prefix = each.subnet
                spans[prefix.version].append(_Span(int(prefix[0]), int(prefix[-1]), name, each))
        return {version: sorted(s, key=lambda span: span.first) for version, s in spans.items()}

    def to_spec(self) -> dict[str, Any]:
        """The long form as plain data, which `make_fabric` takes back."""
        return self.model_dump(mode="json", exclude_defaults=True) | {"mode": self.mode}
