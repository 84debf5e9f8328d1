"""The ways in which an emulated switch can misbehave."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from ocs_drivers.errors import OcsUsageError

MAX_VALUE = 86_400
_SWITCHES = ("silent", "denied", "lying", "chatty")
_PORT_LISTS = ("stuck", "cut")
_AMOUNTS: dict[str, tuple[str, float]] = {
    "slow": ("slow_s", 3.0),
    "dropped": ("drop_every", 4),
    "rebooted": ("reboot_every", 3),
    "flapping": ("flap_s", 6.0),
    "fleeting": ("fleeting_s", 2.0),
    "idle": ("idle_s", 5.0),
}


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
    fleeting_s: float = 0.0
    """Over RESTCONF, a pair that was not made with PUT goes after this long."""
    idle_s: float = 0.0
    """A TL1 session that is quiet for this long is logged out."""

    @classmethod
    def parse(cls, texts: Iterable[str], first_port: str) -> Faults:
        """From words such as `silent`, `slow=2` and `stuck=3,4`."""
        fields: dict[str, Any] = {}
        for text in texts:
            name, _, value = text.partition("=")
            if text in _SWITCHES:
                fields[name] = True
            elif name in _PORT_LISTS:
                fields[name] = (*fields.get(name, ()), *(value or first_port).split(","))
            elif name in _AMOUNTS:
                field, usual = _AMOUNTS[name]
                fields[field] = _amount(text, value, type(usual)) if value else usual
            else:
                known = ", ".join([*_SWITCHES, *_PORT_LISTS, *_AMOUNTS])
                raise OcsUsageError(f"there is no fault {text!r}; choose from {known}")
        return cls(**fields)


def _amount(text: str, value: str, kind: type[float]) -> float:
    with suppress(ValueError):
        if 0 < kind(value) <= MAX_VALUE:
            return kind(value)
    number = "whole number" if kind is int else "number"
    raise OcsUsageError(f"{text!r}: expected a {number} above 0 and at most {MAX_VALUE}")


NO_FAULTS = Faults()
