"""The fabric's optical switches, reached through their drivers and changed side by side."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Collection
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from hybrid_dcn.domain.emulated import Emulation, is_local, stand_in_url
from hybrid_dcn.domain.requests import OpticsReport, SwitchOptics
from hybrid_dcn.domain.wiring import wire
from ocs_drivers import Health, Light, OcsError, SharedSwitch, Transceiver, open_driver
from ocs_drivers.errors import OcsLoginError
from topologies import Fabric, Port

LOGIN_RETRY_S = 300  # repeating a wrong password can lock the account

_Result = TypeVar("_Result")


class OpticalSwitches:
    def __init__(self, fabric: Fabric, emulation: Emulation | None) -> None:
        self.fabric, self.emulation = fabric, emulation
        self._open: dict[str, SharedSwitch] = {}
        self._refused: dict[str, tuple[float, str]] = {}

    def read(self) -> OpticsReport:
        return self._report(lambda name: self._switch(name).read(), self.fabric.ocs)

    def switch(self, request: SwitchOptics) -> OpticsReport:
        def apply(name: str) -> Light:
            ours = (ends for ends in request.wires if ends[0] in self.fabric.ocs[name].ports)
            return self._switch(name).apply([frozenset(map(str, ends)) for ends in ours])

        return self._report(apply, request.switches)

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
            ocs, nth = self.fabric.ocs[name], list(self.fabric.ocs).index(name)
            if self.emulation and not is_local(ocs):
                if len(self.emulation.ocs_ports) != len(self.fabric.ocs):
                    raise OcsError("the emulation runs another fabric")
                url = stand_in_url(ocs, self.emulation.ocs_ports[nth])
                driver = open_driver(url, password=self.emulation.password, timeout_s=ocs.timeout_s)
            elif ocs.url:
                driver = open_driver(
                    ocs.url,
                    password_file=ocs.password_file,
                    ca_file=ocs.ca_file,
                    timeout_s=ocs.timeout_s,
                )
            else:
                raise OcsError("it has no url in the fabric file")
            ports = {str(port): Transceiver(f.tx, f.rx) for port, f in ocs.ports.items()}
            self._open[name] = SharedSwitch(driver, ports)
        return self._open[name]
