"""Paths for single flows, which overrule a plan's splits at the rack where those flows enter."""

from __future__ import annotations

from collections import defaultdict
from typing import NamedTuple

import numpy as np

from hybrid_dcn.domain.demand import ANY_BUCKET, BUCKETS, LargeFlows

MOST_HOPS = 6  # in a placed path
PARALLEL = 1024  # a hop is `next switch * PARALLEL + n`, by the n-th fastest link to that switch
NO_HOP = -1

Hops = tuple[int, ...]


class Placement(NamedTuple):
    """A row for each placed bucket. No path visits a switch twice.

    A pair's `ANY_BUCKET` rows share out its other buckets evenly. Without one, the others take the
    path of its first row, so that a new flow starts on the pair's fastest path.
    """

    src: np.ndarray
    dst: np.ndarray
    bucket: np.ndarray
    hops: np.ndarray  # [rows, MOST_HOPS], padded with NO_HOP

    @classmethod
    def none(cls) -> Placement:
        index = np.zeros(0, np.int64)
        return cls(index, index, index, np.zeros((0, MOST_HOPS), np.int64))

    def hops_of(self, flows: LargeFlows) -> np.ndarray:
        """[flows, MOST_HOPS]: the path that each takes; all `NO_HOP` if its pair is not placed."""
        row = find(_row_keys(self), _row_keys(flows))
        row = np.where(row >= 0, row, find(_pair_keys(self), _pair_keys(flows)))
        return np.vstack((self.hops, np.full(MOST_HOPS, NO_HOP)))[row]

    def rows(self) -> dict[tuple[int, int], list[tuple[int, Hops]]]:
        """Each pair's buckets, with their paths."""
        rows = defaultdict(list)
        lengths = (self.hops != NO_HOP).sum(axis=1).tolist()
        for src, dst, bucket, hops, length in zip(
            *(c.tolist() for c in self), lengths, strict=True
        ):
            rows[src, dst].append((bucket, tuple(hops[:length])))
        return rows

    def tables(self) -> dict[tuple[int, int], list[Hops]]:
        """The path of every bucket of each pair."""
        tables = {}
        for pair, rows in self.rows().items():
            shared = [hops for bucket, hops in rows if bucket == ANY_BUCKET] or [rows[0][1]]
            tables[pair] = table = (shared * BUCKETS)[:BUCKETS]
            for bucket, hops in rows:
                if bucket != ANY_BUCKET:
                    table[bucket] = hops
        return tables


def find(keys: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """Where each of `wanted` first is among `keys`, or -1."""
    order = np.r_[np.argsort(keys, kind="stable"), -1]
    at = order[np.searchsorted(keys[order[:-1]], wanted)]
    return np.where(np.r_[keys, -1][at] == wanted, at, -1)


def repeats(keys: np.ndarray) -> np.ndarray:
    """How many earlier keys are equal to each."""
    order, counts = np.argsort(keys, kind="stable"), np.empty(len(keys), np.int64)
    counts[order] = np.arange(len(keys)) - np.searchsorted(keys[order], keys[order])
    return counts


def _pair_keys(rows: Placement | LargeFlows) -> np.ndarray:
    return rows.src << 16 | rows.dst


def _row_keys(rows: Placement | LargeFlows) -> np.ndarray:
    """A pair's several `ANY_BUCKET` rows are matched in order."""
    keys = _pair_keys(rows) << 8 | rows.bucket + 1
    return keys << 8 | repeats(keys)
