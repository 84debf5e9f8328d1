"""Finding the longest stretch of the history in which the traffic has kept one pattern.

In such a *window* the matrices are draws from one distribution, so they can stand for the next
period as they are, with their real noise and the real correlations between pairs.

The test is that of adaptive windowing (Bifet and Gavaldà, 2007). The difference between successive
matrices gives the noise. If the pattern has held, the mean of the last `k` matrices is within about
noise / sqrt(k) of the window's mean. Large `k` finds slow drift, and is checked at each review,
when the window is chosen anew. Small `k` finds a sudden shift, and is checked every period.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from hybrid_dcn.planning.history import History

LEAST_PERIODS = 64  # fewer real matrices hedge worse than noisy copies of their mean
TOLERANCE = 2.5  # times the expected distance; lower forgets sooner, but on more false alarms
# How many of the latest matrices must, on average, look like the window: at a review, and in each
# period. A short span catches a sudden change, and a long one a drift.
REVIEW_SPAN, EVERY_PERIOD_SPANS = 32, (1, 2, 8)
REVIEW_SHARE, LEAST_REVIEW_PERIODS = 0.05, 16  # how much is new at a review, which costs a refit
HELD_OUT = 8  # one matrix in this many is kept for judging fits


@dataclass(frozen=True, eq=False)
class Window:
    """Its matrices each total one. None of them is empty."""

    fitting: np.ndarray
    judging: np.ndarray
    pattern: np.ndarray
    noise: float  # the mean distance of a matrix from the pattern

    def explains(self, latest: np.ndarray) -> bool:
        distance = np.abs(latest.mean(axis=0) - self.pattern).sum()
        return bool(distance <= TOLERANCE * self.noise / np.sqrt(len(latest)) + 1e-4)


class SteadyTraffic:
    def __init__(self, history: History) -> None:
        self._history, self._review_at = history, 0
        self._window: Window | None = None

    def window(self) -> Window | None:
        """The same object until the next review. None while the traffic does not look like it."""
        history = self._history
        if len(history) >= LEAST_PERIODS and history.count >= self._review_at:
            self._window = self._longest()
            periods = len(self._window.fitting) if self._window else 0
            self._review_at = history.count + max(int(REVIEW_SHARE * periods), LEAST_REVIEW_PERIODS)
        if self._window is None:
            return None
        latest, _ = _shares(history.last(max(EVERY_PERIOD_SPANS)))
        spans = EVERY_PERIOD_SPANS if len(latest) else ()
        return self._window if all(self._window.explains(latest[-k:]) for k in spans) else None

    def _longest(self) -> Window | None:
        history = self._history
        shares, places = _shares(history.last(len(history)))
        if len(shares) < LEAST_PERIODS:
            return None
        # A matrix stays on the same side as the window slides, so no fit is judged on its own data.
        held_out = (places + history.count - len(history)) % HELD_OUT == 0
        steps = np.abs(np.diff(shares[-LEAST_PERIODS:], axis=0)).sum(axis=(1, 2))
        noise, periods = float(np.median(steps)) / np.sqrt(2), len(shares)
        while periods >= LEAST_PERIODS:
            own, judging = shares[-periods:], held_out[-periods:]
            window = Window(own[~judging], own[judging], own.mean(axis=0), noise)
            if judging.any() and window.explains(own[-REVIEW_SPAN:]):
                return window
            periods = periods * 2 // 3
        return None


def _shares(matrices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The matrices that have any bytes, each divided by its total, and their places."""
    totals = matrices.sum(axis=(1, 2))
    places = np.flatnonzero(totals > 0)
    return matrices[places] / totals[places, None, None], places
