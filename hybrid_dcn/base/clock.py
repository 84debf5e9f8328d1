"""The time, as whoever drives the controller last told it."""

from dataclasses import dataclass


@dataclass
class Clock:
    now: float = 0.0  # seconds on a clock that never jumps
