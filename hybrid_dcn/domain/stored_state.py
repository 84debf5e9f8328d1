"""The state that outlives a controller."""

from __future__ import annotations

from dataclasses import dataclass, field

from hybrid_dcn.domain.intent import Intent
from hybrid_dcn.domain.requests import Change, Order, TopologyVersion
from hybrid_dcn.domain.site import Site
from topologies.fabric import Mode

# Begins the `who` of an intent that the controller froze by itself. The reason follows.
FROZE_BECAUSE = "xweaver, which froze the optics because "


@dataclass(frozen=True)
class StoredState:
    """What a controller starts from."""

    intent: Intent = field(default_factory=Intent)
    file_mode: Mode | None = None  # the fabric file's, when the intent was stored
    freeze_reason: str | None = None  # if the controller froze itself, and is frozen still
    changes: int = 0  # how many were ever begun
    topology: TopologyVersion = field(default_factory=TopologyVersion)
    interrupted: Change | None = None
    recent: tuple[tuple[Change, float], ...] = ()  # oldest first, with their ages in seconds
    orders: int = 0  # how many were ever given
    open_orders: tuple[Order, ...] = ()  # accepted, and not ended
    site: Site | None = None  # None in a new state, and in one from release 0.1.0
    is_new: bool = False  # no controller has yet run the switches from it
    identity: str = ""  # the machine, and the state folder
