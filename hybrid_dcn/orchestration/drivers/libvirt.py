"""libvirt daemons. Migration is peer to peer, so it outlives the controller."""

from __future__ import annotations

import threading
import zlib
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from functools import cache
from typing import Any, TypeVar
from urllib.parse import urlsplit
from xml.etree import ElementTree

import libvirt

from hybrid_dcn.base.errors import RunError
from hybrid_dcn.orchestration.drivers.base import (
    Guest,
    Hypervisor,
    Inventory,
    Whereabouts,
    unique_names,
)
from topologies.orchestration import Orchestration, Server

TIMEOUT_S = 15
KEEPALIVE_S, KEEPALIVES_MISSED = 10, 5
GUESTS_SHARE = 0.95  # of a server's RAM; the rest is for its own system and QEMU's overhead
LIVE = libvirt.VIR_MIGRATE_LIVE | libvirt.VIR_MIGRATE_PEER2PEER
WITH_DEFINITION = libvirt.VIR_MIGRATE_PERSIST_DEST | libvirt.VIR_MIGRATE_UNDEFINE_SOURCE

_Answer = TypeVar("_Answer")


class Driver:
    def __init__(self, settings: Orchestration) -> None:
        _set_up_library()
        self._settings, self._pool = settings, ThreadPoolExecutor(len(settings.servers))
        self._connections: dict[str, libvirt.virConnect] = {}
        self._asked: dict[str, Future[Any]] = {}
        self._migrations: dict[str, threading.Thread] = {}
        self._failures: dict[str, str] = {}

    def inventory(self) -> Inventory:
        """A guest that two servers list, as in mid-migration, fills both and moves from neither."""
        answers, problems = self._ask_all(_describe)
        found = {
            _label(server, name): (server, name, guest)
            for server, (_, guests) in answers.items()
            for name, guest in guests.items()
        }
        names = unique_names({label: name for label, (_, name, _) in found.items()})
        vms = {
            names[label]: Guest(**size, server=server, movable=running and names[label] == name)
            for label, (server, name, (size, running)) in found.items()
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
            target=self._migrate, args=(vm, found[0], self._settings.servers[target]), daemon=True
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

    def _migrate(self, vm: str, domain: libvirt.virDomain, target: Server) -> None:
        parameters: dict[str, str | list[str] | None] = {}
        if target.migrate_uri:
            address = urlsplit(target.migrate_uri).hostname
            parameters |= {"migrate_uri": target.migrate_uri, "listen_address": address}
        try:
            flags = LIVE | (WITH_DEFINITION if domain.isPersistent() else 0)
            if self._settings.copy_disks and (disks := own_disks(domain.XMLDesc())):
                flags |= libvirt.VIR_MIGRATE_NON_SHARED_DISK
                parameters["migrate_disks"] = disks
            domain.migrateToURI3(target.uri, parameters, flags)
        except libvirt.libvirtError as error:
            self._failures[vm] = f"libvirt: {error}"

    def _ask_all(
        self, question: Callable[[libvirt.virConnect], _Answer]
    ) -> tuple[dict[str, _Answer], list[str]]:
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

    def _ask(self, server: str, question: Callable[[libvirt.virConnect], _Answer]) -> _Answer:
        connection = self._connections.get(server)
        if not (connection and connection.isAlive()):
            connection = self._connections[server] = libvirt.open(
                self._settings.servers[server].uri
            )
            connection.setKeepAlive(KEEPALIVE_S, KEEPALIVES_MISSED)
        return question(connection)


@cache
def _set_up_library() -> None:
    """Only with an event loop does libvirt send keepalives, and so end a call to a dead host."""

    def run_events() -> None:
        while libvirt.virEventRunDefaultImpl() == 0:
            pass

    libvirt.registerErrorHandler(lambda *_: None, None)  # or it prints what it also raises
    libvirt.virEventRegisterDefaultImpl()
    threading.Thread(target=run_events, name="libvirt events", daemon=True).start()


def own_disks(domain_xml: str) -> list[str]:
    """Unless told, libvirt also copies a network disk, onto itself, which corrupts it."""
    return [
        target.attrib["dev"]
        for disk in ElementTree.fromstring(domain_xml).iterfind("devices/disk[source]")
        if disk.get("type") != "network"
        and {"readonly", "shareable"}.isdisjoint(part.tag for part in disk)
        for target in disk.iterfind("target")
    ]


def _describe(
    connection: libvirt.virConnect,
) -> tuple[Hypervisor, dict[str, tuple[dict[str, float], bool]]]:
    """Disks are not counted: a copy that does not fit fails, and the guest stays."""
    guests = {}
    for domain in connection.listAllDomains(libvirt.VIR_CONNECT_LIST_DOMAINS_ACTIVE):
        state, most_kib, _, vcpus, _ = domain.info()
        size = {"ram": most_kib / 2**20, "cpu": vcpus, "disk": 0}
        guests[domain.name()] = size, state == libvirt.VIR_DOMAIN_RUNNING
    _, memory_mib, cores, *_ = connection.getInfo()
    return Hypervisor(ram=GUESTS_SHARE * memory_mib / 1024, cpu=cores, disk=0), guests


def _label(server: str, name: str) -> str:
    return f"guest-{zlib.crc32(name.encode()):08x}@{server[:48]}"


def _active(connection: libvirt.virConnect, vm: str) -> libvirt.virDomain | None:
    domains = connection.listAllDomains(libvirt.VIR_CONNECT_LIST_DOMAINS_ACTIVE)
    return next((domain for domain in domains if domain.name() == vm), None)


def _migrating(domain: libvirt.virDomain | None) -> bool | None:
    if domain is None:
        return None
    if domain.state() == [libvirt.VIR_DOMAIN_PAUSED, libvirt.VIR_DOMAIN_PAUSED_MIGRATION]:
        return True
    return bool(domain.jobInfo()[0] != libvirt.VIR_DOMAIN_JOB_NONE)
