"""What the controller needs of a network: measure, install, drain, probe, and what failed.

A data plane has no I/O of its own. It is handed its devices' events, runs as tasks on the
controller's scheduler, and gives back commands that the runtime sends to the devices.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Protocol

from hybrid_dcn.base.clock import Clock
from hybrid_dcn.base.tasks import Task
from hybrid_dcn.dataplane.measurement import Measurement
from hybrid_dcn.dataplane.state import Crossing, NetworkState, Path
from hybrid_dcn.domain.emulated import Emulation
from hybrid_dcn.domain.host import Address
from hybrid_dcn.domain.intent import Intent
from hybrid_dcn.domain.requests import Drain, Install, Probe, Proof, Request
from hybrid_dcn.domain.wiring import Wiring
from topologies import Fabric, Port


class DeviceEvent:
    """Something that a device said. Each data plane has its own kinds."""


class DeviceCommand:
    """Something to send to a device. Each data plane has its own kinds."""


@dataclass
class Leadership:
    """This controller's right to the devices. A change of `active` makes a new controller.

    The runtime sets the first three fields. A data plane that can fence sets the others.
    """

    active: bool = True  # if not, no task is run, and the data plane must write nothing
    elected: bool = False  # by etcd, so whoever held the devices before has lost the right
    contested: bool = False  # a controller outside any election took the devices from this one
    generation: int | None = None  # that the devices know this controller by; it outlasts a reload
    lost: bool = False  # another controller has overtaken this one, which must begin again
    yielding: bool = False  # another controller has the devices, and is alive or lately was
    held_until: float = math.inf  # no other controller can have taken the devices before then


@dataclass(frozen=True)
class Context:
    """What the controller lends to its data plane."""

    fabric: Fabric
    clock: Clock
    identity: str  # the same after a restart, and different for another controller
    counts: Counter[str]  # exported as metrics
    spawn: Callable[[Task[None]], None]
    call: Callable[[Request], Task[Any]]  # for work that the runtime carries out
    on_dark: Callable[[Port], None]  # an optical port lost its light
    on_switch_ready: Callable[[], None]  # its circuits can be probed again
    on_unknown_orders: Callable[[], None]  # a controller with another state last ran the switches
    leadership: Leadership


class DataPlane(Protocol):
    @property
    def ready(self) -> bool:
        """Every switch that is not gone holds the forwarding that it should."""

    @property
    def can_program(self) -> bool:
        """Some switch takes its forwarding, so the control loop may run."""

    @property
    def stuck(self) -> frozenset[str]:
        """The switches that may be forwarding, but cannot be programmed now."""

    @property
    def crossings(self) -> tuple[Crossing, ...] | None:
        """The drained ports that routes still use; None while the routes are changing."""

    @property
    def inherited(self) -> bool:
        """The switches held an earlier controller's forwarding."""

    @property
    def carrying(self) -> Wiring | None:
        """The circuits that the installed routes may use; None before the first plan."""

    @property
    def down(self) -> frozenset[Port]:
        """The ports of failed fixed links, and the optical ports of switches that are gone."""

    @property
    def suspect(self) -> frozenset[Port]:
        """The ports of links that work, but are not yet trusted with planned traffic."""

    @property
    def waited_s(self) -> float:
        """In all, for links to empty before their traffic reversed."""

    @property
    def emulation(self) -> Emulation | None: ...

    @property
    def latest(self) -> Measurement: ...

    def state(self) -> NetworkState:
        """For outsiders, several times a second: quick, and with no part that will be edited."""

    def trace(
        self, src: str, dst: str, wires: Wiring, hosts: tuple[Address, Address] | None
    ) -> Path:
        """From one rack to another, over the fixed links and these circuits; see `tracing`."""

    def tasks(self) -> Iterable[Task[None]]:
        """Its background work, which runs for as long as the controller does."""

    def handle(self, event: DeviceEvent) -> None: ...

    def take_commands(self) -> list[DeviceCommand]: ...

    def set_intent(self, intent: Intent) -> None: ...

    def steer(self, pairs: Mapping[tuple[Address, Address], bool]) -> None:
        """Override the plan for these (source, destination) hosts: True means by circuit."""

    def measure(self) -> Task[Measurement]:
        """Read the traffic since the last call. It is called once a period."""

    def install(self, request: Install) -> Task[bool]:
        """Change the forwarding, in an order that neither loops nor drops a packet.

        True once every switch that is not `stuck` holds it.
        """

    def drain(self, request: Drain) -> Task[bool]: ...

    def probe(self, request: Probe) -> Task[Proof]: ...


MakeDataPlane = Callable[[Context], DataPlane]
