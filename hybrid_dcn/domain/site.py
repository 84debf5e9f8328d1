"""Which equipment a stored state is about, and which of its orders hold for other equipment.

A state folder is found by the fabric's name, and names are reused: `lab.yaml` may be a rehearsal
today and the machine room tomorrow. So the state also records its site, by what the devices are
and not by what the file calls them.
"""

from __future__ import annotations

from typing import NamedTuple
from urllib.parse import urlsplit

from pydantic import BaseModel

from hybrid_dcn.base.text import some
from hybrid_dcn.domain.intent import Intent
from hybrid_dcn.domain.wiring import RackPair
from topologies import Fabric, Ocs, Port

FibrePairs = tuple[tuple[str, str], ...]  # each transceiver's (tx, rx) on an optical switch


class Site(BaseModel, frozen=True):
    switches: dict[str, str]  # by name: what the switch is, such as its datapath id
    racks: tuple[str, ...]
    optics: dict[str, FibrePairs]  # by the optical switch's address
    retired: dict[str, FibrePairs] = {}  # were ours, and may still be patched by us
    emulated: bool | None = None  # None until the switches have said

    @classmethod
    def of(cls, fabric: Fabric, earlier: Site | None = None) -> Site:
        optics = {
            address_of(name, ocs): tuple((f.tx, f.rx) for f in ocs.ports.values())
            for name, ocs in fabric.ocs.items()
        }
        site = cls(switches=_identities(fabric), racks=tuple(fabric.racks), optics=optics)
        if not (earlier and site.has_racks_of(earlier)):
            return site
        retired = {}
        for address, ours in optics.items():
            sending, hearing = {tx for tx, _ in ours}, {rx for _, rx in ours}
            were = (*earlier.optics.get(address, ()), *earlier.retired.get(address, ()))
            if left := tuple(f for f in were if f[0] not in sending and f[1] not in hearing):
                retired[address] = left
        return site.model_copy(update={"retired": retired, "emulated": earlier.emulated})

    def has_racks_of(self, other: Site) -> bool:
        """Most of the smaller one's. Racks come and go, and it is still the same site."""
        ours, theirs = ({site.switches[rack] for rack in site.racks} for site in (self, other))
        return 2 * len(ours & theirs) > min(len(ours), len(theirs))


class Carried(NamedTuple):
    intent: Intent
    doubt: str | None = None  # why the orders may not be meant for this site


def address_of(name: str, ocs: Ocs) -> str:
    return urlsplit(ocs.url).netloc.rpartition("@")[2] if ocs.url else f"{name} (no url)"


def carry_over(intent: Intent, old: Site | None, new: Site, fabric: Fabric) -> Carried:
    """Orders follow a switch that was renamed, and lapse with one that was removed."""
    if old and not new.has_racks_of(old):
        return Carried(Intent(), "the stored orders were given for other racks")
    names = {name: name for name in new.switches}
    if old:
        now_called = {what: name for name, what in new.switches.items()}
        names |= {name: now_called[is_] for name, is_ in old.switches.items() if is_ in now_called}

    def pairs(given: tuple[RackPair, ...]) -> tuple[RackPair, ...]:
        renamed = ((names.get(a, ""), names.get(b, "")) for a, b in given)
        return tuple((a, b) for a, b in renamed if a != b and {a, b} <= fabric.racks.keys())

    def place(drained: str) -> str | None:
        switch, _, number = drained.rpartition(":")
        if drained in names or not (switch in names and number.isdecimal()):
            return names.get(drained)
        port = Port(names[switch], int(number))
        return str(port) if port in fabric.port_gbps else None

    drained = tuple(filter(None, map(place, intent.drained)))
    lists = {"pinned": pairs(intent.pinned), "forbidden": pairs(intent.forbidden)}
    carried = intent.model_copy(update=lists | {"drained": drained})
    if old and new.optics.keys() - old.optics.keys():
        return Carried(without_mode(carried), "the stored orders were given for other optics")
    lost = [name for name in intent.drained if not place(name)]
    lost += [name for pair in intent.forbidden for name in pair if name not in names]
    if lost and (not old or names.keys() - old.switches.keys() - _renamed(names)):
        return Carried(carried, f"orders named {some(lost)}, which the fabric file no longer has")
    return Carried(carried)


def without_mode(intent: Intent) -> Intent:
    """The fabric file's mode holds again."""
    return intent.model_copy(update={"mode": None})


def _renamed(names: dict[str, str]) -> set[str]:
    return {new for old, new in names.items() if old != new}


def _identities(fabric: Fabric) -> dict[str, str]:
    """A switch with no datapath id is known by the first port that it is cabled to."""
    known = {name: f"{s.dpid:016x}" for name, s in fabric.nodes.items() if s.dpid is not None}
    cabled: dict[str, str] = {}
    for link in fabric.links:
        for near, far in ((link.a, link.b), (link.b, link.a)):
            if near.switch not in known and far.switch in known:
                end = f"{known[far.switch]}:{far.number}"
                cabled[near.switch] = min(end, cabled.get(near.switch, end))
    return {name: known.get(name) or cabled.get(name, name) for name in fabric.nodes}
