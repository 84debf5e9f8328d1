"""The state that outlives a controller."""

from __future__ import annotations

from dataclasses import dataclass, field

from hybrid_dcn.domain.intent import Intent
from hybrid_dcn.domain.requests import Change, TopologyVersion


@dataclass(frozen=True)
class StoredState:
    """What a controller starts from."""

    intent: Intent = field(default_factory=Intent)
    changes: int = 0
    topology: TopologyVersion = field(default_factory=TopologyVersion)
    interrupted: Change | None = None
    recent: tuple[tuple[Change, float], ...] = field(default=(), compare=False)  # with their ages
    identity: str = field(default="", compare=False)  # the machine, and the state folder
