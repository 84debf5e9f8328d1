"""Finding traffic that repeats a cycle of phases, as a training job's does.

Each period's matrix is labelled with the *phase* that it resembles, or starts a new one, and equal
labels in a row form a *run*. The traffic has a cycle of `n` runs when the latest runs each match
the run `n` before, in phase and, within a tolerance, in length. The next period then belongs to the
present phase until that has lasted as long as it did last time, and then to the phase that
followed.

A cycle is believed once it has gone round twice. One of three or more short phases is believed as
soon as its first phase comes round again, since every period spent in doubt is then lost. Each
wrong forecast doubles the number of matching runs that is asked for, and each right one lowers it
again, so traffic that only switches at random is soon ignored.
"""

from __future__ import annotations

from collections import deque
from dataclasses import dataclass, field
from itertools import combinations
from typing import NamedTuple

import numpy as np

from hybrid_dcn.planning.history import History

SAME_PHASE = 0.8  # correlation; lower merges similar phases, and higher splits noisy ones
DISTINCT = 0.5  # unless two phases correlate less than this, one hedged plan serves them all
IDLE_SHARE = 0.002  # of the recent peak: a period with fewer bytes is a pause between phases
MOST_PHASES, MOST_RUNS = 8, 32  # in a cycle; each phase costs a search for circuits
SHORT_PERIODS = 2  # a longer phase is mostly served well enough by reacting to its first period
SAMPLES = 16  # matrices kept of each phase
MOST_DOUBT = 2 * MOST_RUNS  # doubt is the runs that must repeat; a broken cycle doubles it
REMEMBERED_PERIODS = 512  # read after a restart; more find longer cycles, and delay a decision


@dataclass(eq=False)
class Phase:
    direction: np.ndarray  # the sum of its matrices' unit vectors, with old ones fading
    samples: deque[np.ndarray] = field(default_factory=lambda: deque(maxlen=SAMPLES))
    count: int = 0

    def likeness(self, unit: np.ndarray) -> float:
        return float(self.direction @ unit / np.linalg.norm(self.direction))


class Run(NamedTuple):
    phase: Phase | None  # None: idle
    periods: int


class Cycle(NamedTuple):
    runs: tuple[Run, ...]  # one round of it, without the idle ones, from the next period's on
    periods: int  # of one round, with the idle ones
    age: int  # periods that it has held


class CycleFinder:
    def __init__(self, history: History) -> None:
        self._history, self._count = history, 0
        self._phases: deque[Phase] = deque(maxlen=2 * MOST_PHASES)
        self._runs: deque[Run] = deque(maxlen=MOST_RUNS + MOST_DOUBT)
        self._cycle: Cycle | None = None
        self._peak, self._doubt = 0.0, 1.0

    def cycle(self) -> Cycle | None:
        fresh, self._count = self._history.count - self._count, self._history.count
        for matrix in self._history.last(min(fresh, REMEMBERED_PERIODS)):
            phase, expected, runs = self._label(matrix), self._cycle, self._runs
            began = not runs or runs[-1].phase is not phase
            runs.append(Run(phase, 1 if began else runs.pop().periods + 1))
            self._cycle = self._find()
            # A phase that ends a period early or late is no reason to doubt the cycle.
            held = expected and self._cycle and len(self._cycle.runs) == len(expected.runs)
            if expected and not held and expected.runs[0].phase is not phase:
                self._doubt = min(2 * self._doubt + 2, MOST_DOUBT)
            elif expected and began:
                self._doubt = max(self._doubt - 0.25, 1)
        return self._cycle

    def _label(self, matrix: np.ndarray) -> Phase | None:
        self._peak = max(float(matrix.sum()), 0.99 * self._peak)
        if matrix.sum() <= IDLE_SHARE * self._peak:
            return None
        unit = _unit_vector(matrix)
        phase = max(self._phases, key=lambda each: each.likeness(unit), default=None)
        if phase is None or phase.likeness(unit) < SAME_PHASE:
            phase = Phase(np.zeros_like(unit))
        else:
            self._phases.remove(phase)
        self._phases.append(phase)  # so the one that is forgotten is the longest unseen
        phase.direction = 0.8 * phase.direction + unit
        phase.samples.append(matrix)
        phase.count += 1
        return phase

    def _find(self) -> Cycle | None:
        """Of the lengths of cycle that fit, the one that has held for the most runs."""
        runs, best, most = list(self._runs), 0, 0
        for length in range(2, min(len(runs), MOST_RUNS + 1)):
            matched = _matching_runs(runs, length)
            if matched < self._doubt or matched + length <= most:
                continue
            busy = [run.periods for run in runs[-length - 1 : -1] if run.phase]
            if matched > length or (len(busy) >= 3 and max(busy) <= SHORT_PERIODS):
                best, most = length, matched + length
        if not best:
            return None
        *later, now = runs[-best:]
        usual = runs[-best - 1].periods
        this = Run(now.phase, max(usual, now.periods))
        ordered = [*later, this] if now.periods == usual else [this, *later]
        phases = {run.phase for run in ordered if run.phase}
        if len(phases) > MOST_PHASES or not any(_differ(*two) for two in combinations(phases, 2)):
            return None
        busy_runs = tuple(run for run in ordered if run.phase)
        periods, age = (sum(run.periods for run in each) for each in (ordered, runs[-most:]))
        return Cycle(busy_runs, periods, age)


def _matching_runs(runs: list[Run], length: int) -> int:
    """How many of the last runs repeat those `length` earlier."""
    for matched, place in enumerate(range(len(runs) - 1, length - 1, -1)):
        run, earlier = runs[place], runs[place - length]
        slack = (max(run.periods, earlier.periods) + 1) // 4
        # The last run has not ended, and the first may have begun before we looked.
        too_long = place > length and run.periods > earlier.periods + slack
        too_short = matched > 0 and run.periods < earlier.periods - slack
        if run.phase is not earlier.phase or too_long or too_short:
            return matched
    return len(runs) - length


def _differ(one: Phase, other: Phase) -> bool:
    return one.likeness(other.direction / np.linalg.norm(other.direction)) < DISTINCT


def _unit_vector(matrix: np.ndarray) -> np.ndarray:
    """Dot products of these are correlations of the square roots. Even matrices are all alike."""
    racks, values = len(matrix), np.sqrt(matrix).ravel()
    level = values.sum() / (racks * (racks - 1))
    values -= level
    values[:: racks + 1] = 0.3 * np.sqrt(racks) * level  # in place of the diagonal
    return np.asarray(values / np.linalg.norm(values))
