"""The routes that each router should hold for a plan."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from hybrid_dcn.base.green_threads import yield_to_sockets
from hybrid_dcn.dataplane.bgp.addresses import CircuitAddresses
from hybrid_dcn.dataplane.bgp.messages import NextHop, SessionUp
from hybrid_dcn.dataplane.bgp.router import Router
from hybrid_dcn.dataplane.bgp.splits import Abilities, OwnPaths, Route, fit
from hybrid_dcn.dataplane.routes import fixed_routes, planned_routes
from hybrid_dcn.dataplane.trunks import Trunks
from hybrid_dcn.domain.intent import live_slots
from hybrid_dcn.domain.plan import Plan
from hybrid_dcn.domain.routers import Routers
from hybrid_dcn.domain.wiring import Wiring
from topologies import Fabric


class _Target(NamedTuple):
    prefix: str
    version: int  # of IP
    loopback: bytes | None


class Steering:
    def __init__(self, fabric: Fabric) -> None:
        self._fabric, self._settings = fabric, Routers(fabric).named
        self.trunks, self.addresses = Trunks(fabric), CircuitAddresses(fabric)
        trunks, self._slots = self.trunks, live_slots(fabric)
        # [trunks, racks]: what we take the routers' own paths to be.
        self.own_routes = fixed_routes(trunks, trunks.peers(), np.zeros(len(trunks.ports), bool))
        self._own_links = trunks.reduce(np.add, self.own_routes)
        self.prefixes = {
            name: [str(subnet) for subnet in rack.subnets] for name, rack in fabric.racks.items()
        }

    def routes(
        self, plan: Plan | None, wires: Wiring, routers: Mapping[str, Router]
    ) -> dict[str, dict[str, Route]]:
        """By router and prefix. Whatever takes no circuit is left to the router's own paths."""
        if plan is None or not wires:
            return {}
        trunks, index = self.trunks, self._fabric.index
        weights = planned_routes(trunks, trunks.peers(wires), self._slots, plan)
        own_weights = trunks.reduce(np.add, weights * ~trunks.optical[:, None])
        circuits: defaultdict[str, defaultdict[int, list[NextHop]]]
        circuits = defaultdict(lambda: defaultdict(list))
        targets = [self._targets(router) for router in routers.values()]
        onward = {name: self._onward(router, targets) for name, router in routers.items()}
        for near, far in sorted((*wires, *(ends[::-1] for ends in wires))):
            address, row = self.addresses.next_hop(near, far).packed, weights[trunks.index[near]]
            racks, hops = np.flatnonzero(row * onward[far.switch]), circuits[near.switch]
            for rack, weight in zip(racks.tolist(), row[racks].tolist(), strict=True):
                hops[rack].append(NextHop(near.number, address, weight))
        wanted = {}
        for name, by_rack in circuits.items():
            yield_to_sockets()
            session = routers[name].session
            assert session
            able, routes = self._abilities(name, session), {}
            own, links = own_weights[index[name]].tolist(), self._own_links[index[name]].tolist()
            for rack, each in by_rack.items():
                for prefix, version, loopback in targets[rack]:
                    route = fit(each, OwnPaths(own[rack], links[rack], loopback), able)
                    if route and version in session.versions:
                        routes[prefix] = route
            wanted[name] = routes
        return wanted

    @staticmethod
    def _onward(router: Router, targets: list[list[_Target]]) -> np.ndarray:
        """[racks] bool: those that it could pass traffic on to. Its fixed links may be down."""
        known = router.own.union(router.routes, router.withdrawn)
        lacks = [router.flushed and any(t.prefix not in known for t in each) for each in targets]
        return ~np.array(lacks)

    def _targets(self, router: Router) -> list[_Target]:
        """Its rack's prefixes, less any that it does not announce itself."""
        settings, targets = self._settings[router.name], []
        for prefix in router.own.intersection(self.prefixes[router.name]):
            version, loopback = (6, settings.loopback6) if ":" in prefix else (4, settings.loopback)
            targets.append(_Target(prefix, version, loopback.packed if loopback else None))
        return targets

    def _abilities(self, name: str, session: SessionUp) -> Abilities:
        rack = self._fabric.racks[name]
        most = rack.max_buckets if session.add_path else 1
        return Abilities(most, rack.weights, self._settings[name].recursive_weights)
