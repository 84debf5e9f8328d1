"""What the OpenFlow process and the orchestrator's own say to each other."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from hybrid_dcn.domain.host import Address
from hybrid_dcn.domain.network import Circuit, Network
from hybrid_dcn.domain.wiring import RackPair
from hybrid_dcn.telemetry.snapshot import Snapshot


@dataclass(frozen=True, eq=False)
class Conditions:
    forecasts: Snapshot
    network: Network  # with the operator's pins; held still if the optics may not move
    lit: tuple[Circuit, ...]
    acting: bool
    scale: float = 1.0  # of an emulation's rates


@dataclass(frozen=True, eq=False)
class NetworkOrders:
    """What a decision asks of xWeaver."""

    reserved: tuple[RackPair, ...] = ()
    bytes_s: np.ndarray | None = None  # [racks, racks] that the placement will give
    steered: dict[tuple[Address, Address], bool] = field(default_factory=dict)
