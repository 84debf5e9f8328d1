"""One period's traffic, as any data plane reports it."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from hybrid_dcn.dataplane.trunks import Trunks
from hybrid_dcn.domain.demand import BucketRates
from hybrid_dcn.domain.network import GBIT_PER_BYTE
from hybrid_dcn.domain.switch_limits import SwitchLimits
from topologies import Port

IMPOSSIBLE = 100  # times a rack's uplinks: a rate above this comes from a broken counter
LARGE = 0.05  # of a rack's slowest link: a pair that sends more has flows worth a path of their own
ACK_SHARE = 0.06  # TCP sends up to this many bytes back for each that it receives
STALE_PERIODS = 5  # until then, a rack that missed a poll is taken to repeat its last rates


class Tally(NamedTuple):
    """What one rack sent to each, since it was last heard from."""

    bytes: np.ndarray
    bytes_per_s: np.ndarray


class PortFaults(NamedTuple):
    """A port's own counts of packets, since the switch started. None: it does not count them."""

    dropped_in: int | None = None
    dropped_out: int | None = None
    errors_in: int | None = None
    errors_out: int | None = None


@dataclass(frozen=True, eq=False)
class Measurement:
    total_bytes: np.ndarray  # [racks, racks] since the controller started
    rates: np.ndarray  # [racks, racks] bytes a second in the last period
    loads: np.ndarray  # [trunks] as shares of their rates
    missed_polls: np.ndarray  # [racks] in a row
    port_faults: Callable[[], Mapping[Port, PortFaults]] = dict  # worked out only for a scrape
    buckets: BucketRates | None = None  # None: the data plane cannot tell flows apart
    placeable: bool = False  # it can give a bucket a path of its own
    refresh_s: float = math.inf  # polling sooner than this would show nothing new
    limits: SwitchLimits = field(default_factory=SwitchLimits)

    @classmethod
    def empty(cls, trunks: Trunks) -> Measurement:
        nothing = np.zeros((trunks.racks, trunks.racks))
        return cls(nothing, nothing, np.zeros(len(trunks.ports)), np.zeros(trunks.racks, int))

    def updated(self, trunks: Trunks, tallies: dict[int, Tally], loads: np.ndarray) -> Measurement:
        """The next measurement, from the tallies of the racks that answered."""
        uplinks = trunks.reduce(np.add, trunks.gbps) / GBIT_PER_BYTE
        total, rates, missed = self.total_bytes.copy(), self.rates.copy(), self.missed_polls + 1
        for rack, (sent, rate) in tallies.items():
            possible = rate <= IMPOSSIBLE * uplinks[rack]
            total[rack] += sent * possible
            rates[rack], missed[rack] = rate * possible, 0
        rates[missed > STALE_PERIODS] = 0
        return Measurement(total, rates, loads, missed)


def large_pairs(trunks: Trunks, rates: np.ndarray, scale: float) -> np.ndarray:
    """[racks, racks] bool. What is only the acknowledgements of the other way is left out."""
    slowest = trunks.reduce(np.minimum, trunks.gbps)[: trunks.racks] * scale / GBIT_PER_BYTE
    return np.asarray((rates > LARGE * slowest[:, None]) & (rates > ACK_SHARE * rates.T))
