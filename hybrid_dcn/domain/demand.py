"""Traffic as it was measured, as the planner of flows sees it, and as a trace lists it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

# A rack pair's flows are told apart by which of this many buckets their headers hash to. Fewer
# would put two large flows in one bucket more often; more would make each table slower to write.
BUCKETS = 128
ANY_BUCKET = -1  # stands for a pair's flows that have no row of their own


class BucketRates(NamedTuple):
    """The buckets that carried data in one poll, of the pairs whose buckets are counted."""

    src: np.ndarray
    dst: np.ndarray
    bucket: np.ndarray
    bytes_per_s: np.ndarray

    @classmethod
    def none(cls) -> BucketRates:
        index = np.zeros(0, np.int64)
        return cls(index, index, index, np.zeros(0))


class LargeFlows(NamedTuple):
    """A row for each flow that is worth a path of its own, sorted by pair and bucket.

    A pair whose flows are many, or cannot be told apart, has rows with `ANY_BUCKET`.
    """

    src: np.ndarray
    dst: np.ndarray
    bucket: np.ndarray
    weight: np.ndarray  # its claim on a link; 1 for a flow that would send more if it could
    expected: np.ndarray  # bool: it is sending, or has come back from pauses like this one
    lasting: np.ndarray  # bool: a full link has held it back for long, with no pause
    age_s: np.ndarray
    sent_bytes: np.ndarray
    bytes_per_s: np.ndarray  # in the last poll, as measured

    @classmethod
    def none(cls) -> LargeFlows:
        index, flag, value = np.zeros(0, np.int64), np.zeros(0, bool), np.zeros(0)
        return cls(index, index, index, value, flag, flag, value, value, value)


@dataclass(frozen=True, eq=False)
class FlowState:
    """What the controller knows of the flows, for one decision."""

    large: LargeFlows
    many: bool  # nearly all bytes are in pairs with so many flows that they split like a fluid
    congested: bool  # a link holds traffic back, or announced traffic is on its way
    placeable: bool  # the switches can give a bucket a path of its own
    fixed_links: np.ndarray  # [nodes, nodes] how many parallel fixed links work
    other_load: np.ndarray  # [nodes, nodes] the share of each arc that other traffic takes
    least_gain: float = 1.0  # a move of the optics must promise more than earlier ones that failed


@dataclass(frozen=True, eq=False)
class Demand:
    """The traffic of one period."""

    bytes: np.ndarray  # [racks, racks] had no link been full, at the fabric file's rates
    end_s: float  # on the controller's clock
    span_s: float
    flows: LargeFlows


class FlowList(NamedTuple):
    """The flows of a trace, by rack index."""

    src: np.ndarray
    dst: np.ndarray
    bytes: np.ndarray
    start_s: np.ndarray  # from the start of the trace
