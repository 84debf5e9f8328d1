"""Questions that a snapshot cannot answer cheaply, so the controller's thread is asked."""

from __future__ import annotations

import threading
import time
from concurrent.futures import Future
from typing import NamedTuple

from hybrid_dcn.base.errors import InputError, RunError
from hybrid_dcn.dataplane.host_access import HostAccess
from hybrid_dcn.dataplane.state import Path
from hybrid_dcn.domain.host import Address, AddressConflict
from hybrid_dcn.domain.wiring import Wire
from hybrid_dcn.runtime.runtime import Runtime

MTU_TIMEOUT_S = 60.0
_measuring = threading.Lock()


class DatedConflict(NamedTuple):
    conflict: AddressConflict
    first_unix_s: float
    last_unix_s: float


def trace(runtime: Runtime, src: str, dst: str, hosts: tuple[Address, Address] | None) -> Path:
    """The path between two racks; with `hosts`, any steering of that pair counts too."""

    def ask() -> Path:
        controller = runtime.controller
        if not {src, dst} <= controller.fabric.racks.keys():
            raise RunError("the fabric was reloaded meanwhile; try again")
        return controller.dataplane.trace(src, dst, controller.loop.optics.proved, hosts)

    return runtime.run(ask)


def conflicts(runtime: Runtime) -> list[DatedConflict]:
    def ask() -> list[DatedConflict]:
        plane, offset_s = runtime.controller.dataplane, time.time() - runtime.controller.clock.now
        found = plane.address_conflicts() if isinstance(plane, HostAccess) else []
        return [DatedConflict(c, c.first_s + offset_s, c.last_s + offset_s) for c in found]

    return runtime.run(ask)


def forget_host(runtime: Runtime, address: Address) -> bool:
    return runtime.run(lambda: _access(runtime).forget_host(address))


def mtus(runtime: Runtime) -> dict[Wire, int]:
    """One caller at a time, so that readers cannot fill the links with probes."""
    if not _measuring.acquire(blocking=False):
        raise RunError("the links are being measured already; try again")
    done: Future[dict[Wire, int]] = Future()
    try:
        runtime.run(lambda: _access(runtime).measure_mtus(done.set_result))
        return done.result(MTU_TIMEOUT_S)
    except TimeoutError:
        raise RunError("the links could not be measured in time") from None
    finally:
        _measuring.release()


def _access(runtime: Runtime) -> HostAccess:
    if not isinstance(plane := runtime.controller.dataplane, HostAccess):
        raise InputError("this fabric's routers look after their own hosts and MTUs")
    return plane
