"""Follows the large flows from poll to poll, through the pauses of jobs that send in turns.

Theory of operation. A flow is a bucket of a busy rack pair. A pair with many active buckets stands
as `SHARES` equal parts, and one whose buckets are not counted as a single flow. A flow that falls
silent is dropped at once, so that its circuit is free for the next transfer, with three exceptions.
If it has come back from a pause before, it is kept for somewhat longer than that pause. If it was
brief, it is kept for a period. And where the optics are slow, it is kept for a few times their
dark time, since a move in vain would cost that much.

A flow on a busy link weighs 1. So does one that sends about as much in bursts: it is waiting for a
slower flow of its own job, and would be as slow in that one's place. Others weigh less.
"""

from __future__ import annotations

import numpy as np

from hybrid_dcn.domain.demand import ANY_BUCKET, BUCKETS, BucketRates, LargeFlows

MANY_BUCKETS = 24  # active within a period: then a split by weights is within about a fifth
SHARES = 8  # more split a pair of many flows more finely, and take longer to place
LEAST_SHARE = 0.05  # of its pair's largest flow
PAUSE_CHANGES = 4  # in a pause that is longer than this many changes, the circuit can serve others
QUICK_CHANGE_S = 0.7  # optics that change sooner than this need not wait to see a flow come back
HELD_PERIODS = 1.5  # for which a flow counts as held back after it last was
PATIENCE = 1.5  # times its usual pause; more holds a circuit longer for a job that has ended
BRIEF_PERIODS = 1.2  # a flow that ended sooner may be waiting for the rest of its job
WAITING_SHARE = 0.5  # of a held flow's mean rate: one that pauses and sends this much is its equal
UNHELD_WEIGHT = 0.7  # at most; lower would tempt more moves that only swap who waits

_SLOTS = BUCKETS + SHARES  # keys of one pair: its buckets, and then its shares
_FLOW = np.dtype(
    [("key", np.int64)]
    + [(name, float) for name in ("first_s", "resumed_s", "last_s", "pause_s", "held_s", "free_s")]
    + [(name, float) for name in ("sent", "rate", "mean_rate")]
)


class FlowTracker:
    def __init__(self, racks: int, period_s: float) -> None:
        self._racks, self._period_s = racks, period_s
        self._flows = np.zeros(0, _FLOW)  # sorted by key; the silent ones too, for a while
        self._buckets_seen: dict[float, np.ndarray] = {}  # by poll, in the last period
        self._pair_last_s = np.full(racks * racks, -np.inf)
        self._pair_pause_s = np.zeros(racks * racks)
        self._pair_pauses = np.zeros(racks * racks, np.int32)
        self._now = self._span_s = self._change_s = 0.0
        self.overdue = False  # a flow has paused for longer than usual, and may have ended
        self.many = np.zeros((racks, racks), bool)  # the pairs that have many flows
        self.counted = np.zeros((racks, racks), bool)  # those whose flows were told apart

    def update(
        self, now: float, change_s: float, rates: np.ndarray, buckets: BucketRates | None
    ) -> LargeFlows:
        """`rates` has the large pairs alone. Gives the flows that sent since the last call."""
        before_s, self._now, self._change_s = self._now, now, change_s
        self._span_s = span_s = min(now - before_s, self._period_s)
        keys, key_rates = self._sending(rates.ravel(), buckets or BucketRates.none(), before_s)
        longest_pause_s = PAUSE_CHANGES * (change_s + span_s)
        forgotten = self._flows["last_s"] < now - 3 * longest_pause_s
        old = self._flows[~(forgotten | self._replaced(keys))]
        new = np.zeros(len(keys), _FLOW)
        new["key"], new["last_s"], new["held_s"] = keys, -np.inf, -np.inf
        merged = np.concatenate((old, new))
        self._flows = flows = merged[np.unique(merged["key"], return_index=True)[1]]
        at = flows["key"].searchsorted(keys)
        sending = flows[at]
        pause_s = before_s - sending["last_s"]
        fresh = pause_s > longest_pause_s
        sending["pause_s"] = _usual_pause(sending["pause_s"], pause_s, longest_pause_s)
        sending["first_s"][fresh], sending["sent"][fresh] = now - span_s, 0
        sending["free_s"][pause_s > 0] = sending["resumed_s"][pause_s > 0] = now - span_s
        sending["mean_rate"][fresh] = key_rates[fresh]
        gone_s = np.where(fresh, span_s, span_s + pause_s)
        recent = key_rates * span_s / gone_s - sending["mean_rate"]
        sending["mean_rate"] += recent * np.minimum(gone_s / self._period_s, 1)
        sending["last_s"], sending["rate"] = now, key_rates
        sending["sent"] += key_rates * span_s
        flows["rate"], flows[at] = 0, sending
        pairs = np.flatnonzero(rates)
        pause_s = before_s - self._pair_last_s[pairs]
        self._pair_pause_s[pairs] = _usual_pause(
            self._pair_pause_s[pairs], pause_s, longest_pause_s
        )
        self._pair_pauses[pairs] = (self._pair_pauses[pairs] + (pause_s > 0)) * (
            pause_s <= longest_pause_s
        )
        self._pair_last_s[pairs] = now
        return self._describe(sending, np.ones(len(at), bool))

    def mark_held(self, held: np.ndarray) -> None:
        """For the flows that `update` gave: whether each one crossed a busy link."""
        at = np.flatnonzero(self._flows["last_s"] == self._now)
        self._flows["held_s"][at[held]] = self._now
        self._flows["free_s"][at[~held]] = self._now

    def present(self) -> LargeFlows:
        """The flows to plan for."""
        flows, span_s = self._flows, self._span_s
        pair, silent_s = flows["key"] // _SLOTS, self._now - flows["last_s"]
        # A job may open new connections for each turn, so its pair's last flows stand for the next.
        with_pair = flows["last_s"] >= self._pair_last_s[pair] - 1.5 * span_s
        with_pair &= self._pair_last_s[pair] < self._now
        pair_pause_s = self._pair_pause_s[pair] * (self._pair_pauses[pair] > 1) * with_pair
        pause_s = np.maximum(flows["pause_s"], pair_pause_s)
        expected = silent_s <= (PATIENCE * pause_s + span_s) * (pause_s > 0)
        # While a flow that it sent beside is still expected, it is likely waiting for that one.
        beside = flows["last_s"] > flows["resumed_s"][expected].min(initial=np.inf)
        expected |= beside & (pause_s > 0) & (silent_s <= PAUSE_CHANGES * (self._change_s + span_s))
        # One flow that is long held back needs its pair's best path more than silent ones may.
        held_long = (silent_s == 0) & (flows["free_s"] <= self._now - self._period_s)
        expected &= (silent_s == 0) | ~np.isin(pair, pair[held_long])
        brief = flows["last_s"] - flows["first_s"] <= BRIEF_PERIODS * self._period_s
        wait_s = np.maximum(brief * self._period_s, 3 * (self._change_s - QUICK_CHANGE_S))
        kept = expected | (with_pair & (silent_s <= wait_s))
        self.overdue = bool((kept & (pause_s > 0) & (silent_s > pause_s + span_s)).any())
        return self._describe(flows[kept], expected[kept])

    def _replaced(self, keys: np.ndarray) -> np.ndarray:
        """Which known flows are silent while their pair sends by a new one."""
        known = self._flows["key"]
        return np.isin(known // _SLOTS, np.setdiff1d(keys, known) // _SLOTS) & ~np.isin(known, keys)

    def _sending(
        self, rates: np.ndarray, buckets: BucketRates, before_s: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """The keys of the flows that are sending, sorted, and their rates."""
        pair = buckets.src * self._racks + buckets.dst
        keys, key_rates = pair * _SLOTS + buckets.bucket, buckets.bytes_per_s
        recent = {
            at: seen for at, seen in self._buckets_seen.items() if at > self._now - self._period_s
        }
        self._buckets_seen = recent | {self._now: keys}
        seen = np.unique(np.concatenate(list(self._buckets_seen.values())))
        many = np.bincount(seen // _SLOTS, minlength=len(rates)) >= MANY_BUCKETS
        largest = np.zeros(len(rates))
        np.maximum.at(largest, pair, key_rates)
        # A table that was just rewritten has counted nothing yet, so its last flows stand.
        last = self._flows[self._flows["last_s"] == before_s]
        last = last[(largest[last["key"] // _SLOTS] == 0) & (last["key"] % _SLOTS < BUCKETS)]
        large = key_rates >= LEAST_SHARE * largest[pair]
        keys, key_rates = np.r_[keys[large], last["key"]], np.r_[key_rates[large], last["rate"]]
        few = (rates > 0)[keys // _SLOTS] & ~many[keys // _SLOTS]
        keys, key_rates = keys[few], key_rates[few]
        counted = many.copy()
        counted[keys // _SLOTS] = True
        self.many, self.counted = (each.reshape(self.many.shape) for each in (many, counted))
        whole, split = np.flatnonzero((rates > 0) & ~counted), np.flatnonzero((rates > 0) & many)
        shares = (split[:, None] * _SLOTS + BUCKETS + np.arange(SHARES)).ravel()
        keys = np.r_[keys, whole * _SLOTS + BUCKETS, shares]
        key_rates = np.r_[key_rates, rates[whole], rates[split].repeat(SHARES) / SHARES]
        order = np.argsort(keys)
        return keys[order], key_rates[order]

    def _describe(self, flows: np.ndarray, expected: np.ndarray) -> LargeFlows:
        pair, slot = np.divmod(flows["key"], _SLOTS)
        held = flows["held_s"] > flows["last_s"] - HELD_PERIODS * self._period_s
        usual = (
            np.median(flows["mean_rate"][held]) if held.any() else flows["mean_rate"].max(initial=1)
        )
        share = flows["mean_rate"] / usual
        waits = (flows["pause_s"] > 0) & (share > WAITING_SHARE)
        weight = np.where(held | waits, 1, share.round(1).clip(0.1, UNHELD_WEIGHT))
        sending = flows["last_s"] == self._now
        weight[~held & (flows["first_s"] > self._now - 1.5 * self._span_s)] = UNHELD_WEIGHT
        return LargeFlows(
            *np.divmod(pair, self._racks),
            bucket=np.where(slot < BUCKETS, slot, ANY_BUCKET),
            weight=weight,
            expected=expected,
            lasting=sending
            & (flows["free_s"] <= self._now - self._period_s)
            & (flows["pause_s"] == 0),
            age_s=self._now - flows["first_s"],
            sent_bytes=flows["sent"],
            bytes_per_s=flows["rate"],
        )


def _usual_pause(usual_s: np.ndarray, pause_s: np.ndarray, longest_s: float) -> np.ndarray:
    """The longest of the recent pauses. One beyond `longest_s` was an end, and not a pause."""
    paused = np.where(pause_s > 0, np.maximum(pause_s, 0.7 * usual_s), usual_s)
    return np.where(pause_s > longest_s, 0, paused)
