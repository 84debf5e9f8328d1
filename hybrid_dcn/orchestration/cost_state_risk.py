"""The running total of `risk.risk_of`, for a `CostState` with forecasts of the periods ahead.

Each server, rack and pair of racks keeps its summed forecasts and its own share of the risk. An
edit updates the sums that it touches, works out those shares again, and adds the differences.
"""

from __future__ import annotations

import numpy as np

from hybrid_dcn.orchestration.kernels import Record, kernel
from hybrid_dcn.orchestration.risk import UPPER_SHARE, WORST


@kernel
def load_ahead(totals: Record, server: Record, vm: Record, sign: int) -> None:
    """A VM has arrived at a server, or left it."""
    _add(totals, server.ahead[0], vm.ahead[0], sign)
    _add(totals, server.ahead[1], vm.ahead[1], sign)
    risk = 0.0
    for period in range(totals.periods):
        cpu, cpu_upper = _utilisation(server.ahead[0], period, server.limit[0])
        io, io_upper = _utilisation(server.ahead[1], period, server.limit[1])
        risk += totals.weights[period] * _hot_spot_weight(max(cpu, io), max(cpu_upper, io_upper))
    _set_risk(totals, server, server.count * risk)


@kernel
def send_ahead(
    totals: Record, rack: Record, pair: Record, sums: np.ndarray, flow: np.ndarray, sign: int
) -> None:
    """A flow has joined the `sums` that one rack sends to another, or left them."""
    _add(totals, sums, flow, sign)
    if pair.lit:
        _set_risk(totals, pair, _port_risk(totals, sums, pair.budget))
    else:
        _add(totals, rack.ahead, flow, sign)
        _set_risk(totals, rack, _port_risk(totals, rack.ahead, rack.budget))


@kernel
def switch_ahead(totals: Record, rack: Record, pair: Record, sums: np.ndarray, sign: int) -> None:
    """A circuit has been lit between two racks, or darkened."""
    if pair.lit == max(sign, 0):  # it is their first, or was their last
        _add(totals, rack.ahead, sums, -sign)
        _set_risk(totals, rack, _port_risk(totals, rack.ahead, rack.budget))
    _set_risk(totals, pair, _port_risk(totals, sums, pair.budget) if pair.lit else 0.0)


@kernel
def _add(totals: Record, sums: np.ndarray, part: np.ndarray, sign: int) -> None:
    for period in range(totals.periods):
        sums[period, 0] += sign * part[period, 0]
        sums[period, 1] += sign * part[period, 1]


@kernel
def _set_risk(totals: Record, holder: Record, risk: float) -> None:
    totals.risk += risk - holder.risk
    holder.risk = risk


@kernel
def _port_risk(totals: Record, sums: np.ndarray, budget: float) -> float:
    risk = 0.0
    for period in range(totals.periods):
        median, upper = _utilisation(sums, period, budget)
        risk += totals.weights[period] * _hot_spot_weight(median, upper)
    return risk


@kernel
def _utilisation(sums: np.ndarray, period: int, limit: float) -> tuple[float, float]:
    median, scale = sums[period, 0], 1 / limit
    return median * scale, (median + np.sqrt(sums[period, 1])) * scale


@kernel
def _hot_spot_weight(median: float, upper: float) -> float:
    at_median, at_upper = (median > 1) * min(median, WORST), (upper > 1) * min(upper, WORST)
    return (1 - UPPER_SHARE) * at_median + UPPER_SHARE * at_upper
