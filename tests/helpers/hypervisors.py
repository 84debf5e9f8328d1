"""Real libvirt daemons with QEMU, which run as nobody in namespaces of their own."""

import os
import subprocess
import uuid
from contextlib import suppress

import libvirt
from helpers.waiting import eventually

PATH = f"{os.environ['PATH']}:/usr/sbin"
NOBODY = 65534


class Hypervisor:
    """It sees its own `disks` folder at the `shared` path, as each server has its own /var."""

    def __init__(self, home, shared):
        self.home, self.disks, self._shared = home, home / "disks", shared
        self.uri = f"qemu+unix:///session?socket={home}/libvirt/libvirt-sock"
        settings = home / "config" / "libvirt"
        settings.mkdir(parents=True)
        self.disks.mkdir()
        (settings / "libvirtd.conf").write_text(f'host_uuid = "{uuid.uuid4()}"\n')
        (settings / "qemu.conf").write_text('stdio_handler = "file"\n')
        for path in (home, *home.rglob("*")):
            os.chown(path, NOBODY, NOBODY)
        self.start()

    def start(self):
        folders = {
            "HOME": "",
            "XDG_RUNTIME_DIR": "",
            "XDG_CONFIG_HOME": "config",
            "XDG_CACHE_HOME": "c",
        }
        isolated = "setpriv --pdeathsig KILL unshare --pid --fork --mount-proc --kill-child"
        unprivileged = f"setpriv --reuid {NOBODY} --regid {NOBODY} --clear-groups --pdeathsig KILL"
        # The shell, as process 1, reaps each QEMU; libvirtd would wait 40 s for it to go.
        script = f'mount --bind "$0" "$1" && exec {unprivileged} sh -c "libvirtd & wait"'
        self._process = subprocess.Popen(
            [*isolated.split(), "sh", "-c", script, self.disks, self._shared],
            env={"PATH": PATH} | {name: str(self.home / part) for name, part in folders.items()},
            cwd=self.home,
            stderr=subprocess.DEVNULL,
        )

    def stop(self):
        self._process.kill()
        self._process.wait()

    def connect(self):
        def attempt():
            with suppress(libvirt.libvirtError):
                return libvirt.open(self.uri)

        return eventually(attempt)

    def add_disk(self, name, content):
        (self.disks / name).write_bytes(content)
        os.chown(self.disks / name, NOBODY, NOBODY)
