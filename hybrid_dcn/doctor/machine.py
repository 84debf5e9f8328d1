"""Whether this machine can run the controller, and the emulation."""

from __future__ import annotations

import os
import platform
import resource
import shutil
import stat
import subprocess
import sys
from collections.abc import Iterator
from importlib.util import find_spec

from hybrid_dcn.base.state_folder import state_folder, token_file
from hybrid_dcn.doctor.finding import Finding
from hybrid_dcn.emulation.namespaces import PACKAGES, environment

LEAST_FREE_MB = 200
SPARE_FILES = 512  # beside one socket for each switch
TRY_TIMEOUT_S = 20
NO_ROOT = "`xweaver demo --simulate` needs none of it"
_VETH = "ip link add near type veth peer name far"
_INGRESS = f"{_VETH} && tc qdisc add dev near ingress"
KERNEL_FEATURES = {  # each module, with a script that needs it
    "veth": _VETH,
    "tun": "ip tuntap add dev tap0 mode tap",
    "sch_htb": f"{_VETH} && tc qdisc add dev near root htb",
    "sch_ingress": _INGRESS,
    "cls_u32 act_mirred": (
        f"{_INGRESS} && tc filter add dev near ingress u32 match u32 0 0 "
        "action mirred egress redirect dev far"
    ),
}


def examine(switches: int) -> Iterator[Finding]:
    yield _framework()
    yield from _state()
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    if 0 <= most_files < (needed := switches + SPARE_FILES):
        text = f"a process may open {most_files} files, and the controller may need {needed}"
        yield Finding("warning", text, f"ulimit -n {2 * needed}")
    yield _emulation()


def _framework() -> Finding:
    found = [name for name, module in (("Ryu", "ryu"), ("os-ken", "os_ken")) if find_spec(module)]
    if not found:
        return Finding("fault", "neither Ryu nor os-ken is installed", "pip install os-ken")
    return Finding("ok", f"Python {platform.python_version()}, with {' and '.join(found)}")


def _state() -> Iterator[Finding]:
    folder, token = state_folder().absolute(), token_file()
    nearest = next(path for path in (folder, *folder.parents) if os.path.exists(path))  # noqa: PTH110
    if not (nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)):
        remedy = "set XWEAVER_STATE_DIR to a folder of your own, or run as its owner"
        yield Finding("fault", f"the controller cannot write its state in {folder}", remedy)
        return
    if (free_mb := shutil.disk_usage(nearest).free >> 20) < LEAST_FREE_MB:
        remedy = "free some space: the optics stay still while changes cannot be logged"
        yield Finding("warning", f"{folder} has only {free_mb} MB free", remedy)
    else:
        yield Finding("ok", f"the state folder is {folder}")
    if token.exists() and token.stat().st_mode & (stat.S_IRWXG | stat.S_IRWXO):
        remedy = "delete it and restart the controller, which makes a new one"
        yield Finding("warning", f"other users may have read the token in {token}", remedy)


def _emulation() -> Finding:
    """Checks what the emulation needs. These are warnings: the controller needs none of it."""
    if sys.platform != "linux":
        return Finding("warning", "the emulation needs Linux", NO_ROOT)
    path = environment()["PATH"]
    if missing := [name for tool, name in PACKAGES.items() if not shutil.which(tool, path=path)]:
        remedy = f"sudo apt-get install {' '.join(missing)}; {NO_ROOT}"
        return Finding("warning", "programs that the emulation needs are missing", remedy)
    if os.geteuid() != 0:
        return Finding(
            "ok", "the emulation's programs are here; with sudo, the kernel is tested too"
        )
    if not _works("true"):
        remedy = f"in a container, run it with --privileged; {NO_ROOT}"
        return Finding("warning", "the emulation cannot make its namespaces", remedy)
    if lacking := " ".join(name for name, script in KERNEL_FEATURES.items() if not _works(script)):
        remedy = f"sudo modprobe -a {lacking}, on the host if this is a container; {NO_ROOT}"
        return Finding("warning", f"the kernel lacks what the emulation needs: {lacking}", remedy)
    return Finding("ok", "the emulation can run here")


def _works(script: str) -> bool:
    """Tries a command in temporary namespaces, so that it leaves nothing behind."""
    command = ["unshare", "--net", "--pid", "--mount-proc", "--kill-child", "sh", "-c", script]
    try:
        done = subprocess.run(
            command, env=environment(), capture_output=True, timeout=TRY_TIMEOUT_S
        )
    except subprocess.TimeoutExpired:
        return False
    return done.returncode == 0
