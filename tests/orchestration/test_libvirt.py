"""Real QEMU guests between two libvirt daemons."""

import random
import shutil
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

import pytest
from helpers.waiting import eventually

from hybrid_dcn.base.errors import RunError
from hybrid_dcn.orchestration.drivers import open_driver
from hybrid_dcn.orchestration.drivers.base import Guest
from hybrid_dcn.orchestration.journal import Journal
from hybrid_dcn.orchestration.mover import Mover
from hybrid_dcn.orchestration.report import Move
from topologies.orchestration import Orchestration

libvirt = pytest.importorskip("libvirt")
driver = pytest.importorskip("hybrid_dcn.orchestration.drivers.libvirt")
hypervisors = pytest.importorskip("helpers.hypervisors")
pytestmark = [
    pytest.mark.emulation,
    pytest.mark.skipif(
        not (
            shutil.which("libvirtd", path=hypervisors.PATH) and shutil.which("qemu-system-x86_64")
        ),
        reason="needs libvirtd and QEMU",
    ),
]

GUEST = """<domain type='qemu' xmlns:qemu='http://libvirt.org/schemas/domain/qemu/1.0'>
<name>guest</name><memory unit='MiB'>128</memory>
<os><type arch='x86_64'>hvm</type></os>{}</domain>"""
DISK = """<devices><disk type='file'><driver type='raw'/><source file='{}/disk'/>
<target dev='vda'/></disk></devices>"""
FULL_MEMORY = """<qemu:commandline><qemu:arg value='-device'/>
<qemu:arg value='loader,file={}/noise,addr=0x1000000,force-raw=on'/></qemu:commandline>"""
NOISE_MIB = 100  # as many seconds, at the slowest speed
ORCHESTRATOR = """
import pathlib, sys
from hybrid_dcn.orchestration import drivers, journal, mover, report
from topologies.orchestration import Orchestration
records = journal.Journal(pathlib.Path(sys.argv[2]))
settings = Orchestration.model_validate_json(sys.argv[1])
moving = mover.Mover(drivers.open_driver(settings), records, 300)
records.enqueue([report.Move(vm="guest", source="left", target="right", reason="")], "a test")
moving.advance()
input()
"""


@pytest.fixture(scope="module")
def daemons():
    with tempfile.TemporaryDirectory(prefix="virt-") as name:
        folder = Path(name)
        folder.chmod(0o755)
        (folder / "disks").mkdir()
        (folder / "noise").write_bytes(random.Random(0).randbytes(1 << 20) * NOISE_MIB)
        (folder / "noise").chmod(0o644)
        both = {n: hypervisors.Hypervisor(folder / n, folder / "disks") for n in ("left", "right")}
        uris = {name: daemon.uri for name, daemon in both.items()}
        uris["dead"] = f"qemu+unix:///session?socket={folder}/nothing"
        servers = {
            n: {"rack": "r0", "uri": uris[n], "migrate_uri": "tcp://127.0.0.1"} for n in uris
        }
        try:
            settings = Orchestration(driver="libvirt", servers=servers)
            yield SimpleNamespace(**both, folder=folder, settings=settings)
        finally:
            for daemon in both.values():
                daemon.stop()


@pytest.fixture
def lab(daemons, monkeypatch):
    monkeypatch.setattr(driver, "TIMEOUT_S", 120)
    daemons.right.connect().getCapabilities()
    yield daemons
    for daemon in daemons.left, daemons.right:
        for domain in daemon.connect().listAllDomains():
            for end in domain.undefine, domain.destroy:
                with suppress(libvirt.libvirtError):
                    end()


def boot(lab, extras=""):
    guest = lab.left.connect().defineXML(GUEST.format(extras))
    guest.create()
    return guest


def slow_guest(lab):
    guest = boot(lab, FULL_MEMORY.format(lab.folder))
    guest.migrateSetMaxSpeed(1)
    return guest


def wait_until_under_way(guest):
    eventually(lambda: guest.jobStats().get("data_processed"))


def begin(settings, folder, *route, timeout_s=300):
    journal = Journal(folder)
    mover = Mover(open_driver(settings), journal, timeout_s)
    if route:
        journal.enqueue([Move(vm="guest", source=route[0], target=route[1], reason="")], "a test")
    return mover, journal


def verdict(mover, journal):
    def ended():
        with suppress(RunError):  # as it changes hands, neither server may own up to the guest
            return not mover.advance()

    eventually(ended)
    return journal.latest(1)[0]


def test_a_guest_migrates_live_and_outlives_a_failed_move(lab, tmp_path):
    boot(lab)
    before = open_driver(lab.settings).inventory()
    assert before.vms["guest"] == Guest(ram=128 / 1024, cpu=1, disk=0, server="left")
    assert set(before.servers) == {"left", "right"} and "libvirt on dead" in before.problems[0]

    assert verdict(*begin(lab.settings, tmp_path, "left", "right")).state == "done"
    guest = lab.right.connect().lookupByName("guest")
    assert guest.state() == [libvirt.VIR_DOMAIN_RUNNING, libvirt.VIR_DOMAIN_RUNNING_MIGRATED]
    assert guest.isPersistent() and not lab.left.connect().listAllDomains()

    failed = verdict(*begin(lab.settings, tmp_path, "right", "dead"))
    assert failed.state == "failed" and failed.detail.endswith("it runs on right")
    assert guest.state()[0] == libvirt.VIR_DOMAIN_RUNNING


def test_a_late_migration_is_aborted_and_the_guest_runs_on(lab, tmp_path):
    guest = slow_guest(lab)
    ended = verdict(*begin(lab.settings, tmp_path, "left", "right", timeout_s=0))
    assert ended.state == "timed out" and ended.detail.endswith("it runs on left")
    assert guest.state()[0] == libvirt.VIR_DOMAIN_RUNNING


def test_a_migration_outlives_a_killed_orchestrator_and_the_next_follows_it(lab, tmp_path):
    guest = slow_guest(lab)
    command = [sys.executable, "-c", ORCHESTRATOR, lab.settings.model_dump_json(), tmp_path]
    with subprocess.Popen(command, stdin=subprocess.PIPE) as first:
        wait_until_under_way(guest)
        first.kill()
    mover, journal = begin(lab.settings, tmp_path)
    assert mover.advance()
    assert not any(vm.movable for vm in open_driver(lab.settings).inventory().vms.values())
    guest.migrateSetMaxSpeed(10_000)
    assert verdict(mover, journal).state == "done"
    assert lab.right.connect().lookupByName("guest").state()[0] == libvirt.VIR_DOMAIN_RUNNING


def test_without_shared_storage_the_disk_is_copied(lab, tmp_path):
    content = random.Random(1).randbytes(1 << 20)
    lab.left.add_disk("disk", content)
    lab.right.add_disk("disk", bytes(len(content)))
    boot(lab, DISK.format(lab.folder / "disks"))
    copying = lab.settings.model_copy(update={"copy_disks": True})
    ended = verdict(*begin(copying, tmp_path, "left", "right"))
    assert (ended.state, ended.detail) == ("done", "")
    assert (lab.right.disks / "disk").read_bytes() == content


def test_disks_that_both_servers_reach_are_never_copied():
    disks = [("file", "<source/>"), ("network", "<source/>"), ("file", ""), ("block", "<source/>")]
    disks += [("file", "<source/><readonly/>"), ("block", "<source/><shareable/>")]
    listed = (
        f"<disk type='{kind}'>{parts}<target dev='d{n}'/></disk>"
        for n, (kind, parts) in enumerate(disks)
    )
    assert driver.own_disks(f"<domain><devices>{''.join(listed)}</devices></domain>") == [
        "d0",
        "d3",
    ]


def test_a_daemon_that_restarts_is_reached_again(lab):
    asking = open_driver(lab.settings)
    assert "right" in asking.inventory().servers
    lab.right.stop()
    eventually(lambda: "right" not in asking.inventory().servers)
    lab.right.start()
    eventually(lambda: "right" in asking.inventory().servers)
