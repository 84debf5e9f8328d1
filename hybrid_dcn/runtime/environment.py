"""The clock, threads, files and processes that the runtime uses.

The fault suite replaces this one class, and so runs the whole runtime in virtual time. Threads are
the standard library's: green under Ryu, native under os-ken.
"""

from __future__ import annotations

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from pathlib import Path
from typing import TYPE_CHECKING, Literal, TypeVar, get_args

from hybrid_dcn.base.state_folder import fabric_folder
from hybrid_dcn.base.worker import Worker
from hybrid_dcn.domain.emulated import Emulation
from hybrid_dcn.runtime import workers
from hybrid_dcn.runtime.fabric_file import load_for_control
from hybrid_dcn.runtime.optics import OpticalSwitches
from hybrid_dcn.runtime.store import Store
from topologies import Fabric

if TYPE_CHECKING:
    from hybrid_dcn.runtime.planning_worker import PlanningWorker

Pool = Literal["worker", "optics", "store", "telemetry"]
_Result = TypeVar("_Result")


class Environment:
    def __init__(self) -> None:
        self._pools = {pool: ThreadPoolExecutor(1, pool) for pool in get_args(Pool)}

    def now(self) -> float:
        return time.monotonic()

    def submit(self, pool: Pool, work: Callable[[], _Result]) -> Future[_Result]:
        """Each pool does one thing at a time, in the order given."""
        return self._pools[pool].submit(work)

    def wait(self, future: Future[_Result], timeout_s: float) -> bool:
        """Whether it was done in time."""
        return bool(wait([future], timeout_s).done)

    def start_thread(self, name: str, run: Callable[[], None]) -> None:
        threading.Thread(target=run, name=name, daemon=True).start()

    def load_fabric(self, path: Path) -> Fabric:
        return load_for_control(path)

    def open_store(self, fabric: Fabric) -> Store:
        return Store(fabric_folder(fabric))

    def open_optics(self, fabric: Fabric, emulation: Emulation | None) -> OpticalSwitches:
        return OpticalSwitches(fabric, emulation)

    def make_planner(self, fabric: Fabric) -> Worker[PlanningWorker]:
        return Worker(workers.planning, fabric, fabric_folder(fabric))
