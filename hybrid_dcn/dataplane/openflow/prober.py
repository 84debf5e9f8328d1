"""Evidence from the data plane: that a fibre carries frames both ways, and where to."""

from __future__ import annotations

import math
import secrets
from dataclasses import dataclass, field

from hybrid_dcn.base.clock import Clock
from hybrid_dcn.base.tasks import Task, Until
from hybrid_dcn.dataplane.openflow.labels import FABRIC_MAC
from hybrid_dcn.dataplane.openflow.messages import Action, PacketOut
from hybrid_dcn.dataplane.openflow.packets import NEAREST_BRIDGE, PROBE, Frame
from hybrid_dcn.dataplane.openflow.switches import Switches
from hybrid_dcn.domain.requests import Probe, Proof
from hybrid_dcn.domain.wiring import Wire
from topologies import Port

NONCE_BYTES = 16
FIRST_RESEND_S = 0.01
LAST_RESEND_S = 0.1
PROBES_PER_S = 1000  # resent, in all; more would only queue behind the first ones
LAST_TRIES = 3


@dataclass(eq=False)
class _Trial:
    ends: Wire
    heard_at: set[Port] = field(default_factory=set)
    working_since: float = math.inf
    send_at: float = -math.inf
    resend_s: float = FIRST_RESEND_S


class Prober:
    """Carries out one request at a time."""

    def __init__(self, clock: Clock, switches: Switches) -> None:
        self._clock, self._switches = clock, switches
        self._trials: dict[Port, _Trial] = {}
        self._unproved: dict[_Trial, None] = {}
        self._nonces: dict[Port, bytes] = {}  # by the port that sends each
        self._senders: dict[bytes, Port] = {}
        self._strays: dict[Port, Port] = {}
        self._hold_s = self._false_start_s = 0.0
        self._news = False

    def probe(self, request: Probe) -> Task[Proof]:
        trials = [_Trial(ends) for ends in sorted(request.wires)]
        self._trials = {port: trial for trial in trials for port in trial.ends}
        self._unproved, self._nonces, self._senders, self._strays = {}, {}, {}, {}
        self._hold_s, self._false_start_s = request.hold_s, 0.0
        for trial in trials:
            self._begin(trial)
        deadline = self._clock.now + request.timeout_s
        while self._unproved and self._clock.now < deadline:
            self._news = False
            for trial in self._unproved:
                if trial.send_at <= self._clock.now:
                    self._send(trial)
            next_at = min(trial.send_at for trial in self._unproved)
            yield Until(lambda: self._news or not self._unproved, min(deadline, next_at))
        yield from self._try_once_more()
        self._trials, self._senders = {}, {}
        proved = frozenset(trial.ends for trial in trials if trial not in self._unproved)
        return Proof(proved, self._false_start_s, self._strays)

    def on_frame(self, port: Port, frame: Frame) -> None:
        sender = self._senders.get(frame.payload[:NONCE_BYTES])
        if sender is None:
            return
        trial, now = self._trials[sender], self._clock.now
        if {sender, port} != set(trial.ends):
            self._strays[sender] = port
            return
        trial.heard_at.add(port)
        if len(trial.heard_at) == 2:
            trial.heard_at.clear()
            trial.working_since = min(trial.working_since, now)
            trial.send_at = trial.working_since + self._hold_s
            if now >= trial.send_at:
                self._unproved.pop(trial, None)
            else:
                self._news = True

    def on_port(self, port: Port, up: bool) -> None:
        trial = self._trials.get(port)
        if trial is None:
            return
        if not up:
            self._false_start_s = max(self._false_start_s, self._clock.now - trial.working_since)
            self._begin(trial)
        trial.send_at, trial.resend_s, self._news = -math.inf, FIRST_RESEND_S, True

    def _begin(self, trial: _Trial) -> None:
        """With new nonces, so that a probe still on its way proves nothing."""
        trial.heard_at.clear()
        trial.working_since, self._unproved[trial] = math.inf, None
        for end in trial.ends:
            self._senders.pop(self._nonces.get(end, b""), None)
            self._nonces[end] = nonce = secrets.token_bytes(NONCE_BYTES)
            self._senders[nonce] = end

    def _try_once_more(self) -> Task[None]:
        """It may be we or the switches that were late. Barriers wait for both, however slow."""
        for _ in range(LAST_TRIES):
            waiting = list(self._unproved)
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
            for port in trial.ends:
                frame = Frame(NEAREST_BRIDGE, FABRIC_MAC, PROBE, self._nonces[port]).pack()
                self._switches.send(
                    port.switch, [PacketOut(frame, (Action("output", port.number),))]
                )
