"""Traffic that a scheduler says is about to start."""

from __future__ import annotations

import time
from collections.abc import Mapping

import numpy as np

from hybrid_dcn.base.errors import RunError
from hybrid_dcn.runtime.runtime import Runtime
from topologies import Fabric

MOST_ANNOUNCEMENTS = 64
PREFIX = "announced:"  # sets these apart from what KD-NO expects


class TooManyAnnouncements(RunError):
    pass


def standing(
    expected: Mapping[str, tuple[np.ndarray, float]],
) -> dict[str, tuple[np.ndarray, float]]:
    """By name: the bytes a period, and the seconds that are left."""
    now = time.monotonic()
    return {
        source.removeprefix(PREFIX): (demand, until - now)
        for source, (demand, until) in expected.items()
        if until > now and source.startswith(PREFIX)
    }


def announce(runtime: Runtime, fabric: Fabric, name: str, sent: np.ndarray, seconds: float) -> None:
    """`sent` is the bytes from each rack of `fabric` to each, over all the `seconds`."""

    def expect() -> None:
        loop = runtime.controller.loop
        if loop.fabric is not fabric:
            raise RunError("the fabric was reloaded meanwhile; try again")
        if len(standing(loop.expected).keys() - {name}) >= MOST_ANNOUNCEMENTS:
            raise TooManyAnnouncements(f"{MOST_ANNOUNCEMENTS} announcements stand already")
        loop.expect(PREFIX + name, sent * fabric.control.period_s / seconds, seconds)

    runtime.require_lead()
    runtime.run(expect)


def withdraw(runtime: Runtime, name: str) -> None:
    runtime.run(lambda: runtime.controller.loop.expect(PREFIX + name, np.zeros(()), 0))
