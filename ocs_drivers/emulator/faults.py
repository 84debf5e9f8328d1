"""The ways in which an emulated switch can misbehave."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass


@dataclass(frozen=True)
class Faults:
    slow_s: float = 0.0
    """Every request waits this long before it is carried out."""
    silent: bool = False
    """Requests are neither carried out nor answered."""
    denied: bool = False
    """Every change is refused."""
    drop_every: int = 0
    """Every nth request is carried out, and the connection closes halfway through its reply."""
    reboot_every: int = 0
    """After every nth change, the switch forgets its patches and closes its connections."""
    stuck: Collection[str] = ()
    """These input ports' mirrors do not move. The rest of a batch is still carried out."""
    cut: Collection[str] = ()
    """These ports can be patched, but no light passes them."""
    flap_s: float = 0.0
    """A new light path comes and goes twice, and holds only after this long."""
    lying: bool = False
    """Every change is reported as a success, and nothing changes."""
    chatty: bool = False
    """TL1 brings telnet options, echo, acknowledgements, short pages and reports between them."""
    idle_s: float = 0.0
    """A TL1 session that is quiet for this long is logged out."""


NO_FAULTS = Faults()
