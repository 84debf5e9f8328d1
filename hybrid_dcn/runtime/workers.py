"""What the runtime's worker processes serve.

Each function runs in the worker. It imports its class there, so that the OpenFlow process loads
neither torch nor Numba.
"""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from hybrid_dcn.base.database import DamagedDatabase, UnusableDatabase
from hybrid_dcn.base.errors import RunError
from hybrid_dcn.base.files import set_aside
from topologies import Fabric

if TYPE_CHECKING:
    from hybrid_dcn.orchestration.online_training import OnlineTrainer
    from hybrid_dcn.orchestration.orchestrator import Orchestrator
    from hybrid_dcn.runtime.planning_worker import PlanningWorker


def planning(fabric: Fabric, folder: Path) -> PlanningWorker:
    from hybrid_dcn.runtime.planning_worker import PlanningWorker

    return PlanningWorker(fabric, folder)


def orchestrator(fabric: Fabric, folder: Path) -> Orchestrator:
    from hybrid_dcn.orchestration import journal
    from hybrid_dcn.orchestration.orchestrator import Orchestrator

    try:
        return Orchestrator(fabric, folder)
    except UnusableDatabase as trouble:  # no mistake of the user's, so it must not stop the start
        if isinstance(trouble, DamagedDatabase):
            set_aside(folder / journal.FILE_NAME)
        raise RunError(str(trouble)) from None


def online_trainer(fabric: Fabric, folder: Path) -> OnlineTrainer:
    from hybrid_dcn.orchestration.online_training import OnlineTrainer

    return OnlineTrainer(fabric, folder)
