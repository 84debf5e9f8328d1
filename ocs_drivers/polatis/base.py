"""What Polatis's two dialects share."""

from __future__ import annotations

import math
import time
from abc import abstractmethod

from ocs_drivers.driver import Driver, Transceiver
from ocs_drivers.polatis.numbering import Numbering

SIZE_HOLDS_S = 30


class Polatis(Driver):
    _known_numbering: Numbering
    _size_read_at = -math.inf

    @abstractmethod
    def _read_size(self) -> str:
        """Reads text from the switch that contains its size, as in 48x48."""

    @property
    def _numbering(self) -> Numbering:
        """Read again now and then: a larger switch at the same address numbers its outputs anew."""
        if time.monotonic() - self._size_read_at > SIZE_HOLDS_S:
            self._known_numbering = Numbering.read(self._read_size(), self.settings.address)
            self._size_read_at = time.monotonic()
        return self._known_numbering

    def locate(self, transceiver: Transceiver) -> Transceiver:
        return self._numbering.locate(transceiver)
