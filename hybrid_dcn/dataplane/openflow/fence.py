"""Keeps all but one controller from writing to the switches, with OpenFlow's roles.

A switch has one master. It takes a new one only with a generation id no older than the last, and
then refuses the old master's writes (OpenFlow 1.3, "Multiple Controllers"). Ours has three parts:

    term (16 bits) | tag of the controller's identity (20) | heartbeat (28)

A controller takes a new term each time that it takes the fabric, and claims every switch again at
each heartbeat. So the id says who has a switch, and its movement says that they are alive.

- Elected by etcd, a controller takes its term from etcd and claims the switches at once.
- With no election, it claims switches that are unclaimed or its own. If another's, it watches, and
  takes over only when it reaches most switches and none has moved for a while. Once it has seen
  the other alive it must reach all of them, so that a partition cannot leave each with a part.
- A controller that is overtaken on any one switch gives up all of them.

Nothing but questions is sent to a switch before it is `admitted`. A switch that has no roles is
admitted on the strength of the others. The heartbeat also finds sessions that have gone silent.
"""

from __future__ import annotations

import logging
import math
from collections import Counter
from collections.abc import Callable
from hashlib import blake2b

from hybrid_dcn.base.tasks import Task, Until, until_changed
from hybrid_dcn.dataplane.interface import Context
from hybrid_dcn.dataplane.openflow.messages import Subject
from hybrid_dcn.dataplane.openflow.switches import REPLY_TIMEOUT_S, Connection, Switches
from hybrid_dcn.domain.requests import NextTerm

log = logging.getLogger(__name__)

BEAT_S = 2.0  # shorter finds a silent switch sooner, and some switches log each one
MISSED_BEATS = 3  # fewer risks dropping a switch that is only busy
CHANGES_A_BEAT = 20  # that a slow switch is allowed to take before it answers again
QUIET_S = 12.0  # longer is surer that the other controller is dead, and takes over later
HELD_S = QUIET_S - BEAT_S  # after a heartbeat was sent, if it is answered
GATHER_S = 2.0  # a switch that has just booted cannot tell whether the others are taken
LOOK_AGAIN_S = 1.0
TERM_SHIFT, TAG_SHIFT, TAG_BITS, IDS = 48, 28, 20, 1 << 64
UNCLAIMED = 0, IDS - 1  # what switches report before their first master


def is_ahead(one: int, other: int) -> bool:
    """Generation ids wrap, so switches compare them by their signed difference."""
    return 0 < (one - other) % IDS < IDS // 2


def tag_of(generation: int) -> int:
    return generation >> TAG_SHIFT & (1 << TAG_BITS) - 1


class Fence:
    def __init__(self, context: Context, switches: Switches) -> None:
        self._context, self._clock, self._switches = context, context.clock, switches
        self._leadership = context.leadership
        digest = blake2b(context.identity.encode(errors="replace"), digest_size=8).digest()
        self._tag = tag_of(int.from_bytes(digest))
        self.admitted: dict[str, Connection] = {}
        self.without_roles: set[str] = set()
        self._seen: dict[str, int] = {}  # each switch's generation id, as last read
        self._missed: Counter[str] = Counter()
        self._first_read_at, self._rival_at = math.inf, -math.inf
        self._rival_lived = self._taking_term = False
        if self._leadership.generation is None:
            self._leadership.held_until = -math.inf

    @property
    def held_by_others(self) -> set[str]:
        leadership = self._leadership
        standing_by = leadership.yielding or not leadership.active
        return set(self._switches.online) if standing_by else set()

    def may_write(self, name: str) -> bool:
        connection = self._switches.online.get(name)
        is_admitted = connection is not None and self.admitted.get(name) is connection
        return is_admitted and not self._leadership.lost

    def on_answer(self, name: str, error: str = "") -> None:
        self._missed[name] = 0
        if self.may_write(name) and ("OFPBRC_IS_SLAVE" in error or "OFPRRFC_STALE" in error):
            self._lose(name)

    def admit(self, connection: Connection) -> Task[bool]:
        """Become the switch's master, as soon as we may. False if it went away first."""
        name, leadership = connection.name, self._leadership
        while leadership.active and not leadership.lost:
            if self._switches.online.get(name) is not connection:
                break
            if (yield from self._read(connection)) and (yield from self._claim(connection)):
                self.admitted[name], self._missed[name] = connection, 0
                leadership.held_until = max(leadership.held_until, self._clock.now + HELD_S)
                return True
            yield until_changed(
                lambda: leadership.generation is None, self._clock.now + LOOK_AGAIN_S
            )
        return False

    def run(self, unconfirmed: Counter[str], on_silent: Callable[[str], None]) -> Task[None]:
        """`unconfirmed` counts the changes that each switch is still working through."""
        while True:
            yield Until(lambda: any(map(self.may_write, self.admitted)))
            self._beat()
            yield Until(deadline=self._clock.now + BEAT_S)
            for name in list(filter(self.may_write, self.admitted)):
                if self._missed[name] >= MISSED_BEATS + unconfirmed[name] // CHANGES_A_BEAT:
                    on_silent(name)

    def confirm(self) -> Task[None]:
        """Before the optics move. A long update may have made the last heartbeats late."""

        def is_fresh() -> bool:
            return self._leadership.held_until > self._clock.now + BEAT_S

        if not is_fresh() and self._leadership.generation is not None:
            self._beat()
            yield Until(is_fresh, self._clock.now + QUIET_S)

    def _beat(self) -> None:
        leadership, ours = self._leadership, set(filter(self.may_write, self.admitted))
        leadership.generation = ((leadership.generation or 0) + 1) % IDS
        self._context.spawn(self._await_beat(ours - self.without_roles, "master"))
        if others := ours & self.without_roles:
            self._context.spawn(self._await_beat(others, "description"))

    def _await_beat(self, names: set[str], subject: Subject) -> Task[None]:
        """A switch has missed a beat only if another did not. If all are late, it is we who are."""
        leadership, until = self._leadership, self._clock.now + HELD_S
        ours = leadership.generation or 0
        question = self._switches.put(sorted(names), subject, generation=ours)
        yield Until(lambda: not question.waiting, self._clock.now + BEAT_S)
        if question.answers or leadership.held_until >= until:
            self._missed.update(question.waiting)
        yield Until(
            lambda: question.answers or not question.waiting, until
        )  # late, it still counts
        if (yield from self._switches.answers(question, 0)):
            leadership.held_until = max(leadership.held_until, until)

    def _read(self, connection: Connection) -> Task[bool]:
        """False if the switch neither answered nor refused."""
        name, deadline = connection.name, self._clock.now + REPLY_TIMEOUT_S
        answer = (yield from self._switches.ask([name], "generation")).get(name)
        if self._switches.online.get(name) is not connection or self._clock.now >= deadline:
            return False
        (self.without_roles.discard if answer else self.without_roles.add)(name)
        generation, before = answer[0] if answer else 0, self._seen.get(name)
        self._seen[name] = generation
        self._first_read_at = min(self._first_read_at, self._clock.now)
        watching = self._leadership.generation is None
        if watching and generation != before and self._is_a_rivals(generation):
            self._rival_at = self._clock.now
            self._rival_lived |= before is not None
        return True

    def _is_a_rivals(self, generation: int) -> bool:
        leadership = self._leadership
        if generation in UNCLAIMED:
            return False
        return leadership.contested or not (leadership.elected or tag_of(generation) == self._tag)

    def _claim(self, connection: Connection) -> Task[bool]:
        name, leadership = connection.name, self._leadership
        if leadership.generation is None:
            yield Until(self._has_seen_enough, self._first_read_at + GATHER_S)
        yield Until(lambda: not self._taking_term)
        if leadership.generation is None:
            if not self._may_take_over():
                return False
            yield from self._take_term(max(self._claimed().values(), default=0))
        seen = self._seen[name]
        if self._is_overtaken(seen):
            if self._is_a_rivals(seen):
                self._lose(name)
                return False
            yield from self._take_term(seen)
        if leadership.generation is None or self._is_overtaken(seen):
            return False
        if name not in self.without_roles:
            ours = leadership.generation
            if not (yield from self._switches.ask([name], "master", generation=ours)):
                if not (yield from self._read(connection)) or self._is_overtaken(self._seen[name]):
                    return False
                self.without_roles.add(name)  # it refuses every master, so all are its equals
        return self._switches.online.get(name) is connection and not leadership.lost

    def _claimed(self) -> dict[str, int]:
        return {name: seen for name, seen in self._seen.items() if seen not in UNCLAIMED}

    def _has_seen_enough(self) -> bool:
        everyone = len(self._seen) == len(self._switches.names)
        return everyone or self._leadership.elected or bool(self._claimed())

    def _is_overtaken(self, seen: int) -> bool:
        ours = self._leadership.generation
        return ours is not None and seen not in UNCLAIMED and is_ahead(seen, ours)

    def _may_take_over(self) -> bool:
        if self._rival_at == -math.inf:
            return True
        reached, everyone = (
            len(self._seen.keys() & self._switches.online),
            len(self._switches.names),
        )
        enough = reached == everyone if self._rival_lived else 2 * reached > everyone
        if enough and self._clock.now >= self._rival_at + QUIET_S:
            if any(tag_of(seen) != self._tag for seen in self._claimed().values()):
                self._context.on_unknown_orders()
            return True
        if not self._leadership.yielding:
            log.warning("another controller has run these switches; standing by while it may live")
        self._leadership.yielding = True
        return False

    def _take_term(self, above: int) -> Task[None]:
        leadership, self._taking_term = self._leadership, True
        term: int | None = (above >> TERM_SHIFT) + 1
        if leadership.elected:
            term = yield from self._context.call(NextTerm(above >> TERM_SHIFT))
        if term is not None:
            leadership.generation = (term << TERM_SHIFT | self._tag << TAG_SHIFT) % IDS
            leadership.yielding = leadership.contested = False
        self._taking_term = False

    def _lose(self, name: str) -> None:
        log.error("another controller has taken switch %s; this one gives up all of them", name)
        self._leadership.lost = True
