"""From the data plane's polls to what the planner is told: each period's demand, and the flows.

Theory of operation. A period's demand is what the racks would have sent had no link been full.
Traffic is taken to be a few large flows until there is evidence that it is many: then nearly all
bytes are in pairs with many active buckets, or in many small pairs, and splits by weight hold.
While few large flows are sending, the switches are polled several times a period, since each of
those flows is stuck for as long as it goes unnoticed.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from hybrid_dcn.base.clock import Clock
from hybrid_dcn.control.announced import Backlog, with_announced
from hybrid_dcn.control.large_flows import FlowTracker
from hybrid_dcn.control.load_check import BUSY, LoadCheck
from hybrid_dcn.control.loop import ControlLoop
from hybrid_dcn.control.move_judge import MoveJudge
from hybrid_dcn.dataplane.measurement import Measurement, large_pairs
from hybrid_dcn.dataplane.trunks import NOWHERE, Trunks
from hybrid_dcn.domain.demand import Demand, FlowState, LargeFlows
from hybrid_dcn.domain.network import GBIT_PER_BYTE
from hybrid_dcn.traffic.estimation import held_back, natural_demand
from topologies import Port

SATURATED = 0.85  # a link's load; lower credits more pairs with demand that they may not have
IDLE = 0.05  # of a rack's fixed links; below this everywhere, no circuit would help
POLLS_A_PERIOD = 5  # at most; more notice a flow sooner, but measure it worse
SHORTEST_POLL_S = 0.1
POLLING_SHARE = 0.3  # of the time, at most
QUICK_PERIODS = 5  # polls stay quick for this long after the last large flow
MANY_PAIRS = 16  # large pairs a rack: so many spread over the links even if each is one flow
FEW_SHARE = 0.1, 0.25  # of the bytes in few flows: below the first they are many, until the second
MANY_PERIODS = 2  # of evidence, before weighted splits are trusted
URGENT_GAIN = 2.0  # a move that promises this much does not wait
IDLE_PERIODS = 8  # after which the next traffic is unknown again


class DemandEstimator:
    """It tells `loop` what it finds."""

    def __init__(self, loop: ControlLoop, clock: Clock) -> None:
        self._loop, self._clock, self._control = loop, clock, loop.fabric.control
        fabric, self._period_s = loop.fabric, loop.fabric.control.period_s
        self.trunks = trunks = Trunks(fabric)
        racks = len(fabric.racks)
        uplinks = trunks.reduce(np.add, trunks.gbps)[:racks] / GBIT_PER_BYTE
        fixed_gbps = trunks.reduce(np.add, trunks.gbps * ~trunks.optical)[:racks]
        self._fixed_uplinks = fixed_gbps / GBIT_PER_BYTE
        hosts = [(r.host_gbps or np.inf) * len(r.host_ports) for r in fabric.racks.values()]
        self._rack_limit = np.minimum(uplinks, np.array(hosts) / GBIT_PER_BYTE)
        self._tracker, self._backlog = FlowTracker(racks, self._period_s), Backlog(self._period_s)
        self.check, self.judge = LoadCheck(trunks, list(fabric.nodes)), MoveJudge(self._period_s)
        self.latest = self._last_poll = Measurement.empty(trunks)  # `latest` is of a whole period
        self.estimated = np.zeros((racks, racks))  # bytes a second, at the measured scale
        self.flows = LargeFlows.none()
        self.many = self._control.flows == "many"
        self._polls: list[tuple[float, Measurement, np.ndarray]] = []  # spans, and pairs held back
        self._polled_at = self._period_began = self._few_at = self._active_at = clock.now
        self._busy_at = self._flows_at = -np.inf
        self._scale = 1.0
        if self._control.routing != "ecmp":
            loop.flow_state = self._flow_state

    def take(self, measured: Measurement, scale: float) -> Demand | None:
        """Gives the period's demand if this poll ends one, and there was more than a trickle."""
        now, loop = self._clock.now, self._loop
        span_s, self._polled_at, self._last_poll = max(now - self._polled_at, 1e-3), now, measured
        self._scale = scale
        if loop.flow_state:
            self._follow_flows(measured, scale, span_s)
        self._polls.append((span_s, measured, self.check.held_pairs))
        if now + span_s / 2 < self._period_began + self._period_s:
            return None
        began, self._period_began = self._period_began, now
        if (sent := self._end_period(scale)) is None:
            return None
        self._active_at = now
        demand = Demand(sent, now, now - began, self.flows)
        loop.observe(demand)
        return demand

    @property
    def period_ended(self) -> bool:
        return not self._polls

    def poll_interval_s(self, took_s: float) -> float:
        """From the start of the last poll, which `took_s`, to that of the next."""
        shortest_s = self._last_poll.refresh_s
        if self.many or self._clock.now > self._flows_at + QUICK_PERIODS * self._period_s:
            return self._period_s * (1 if self.period_ended else 1 / POLLS_A_PERIOD)
        polls = self._period_s // max(shortest_s, SHORTEST_POLL_S, took_s / POLLING_SHARE)
        return self._period_s / min(max(polls, 1), POLLS_A_PERIOD)

    def _follow_flows(self, measured: Measurement, scale: float, span_s: float) -> None:
        now, loop, tracker = self._clock.now, self._loop, self._tracker
        large = measured.rates * large_pairs(self.trunks, measured.rates, scale)
        sending = tracker.update(now, loop.optics.change_s, large, measured.buckets)
        busy = bool((measured.loads >= BUSY).any())
        self.judge.observe(now, span_s, large, busy)
        if loop.plan:
            # Beside weighted splits, only the pairs with few flows are placed.
            own = ~(self.many & tracker.many[sending.src, sending.dst])
            placed = sending._replace(bytes_per_s=sending.bytes_per_s * own)
            smoothing, wires = min(span_s / self._period_s, 1), loop.optics.proved
            tracker.mark_held(
                self.check.update(loop.plan, wires, measured, scale, placed, smoothing)
            )
        before, self.flows, was_congested = self.flows, tracker.present(), self._congested
        self._busy_at = now if busy else self._busy_at
        self._flows_at = now if len(self.flows.src) else self._flows_at
        was_many = self.many
        self.many = self._control.flows == "many" or self._are_many(measured, large)
        same = all(map(np.array_equal, before[:6], self.flows[:6]))
        if not same or (was_many, was_congested) != (self.many, self._congested):
            loop.reconsider()

    @property
    def _congested(self) -> bool:
        return self._clock.now <= self._busy_at + 1.5 * self._period_s

    def _are_many(self, measured: Measurement, large: np.ndarray) -> bool:
        now, tracker = self._clock.now, self._tracker
        few = large * ~tracker.many * (np.count_nonzero(large, axis=1) < MANY_PAIRS)[:, None]
        unknown = few * ~tracker.counted * (measured.buckets is not None)
        known = measured.rates.sum() - unknown.sum()
        share = (few - unknown).sum() / known if known > unknown.sum() * FEW_SHARE[1] else None
        if self.many:
            idle = now > self._active_at + IDLE_PERIODS * self._period_s
            self._few_at = now
            return not idle and (share is None or share < FEW_SHARE[1] or not self._congested)
        if share is None or share > FEW_SHARE[0] or not self._congested:
            self._few_at = now
        return now >= self._few_at + MANY_PERIODS * self._period_s

    def _flow_state(self, down: frozenset[Port]) -> FlowState:
        trunks, peers = self.trunks, self.trunks.peers(down=down)
        fixed_links = np.zeros((trunks.nodes, trunks.nodes), np.int16)
        np.add.at(fixed_links, (trunks.node[peers != NOWHERE], peers[peers != NOWHERE]), 1)
        now, flows, poll = self._clock.now, self.flows, self._last_poll
        left = self._backlog.left(
            now, self._loop.expected, poll.total_bytes, self._rack_limit.max() * self._scale
        )
        many = self.many or np.count_nonzero(left, axis=1).max() >= MANY_PAIRS
        if many:
            few = self._tracker.counted & ~self._tracker.many
            flows = LargeFlows(*(column[few[flows.src, flows.dst]] for column in flows))
        return FlowState(
            flows if many else with_announced(flows, left),
            bool(many),
            congested=self._congested or bool(left.any()),
            placeable=poll.placeable,
            fixed_links=fixed_links,
            other_load=self.check.other_load(),
            least_gain=1.0 if left.any() else self._least_gain(),
        )

    def _least_gain(self) -> float:
        """A job that may just have ended is waited for, or the circuits would move twice."""
        wait = self._tracker.overdue and not self.many
        return max(self.judge.least_gain(self._clock.now), URGENT_GAIN * wait)

    def _end_period(self, scale: float) -> np.ndarray | None:
        """The period's demand, at the fabric file's rates. None when there is hardly any."""
        (spans, polls, held), self._polls = zip(*self._polls, strict=True), []
        rates = np.average([poll.rates for poll in polls], 0, spans)
        loads = np.average([poll.loads for poll in polls], 0, spans)
        self.latest = replace(polls[-1], rates=rates, loads=loads)
        trunks, plan, full = self.trunks, self._loop.plan, loads >= SATURATED
        if plan and full.any():
            arcs = trunks.node[full] * trunks.nodes + trunks.peers(self._loop.optics.proved)[full]
            saturated = np.isin(plan.tail.astype(np.int64) * trunks.nodes + plan.head, arcs)
            limited = held_back(plan, rates, saturated)
            if plan.placement:
                placed = plan.placement.src, plan.placement.dst
                limited[placed] = np.all(held, axis=0)[placed]
            rates = natural_demand(rates, limited, self._rack_limit * scale)
        self.estimated = rates
        busiest = np.maximum(rates.sum(axis=0), rates.sum(axis=1)) / scale
        if (busiest < IDLE * self._fixed_uplinks).all():
            return None
        return np.asarray(rates * self._period_s / scale)
