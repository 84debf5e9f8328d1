"""Counters as hardware shows them: copied from its chips only now and then."""

from __future__ import annotations

import math
from collections.abc import Hashable

Counts = dict[Hashable, tuple[float, ...]]


class PeriodicCopy:
    """Simulated counters advance only when read, so a copy between readings is interpolated."""

    def __init__(self) -> None:
        self._read_at = -math.inf
        self._read: Counts = {}
        self._copy: Counts = {}

    def shown(self, true: Counts, now: float, refresh_s: float, phase: float) -> Counts:
        """Copies are made at `phase`, a share of `refresh_s`, and every `refresh_s` from then."""
        if not refresh_s:
            return true
        copied_at = now - (now - phase * refresh_s) % refresh_s
        if copied_at > self._read_at:
            late = (now - copied_at) / (now - self._read_at)
            self._copy = {
                key: tuple(b - (b - a) * late for a, b in zip(self._read.get(key, new), new))  # noqa: B905
                for key, new in true.items()
            }
        self._read_at, self._read = now, true
        return {key: self._copy.get(key, (0.0,) * len(new)) for key, new in true.items()}
