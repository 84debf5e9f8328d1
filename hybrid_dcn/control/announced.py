"""Traffic that a scheduler or KD-NO says is coming, in the two forms that the planner takes.

As matrices, it raises the history of demand. As flows, each is weighed by the bytes that it has
left to send.
"""

from __future__ import annotations

import numpy as np

from hybrid_dcn.domain.decision import TRUSTED_PERIODS
from hybrid_dcn.domain.demand import ANY_BUCKET, LargeFlows

LEAST_SHARE = 0.02  # of its largest transfer; smaller ones are left to the plan's splits
LEAST_WEIGHT = 0.1  # of the mean flow's, so that one that is nearly done still counts
HORIZON_PERIODS = 30

# By source: the bytes a period, and when that lapses. Other threads read it, so it is never edited.
Announcements = dict[str, tuple[np.ndarray, float]]


def in_force(expected: Announcements, now: float) -> Announcements:
    return {source: said for source, said in expected.items() if said[1] > now}


def raise_history(measured: np.ndarray, expected: Announcements, now: float) -> np.ndarray:
    """Each period gets at least what is announced. With nothing announced, `measured` itself."""
    coming = [demand for demand, _ in in_force(expected, now).values()]
    if not coming:
        return measured
    # The policy trusts a pattern that it has seen repeat, and an announcement is to be trusted.
    padding = max(TRUSTED_PERIODS - len(measured), 0)
    return np.asarray(np.maximum(np.pad(measured, ((padding, 0), (0, 0), (0, 0))), sum(coming)))


class Backlog:
    def __init__(self, period_s: float) -> None:
        self._period_s = period_s
        # By source: its matrix, and each pair's count of bytes at which all will have been sent.
        self._ends: dict[str, tuple[np.ndarray, np.ndarray]] = {}

    def left(
        self, now: float, expected: Announcements, sent: np.ndarray, rate: float
    ) -> np.ndarray:
        """[racks, racks] bytes; `sent` counts from the controller's start.

        An announcement is scaled down to what `rate` carries in `HORIZON_PERIODS`, so that a job
        that runs for a day does not outweigh every transfer.
        """
        ends, left = {}, np.zeros_like(sent)
        for source, (demand, until) in in_force(expected, now).items():
            known, end = self._ends.get(source, (None, sent))
            if known is not demand:
                end = sent + demand * (until - now) / self._period_s
            ends[source] = demand, end
            own = np.maximum(end - sent, 0)
            own *= min(rate * HORIZON_PERIODS * self._period_s / (own.max() or 1), 1)
            left += own * (own > LEAST_SHARE * own.max())
        self._ends = ends
        return left


def with_announced(flows: LargeFlows, left: np.ndarray) -> LargeFlows:
    """An announced pair that is not yet sending gets a flow. Their weights average 1."""
    if not left.any():
        return flows
    counts = np.zeros_like(left)
    np.add.at(counts, (flows.src, flows.dst), 1)
    src, dst = np.nonzero(left * (counts == 0))
    waiting = LargeFlows(*(np.zeros(len(src), column.dtype) for column in flows))
    waiting = waiting._replace(src=src, dst=dst, bucket=np.full(len(src), ANY_BUCKET))
    flows = LargeFlows(*map(np.concatenate, zip(flows, waiting, strict=True)))
    own = (left / np.maximum(counts, 1))[flows.src, flows.dst]
    weight = np.maximum((own / own[own > 0].mean()).round(1), LEAST_WEIGHT)
    return flows._replace(
        weight=np.where(own, weight, flows.weight), expected=flows.expected | (own > 0)
    )
