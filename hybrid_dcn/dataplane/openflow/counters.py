"""From readings of a switch's counters to amounts and rates.

Open vSwitch's counters are *live*: a rate is the increase between two readings. Most hardware
copies its counters from its chips every few seconds, so that most readings show no increase and
one shows all of it. There a rate is the increase over the *refresh interval*, and holds until the
next refresh is due. The monitor keeps one counter of each switch rising and reads often, so the
interval is the time between that counter's changes, and the counters are live if every reading
changes.

Each counter is timed by itself, since a switch need not copy them all at once.
"""

from __future__ import annotations

import statistics
from collections import deque
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from hybrid_dcn.dataplane.openflow.messages import UNSUPPORTED

# So many changes in a row, in so short a time, mean live. More would only take longer to find.
LIVE_CHANGES, LIVE_WITHIN_S = 3, 1.0
INTERVALS_KEPT = 16  # more give a finer interval, and follow a change of setting more slowly
OVERDUE = 1.3  # refresh intervals; a counter that is still for so long has no traffic
LONGEST_REFRESH_S = 60.0
WRAP = 1 << 32
ACK_BYTES, FULL_BYTES, JUMBO_BYTES = 66, 1514, 9216
MOST_ACKS = 0.8  # for each data packet; nearer to 1, the two directions cannot be told apart


class Count(NamedTuple):
    column: int  # what it is added to: a rack, or a port
    bytes: int
    packets: int
    age_s: float = 0.0


class Amounts(NamedTuple):
    """Each is [2, columns], of bytes and of packets."""

    sent: np.ndarray  # since the last were taken
    per_s: np.ndarray


class _Change(NamedTuple):
    at: float
    column: int
    bytes: int
    packets: int
    unread_s: float  # since the reading before


class Counters:
    """The rule counters of one switch, or its port counters."""

    def __init__(self, columns: int) -> None:
        self.columns, self.live = columns, False
        self.counts_bytes = True
        self.wraps = False  # a counter has passed 32 bits and begun again
        self._last: Mapping[int, Count] | None = None
        self._sent, self._per_s = np.zeros((2, columns)), np.zeros((2, columns))
        self.read_at = self._taken_at = self._began_at = self._changed_at = 0.0
        self._began_empty = False
        self._changes: dict[int, _Change] = {}  # the last of each counter, unless they are live
        self._sizes: dict[
            int, tuple[float, int]
        ] = {}  # if they wrap: the last frames, and how many
        self._intervals: deque[float] = deque(maxlen=INTERVALS_KEPT)
        self._streak: deque[float] = deque(maxlen=LIVE_CHANGES + 1)  # readings that all changed

    @property
    def refresh_s(self) -> float | None:
        """0 if the counters are live, and None until that is known."""
        if self.live or not self._intervals:
            return 0.0 if self.live else None
        usual = statistics.median_low(self._intervals)
        return statistics.fmean(s for s in self._intervals if usual / 1.5 <= s <= usual * 1.5)

    @property
    def seem_live(self) -> bool:
        """Every reading shows a change, though they may be too far apart to prove it."""
        return len(self._streak) > LIVE_CHANGES

    @property
    def still_s(self) -> float:
        """How long the readings have shown no change."""
        return self.read_at - self._changed_at

    def measure_again(self, now: float) -> None:
        """For a new session, which may be with another switch."""
        self.live, self._changes, self._changed_at = False, {}, now
        self._intervals.clear()
        self._streak.clear()
        self._began_empty = False

    def add(self, reading: Mapping[int, Count], at: float) -> None:
        """The first reading is only a base. In later ones, a new counter counts from zero."""
        last, self._last, unread_s, self.read_at = self._last, reading, at - self.read_at, at
        if any(count.packets not in (0, UNSUPPORTED) for count in reading.values()):
            self.counts_bytes = any(c.bytes not in (0, UNSUPPORTED) for c in reading.values())
        if last is None:
            self._taken_at = self._began_at = self._changed_at = at
            self._began_empty = not any(c.packets not in (0, UNSUPPORTED) for c in reading.values())
            return
        changes = {}
        for key, new in reading.items():
            old = last.get(key, _ZERO)
            if new.bytes != old.bytes or new.packets != old.packets:
                sent, packets = self._increase(key, old, new)
                if sent or packets:
                    changes[key] = _Change(at, new.column, sent, packets, unread_s)
        if changes:
            _, columns, *amounts, _ = zip(*changes.values(), strict=True)
            for total, amount in zip(self._sent, amounts, strict=True):
                total += np.bincount(columns, np.array(amount, float), len(total))
        if not self.live:
            self._time(changes, at)
            self._changes = {k: c for k, c in (self._changes | changes).items() if k in reading}
        if len(self._sizes) > len(reading):
            self._sizes = {key: size for key, size in self._sizes.items() if key in reading}

    def take(self) -> Amounts:
        sent, self._sent = self._sent, np.zeros_like(self._sent)
        elapsed_s, self._taken_at = self.read_at - self._taken_at, self.read_at
        refresh_s = self.refresh_s
        if self.live or self.seem_live:
            self._per_s = sent / elapsed_s if elapsed_s > 0 else self._per_s
        elif refresh_s or self._began_empty or self.still_s > LONGEST_REFRESH_S:
            self._per_s = np.zeros_like(sent)
            for change in self._changes.values():
                span_s = refresh_s or max(change.at - self._began_at, LIVE_WITHIN_S)
                if self.read_at - change.at <= OVERDUE * (refresh_s or LONGEST_REFRESH_S):
                    span_s *= max(round(change.unread_s / span_s), 1)
                    self._per_s[:, change.column] += change.bytes / span_s, change.packets / span_s
        return Amounts(sent, self._per_s)

    def _time(self, changes: Mapping[int, _Change], at: float) -> None:
        if not changes:
            self._streak.clear()
            return
        gaps = [at - self._changes[key].at for key in changes if key in self._changes]
        if gaps and min(gaps) <= LONGEST_REFRESH_S:
            self._intervals.append(min(gaps))
        self._changed_at = at
        self._streak.append(at)
        self.live = self.seem_live and at - self._streak[0] < LIVE_WITHIN_S

    def _increase(self, key: int, old: Count, new: Count) -> tuple[int, int]:
        """In bytes and packets. A counter that has fallen has either wrapped or been reset."""
        packets = 0 if new.packets == UNSUPPORTED else new.packets - old.packets
        sent = 0 if new.bytes == UNSUPPORTED else new.bytes - old.bytes
        fell = sent < 0 or packets < 0
        if fell and not _has_wrapped(old, new, sent % WRAP, packets):
            return new.bytes % UNSUPPORTED, new.packets % UNSUPPORTED
        if fell:
            self.wraps, sent, packets = True, sent % WRAP, packets % WRAP
        if not (self.wraps and self.counts_bytes and packets):
            return sent, packets
        # At 10 Gbit/s, 32 bits last 3.4 s. The packets say how often they have run out.
        size, before = self._sizes.get(key, (FULL_BYTES, 0))
        size = size if 8 * before > packets else FULL_BYTES
        sent += WRAP * max(round((packets * size - sent) / WRAP), 0)
        self._sizes[key] = sent / packets, packets
        return sent, packets


def _has_wrapped(old: Count, new: Count, sent: int, packets: int) -> bool:
    """After a reset the age has fallen too, or the packets could not hold the bytes."""
    narrow = max(old.bytes % UNSUPPORTED, old.packets % UNSUPPORTED) < WRAP
    if not narrow or new.age_s < old.age_s or (packets < 0 and old.packets < WRAP // 2):
        return False
    return sent <= (JUMBO_BYTES * (packets % WRAP) if packets else WRAP // 2)


_ZERO = Count(0, 0, 0)


def counting_costs(rules: Counters | None, ports: Counters) -> Iterator[str]:
    """What the operator loses by the way that a switch counts, in plain words."""
    if rules and (every_s := round(rules.refresh_s or 0)) > LIVE_WITHIN_S:
        yield f"rule counters every {every_s} s: new traffic is seen up to {2 * every_s} s late"
    if (every_s := round(ports.refresh_s or 0)) > LIVE_WITHIN_S:
        yield f"port counters every {every_s} s: draining a circuit takes up to {2 * every_s} s"
    if rules and not rules.counts_bytes:
        yield "rules count only packets: each pair's bytes are estimated"
    if ports.wraps or (rules and rules.wraps):
        yield "counters of 32 bits: bytes are estimated when they wrap twice between readings"


def frame_sizes(packets: np.ndarray, mean_bytes: np.ndarray) -> np.ndarray:
    """[racks, racks]: each pair's bytes a packet, for switches whose rules count only packets.

    `mean_bytes` is the mean frame that each rack's hosts send, which port counters give. A pair's
    packets are taken to be full frames, and small acknowledgements of the other direction's.
    """
    full, totals = max(FULL_BYTES, mean_bytes.max()), packets.sum(axis=1)
    mean = mean_bytes @ totals / max(totals.sum(), 1e-9)
    acks = np.clip((full - mean) / max(mean - ACK_BYTES, 1), 0, MOST_ACKS)
    data = np.clip((packets - acks * packets.T) / (1 - acks**2), 0, packets)
    sizes = ACK_BYTES + (full - ACK_BYTES) * data / np.maximum(packets, 1e-9)
    modelled = (sizes * packets).sum(axis=1) / np.maximum(totals, 1e-9)
    return np.asarray(sizes * (mean_bytes / np.maximum(modelled, ACK_BYTES))[:, None])
