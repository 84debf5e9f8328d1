"""From what the racks sent in a period to what they would have sent, had no link been full."""

from __future__ import annotations

import numpy as np

from hybrid_dcn.dataplane.measurement import Measurement
from hybrid_dcn.dataplane.trunks import Trunks
from hybrid_dcn.domain.network import GBIT_PER_BYTE
from hybrid_dcn.domain.plan import Plan
from hybrid_dcn.domain.wiring import Wiring
from hybrid_dcn.traffic.estimation import held_back, natural_demand
from topologies import Fabric

SATURATED = 0.85
IDLE = 0.05  # of a rack's fixed links; below this everywhere, no circuit would help


class DemandEstimator:
    def __init__(self, fabric: Fabric) -> None:
        self._period_s, self.trunks = fabric.control.period_s, Trunks(fabric)
        racks, trunks = len(fabric.racks), self.trunks
        uplinks = trunks.reduce(np.add, trunks.gbps)[:racks] / GBIT_PER_BYTE
        fixed_gbps = trunks.reduce(np.add, trunks.gbps * ~trunks.optical)[:racks]
        self._fixed_uplinks = fixed_gbps / GBIT_PER_BYTE
        hosts = [(r.host_gbps or np.inf) * len(r.host_ports) for r in fabric.racks.values()]
        self._rack_limit = np.minimum(uplinks, np.array(hosts) / GBIT_PER_BYTE)
        self.estimated = np.zeros((racks, racks))  # bytes a second, at the measured scale

    def estimate(
        self, measured: Measurement, plan: Plan | None, wires: Wiring, scale: float
    ) -> np.ndarray | None:
        """The demand of one period, at the fabric file's rates. None when there is hardly any."""
        trunks, rates, full = self.trunks, measured.rates, measured.loads >= SATURATED
        if plan and full.any():
            arcs = trunks.node[full] * trunks.nodes + trunks.peers(wires)[full]
            saturated = np.isin(plan.tail.astype(np.int64) * trunks.nodes + plan.head, arcs)
            limited = held_back(plan, rates, saturated)
            rates = natural_demand(rates, limited, self._rack_limit * scale)
        self.estimated = rates
        busiest = np.maximum(rates.sum(axis=0), rates.sum(axis=1)) / scale
        if (busiest < IDLE * self._fixed_uplinks).all():
            return None
        return rates * self._period_s / scale
