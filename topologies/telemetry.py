"""The fabric file's `telemetry` section: where VM samples come from, and what is kept of them."""

from __future__ import annotations

from ipaddress import ip_address, ip_network
from itertools import pairwise
from typing import Annotated, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    IPvAnyAddress,
    IPvAnyNetwork,
    model_validator,
)

from topologies.base import Name, Strict

MAX_DAY_PERIODS = 17_280
LOOPBACK = (ip_network("127.0.0.0/8"), ip_network("::1"))


def _rising(thresholds: tuple[float, ...]) -> tuple[float, ...]:
    if any(low >= high for low, high in pairwise(thresholds)):
        raise ValueError("each threshold must be above the one before")
    return thresholds


_OneOrMany = BeforeValidator(lambda value: value if isinstance(value, list | tuple) else [value])
Thresholds = Annotated[tuple[float, ...], Field(max_length=100), AfterValidator(_rising)]
UdpPort = Annotated[int, Field(ge=0, le=65_535)]
Ifindexes = Annotated[tuple[Annotated[int, Field(gt=0)], ...], _OneOrMany]


class Listener(Strict):
    host: IPvAnyAddress = ip_address("127.0.0.1")
    senders: Annotated[tuple[IPvAnyNetwork, ...], _OneOrMany] = LOOPBACK


class Collectd(Listener):
    port: UdpPort | None = 25_826
    password_file: str | None = None  # with it, every datagram must be signed or encrypted


class Agent(Strict):
    """Where traffic enters at an sFlow agent that is not one of the fabric's Open vSwitches."""

    rack: Name
    host_ifindexes: Ifindexes | None = None
    uplink_ifindexes: Ifindexes | None = None

    @model_validator(mode="after")
    def _one_list(self) -> Self:
        if (self.host_ifindexes is None) == (self.uplink_ifindexes is None):
            raise ValueError("give either host_ifindexes or uplink_ifindexes")
        return self

    def faces_hosts(self, ifindex: int) -> bool:
        if self.uplink_ifindexes is not None:
            return ifindex not in self.uplink_ifindexes
        return ifindex in (self.host_ifindexes or ())


class Sflow(Listener):
    port: UdpPort | None = 6343
    agents: dict[IPvAnyAddress, Agent] = {}
    rack_matrix: bool = False


class Levels(Strict):
    """Where each level begins. The defaults are those of KD-NO's testbed."""

    cpu: Thresholds = (8.3, 50.0)  # percent
    io: Thresholds = (1.67e6, 5e7)  # bytes a second
    traffic: Thresholds = (1.67e6, 5e7)


class Telemetry(Strict):
    period_s: float = Field(60, ge=0.5, le=86_400)
    lateness_s: float = Field(15, ge=0, le=3600)
    day_s: float = Field(86_400, gt=0)
    retention_s: float = Field(7 * 86_400, gt=0)
    max_store_mb: int = Field(1024, ge=1)
    max_forecast_series: int = Field(4096, ge=1, le=65_536)
    collectd: Collectd = Collectd()
    sflow: Sflow = Sflow()
    vms: dict[Name, Annotated[tuple[IPvAnyAddress, ...], _OneOrMany]] = {}
    levels: Levels = Levels()

    @property
    def day_periods(self) -> int:
        return round(self.day_s / self.period_s)

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if not 1 <= self.day_periods <= MAX_DAY_PERIODS:
            raise ValueError(f"day_s must be 1 to {MAX_DAY_PERIODS} times period_s")
        if self.retention_s < 2 * self.period_s:
            raise ValueError("retention_s must be at least twice period_s")
        owners: dict[object, str] = {}
        for vm, addresses in self.vms.items():
            for address in addresses:
                if owners.setdefault(address, vm) != vm:
                    raise ValueError(f"{address} is given to both {owners[address]} and {vm}")
        return self
