"""Paths for single flows, which overrule a plan's splits at the rack where those flows enter."""

from __future__ import annotations

from collections import defaultdict
from typing import NamedTuple

import numpy as np

from hybrid_dcn.domain.demand import ANY_BUCKET, BUCKETS

MOST_HOPS = 6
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
