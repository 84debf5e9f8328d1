"""The fabric file's `orchestration` section: the servers, their VMs' driver, and the rules."""

from __future__ import annotations

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from topologies.base import Name, Strict

MAX_GROUP = 512

Amount = Annotated[float, Field(ge=0, le=1e18)]
Group = Annotated[tuple[Name, ...], Field(min_length=2, max_length=MAX_GROUP)]


class Rules(Strict):
    """What no decision may go against. A state file has these keys too."""

    pinned: tuple[Name, ...] = ()  # VMs
    affinity: tuple[Group, ...] = ()
    anti_affinity: tuple[Group, ...] = ()
    maintenance: tuple[Name, ...] = ()  # servers
    max_moves: int | None = Field(None, ge=0, lt=2**31)  # migrations in one cycle
    cooldown_s: Amount = 0
    # Eq. 1 counts a degraded VM once however slow it is, so it would pile them on one server.
    max_overload: float | None = Field(None, ge=1, le=1e6)
    port_limit: float = Field(1, ge=0.001, le=1)  # the share of its rate that congests a port
    # Eq. 1's alpha, beta and gamma, at the paper's values.
    hot_spot_cost: float = Field(1.0, ge=1e-3, le=1e3)
    move_cost: float = Field(0.5, ge=0, le=1e3)
    rewire_cost: float = Field(0.05, ge=0, le=1e3)


class Server(Strict):
    rack: Name
    uri: str | None = None  # libvirt's
    migrate_uri: str | None = None  # where libvirt sends a guest's memory, to reach this server
    cpu_limit: Amount | None = None  # busy cores; by default, all that it has
    io_limit: Amount = 24  # levels


class Orchestration(Rules):
    driver: Literal["openstack", "libvirt", "mininet"]
    servers: dict[Name, Server] = Field(min_length=1)
    act: bool = False  # otherwise, moves are only advised
    planner: str = "kdno"
    model: str | None = None
    learn: bool = False
    cycle_s: float = Field(120, ge=1, le=86_400)
    migration_timeout_s: float = Field(900, gt=0, le=86_400)
    vcpus_per_core: float = Field(4, gt=0, le=1000)

    max_moves: int | None = Field(4, ge=0, lt=2**31)
    cooldown_s: Amount = 600
    max_overload: float | None = Field(2, ge=1, le=1e6)
    port_limit: float = Field(0.8, ge=0.001, le=1)

    cloud: str | None = None  # openstack: a name in clouds.yaml; by default, the OS_ variables
    vm_names: Literal["instance_name", "name", "id"] = "instance_name"  # openstack: as in telemetry
    copy_disks: bool = False  # libvirt: the servers share no storage
    socket: str | None = None  # mininet: where the emulation listens

    @model_validator(mode="after")
    def _complete(self) -> Self:
        for name, server in self.servers.items():
            if self.driver == "libvirt" and not server.uri:
                raise ValueError(f"libvirt needs a uri for the server {name}")
        if self.driver == "mininet" and not self.socket:
            raise ValueError("the mininet driver needs a socket")
        for name in set(self.maintenance) - set(self.servers):
            raise ValueError(f"maintenance: there is no server called {name!r}")
        return self
