"""Judges each move of the optics by what it really gained, and bars the next from doing the same.

Counters cannot show that one flow waits for another, or that a pattern is about to end, so a move
can promise a gain and give none: its pairs are no faster, and a link is still busy. Then another
for the same traffic must promise much more, for a time that doubles at each failure.

A move also fails if it undoes the last one, and its pairs stop sending just as it ends. It has then
only changed which part of a job waits for the rest, so the bar covers every part of that job.
"""

from __future__ import annotations

from collections import deque
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from hybrid_dcn.domain.requests import Change
from hybrid_dcn.domain.wiring import RackPair

PAID = 1.1  # a smaller measured gain is within the noise of TCP and of the counters
HIGHER = 1.5  # times the failed promise
SAME_TRAFFIC = 0.75  # of the bytes are in the same pairs
FIRST_BAR_S, LONGEST_BAR_S = 60.0, 3600.0
BARS_KEPT = 16


class _Poll(NamedTuple):
    end_s: float
    span_s: float
    pairs: np.ndarray  # the large ones, as flat indices
    rates: np.ndarray


@dataclass
class _Trial:
    promised: float
    traffic: _Poll
    rates_before: np.ndarray
    began_s: float
    undoes: bool  # the last move
    ended_s: float = np.inf


class _Bar(NamedTuple):
    traffic: _Poll
    gain: float
    until_s: float
    length_s: float
    job: np.ndarray  # pairs; traffic among these is barred too

    def covers(self, poll: _Poll) -> bool:
        in_job = poll.rates[np.isin(poll.pairs, self.job)].sum() / poll.rates.sum()
        return bool(max(_overlap(self.traffic, poll), in_job) > SAME_TRAFFIC)


class MoveJudge:
    def __init__(self, period_s: float) -> None:
        self._period_s = period_s
        self._polls: deque[_Poll] = deque()
        self._traffic: _Poll | None = None  # the last poll in which any large pair sent
        self._busy = False
        self._trial: _Trial | None = None
        self._replaced: tuple[RackPair, ...] | None = None  # the circuits before the last move
        self._bars: deque[_Bar] = deque(maxlen=BARS_KEPT)

    def observe(self, now: float, span_s: float, large_rates: np.ndarray, busy: bool) -> None:
        """`busy` is whether any link was."""
        pairs, trial = np.flatnonzero(large_rates), self._trial
        self._polls.append(poll := _Poll(now, span_s, pairs, large_rates.flat[pairs]))
        if len(pairs):
            self._traffic, self._busy = poll, busy
        if trial and now >= trial.ended_s + max(
            self._period_s, 2 * (trial.ended_s - trial.began_s)
        ):
            self._judge(now, trial)
        oldest_s = min(now - self._period_s, self._trial.began_s if self._trial else now)
        while self._polls[0].end_s <= oldest_s:
            self._polls.popleft()

    def note(self, now: float, change: Change) -> None:
        """A change has begun or ended. Only one that promised a gain is judged."""
        if change.state == "started":
            if self._trial:
                self._judge(now, self._trial)
            if change.expected_gain > PAID and self._traffic:
                rates, _ = self._rates(self._traffic.pairs, now - self._period_s)
                undoes = change.after == self._replaced
                self._trial = _Trial(change.expected_gain, self._traffic, rates, now, undoes)
            self._replaced = change.before
        elif self._trial and change.state == "done":
            self._trial.ended_s = min(self._trial.ended_s, now)
        else:
            self._trial = None

    def least_gain(self, now: float) -> float:
        """What a move for the present traffic must promise."""
        bars = self._bars_on(self._traffic) if self._traffic else []
        return max((bar.gain for bar in bars if bar.until_s > now), default=1.0)

    def _bars_on(self, traffic: _Poll) -> list[_Bar]:
        return [bar for bar in self._bars if bar.covers(traffic)]

    def _judge(self, now: float, trial: _Trial) -> None:
        self._trial = None
        after, used_s = self._rates(trial.traffic.pairs, trial.ended_s)
        change_s, going = trial.ended_s - trial.began_s, (after > 0) & (trial.rates_before > 0)
        before, after = trial.rates_before[going], after[going]
        faster = (
            after.sum() >= PAID * before.sum() or (1 / before).sum() >= PAID * (1 / after).sum()
        )
        # With slow optics, the traffic may be over before the circuits make up for the dark time.
        too_late = change_s > self._period_s and used_s < change_s
        swapped = trial.undoes and self._silent_at(trial) < trial.ended_s + change_s
        if swapped or too_late or (self._busy and not faster):
            earlier_s = max((bar.length_s for bar in self._bars_on(trial.traffic)), default=0)
            length_s = min(2 * earlier_s or FIRST_BAR_S, LONGEST_BAR_S)
            job = np.concatenate([poll.pairs for poll in self._polls]) if swapped else np.zeros(0)
            bar = _Bar(trial.traffic, HIGHER * trial.promised, now + length_s, length_s, job)
            self._bars.append(bar)

    def _silent_at(self, trial: _Trial) -> float:
        """When the pairs that the move was for first all stopped."""
        later = (poll for poll in self._polls if poll.end_s > trial.began_s)
        silent = (poll for poll in later if not np.isin(trial.traffic.pairs, poll.pairs).any())
        return next((poll.end_s - poll.span_s for poll in silent), np.inf)

    def _rates(self, pairs: np.ndarray, since_s: float) -> tuple[np.ndarray, float]:
        """Over the polls in which any of the pairs sent, up to its own last; and their time."""
        sent, took_s, active_s = np.zeros(len(pairs)), np.ones(len(pairs)), 0.0
        for poll in (poll for poll in self._polls if poll.end_s > since_s):
            _, ours, theirs = np.intersect1d(pairs, poll.pairs, True, return_indices=True)
            active_s += poll.span_s * bool(len(ours))
            sent[ours] += poll.rates[theirs] * poll.span_s
            took_s[ours] = active_s
        return sent / took_s, active_s


def _overlap(first: _Poll, second: _Poll) -> float:
    """The share of their bytes that two polls have in the same pairs."""
    _, a, b = np.intersect1d(first.pairs, second.pairs, True, return_indices=True)
    shares = first.rates[a] / first.rates.sum(), second.rates[b] / second.rates.sum()
    return float(np.minimum(*shares).sum())
