"""What passes between the BGP data plane and the speaker. Prefixes are in CIDR text."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from hybrid_dcn.dataplane.interface import DeviceCommand, DeviceEvent

HOLD_S = 9  # of the sessions with the controller: the usual figure in data centres


class SpeakerSettings(NamedTuple):
    host: str  # to call from
    router_id: str
    restart_s: int
    password: str | None
    routers: dict[str, tuple[str, int]]  # each one's address and port


class NextHop(NamedTuple):
    path_id: int  # add-path's
    address: bytes  # packed IPv4 or IPv6
    weight: int  # 1 to 256; 0 sends no link bandwidth


@dataclass(frozen=True)
class RouterEvent(DeviceEvent):
    router: str
    session: int  # never used twice, so that nothing late is taken for news of another session


@dataclass(frozen=True)
class SessionUp(RouterEvent):
    asn: int
    versions: frozenset[int]  # of IP, whose routes the session carries
    add_path: bool
    graceful_restart: bool
    hostname: str = ""
    domain: str = ""


@dataclass(frozen=True)
class SessionDown(RouterEvent):
    """Also for a call that never became a session."""

    reason: str


@dataclass(frozen=True)
class BestRoutes(RouterEvent):
    """Changes in what the router announces to us, in order: a prefix with its MED, or None."""

    changes: Sequence[tuple[str, int | None]]
    complete: frozenset[int] = frozenset()  # IP versions whose End-of-RIB has now come


class RouterCommand(DeviceCommand):
    """Something for the speaker to do."""


class Connect(RouterCommand):
    """Call every router, and call again whenever a session ends."""


@dataclass(frozen=True)
class Update(RouterCommand):
    router: str
    session: int
    announce: Sequence[tuple[str, NextHop]] = ()
    withdraw: Sequence[tuple[str, int]] = ()  # each with its path id
    end_of_rib: bool = False  # makes the router drop what it kept from an earlier session
