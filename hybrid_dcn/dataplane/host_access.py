"""What a data plane offers operators if it faces the hosts itself. Routers do this on their own."""

from __future__ import annotations

from collections.abc import Callable
from typing import Protocol, runtime_checkable

from hybrid_dcn.domain.host import Address, AddressConflict
from hybrid_dcn.domain.wiring import Wire


@runtime_checkable
class HostAccess(Protocol):
    def address_conflicts(self) -> list[AddressConflict]:
        """The newest first."""

    def forget_host(self, address: Address) -> bool:
        """False if it was not known."""

    def measure_mtus(self, on_done: Callable[[dict[Wire, int]], None]) -> None:
        """Begin to find the largest IP packet that each fixed link and each circuit carries."""
