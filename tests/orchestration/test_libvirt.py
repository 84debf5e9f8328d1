"""A real QEMU guest between two libvirt daemons, which run as nobody in their own namespaces."""

import os
import shutil
import subprocess
import tempfile
import uuid
from pathlib import Path

import pytest
from helpers.waiting import eventually

from hybrid_dcn.orchestration.drivers import open_driver
from hybrid_dcn.orchestration.drivers.base import Guest
from hybrid_dcn.orchestration.journal import Journal
from hybrid_dcn.orchestration.mover import Mover
from hybrid_dcn.orchestration.report import Move
from topologies.orchestration import Orchestration

libvirt = pytest.importorskip("libvirt")
PATH = f"{os.environ['PATH']}:/usr/sbin"
pytestmark = [
    pytest.mark.emulation,
    pytest.mark.skipif(
        not (shutil.which("libvirtd", path=PATH) and shutil.which("qemu-system-x86_64")),
        reason="needs libvirtd and QEMU",
    ),
]

NOBODY = 65534
GUEST = """<domain type='qemu'><name>guest</name><memory unit='MiB'>32</memory>
<os><type arch='x86_64'>hvm</type></os></domain>"""


def start_daemon(home):
    settings = home / "config" / "libvirt"
    settings.mkdir(parents=True)
    (settings / "libvirtd.conf").write_text(f'host_uuid = "{uuid.uuid4()}"\n')
    (settings / "qemu.conf").write_text('stdio_handler = "file"\n')
    for path in (home, *home.rglob("*")):
        os.chown(path, NOBODY, NOBODY)
    folders = {
        "HOME": "",
        "XDG_RUNTIME_DIR": "",
        "XDG_CONFIG_HOME": "config",
        "XDG_CACHE_HOME": "c",
    }
    isolated = "setpriv --pdeathsig KILL unshare --pid --fork --mount-proc --kill-child"
    unprivileged = f"setpriv --reuid {NOBODY} --regid {NOBODY} --clear-groups --pdeathsig KILL"
    return subprocess.Popen(
        # The shell, as process 1, reaps each QEMU; libvirtd would wait 40 s for it to go.
        [*isolated.split(), *unprivileged.split(), "sh", "-c", "libvirtd & wait"],
        env={"PATH": PATH} | {name: str(home / folder) for name, folder in folders.items()},
        cwd=home,
        stderr=subprocess.DEVNULL,
    )


@pytest.fixture(scope="module")
def settings():
    with tempfile.TemporaryDirectory(prefix="virt-") as folder:
        Path(folder).chmod(0o755)
        homes = {name: Path(folder, name) for name in ("left", "right")}
        daemons = [start_daemon(home) for home in homes.values()]
        try:
            sockets = {name: home / "libvirt" / "libvirt-sock" for name, home in homes.items()}
            eventually(lambda: all(path.exists() for path in sockets.values()))
            sockets["dead"] = Path(folder, "nothing")
            servers = {
                name: {"rack": "r0", "uri": f"qemu+unix:///session?socket={path}"}
                | {"migrate_uri": "tcp://127.0.0.1"}
                for name, path in sockets.items()
            }
            libvirt.open(servers["left"]["uri"]).defineXML(GUEST).create()
            yield Orchestration(driver="libvirt", servers=servers)
        finally:
            for daemon in daemons:
                daemon.kill()
                daemon.wait()


def migrate(settings, folder, source, target):
    journal = Journal(folder)
    mover = Mover(open_driver(settings), journal, timeout_s=100)
    journal.enqueue([Move(vm="guest", source=source, target=target, reason="")], "a test")
    eventually(lambda: not mover.advance())
    return journal.latest(1)[0]


def test_a_guest_migrates_live_and_outlives_a_failed_move(settings, tmp_path):
    before = open_driver(settings).inventory()
    assert before.vms["guest"] == Guest(ram=32 / 1024, cpu=1, disk=0, server="left")
    assert set(before.servers) == {"left", "right"} and "libvirt on dead" in before.problems[0]

    assert migrate(settings, tmp_path, "left", "right").state == "done"
    left, right = (libvirt.open(settings.servers[name].uri) for name in ("left", "right"))
    guest = right.lookupByName("guest")
    assert guest.state() == [libvirt.VIR_DOMAIN_RUNNING, libvirt.VIR_DOMAIN_RUNNING_MIGRATED]
    assert guest.isPersistent() and not left.listAllDomains()

    failed = migrate(settings, tmp_path, "right", "dead")
    assert failed.state == "failed" and failed.detail.endswith("it runs on right")
    assert guest.state()[0] == libvirt.VIR_DOMAIN_RUNNING
