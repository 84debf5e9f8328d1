"""Elects one of a fabric's controllers, through etcd. It knows nothing of the data plane.

This is etcd's own recipe. Each controller keeps a key alive under a lease, and the one whose key is
oldest leads. A leader therefore stays one until its key goes: when it resigns, or has not renewed
the lease for `LEASE_S`. After a pause it may not know that yet, so nothing relies on its belief:

- Each write to the log is conditional on its key.
- Before each write to the optics it renews the lease, and stops if it cannot (`confirm`).
- The switches are fenced by a term, which only a leader can take, and which only rises.

A leader that cannot reach etcd goes on mending routes until a switch tells it of a successor. It
moves no optics, takes no orders, and calls itself a standby.
"""

from __future__ import annotations

import json
import logging
import math
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import suppress

from hybrid_dcn.base.errors import RunError
from hybrid_dcn.runtime.etcd import Entry, Etcd, EtcdError, end_of
from hybrid_dcn.runtime.shared_log import SharedLog
from hybrid_dcn.runtime.state_file import Row, Table
from hybrid_dcn.runtime.store import Store
from topologies import Fabric

log = logging.getLogger(__name__)

LEASE_S = 3  # shorter takes over sooner, and also from a leader that was only slow
TICK_S = 0.25  # adds to the time of a takeover, and to etcd's load
HAND_OVER_S = 15.0  # that a standby must reach more switches than the leader, to be given the lead
TERMS = 1 << 16  # a switch compares terms modulo this
CANDIDATES, TERM = "candidates/", "term"


class Election:
    def __init__(
        self,
        fabric: Fabric,
        store: Store,
        identity: str,
        reach: Callable[[], int],
        on_role: Callable[[], None],
        on_rows: Callable[[], None],
    ) -> None:
        """`reach` counts the switches connected. `on_rows` hears that a standby's store changed."""
        self._etcd, self._identity, self._reach = Etcd(fabric), identity, reach
        self._on_role, self._on_rows = on_role, on_rows
        self.log = SharedLog(self._etcd, store)
        self.tenure: int | None = None  # the lease under which it leads, as far as it knows
        self.leader: str | None = None
        self.contested = False  # it lost the switches, and etcd has shown no other leader since
        self._lease: int | None = None
        self._valid_until, self._behind_since = -math.inf, math.inf
        self._told: int | None = None
        self._error: str | None = None
        self._resigning, self._stopping = False, threading.Event()
        store.replicate = self._append

    @property
    def is_sure(self) -> bool:
        """It leads, and no other controller can yet have been elected."""
        return self.tenure is not None and time.monotonic() < self._valid_until

    def problems(self) -> Iterator[str]:
        if self._error:
            yield f"{self._error}; the optics stay still, and no order is taken"
        if self.log.doubt:
            yield self.log.doubt

    def confirm(self) -> bool:
        """Ask etcd now. True means that it leads for `LEASE_S` more."""
        with suppress(EtcdError):
            return (tenure := self.tenure) is not None and self._renew(tenure)
        return False

    def next_term(self, above: int) -> int | None:
        with suppress(EtcdError):
            last = int(next((entry.value for entry in self._etcd.get(TERM)), 0))
            behind = (above - last) % TERMS
            term = last + 1 + (behind if behind < TERMS // 2 else 0)
            if self._etcd.write([self._etcd.put(TERM, str(term))], _key(self.tenure)):
                return term
        return None

    def resign(self) -> None:
        """Another controller has the switches. Never waits."""
        self._resigning, self.contested, self.tenure = True, True, None

    def run(self) -> None:
        while not self._stopping.is_set():
            try:
                self._tick()
                error = None
            except Exception as trouble:
                unreachable = isinstance(trouble, EtcdError)
                error = "etcd does not answer" if unreachable else f"etcd: {trouble}"
                if error != self._error and not self._stopping.is_set():
                    log.error("etcd: %s", trouble, exc_info=not isinstance(trouble, RunError))
            self._error = error
            self._stopping.wait(TICK_S)

    def close(self) -> None:
        """The next in line need not wait for the lease to run out."""
        self._stopping.set()
        with suppress(EtcdError):
            self._leave()

    def _tick(self) -> None:
        if self._resigning:
            self._leave()
        if self._lease is not None and not self._renew(self._lease):
            self._lease = None
            self._set_tenure(None)
        if self._lease is None:
            self._lease, self._told, self.log.revision = self._etcd.grant(LEASE_S), None, 0
        lease = self._lease
        if self._told != (reach := self._reach()):
            about = json.dumps({"identity": self._identity, "switches": reach})
            self._etcd.write([self._etcd.put(_key(lease), about, lease)])
            self._told = reach
        queue = sorted(self._etcd.get(CANDIDATES, end_of(CANDIDATES)), key=lambda e: e.created)
        if _key(lease) not in (entry.key for entry in queue):  # somebody deleted it
            self._resigning = True
            self._set_tenure(None)
            return
        self.leader = json.loads(queue[0].value)["identity"]
        if queue[0].key != _key(lease):
            self.contested = False
            if self.log.catch_up(None, lambda: self._renew(lease)):
                self._on_rows()
        elif self.tenure is None:
            self.log.catch_up(_key(lease), lambda: self._renew(lease))
            if self._renew(lease) and not self._resigning:
                self._set_tenure(lease)
        else:
            self._consider_handing_over(queue[1:], reach)

    def _consider_handing_over(self, others: list[Entry], reach: int) -> None:
        now = time.monotonic()
        behind = any(json.loads(entry.value)["switches"] > reach for entry in others)
        self._behind_since = min(self._behind_since, now) if behind else math.inf
        if now > self._behind_since + HAND_OVER_S:
            log.warning("a standby reaches more of the switches, so it is given the lead")
            self._resigning, self._behind_since = True, math.inf
            self._set_tenure(None)

    def _renew(self, lease: int) -> bool:
        asked_at = time.monotonic()
        if alive := self._etcd.renew(lease):
            self._valid_until = asked_at + LEASE_S
        return alive

    def _leave(self) -> None:
        lease, self._lease, self._resigning, self.tenure = self._lease, None, False, None
        if lease is not None:
            with suppress(EtcdError):  # then it runs out by itself, or has
                self._etcd.revoke(lease)

    def _set_tenure(self, tenure: int | None) -> None:
        if tenure != self.tenure:
            self.tenure = tenure
            log.warning("this controller is now %s", "active" if tenure else "a standby")
            self._on_role()

    def _append(self, table: Table, row: Row) -> None:
        if self._error and not self.is_sure:  # do not keep the queue of writes waiting
            raise RunError(self._error)
        self.log.append(_key(self.tenure), table, row)


def _key(lease: int | None) -> str:
    return f"{CANDIDATES}{lease or 0:016x}"
