"""Evidence from the data plane: that a light path carries frames, and that a port is quiet."""

from __future__ import annotations

import math
import secrets
from dataclasses import dataclass, field

from hybrid_dcn.control.clock import Clock
from hybrid_dcn.control.requests import Drain, Probe, Proof
from hybrid_dcn.control.switches import Switches
from hybrid_dcn.control.tasks import Task, Until
from hybrid_dcn.control.wiring import Wire
from hybrid_dcn.forwarding.labels import FABRIC_MAC
from hybrid_dcn.forwarding.messages import Action, PacketOut
from hybrid_dcn.forwarding.packets import PROBE, Frame
from topologies import Port

NEAREST_BRIDGE = "01:80:c2:00:00:0e"  # no Ethernet switch passes this on
NONCE_BYTES = 16
FIRST_RESEND_S = 0.01
LAST_RESEND_S = 0.1
PROBES_PER_S = 1000  # resent, in all; more would only queue behind the first ones
LAST_TRIES = 3
DRAIN_ROUNDS = 40


@dataclass(eq=False)
class _Trial:
    ends: Wire
    heard_at: set[Port] = field(default_factory=set)
    working_since: float = math.inf
    proved: bool = False
    send_at: float = -math.inf
    resend_s: float = FIRST_RESEND_S


class Prober:
    def __init__(self, clock: Clock, switches: Switches) -> None:
        self._clock, self._switches = clock, switches
        self._trials: dict[Port, _Trial] = {}
        self._nonces: dict[Port, bytes] = {}  # by the port at which each should arrive
        self._hold_s = self._false_start_s = 0.0
        self._news = False

    def probe(self, request: Probe) -> Task[Proof]:
        trials = [_Trial(ends) for ends in sorted(request.wires)]
        self._trials = {port: trial for trial in trials for port in trial.ends}
        self._nonces = {port: secrets.token_bytes(NONCE_BYTES) for port in self._trials}
        self._hold_s, self._false_start_s = request.hold_s, 0.0
        deadline = self._clock.now + request.timeout_s
        while (waiting := [t for t in trials if not t.proved]) and self._clock.now < deadline:
            self._news = False
            for trial in waiting:
                if trial.send_at <= self._clock.now:
                    self._send(trial)
            yield Until(lambda: self._news, min(deadline, *(trial.send_at for trial in waiting)))
        yield from self._try_once_more(trials)
        self._trials, self._nonces = {}, {}
        return Proof(frozenset(trial.ends for trial in trials if trial.proved), self._false_start_s)

    def on_frame(self, port: Port, frame: Frame) -> None:
        if frame.payload[:NONCE_BYTES] != self._nonces.get(port):
            return
        trial, now = self._trials[port], self._clock.now
        trial.heard_at.add(port)
        if len(trial.heard_at) == 2:
            trial.heard_at.clear()
            trial.working_since = min(trial.working_since, now)
            trial.send_at = trial.working_since + self._hold_s
            trial.proved, self._news = now >= trial.send_at, True

    def on_port(self, port: Port, up: bool) -> None:
        trial = self._trials.get(port)
        if trial is None:
            return
        if not up:
            self._false_start_s = max(self._false_start_s, self._clock.now - trial.working_since)
            trial.heard_at.clear()
            trial.working_since, trial.proved = math.inf, False
            for end in trial.ends:  # a probe still on its way proves nothing now
                self._nonces[end] = secrets.token_bytes(NONCE_BYTES)
        trial.send_at, trial.resend_s, self._news = -math.inf, FIRST_RESEND_S, True

    def see_drained(self, request: Drain, wait_s: float) -> Task[bool]:
        """A barrier does not wait for caches and queues, so watch the counters stand still."""
        lit = {port for port in request.ports if self._switches.is_up(port)}
        shining = (port for ends in request.wires if not lit.isdisjoint(ends) for port in ends)
        if any(port.switch not in self._switches.online for port in shining):
            return False  # a switch that we cannot reach is alive, and may be sending
        if not lit:
            return True
        before = None
        for _ in range(DRAIN_ROUNDS):
            replies = yield from self._switches.ask({port.switch for port in lit}, "port_counters")
            if any(port.switch not in replies for port in lit):
                return False
            sent = [dict(replies[port.switch]).get(port.number) for port in lit]
            if sent == before:
                return True
            before = sent
            yield Until(deadline=self._clock.now + wait_s)
        return False

    def _try_once_more(self, trials: list[_Trial]) -> Task[None]:
        """It may be we or the switches that were late. Barriers wait for both, however slow."""
        for _ in range(LAST_TRIES):
            waiting = [trial for trial in trials if not trial.proved]
            for trial in waiting:
                self._send(trial)
            names = {port.switch for trial in waiting for port in trial.ends}
            for _ in ("sent", "heard") if waiting else ():
                yield from self._switches.ask(sorted(names), "barrier")
                yield Until(deadline=self._clock.now + FIRST_RESEND_S)

    def _send(self, trial: _Trial) -> None:
        trial.send_at = self._clock.now + max(trial.resend_s, len(self._trials) / PROBES_PER_S)
        trial.resend_s = min(2 * trial.resend_s, LAST_RESEND_S)
        if all(map(self._switches.is_up, trial.ends)):
            for near, far in (trial.ends, trial.ends[::-1]):
                frame = Frame(NEAREST_BRIDGE, FABRIC_MAC, PROBE, self._nonces[far]).pack()
                self._switches.send(
                    near.switch, [PacketOut(frame, (Action("output", near.number),))]
                )
