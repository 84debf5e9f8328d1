"""The interface that every dialect implements."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Self

from ocs_drivers.address import Address, Settings

PORT_PATTERN = r"[0-9A-Za-z.]{1,32}"

LightPath = tuple[str, str]
"""Light going one way: the port that it enters by, and the port that it leaves by."""


@dataclass(frozen=True)
class Transceiver:
    """The switch's ports that one transceiver sends into and receives from."""

    tx: str
    rx: str

    def __str__(self) -> str:
        return self.tx if self.tx == self.rx else f"{self.tx}/{self.rx}"


@dataclass(frozen=True, order=True)
class Patch:
    """One entry in a switch's table of connections, which is made and deleted as a whole."""

    src: str
    dst: str
    duplex: bool = False
    active: bool = field(default=True, compare=False)
    group: str = field(default="", compare=False)
    name: str = field(default="", compare=False)

    @property
    def paths(self) -> frozenset[LightPath]:
        there, back = (self.src, self.dst), (self.dst, self.src)
        return frozenset([there, back] if self.duplex else [there])

    def __str__(self) -> str:
        return f"{self.src}{'-' if self.duplex else '>'}{self.dst}"


Step = tuple[Sequence[Patch], Sequence[Patch]]
"""Patches to remove, and patches to add."""


@dataclass(frozen=True)
class Power:
    """The light going into and out of the switch at one port; None where it is not measured."""

    in_dbm: float | None = None
    out_dbm: float | None = None


@dataclass(frozen=True, order=True)
class Alarm:
    """`port` is empty for an alarm about the whole switch."""

    port: str
    severity: str
    text: str

    def on_whole_switch(self) -> Alarm:
        """For an alarm on something that is not a port, such as a fan."""
        return Alarm("", self.severity, f"{self.port} {self.text}".strip())


class Driver(ABC):
    """One switch's raw operations, for one thread at a time. `SharedSwitch` makes them safe.

    Every method returns or raises an `OcsError`, and none repeats a change whose fate is unknown.
    """

    def __init__(self, settings: Settings) -> None:
        self.settings = settings

    @classmethod
    @abstractmethod
    def default_port(cls, address: Address) -> int:
        """The TCP port for a URL that names none."""

    @abstractmethod
    def locate(self, transceiver: Transceiver) -> Transceiver:
        """These ports as `patches` spells them. Raises OcsUsageError if there are none such."""

    @abstractmethod
    def patches(self) -> list[Patch]:
        """Everything that is connected, whoever made it: the whole table or an error."""

    @abstractmethod
    def change(self, remove: Sequence[Patch], add: Sequence[Patch]) -> None:
        """Delete and then make patches, in as few requests as it can. Either list may be empty."""

    @abstractmethod
    def close(self) -> None:
        """Closes the connection. This never raises, and later use connects again."""

    def patches_for(self, a: Transceiver, b: Transceiver) -> list[Patch]:
        """The patches that make up a duplex circuit."""
        return [Patch(a.tx, b.rx), Patch(b.tx, a.rx)]

    def steps(self, remove: Sequence[Patch], add: Sequence[Patch]) -> list[Step]:
        """The calls to `change` that do this. Between two, the table may be read afresh."""
        return [(remove, []), ([], add)]

    def activate(self, patches: Sequence[Patch]) -> None:
        """Finish patches that were listed as not active, on a switch that has that second step."""
        return

    def patches_last(self) -> bool:
        """Waits, then says whether new patches persisted. If not, `change` tries another way."""
        return True

    def power(self) -> dict[str, Power]:
        return {}

    def alarms(self) -> list[Alarm]:
        return []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def parse_dbm(reading: object) -> float | None:
    """Switches give a number, a number in a string, or a word for "not measured"."""
    try:
        dbm = float(str(reading))
    except ValueError:
        return None
    return dbm if math.isfinite(dbm) else None
