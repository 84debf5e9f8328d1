"""The real runtime, worker, drivers and API, on simulated switches in real time."""

from __future__ import annotations

import secrets
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

from hybrid_dcn.api.server import ApiServer
from hybrid_dcn.base.errors import InputError, RunError
from hybrid_dcn.dataplane.openflow.messages import Ask, Connected, Message
from hybrid_dcn.domain.emulated import Emulation
from hybrid_dcn.emulation.optics import LightPaths, lit_ports, serve_optics
from hybrid_dcn.runtime.fabric_file import load_for_control
from hybrid_dcn.runtime.runtime import Runtime
from hybrid_dcn.simulation.network import Pair, Rates, SimulatedNetwork
from ocs_drivers.emulator import EmulatedSwitch
from topologies import Ocs

TICK_S = 0.05
FRESH_S = 0.02  # counters are never staler than this when they are read
READY_TIMEOUT_S = 300


class Simulation:
    """Set `offered` to the bytes a second that each rack pair would send."""

    def __init__(self, fabric_file: Path) -> None:
        self.network = SimulatedNetwork(load_for_control(fabric_file))
        self.offered: Mapping[Pair, float] = {}
        self.delivered: dict[Pair, float] = {}
        self.optics: dict[str, EmulatedSwitch] = {}
        self.url = ""
        self._lock, self._stopping = threading.Lock(), threading.Event()
        self._mistakes: list[InputError] = []
        self._rates, self._counted_to = Rates(), time.monotonic()
        self._names = {switch.dpid: name for name, switch in self.network.fabric.nodes.items()}
        self.runtime = Runtime(fabric_file, self)

    def send(self, dpid: int, messages: list[Message]) -> None:
        name = self._names[dpid]
        with self._changing():
            if any(isinstance(ask, Ask) and "counters" in ask.subject for ask in messages):
                self._count()
            for message in messages:
                self.network.apply(name, message, time.monotonic())

    def hang_up(self, dpid: int) -> None:
        """Drops a switch's session. It reconnects, unless the fabric file no longer has it."""
        if name := self._names.get(dpid):
            self.runtime.post(Connected(dpid, self.network.switches[name].tables))

    def wait_until(self, condition: Callable[[], object], timeout_s: float) -> None:
        deadline = time.monotonic() + timeout_s
        while not condition():
            if self._mistakes:
                raise self._mistakes[0]
            if time.monotonic() > deadline:
                raise RunError(f"the simulation got no further in {timeout_s:g} s")
            time.sleep(TICK_S)

    def show_light(self, ocs: Ocs, paths: LightPaths) -> None:
        with self._changing():
            others = [path for path in self.network.paths.items() if path[0] not in ocs.ports]
            self.network.connect(others + lit_ports(ocs, paths))

    def start(self, stack: ExitStack, api_port: int) -> None:
        fabric, password = self.network.fabric, secrets.token_hex(8)
        stack.callback(self.runtime.close)
        for name, ocs in fabric.ocs.items():
            on_light = partial(self.show_light, ocs)
            self.optics[name] = stack.enter_context(serve_optics(ocs, on_light, password))
        api = ApiServer(self.runtime, "127.0.0.1", api_port, None, None)
        self.url = api.url
        api.start()
        stack.callback(api.close)
        self.runtime.start(on_mistake=self._mistakes.append)
        ports = tuple(switch.server_address[1] for switch in self.optics.values())
        for name, switch in self.network.switches.items():
            switch.description = Emulation(1.0, password, ports).describe()
            if fabric.nodes[name].managed:
                self.runtime.post(Connected(switch.dpid, switch.tables))
        self.wait_until(lambda: self.runtime.snapshot().started, READY_TIMEOUT_S)
        with self._changing():
            for rack in fabric.racks:
                self.network.announce(rack)
        threading.Thread(target=self._keep_carrying, daemon=True).start()
        stack.callback(self._stopping.set)

    def _keep_carrying(self) -> None:
        took_s = 0.0
        # On a large fabric this takes a while, and must leave most of the time to the controller.
        while not self._stopping.wait(max(TICK_S, 4 * took_s)):
            with self._lock:
                started = time.thread_time()
                self._count()
                self._rates = self.network.share_out(self.offered)
                took_s = time.thread_time() - started

    def _count(self) -> None:
        seconds = time.monotonic() - self._counted_to
        if seconds > FRESH_S:
            self._counted_to += seconds
            self.network.count(self._rates, seconds)
            before, rates = self.delivered, self._rates.delivered.items()
            self.delivered = before | {p: before.get(p, 0) + rate * seconds for p, rate in rates}

    @contextmanager
    def _changing(self) -> Iterator[None]:
        with self._lock:
            yield
            events, self.network.events = self.network.events, []
            for event in events:
                self.runtime.post(event)


@contextmanager
def simulate(fabric_file: Path, api_port: int = 0) -> Iterator[Simulation]:
    """Yields once the first plan is in force. State goes to the usual state folder."""
    with ExitStack() as stack:
        simulation = Simulation(fabric_file)
        simulation.start(stack, api_port)
        yield simulation
