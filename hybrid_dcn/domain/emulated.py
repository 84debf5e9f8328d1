"""How emulated switches tell the controller so: in an OpenFlow description, or a BGP host name.

An emulation runs slower than the fabric file says, and has optical switches of its own. Knowing
this, the controller scales what it measures, and never moves real optics for emulated traffic.
"""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

if TYPE_CHECKING:
    from topologies import Ocs

_DESCRIPTION = re.compile(r"xweaver-emulation scale=(\d\.\d+e[-+]\d\d) key=(\w+) ocs=([\d,]*)")


@dataclass(frozen=True)
class Emulation:
    scale: float  # emulated rates over the fabric file's
    password: str
    ocs_ports: tuple[int, ...]  # on loopback, in the fabric file's order

    def describe(self) -> str:
        ports = ",".join(map(str, self.ocs_ports))
        return f"xweaver-emulation scale={self.scale:e} key={self.password} ocs={ports}"

    @classmethod
    def read(cls, description: str) -> Emulation | None:
        found = _DESCRIPTION.fullmatch(description)
        if not found or not float(found[1]):
            return None
        return cls(float(found[1]), found[2], tuple(map(int, re.findall(r"\d+", found[3]))))


def as_host_and_domain(description: str) -> tuple[str, str]:
    """BGP carries 64 characters of each, and FRR takes only words that start with a letter."""
    word = description.replace(" ", "_")
    return word[:64], f"d{word[64:]}"


def from_host_and_domain(host: str, domain: str) -> Emulation | None:
    return Emulation.read((host + domain[1:]).replace("_", " "))


def scale_of(emulation: Emulation | None) -> float:
    return emulation.scale if emulation else 1.0


def is_local(ocs: Ocs) -> bool:
    """A switch that the fabric file puts on loopback is emulated at that very URL."""
    return bool(ocs.url) and urlsplit(ocs.url or "").hostname in ("127.0.0.1", "localhost", "::1")


def stand_in_url(ocs: Ocs, port: int) -> str:
    """The same make of switch as the fabric file's, so that its port ids hold."""
    make = "calient" if (ocs.url or "").startswith("calient") else "polatis"
    return f"{make}-tl1://admin@127.0.0.1:{port}"
