"""The controller's clock, which the runtime, a replay or a test sets."""

from dataclasses import dataclass


@dataclass
class Clock:
    now: float = 0.0  # seconds on a clock that never jumps
