"""The forecast of the next rack matrix, used while it is clearly better than a moving average."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from hybrid_dcn.domain.decision import HISTORY_PERIODS, Situation

if TYPE_CHECKING:
    from hybrid_dcn.forecasting.forecaster import Forecaster

DAY_S = 86_400
SHORTEST_PERIOD_S = 60  # the gain comes from daily rhythms, and torch is too heavy to load idly
MOST_RACKS = 64  # the work grows with the pairs of racks
EDGE = 0.8  # our error over a moving average's; above this, replay showed no gain
SURPRISE = 1.5  # after a miss this many times the usual one, the last matrix knows better
SMOOTHING = 0.3  # of the moving average that the forecast must beat
MEMORY = 0.04  # the weight of each new error; higher notices sooner that the edge has gone


class MatrixForecaster:
    """Follows the histories that it is shown, and adds the next matrix to them."""

    def __init__(self) -> None:
        self._forecaster: Forecaster | None = None
        self._history = np.zeros((0, 0, 0))
        self._guesses = np.zeros((2, 0))  # of the next matrix: the forecast, and a moving average
        self._errors, self._last_error = np.zeros(2), 0.0

    @staticmethod
    def warm_up(racks: int, period_s: float) -> None:
        """Loads and compiles now what would otherwise hold up a decision."""
        if _suits(racks, period_s):
            from hybrid_dcn.forecasting import forecaster

            forecaster.warm_up()

    def inform(self, situation: Situation) -> Situation:
        announced = situation.measured is not None  # it knows better, but was never traffic
        history = situation.history if situation.measured is None else situation.measured
        if (
            not _suits(situation.network.racks, situation.period_s)
            or len(history) < HISTORY_PERIODS
        ):
            return situation
        self._follow(history, round(DAY_S / situation.period_s))
        ours, average = self._errors
        if announced or ours >= EDGE * average or self._last_error > SURPRISE * ours:
            return situation
        coming = self._guesses[0].reshape(history[-1:].shape)
        return replace(situation, history=np.concatenate([history[1:], coming]))

    def _follow(self, history: np.ndarray, day_periods: int) -> None:
        from hybrid_dcn.forecasting.forecaster import Forecaster

        matrices, fresh = history.reshape(len(history), -1), self._count_fresh(history)
        self._history = history
        if self._forecaster is None or fresh == len(history):
            self._forecaster = Forecaster(matrices.shape[1], day_periods)
            self._guesses, self._errors = np.stack([matrices[0]] * 2), np.zeros(2)
        for matrix in matrices[len(matrices) - fresh :]:
            errors = np.abs(self._guesses - matrix).sum(axis=1)
            self._errors += MEMORY * (errors - self._errors)
            self._last_error = errors[0]
            self._guesses[0] = self._forecaster.observe(matrix[None]).median[0, :, 0]
            self._guesses[1] += SMOOTHING * (matrix - self._guesses[1])

    def _count_fresh(self, history: np.ndarray) -> int:
        """How far this history has moved on from the last; all of it, if they do not overlap."""
        periods = len(history)
        shifts = (
            n for n in range(periods) if np.array_equal(self._history[n:], history[: periods - n])
        )
        return next(shifts, periods)


def _suits(racks: int, period_s: float) -> bool:
    return period_s >= SHORTEST_PERIOD_S and racks <= MOST_RACKS
