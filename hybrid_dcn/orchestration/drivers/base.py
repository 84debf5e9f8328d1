"""What the orchestrator needs of whatever runs the VMs."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from typing import Protocol

from pydantic import BaseModel, TypeAdapter, ValidationError

from topologies.base import Name

_NAME = TypeAdapter[str](Name)


class Machine(BaseModel):
    ram: float  # GiB
    cpu: float  # a server's cores, or a VM's vCPUs
    disk: float  # GiB


class Hypervisor(Machine):
    accepting: bool = True


class Guest(Machine):
    server: str
    movable: bool = True
    stopped: bool = False  # it keeps its room, but has no load


class Inventory(BaseModel):
    """Only the servers that the fabric file lists, and the VMs that run on them."""

    servers: dict[str, Hypervisor]
    vms: dict[str, Guest]
    anti_affinity: list[list[str]] = []
    problems: list[str] = []


class Whereabouts(BaseModel):
    server: str | None  # unless it is moving, None means that it is not running
    moving: bool
    detail: str = ""  # why the last migration failed, if that is known


class VmDriver(Protocol):
    """Every method returns promptly, or raises RunError."""

    def inventory(self) -> Inventory: ...

    def start(self, vm: str, target: str) -> None:
        """Begin a live migration. It goes on if this process dies."""

    def locate(self, vm: str) -> Whereabouts:
        """Read back from the servers, so it holds for a migration that another process began."""

    def abort(self, vm: str) -> None:
        """Ask for the migration to stop. It may finish all the same."""


def unique_names(names: Mapping[str, str]) -> dict[str, str]:
    """By id. Owners name their VMs, so one whose name is shared or unusable goes by its id."""
    uses = Counter(names.values())
    return {
        key: name if uses[name] == 1 and name not in names and _is_usable(name) else key
        for key, name in names.items()
    }


def _is_usable(name: str) -> bool:
    try:
        return _NAME.validate_python(name) == name.strip()
    except ValidationError:
        return False
