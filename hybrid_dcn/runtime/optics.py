"""The fabric's optical switches, reached through their drivers and changed side by side."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Collection
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import TypeVar

from hybrid_dcn.domain.emulated import Emulation, is_local, stand_in_url
from hybrid_dcn.domain.requests import OpticsReport, Release, SwitchOptics
from hybrid_dcn.domain.site import FibrePairs, address_of
from hybrid_dcn.domain.wiring import wire
from ocs_drivers import Driver, Health, Light, OcsError, SharedSwitch, Transceiver, open_driver
from ocs_drivers.errors import OcsLoginError
from topologies import Fabric, Port

LOGIN_RETRY_S = 300  # repeating a wrong password can lock the account

Halt = Callable[[], str | None]  # why the optics may not be written now, if they may not
_Result = TypeVar("_Result")


class OpticalSwitches:
    def __init__(self, fabric: Fabric, emulation: Emulation | None) -> None:
        self.fabric, self.emulation = fabric, emulation
        self._open: dict[str, SharedSwitch] = {}
        self._refused: dict[str, tuple[float, str]] = {}

    def read(self) -> OpticsReport:
        return self._report(lambda name: self._switch(name).read(), self.fabric.ocs)

    def switch(self, request: SwitchOptics, halt: Halt) -> OpticsReport:
        """`halt` is asked before each write. If it gives a reason, no more is written."""
        halted: list[str] = []

        def apply(name: str) -> Light:
            ours = (ends for ends in request.wires if ends[0] in self.fabric.ocs[name].ports)
            circuits = [frozenset(map(str, ends)) for ends in ours]
            return _apply(self._switch(name), circuits, halt, halted)

        report = self._report(apply, request.switches)
        return replace(report, halted=halted[0] if halted else None)

    def release(self, request: Release, halt: Halt) -> dict[str, FibrePairs]:
        addresses = {name: address_of(name, ocs) for name, ocs in self.fabric.ocs.items()}
        asked = {name: request.ports[at] for name, at in addresses.items() if at in request.ports}

        def still_patched(name: str) -> FibrePairs:
            former = {f"{tx}/{rx}": Transceiver(tx, rx) for tx, rx in asked[name]}
            switch = SharedSwitch(self._switch(name).driver, self._ports(name) | former)
            circuits = switch.read().circuits
            kept = [circuit for circuit in circuits if circuit.isdisjoint(former)]
            if request.unpatch and len(kept) < len(circuits):
                circuits = _apply(switch, kept, halt, []).circuits
            patched = sorted(former.keys() & set().union(*circuits))
            return tuple((former[port].tx, former[port].rx) for port in patched)

        left = asked | self._on_each(still_patched, asked)[0]
        return {addresses[name]: ports for name, ports in left.items() if ports}

    def health(self) -> tuple[dict[str, Health], dict[str, str]]:
        """Power and alarms of the switches that answered, and the errors of the others."""
        return self._on_each(lambda name: self._switch(name).health(), self.fabric.ocs)

    def close(self) -> None:
        for switch in self._open.values():
            switch.driver.close()

    def _report(self, act: Callable[[str], Light], names: Collection[str]) -> OpticsReport:
        lights, errors = self._on_each(act, names)
        circuits = (circuit for light in lights.values() for circuit in light.circuits)
        blocked = (Port.parse(name) for light in lights.values() for name in light.blocked)
        wires = frozenset(wire(*map(Port.parse, circuit)) for circuit in circuits)
        return OpticsReport(wires, frozenset(blocked), errors)

    def _on_each(
        self, act: Callable[[str], _Result], names: Collection[str]
    ) -> tuple[dict[str, _Result], dict[str, str]]:
        results, errors = {}, {}

        def attempt(name: str) -> None:
            try:
                results[name] = act(name)
            except OcsError as error:
                errors[name] = str(error)
                if isinstance(error, OcsLoginError):
                    self._refused[name] = time.monotonic(), str(error)

        with ThreadPoolExecutor(len(names) or 1) as pool:
            list((pool.map if len(names) > 1 else map)(attempt, names))
        return results, errors

    def _switch(self, name: str) -> SharedSwitch:
        refused_at, error = self._refused.get(name, (-math.inf, ""))
        if time.monotonic() < refused_at + LOGIN_RETRY_S:
            raise OcsError(error)
        if name not in self._open:
            self._open[name] = SharedSwitch(self._connect(name), self._ports(name))
        return self._open[name]

    def _ports(self, name: str) -> dict[str, Transceiver]:
        ports = self.fabric.ocs[name].ports
        return {str(port): Transceiver(fibres.tx, fibres.rx) for port, fibres in ports.items()}

    def _connect(self, name: str) -> Driver:
        ocs, nth = self.fabric.ocs[name], list(self.fabric.ocs).index(name)
        if self.emulation and not is_local(ocs):
            if len(self.emulation.ocs_ports) != len(self.fabric.ocs):
                raise OcsError("the emulation runs another fabric")
            url = stand_in_url(ocs, self.emulation.ocs_ports[nth])
            return open_driver(url, password=self.emulation.password, timeout_s=ocs.timeout_s)
        if not ocs.url:
            raise OcsError("it has no url in the fabric file")
        return open_driver(
            ocs.url, password_file=ocs.password_file, ca_file=ocs.ca_file, timeout_s=ocs.timeout_s
        )


class _Halted(Exception):
    pass


def _apply(
    switch: SharedSwitch, circuits: list[frozenset[str]], halt: Halt, halted: list[str]
) -> Light:
    def before_write() -> None:
        if why := halt():
            halted.append(why)
            raise _Halted

    try:
        return switch.apply(circuits, before_write)
    except _Halted:
        return switch.read()
