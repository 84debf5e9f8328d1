"""One rack's router: what it has told us, and what we have told it."""

from __future__ import annotations

import math
from collections.abc import Mapping, Set
from typing import NamedTuple

from hybrid_dcn.dataplane.bgp.messages import NextHop, SessionUp, Update
from hybrid_dcn.dataplane.bgp.splits import OWN_PATHS, Route
from topologies import Port

# A router with no add-path holds one path for each prefix, which the next one replaces.
_ONE_PATH = (NextHop(0, b"", 0),)


class Neighbour(NamedTuple):
    port: Port  # our end
    since: float


class Router:
    """It tells us its best route to each prefix, unless that is ours. That is the read-back."""

    def __init__(self, name: str, lapses_at: float) -> None:
        self.name = name
        self.session: SessionUp | None = None
        self.lapses_at = lapses_at  # with no session: until then it may hold routes of ours
        self.ended = ""  # why the last session did
        self._forget()

    def _forget(self) -> None:
        self.listed: set[int] = set()  # the IP versions whose routes it has listed in full
        self.own: set[str] = set()  # the prefixes that it routes by its own paths
        self.neighbours: dict[Port, Neighbour] = {}  # by the far port of each circuit
        self.flushed = False  # it has been told to drop the routes of earlier sessions
        self.routes: dict[str, Route] = {}  # ours
        self.withdrawn: set[str] = set()  # not yet seen back on its own paths
        self.overdue = False  # and it has had time enough
        self.ignored: set[str] = set()  # the prefixes for which it did not choose our route

    @property
    def synced(self) -> bool:
        return self.session is not None and self.listed >= self.session.versions

    @property
    def steerable(self) -> bool:
        return self.synced and not self.overdue

    def in_doubt(self, now: float) -> bool:
        """It may be sending over circuits by routes that we cannot take back."""
        return (not self.flushed or bool(self.withdrawn)) if self.session else now < self.lapses_at

    def connect(self, session: SessionUp) -> None:
        self._forget()
        self.session, self.ended, self.lapses_at = session, "", math.inf

    def disconnect(self, reason: str, now: float, lapse_s: float) -> None:
        held = self.routes or self.in_doubt(now)
        self.session, self.ended, self.lapses_at = None, reason, now + lapse_s if held else now
        self._forget()

    def withdraw(self, wanted: Mapping[str, Route], reachable: Set[str]) -> Update | None:
        """Take back each route that uses a circuit which the wanted one does not."""
        assert self.session
        if not self.flushed:
            self.flushed, self.withdrawn = True, set(reachable - self.own)
            return Update(self.name, self.session.session, end_of_rib=True)
        paths = []
        for prefix, route in list(self.routes.items()):
            after = wanted.get(prefix, ())
            if route != after and not _circuits(route) <= _circuits(after):
                del self.routes[prefix]
                paths += [(prefix, h.path_id) for h in (route if self._add_path else _ONE_PATH)]
                if prefix not in self.own:
                    self.withdrawn.add(prefix)
        self.withdrawn &= reachable
        self.ignored.intersection_update(self.routes)
        return Update(self.name, self.session.session, withdraw=paths) if paths else None

    def announce(self, wanted: Mapping[str, Route]) -> Update | None:
        """Only where it has a route of its own to fall back on, or had one until we steered it."""
        assert self.session
        new, gone = [], []
        for prefix, route in wanted.items():
            before = self.routes.get(prefix, ())
            if route != before and (before or prefix in self.own):
                self.routes[prefix] = route
                new += [(prefix, hop) for hop in route if hop not in before]
                if before and before[-1].path_id == OWN_PATHS and not _has_own(route):
                    gone.append((prefix, OWN_PATHS))
        return Update(self.name, self.session.session, new, gone) if new or gone else None

    def uses(self, ports: Set[Port]) -> bool:
        numbers = {port.number for port in ports if port.switch == self.name}
        return any(hop.path_id in numbers for route in self.routes.values() for hop in route)

    @property
    def _add_path(self) -> bool:
        return bool(self.session and self.session.add_path)


def _circuits(route: Route) -> set[tuple[int, bytes]]:
    return {(hop.path_id, hop.address) for hop in route if hop.path_id != OWN_PATHS}


def _has_own(route: Route) -> bool:
    return route[-1].path_id == OWN_PATHS
