"""libvirt daemons. Migration is peer to peer, so it outlives the controller."""

from __future__ import annotations

import threading
from collections import Counter
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Any
from urllib.parse import urlsplit

import libvirt

from hybrid_dcn.errors import RunError
from hybrid_dcn.orchestration.drivers.base import (
    MAX_NAME,
    Guest,
    Hypervisor,
    Inventory,
    Whereabouts,
)
from topologies.orchestration import Orchestration

TIMEOUT_S = 15
THREADS = 64
LIVE = libvirt.VIR_MIGRATE_LIVE | libvirt.VIR_MIGRATE_PEER2PEER
WITH_DEFINITION = libvirt.VIR_MIGRATE_PERSIST_DEST | libvirt.VIR_MIGRATE_UNDEFINE_SOURCE


class Driver:
    def __init__(self, settings: Orchestration) -> None:
        libvirt.registerErrorHandler(lambda *_: None, None)  # or it prints what it also raises
        self._settings, self._pool = settings, ThreadPoolExecutor(THREADS)
        self._connections: dict[str, Any] = {}
        self._asked: dict[str, Future[Any]] = {}
        self._migrations: dict[str, threading.Thread] = {}
        self._failures: dict[str, str] = {}

    def inventory(self) -> Inventory:
        answers, problems = self._ask_all(_describe)
        copies = Counter(name for _, guests in answers.values() for name in guests)
        plain = {name for name in copies if copies[name] == 1 and len(name) <= MAX_NAME}
        vms = {
            name if name in plain else f"{name}@{server}"[-MAX_NAME:]: Guest(
                **size, server=server, movable=running and name in plain
            )
            for server, (_, guests) in answers.items()
            for name, (size, running) in guests.items()
        }
        servers = {name: hypervisor for name, (hypervisor, _) in answers.items()}
        return Inventory(servers=servers, vms=vms, problems=problems)

    def start(self, vm: str, target: str) -> None:
        domains, _ = self._ask_all(lambda connection: _active(connection, vm))
        found = [domain for domain in domains.values() if domain]
        if len(found) != 1:
            raise RunError(f"libvirt: {vm} runs on {len(found)} of the servers that answer")
        self._failures.pop(vm, None)
        self._migrations[vm] = threading.Thread(
            target=self._migrate, args=(vm, found[0], target), daemon=True
        )
        self._migrations[vm].start()

    def locate(self, vm: str) -> Whereabouts:
        if vm in self._migrations and self._migrations[vm].is_alive():
            return Whereabouts(server=None, moving=True)  # a query would queue behind the job
        answers, problems = self._ask_all(lambda connection: _migrating(_active(connection, vm)))
        copies = {server: moving for server, moving in answers.items() if moving is not None}
        if not copies and problems:
            raise RunError("; ".join(problems))
        moving = len(copies) > 1 or any(copies.values())
        detail = self._failures.get(vm, "")
        return Whereabouts(server=next(iter(copies), None), moving=moving, detail=detail)

    def abort(self, vm: str) -> None:
        """Only the source has a job to abort; the destination refuses."""
        self._ask_all(lambda connection: (domain := _active(connection, vm)) and domain.abortJob())

    def _migrate(self, vm: str, domain: Any, target: str) -> None:
        server, parameters = self._settings.servers[target], {}
        if server.migrate_uri:
            address = urlsplit(server.migrate_uri).hostname
            parameters = {"migrate_uri": server.migrate_uri, "listen_address": address}
        try:
            flags = LIVE | (WITH_DEFINITION if domain.isPersistent() else 0)
            flags |= libvirt.VIR_MIGRATE_NON_SHARED_DISK if self._settings.copy_disks else 0
            domain.migrateToURI3(server.uri, parameters, flags)
        except libvirt.libvirtError as error:
            self._failures[vm] = f"libvirt: {error}"

    def _ask_all(self, question: Callable[[Any], Any]) -> tuple[dict[str, Any], list[str]]:
        """libvirt's calls have no deadline, so a daemon that hangs is left until it answers."""
        silent = {name for name, future in self._asked.items() if not future.done()}
        ready = [name for name in self._settings.servers if name not in silent]
        self._asked |= {name: self._pool.submit(self._ask, name, question) for name in ready}
        wait([self._asked[name] for name in ready], TIMEOUT_S)
        answers, problems = {}, []
        for name, future in self._asked.items():
            if name in silent or not future.done():
                problems.append(f"libvirt on {name} does not answer")
            elif error := future.exception():
                problems.append(f"libvirt on {name}: {error}")
            else:
                answers[name] = future.result()
        return answers, problems

    def _ask(self, server: str, question: Callable[[Any], Any]) -> Any:
        """A connection that has failed is not used again."""
        connection = self._connections.pop(server, None)
        connection = connection or libvirt.open(self._settings.servers[server].uri)
        answer = question(connection)
        self._connections[server] = connection
        return answer


def _describe(connection: Any) -> tuple[Hypervisor, dict[str, tuple[dict[str, float], bool]]]:
    """Disks are not counted: libvirt refuses a copy that does not fit."""
    guests = {}
    for domain in connection.listAllDomains(libvirt.VIR_CONNECT_LIST_DOMAINS_ACTIVE):
        state, most_kib, _, vcpus, _ = domain.info()
        size = {"ram": most_kib / 2**20, "cpu": vcpus, "disk": 0}
        guests[domain.name()] = size, state == libvirt.VIR_DOMAIN_RUNNING
    _, memory_mib, cores, *_ = connection.getInfo()
    return Hypervisor(ram=memory_mib / 1024, cpu=cores, disk=0), guests


def _active(connection: Any, vm: str) -> Any:
    domains = connection.listAllDomains(libvirt.VIR_CONNECT_LIST_DOMAINS_ACTIVE)
    return next((domain for domain in domains if domain.name() == vm), None)


def _migrating(domain: Any) -> bool | None:
    if domain is None:
        return None
    if domain.state() == [libvirt.VIR_DOMAIN_PAUSED, libvirt.VIR_DOMAIN_PAUSED_MIGRATION]:
        return True
    return bool(domain.jobInfo()[0] != libvirt.VIR_DOMAIN_JOB_NONE)
