"""The last few thousand traffic matrices, which the policy learns from and can store."""

from __future__ import annotations

import logging
import os
from collections import deque
from collections.abc import Iterable
from itertools import islice
from pathlib import Path
from zipfile import BadZipFile

import numpy as np

from hybrid_dcn.domain.decision import HISTORY_PERIODS, Situation

log = logging.getLogger(__name__)

MOST_PERIODS = 4096  # twice as many gain under 0.1% on real traces
MOST_CELLS = 1 << 22  # periods times racks squared: 16 MB, so large fabrics keep fewer periods
SAVE_EVERY = 256  # periods; a crash loses no more than these


class History:
    """With a `file`, it starts from what was saved there for the same racks."""

    def __init__(self, file: Path | None = None) -> None:
        self.count = 0  # of all the matrices that were ever added
        self._file, self._racks = file, tuple[str, ...]()
        self._matrices: deque[np.ndarray] = deque()
        self._followed = self._saved = 0

    def __len__(self) -> int:
        return len(self._matrices)

    def last(self, periods: int) -> np.ndarray:
        """[periods or fewer, racks, racks] bytes, oldest first."""
        return np.array(list(islice(reversed(self._matrices), periods))[::-1])

    def restart(self, earlier: np.ndarray) -> None:
        """Holds just these. The next situation's own history is taken to be the end of them."""
        self._clear(earlier.shape[1])
        self._add(earlier[-MOST_PERIODS:])
        self._followed = min(len(earlier), HISTORY_PERIODS)

    def follow(self, situation: Situation) -> None:
        """Adds the matrices that have been observed since the last call."""
        network, periods = situation.network, situation.periods
        if periods is None:
            return
        if (racks := network.names[: network.racks]) != self._racks:
            if self._racks or not self._matrices:
                self._clear(len(racks))
                self._load(racks)
            self._racks = racks
        fresh = periods - self._followed if periods >= self._followed else periods
        self._add(situation.history[max(len(situation.history) - fresh, 0) :])
        self._followed = periods
        if self.count >= self._saved + SAVE_EVERY:
            self.save()

    def save(self) -> None:
        """Replaces the file in one step. Planning goes on if it cannot be written."""
        if self._file is None or self.count == self._saved:
            return
        self._saved, partial = self.count, self._file.with_suffix(".partial")
        try:
            with partial.open("wb") as out:
                np.savez(out, racks=self._racks, matrices=self.last(len(self)))
                out.flush()
                os.fsync(out.fileno())
            partial.replace(self._file)
        except OSError as error:
            log.warning("the traffic history was not saved: %s", error)

    def _load(self, racks: tuple[str, ...]) -> None:
        """Racks may have been reordered or removed since. A new rack has no history to learn."""
        if self._file is None or not self._file.exists():
            return
        try:
            with self._file.open("rb") as source, np.load(source) as stored:
                names, matrices = stored["racks"].tolist(), stored["matrices"]
            if set(racks) <= set(names):
                places = [names.index(rack) for rack in racks]
                self._add(matrices[:, places][:, :, places])
                self._saved = self.count
        except (OSError, ValueError, KeyError, IndexError, EOFError, BadZipFile) as error:
            log.warning("%s cannot be read, so routes are learned afresh: %s", self._file, error)

    def _clear(self, racks: int) -> None:
        self._matrices = deque(maxlen=min(MOST_PERIODS, MOST_CELLS // racks**2))
        self.count = self._followed = self._saved = 0

    def _add(self, matrices: Iterable[np.ndarray]) -> None:
        for matrix in matrices:
            self._matrices.append(matrix.astype(np.float32))
            self.count += 1
