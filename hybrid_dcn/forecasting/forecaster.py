"""One forecaster for any number of series: samples go in, and the next periods come out."""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray

from hybrid_dcn.forecasting.analysis import Analysis, analyse
from hybrid_dcn.forecasting.candidates import Candidates, Floats
from hybrid_dcn.forecasting.choice import RECORD, Forecast, choose
from hybrid_dcn.forecasting.features import Features, describe
from hybrid_dcn.forecasting.training import Trainer, load_lstm, train_offline
from models.lstm import Lstm, State

ONLINE_PERIODS = 32  # how far back an online update looks
MIN_TRAINING_PERIODS = 40
MAX_TRAINING_SAMPLES = 250_000
MAX_TRAINING_PERIODS = 3000
BLOCK_SAMPLES = 32_768


class Forecaster:
    """Arrays of samples are [period, series], with NaN where a sample is missing.

    `study` and `train` are the offline phase. Online, call `observe` with each period's samples
    and then `learn`.
    """

    def __init__(self, series: int, day_periods: int, lstm: Lstm | None = None) -> None:
        self._use(lstm or load_lstm())
        self._day_periods = day_periods
        self._candidates = Candidates(series, day_periods)
        self._records = np.zeros(series, RECORD)
        blank = torch.zeros(1, series, self.lstm.settings.hidden)
        self._state: State = (blank, blank)
        self._recent: deque[tuple[Features, State]] = deque()
        no = np.zeros(series, bool)
        self.analysis = Analysis(no, no, no, np.zeros(series, np.int64))

    @property
    def errors(self) -> Floats:
        """Running mean absolute errors as [series, horizon, `choice.TRACKED`]."""
        return self._records["errors"]

    @property
    def samples(self) -> NDArray[np.int64]:
        return self._records["samples"]

    def study(self, history: NDArray, kinds: Sequence[object]) -> None:
        """Decides which series the LSTM learns from, and which of them share a group."""
        learned = self.lstm.group.weight.data
        inherited = learned[self._groups]
        self.analysis = analyse(history[-MAX_TRAINING_PERIODS:], kinds, len(learned))
        for group in np.unique(self.analysis.group[self.analysis.group > 0]):
            learned[group] = inherited[self._groups == group].mean(0)

    def train(self, history: NDArray) -> None:
        """Fits the LSTM to the history of the series that `study` chose."""
        history = history[-MAX_TRAINING_PERIODS:]
        learners = np.flatnonzero(self.analysis.learner)
        if len(history) < MIN_TRAINING_PERIODS or not len(learners):
            return
        learners = learners[:: -(-len(learners) * len(history) // MAX_TRAINING_SAMPLES)]
        cheap = Candidates(len(learners), self._day_periods).advance(history[:, learners])
        self._use(train_offline(self.lstm, describe(cheap), self._groups[learners]))

    def observe(self, samples: NDArray) -> Forecast:
        """The forecast made after each of these periods, from it and the earlier ones alone."""
        periods = max(1, BLOCK_SAMPLES // max(1, samples.shape[1]))
        blocks = [
            self._observe(samples[at : at + periods]) for at in range(0, len(samples), periods)
        ]
        return Forecast(*map(np.concatenate, zip(*blocks, strict=True)))

    def learn(self) -> None:
        learners = torch.from_numpy(np.flatnonzero(self.analysis.learner))
        if not len(learners) or not self._recent:
            return
        parts = [features.part(slice(None), learners) for features, _ in self._recent]
        hidden, cell = self._recent[0][1]
        self._trainer.learn(
            Features(*map(torch.cat, zip(*parts, strict=True))),
            self._groups[learners],
            (hidden[:, learners], cell[:, learners]),
        )

    def rearrange(self, sources: NDArray[np.int64]) -> None:
        """Series i becomes what series `sources[i]` was, or a new one where that is -1."""

        def moved(array: NDArray, axis: int = 0) -> NDArray:
            shape = (*array.shape[:axis], len(sources), *array.shape[axis + 1 :])
            after, kept = np.zeros(shape, array.dtype), sources >= 0
            after.swapaxes(0, axis)[kept] = array.swapaxes(0, axis)[sources[kept]]
            return after

        def moved_tensors(tensors: tuple[torch.Tensor, ...]) -> list[torch.Tensor]:
            return [torch.from_numpy(moved(tensor.numpy(), 1)) for tensor in tensors]

        def moved_state(state: State) -> State:
            hidden, cell = moved_tensors(state)
            return hidden, cell

        self._candidates.memory = moved(self._candidates.memory)
        self._candidates.days = moved(self._candidates.days)
        self._records = moved(self._records)
        self._state = moved_state(self._state)
        self.analysis = Analysis(*map(moved, self.analysis))
        self._recent = deque(
            (Features(*moved_tensors(features)), moved_state(state))
            for features, state in self._recent
        )

    @property
    def _groups(self) -> torch.Tensor:
        return torch.from_numpy(self.analysis.group)

    def _use(self, lstm: Lstm) -> None:
        self.lstm, self._trainer = lstm, Trainer(lstm)

    @torch.no_grad()
    def _observe(self, samples: NDArray) -> Forecast:
        cheap = self._candidates.advance(samples)
        features = describe(cheap)
        self._keep_recent(features)
        median, upper, self._state = self.lstm(
            features.inputs, features.offsets, features.regrets, self._groups, self._state
        )
        median, upper = features.restore(median).numpy(), features.restore(upper).numpy()
        return choose(self._records, cheap, median, upper, self.lstm.settings.upper_quantile)

    def _keep_recent(self, features: Features) -> None:
        self._recent.append((features, self._state))
        periods = [len(kept.values) for kept, _ in self._recent]
        while sum(periods[1:]) >= ONLINE_PERIODS:
            self._recent.popleft()
            del periods[0]


def warm_up() -> None:
    """Compiles or loads the kernels now, so that this does not delay a later forecast."""
    Forecaster(1, day_periods=1).observe(np.ones((1, 1)))
