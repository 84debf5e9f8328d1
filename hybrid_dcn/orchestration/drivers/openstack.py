"""OpenStack Nova, through openstacksdk. Listing all VMs and naming a target need the admin role."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import openstack
from keystoneauth1.exceptions import ClientException
from openstack.exceptions import SDKException

from hybrid_dcn.errors import InputError, RunError
from hybrid_dcn.orchestration.drivers.base import (
    MAX_NAME,
    Guest,
    Hypervisor,
    Inventory,
    Whereabouts,
)
from topologies.orchestration import Orchestration

TIMEOUT_S = 20
SIZES_MICROVERSION = "2.53"  # from 2.88 on, a hypervisor no longer tells its size
IN_PROGRESS = ("accepted", "queued", "preparing", "running", "post-migrating")


class Driver:
    def __init__(self, settings: Orchestration) -> None:
        self._settings, self._ids = settings, dict[str, str]()
        try:
            self._cloud: Any = openstack.connect(cloud=settings.cloud, api_timeout=TIMEOUT_S)
        except (SDKException, ClientException) as error:
            raise InputError(f"orchestration.cloud: {error}") from None

    def inventory(self) -> Inventory:
        with self._nova() as nova:
            nodes = list(nova.hypervisors(details=True, microversion=SIZES_MICROVERSION))
            instances = list(nova.servers(all_projects=True))
            groups = list(nova.server_groups(all_projects=True))
        hosts = {node.service_details["host"]: node for node in nodes}
        servers = {
            name: _hypervisor(hosts[name]) for name in self._settings.servers if name in hosts
        }
        uses = Counter(vm[self._settings.vm_names] for vm in instances)
        names = {
            vm.id: name if uses[name] == 1 and name and len(name) <= MAX_NAME else vm.id
            for vm in instances
            for name in [vm[self._settings.vm_names]]
        }
        self._ids = {name: uuid for uuid, name in names.items()}

        def members(policy: str) -> list[list[str]]:
            chosen = (
                group for group in groups if policy in (group.policy, *(group.policies or ()))
            )
            return [[names[vm] for vm in group.member_ids if vm in names] for group in chosen]

        return Inventory(
            servers=servers,
            vms={
                names[vm.id]: _guest(vm, hosts[vm.compute_host].state == "up")
                for vm in instances
                if vm.compute_host in servers
            },
            affinity=members("affinity"),
            anti_affinity=members("anti-affinity"),
            problems=[f"Nova has no host {s}" for s in self._settings.servers if s not in hosts],
        )

    def start(self, vm: str, target: str) -> None:
        with self._nova() as nova:  # not forced, so Nova's scheduler checks the target too
            nova.live_migrate_server(self._id(vm), host=target, block_migration="auto")

    def locate(self, vm: str) -> Whereabouts:
        """Neither a 202 nor ACTIVE proves a move, so this reads the host and the record."""
        with self._nova() as nova:
            records = nova.migrations(server_id=self._id(vm), migration_type="live-migration")
            last = max(records, key=lambda record: record.created_at, default=None)
            server = nova.get_server(self._id(vm))
        status = last.status if last else "missing"
        moving = status in IN_PROGRESS or server.status == "MIGRATING"
        detail = f"Nova's migration record is {status}, and the VM is {server.status}"
        running = server.status in ("ACTIVE", "PAUSED", "MIGRATING")
        host = server.compute_host if running else None
        return Whereabouts(server=host, moving=moving, detail=detail)

    def abort(self, vm: str) -> None:
        with self._nova() as nova:
            for migration in nova.server_migrations(self._id(vm)):
                nova.abort_server_migration(migration.id, self._id(vm))

    def _id(self, vm: str) -> str:
        if vm not in self._ids:
            self.inventory()
        if vm not in self._ids:
            raise RunError(f"Nova has no VM called {vm}")
        return self._ids[vm]

    @contextmanager
    def _nova(self) -> Iterator[Any]:
        try:
            yield self._cloud.compute
        except (SDKException, ClientException) as error:
            raise RunError(f"Nova: {error}") from None


def _hypervisor(node: Any) -> Hypervisor:
    accepting = node.state == "up" and node.status == "enabled"
    ram, disk = node.memory_size / 1024, node.local_disk_size
    return Hypervisor(ram=ram, cpu=node.vcpus, disk=disk, accepting=accepting)


def _guest(vm: Any, host_is_up: bool) -> Guest:
    flavor, from_volume = vm.flavor, not (vm.image and vm.image.id)
    return Guest(
        ram=flavor.ram / 1024,
        cpu=flavor.vcpus,
        disk=(0 if from_volume else flavor.disk) + flavor.ephemeral,
        server=vm.compute_host,
        movable=host_is_up and vm.status == "ACTIVE" and not vm.task_state and not vm.is_locked,
    )
