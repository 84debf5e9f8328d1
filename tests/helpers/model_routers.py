"""A BGP data plane with modelled routers, which act on their updates after random delays."""

import heapq
import itertools
import math
import random
from collections import Counter
from ipaddress import ip_address

from hybrid_dcn.base.clock import Clock
from hybrid_dcn.base.tasks import Scheduler
from hybrid_dcn.dataplane.bgp import messages as m
from hybrid_dcn.dataplane.bgp.plane import BgpPlane
from hybrid_dcn.dataplane.interface import Context, Leadership
from hybrid_dcn.domain.intent import Intent
from topologies import Port


def no_samples(_):
    return None
    yield


def make_plane(fabric, clock, on_dark=lambda port: None):
    scheduler = Scheduler(clock)
    hooks = scheduler.spawn, no_samples, on_dark, lambda: None, lambda: None
    plane = BgpPlane(Context(fabric, clock, "a test", Counter(), *hooks, Leadership()))
    plane.set_intent(Intent())
    for task in plane.tasks():
        scheduler.spawn(task)
    return plane, scheduler


class ModelRouters:
    """After every step, each packet must arrive: by no loop, and by no circuit that has moved."""

    def __init__(self, fabric, seed=0, without_add_path=()):
        self.fabric, self.clock, self._random = fabric, Clock(0.0), random.Random(seed)
        self.homes = {str(rack.subnet): name for name, rack in fabric.racks.items()}
        self.paths = {name: {} for name in fabric.racks}  # by (prefix, path id)
        self.far, self.dark, self.sent = {}, [], []
        self.frozen, self.refusing = set(), set()  # they read nothing; they filter our routes
        self.cut_off = set()  # their fixed links are down
        self._single, self._stale = set(without_add_path), {}
        self._sessions, self._told, self._busy_until = {}, {}, Counter()
        self._due, self._numbers = [], itertools.count()
        self.restart()

    def restart(self, absent=()):
        self._due.clear()
        self.plane, self._scheduler = make_plane(self.fabric, self.clock, self.dark.append)
        for name in self.fabric.racks.keys() - set(absent):
            self.connect(name)

    def connect(self, name):
        self._sessions[name], self._told[name] = next(self._numbers), {}
        self._stale[name] = set(self.paths[name])
        both, add_path = frozenset({4, 6}), name not in self._single
        self.plane.handle(m.SessionUp(name, self._sessions[name], 65_000, both, add_path, True))
        self._tell(name, complete=both)

    def disconnect(self, name):
        self.plane.handle(m.SessionDown(name, self._sessions.pop(name), "a test"))

    def patch(self, wires):
        self.far = dict(wires) | {b: a for a, b in wires}
        self.check()
        for name in self._sessions:
            self._later(name, lambda name=name: self._tell(name))

    def run(self, task):
        results = []

        def wrapped():
            results.append((yield from task))

        self._scheduler.spawn(wrapped())
        while not results:
            self._step(math.inf)
        return results[0]

    def wait(self, seconds):
        until = self.clock.now + seconds
        while self.clock.now < until:
            self._step(until)

    def next_hops(self, name, prefix):
        """The circuits that work, with their weights. The router's own paths are under None."""
        hops = {}
        for (to, _), hop in self.paths[name].items():
            if to == prefix and len(hop.address) == 4:
                hops[None] = hop.weight
            elif to == prefix:
                near, far = self._ends(name, ip_address(hop.address))
                if near in self.far:
                    assert self.far[near] == far, f"{name} sends {prefix} into a black hole"
                    hops[near] = hop.weight
        return hops

    def check(self):
        def walk(name, prefix, passed):
            assert name not in passed, f"{prefix} loops through {passed}"
            for near in filter(None, self.next_hops(name, prefix)):
                walk(self.far[near].switch, prefix, (*passed, name))

        for name, prefix in itertools.product(self.paths, self.homes):
            walk(name, prefix, ())

    def _ends(self, name, address):
        subnet, number = int(address) >> 64 & 0xFFFF, int(address) & 0xFFFFFFFF
        rack = self.fabric.home_of(ip_address(int(address) >> 32 & 0xFFFFFFFF))
        return sorted(p for p in self.fabric.circuit_ports if p.switch == name)[subnet], Port(
            rack, number
        )

    def _step(self, until):
        self._scheduler.run()
        for update in (c for c in self.plane.take_commands() if isinstance(c, m.Update)):
            self.sent.append(update)
            if update.router not in self.frozen:
                self._later(update.router, lambda update=update: self._apply(update))
        at = min(self._scheduler.wake_at, self._due[0][0] if self._due else math.inf, until)
        if at < math.inf:
            self.clock.now = max(at, self.clock.now)
        if self._due and self._due[0][0] <= self.clock.now:
            heapq.heappop(self._due)[2]()
            self.check()

    def _later(self, name, act):
        at = max(self._busy_until[name], self.clock.now) + self._random.uniform(0.01, 0.3)
        self._busy_until[name] = at
        heapq.heappush(self._due, (at, next(self._numbers), act))

    def _apply(self, update):
        name, paths = update.router, self.paths[update.router]
        if self._sessions.get(name) != update.session:
            return
        for prefix, hop in () if name in self.refusing else update.announce:
            paths[prefix, 0 if name in self._single else hop.path_id] = hop
        for key in (*update.withdraw, *(self._stale.pop(name) if update.end_of_rib else ())):
            paths.pop(key, None)
        self._tell(name)

    def _tell(self, name, complete=frozenset()):
        if name not in self._sessions:
            return
        marker = self.plane.steering.addresses.marker
        own = (p for p, to in self.homes.items() if to == name or not self.cut_off & {name, to})
        best = {prefix: 0 for prefix in own if not self.next_hops(name, prefix)}
        best |= {marker(far): near.number for near, far in self.far.items() if near.switch == name}
        told, self._told[name] = self._told[name], best
        changes = [(p, best.get(p)) for p in sorted({*told, *best}) if best.get(p) != told.get(p)]
        self.plane.handle(m.BestRoutes(name, self._sessions[name], changes, complete))
