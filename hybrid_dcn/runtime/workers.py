"""What the runtime's worker processes serve.

Each function runs in the worker. It imports its class there, so that the OpenFlow process loads
neither torch nor Numba.
"""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from topologies import Fabric

if TYPE_CHECKING:
    from hybrid_dcn.orchestration.online_training import OnlineTrainer
    from hybrid_dcn.orchestration.orchestrator import Orchestrator
    from hybrid_dcn.runtime.planning_worker import PlanningWorker


def planning(fabric: Fabric, folder: Path) -> PlanningWorker:
    from hybrid_dcn.runtime.planning_worker import PlanningWorker

    return PlanningWorker(fabric, folder)


def orchestrator(fabric: Fabric, folder: Path) -> Orchestrator:
    from hybrid_dcn.orchestration.orchestrator import Orchestrator

    return Orchestrator(fabric, folder)


def online_trainer(fabric: Fabric, folder: Path) -> OnlineTrainer:
    from hybrid_dcn.orchestration.online_training import OnlineTrainer

    return OnlineTrainer(fabric, folder)
