"""OpenStack Nova, through openstacksdk. Listing all VMs and naming a target need the admin role."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any
from urllib.parse import parse_qsl, urlsplit

import openstack
from keystoneauth1.exceptions import ClientException
from openstack import exceptions

from hybrid_dcn.base.errors import InputError, RunError
from hybrid_dcn.orchestration.drivers.base import (
    Guest,
    Hypervisor,
    Inventory,
    Whereabouts,
    unique_names,
)
from topologies.orchestration import Orchestration

TIMEOUT_S = 20
MICROVERSION = "2.65"  # Rocky's. From 2.88 on, a hypervisor no longer tells its size
HOST = "OS-EXT-SRV-ATTR:host"
NAME_KEYS = {"instance_name": "OS-EXT-SRV-ATTR:instance_name", "name": "name", "id": "id"}
FINISHING = ("running", "post-migrating")
STOPPED = ("SHUTOFF", "SUSPENDED", "SHELVED", "SOFT_DELETED")
MOST_PAGES = 1000

Record = dict[str, Any]


class Driver:
    def __init__(self, settings: Orchestration) -> None:
        self._settings, self._ids = settings, dict[str, str]()
        try:
            self._cloud = openstack.connect(cloud=settings.cloud, api_timeout=TIMEOUT_S)
        except (exceptions.SDKException, ClientException) as error:
            raise InputError(f"orchestration.cloud: {error}") from None

    def inventory(self) -> Inventory:
        nodes = self._list("os-hypervisors/detail", "hypervisors")
        instances = self._list("servers/detail", "servers", all_tenants=True)
        groups = self._list("os-server-groups", "server_groups", all_projects=True, offset=0)
        listed, key = self._settings.servers, NAME_KEYS[self._settings.vm_names]
        hosts = {host: node for node in nodes if (host := node["service"]["host"]) in listed}
        names = unique_names({vm["id"]: vm.get(key) or "" for vm in instances})
        self._ids = {name: uuid for uuid, name in names.items()}
        vms = {
            names[vm["id"]]: _guest(vm, hosts[vm[HOST]]) for vm in instances if vm[HOST] in hosts
        }
        apart = []
        for group in groups:
            members = [names[uuid] for uuid in group["members"] if names.get(uuid) in vms]
            if group["policy"] == "affinity" and len(group["members"]) > 1:
                for name in members:  # Nova's scheduler lets none leave the others
                    vms[name].movable = False
            elif group["policy"] == "anti-affinity" and _one_to_a_host(group):
                apart.append(members)
        return Inventory(
            servers={name: _hypervisor(hosts[name]) for name in listed if name in hosts},
            vms=vms,
            anti_affinity=apart,
            problems=[f"Nova has no host {name}" for name in listed if name not in hosts],
        )

    def start(self, vm: str, target: str) -> None:
        if (uuid := self._id(vm)) is None:
            raise RunError(f"Nova has no VM called {vm}")
        with self._nova() as nova:  # not forced, so Nova's scheduler checks the target too
            nova.live_migrate_server(uuid, host=target, block_migration="auto")

    def locate(self, vm: str) -> Whereabouts:
        """Neither a 202 nor ACTIVE proves a move, so this reads the host and the record."""
        with self._nova() as nova, suppress(exceptions.NotFoundException):
            if uuid := self._id(vm):
                server = nova.get_server(uuid)
                records = nova.migrations(server_id=uuid, migration_type="live-migration")
                return _whereabouts(server, max(records, key=lambda r: r.created_at, default=None))
        return Whereabouts(server=None, moving=False, detail="Nova no longer has it")

    def abort(self, vm: str) -> None:
        """Nova refuses once the guest has switched over."""
        too_late = suppress(exceptions.BadRequestException, exceptions.ConflictException)
        with self._nova() as nova, too_late:
            if uuid := self._id(vm):
                for migration in nova.server_migrations(uuid):
                    nova.abort_server_migration(migration.id, uuid)

    def _id(self, vm: str) -> str | None:
        if vm not in self._ids:
            self.inventory()
        return self._ids.get(vm)

    def _list(self, path: str, kind: str, **query: object) -> list[Record]:
        """Every page, as plain JSON: the SDK's objects take seconds a thousand to build.

        Server groups have no link to their next page, so the SDK would also stop at the first.
        """
        found: list[Record] = []
        with self._nova() as nova:
            for _ in range(MOST_PAGES):
                answer = nova.get(path, params=query, microversion=MICROVERSION)
                exceptions.raise_from_response(answer)
                page = answer.json()
                found += page[kind]
                links = {link["rel"]: link["href"] for link in page.get(f"{kind}_links", ())}
                if "next" in links:
                    query |= parse_qsl(urlsplit(links["next"]).query)
                elif "offset" in query and page[kind]:
                    query["offset"] = len(found)
                else:
                    return found
        raise RunError(f"Nova: {path} has more than {MOST_PAGES} pages")

    @contextmanager
    def _nova(self) -> Iterator[Any]:
        try:
            yield self._cloud.compute
        except (exceptions.SDKException, ClientException) as error:
            raise RunError(f"Nova: {error}") from None


def _one_to_a_host(group: Record) -> bool:
    """A looser group is left to Nova's scheduler."""
    return int(group["rules"].get("max_server_per_host", 1)) == 1


def _hypervisor(node: Record) -> Hypervisor:
    accepting = node["state"] == "up" and node["status"] == "enabled"
    ram, disk = node["memory_mb"] / 1024, node["local_gb"]
    return Hypervisor(ram=ram, cpu=node["vcpus"], disk=disk, accepting=accepting)


def _guest(vm: Record, node: Record) -> Guest:
    flavor, at_rest = vm["flavor"], vm["status"] == "ACTIVE" and not vm["OS-EXT-STS:task_state"]
    root_gib = flavor["disk"] if vm["image"] else 0  # or it boots from a volume
    return Guest(
        ram=flavor["ram"] / 1024,
        cpu=flavor["vcpus"],
        disk=root_gib + flavor["ephemeral"] + flavor["swap"] / 1024,
        server=vm[HOST],
        movable=node["state"] == "up" and at_rest and not vm["locked"],
        stopped=vm["status"] in STOPPED,
    )


def _whereabouts(server: Any, record: Any) -> Whereabouts:
    """A crash can leave a record `running` for ever, so one counts only as its VM arrives."""
    status = record.status if record else "missing"
    arriving = status in FINISHING and record.dest_compute == server.compute_host
    running = server.status in ("ACTIVE", "PAUSED", "MIGRATING")
    return Whereabouts(
        server=server.compute_host if running else None,
        moving=arriving or server.status == "MIGRATING",
        detail=f"Nova's migration record is {status}, and the VM is {server.status}",
    )
