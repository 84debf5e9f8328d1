"""The short forms of a fabric file (`racks: 8`, `fixed:`, `optical:`), expanded to the long one."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import count
from typing import Any, Literal

from pydantic import Field

from topologies.base import Strict
from topologies.fabric import MAX_LINKS, MAX_RACKS, FabricError, Gbps, Port

Spec = dict[str, Any]
MAX_OPTICAL_PORTS = 131_072


class Fixed(Strict):
    kind: Literal["fat-tree", "leaf-spine", "ring"]
    gbps: Gbps
    k: int | None = Field(None, ge=2, le=64, multiple_of=2)
    spines: int | None = Field(None, ge=1, le=256)


class Optical(Strict):
    ports: int = Field(ge=0, le=512)  # of each rack, on all the switches together
    gbps: Gbps
    switches: int = Field(1, ge=1, le=512)
    url: str | None = None
    dark_s: float | None = None
    timeout_s: float | None = None


class ShortForm(Strict, extra="allow"):
    fixed: Fixed | None = None
    optical: Optical | None = None
    hosts: int = Field(2, ge=1, le=64)
    max_buckets: int | None = Field(None, ge=1)
    racks: object
    switches: dict[str, Spec] = {}
    links: list[object] = []
    ocs: Spec = {}


def expand(spec: Spec) -> Spec:
    """What is spelled out is kept; what is generated takes the next free port numbers."""
    short = ShortForm.model_validate(spec)
    racks = _racks(short)
    cores, pairs = _wiring(short.fixed, list(racks)) if short.fixed else ([], [])
    generated = {name: {"dpid": len(racks) + 1 + nth} for nth, name in enumerate(cores)}
    switches = generated | {k: generated.get(k, {}) | v for k, v in short.switches.items()}
    if short.max_buckets:
        for switch in (*racks.values(), *switches.values()):
            switch.setdefault("max_buckets", short.max_buckets)
    free = _FreePorts(racks, short)
    links, ocs = list(short.links), dict(short.ocs)
    if short.fixed:
        links += [
            {"a": free.take(a), "b": free.take(b), "gbps": short.fixed.gbps} for a, b in pairs
        ]
    if short.optical and short.optical.ports:
        if ocs:
            raise FabricError("use either `optical` or `ocs`, not both", ("optical",))
        ocs = _optical_switches(short.optical, list(racks), free)
    long = {"racks": racks, "switches": switches, "links": links, "ocs": ocs}
    if any(isinstance(switch, dict) and switch.get("url") for switch in ocs.values()):
        long["mode"] = "observe"
    return long | (short.model_extra or {})


def _optical_switches(optical: Optical, racks: list[str], free: _FreePorts) -> Spec:
    """Each rack's ports go to the switches in turn."""
    if optical.ports * len(racks) > MAX_OPTICAL_PORTS:
        cause = f"a fabric has at most {MAX_OPTICAL_PORTS} optical ports"
        raise FabricError(cause, ("optical", "ports"))
    if optical.switches > optical.ports:
        cause = f"a rack's {optical.ports} ports cannot reach {optical.switches} switches"
        raise FabricError(f"{cause}; `ports` counts those on all of them", ("optical", "switches"))
    if optical.switches > 1 and optical.url:
        cause = "each of several switches has its own URL, so list them under `ocs`"
        raise FabricError(cause, ("optical", "url"))
    ports = [[free.take(name) for _ in range(optical.ports)] for name in racks]
    settings = optical.model_dump(exclude_none=True, exclude={"switches"})
    names = [f"ocs{nth}" for nth in range(optical.switches)] if optical.switches > 1 else ["main"]
    switches = {}
    for nth, name in enumerate(names):
        own = (port for of_rack in ports for port in of_rack[nth :: len(names)])
        switches[name] = settings | {"ports": dict(zip(own, count(1)))}
    return switches


def _racks(short: ShortForm) -> dict[str, Spec]:
    given = short.racks
    if isinstance(given, int | str) and str(given).isdecimal():
        if not 2 <= int(given) <= MAX_RACKS:
            raise FabricError(f"a fabric has 2 to {MAX_RACKS} racks, not {given}", ("racks",))
        given = [f"r{rack}" for rack in range(int(given))]
    if isinstance(given, list):
        names = [str(name) for name in given]
        if len(set(names)) < len(names):
            raise FabricError("a rack is named twice", ("racks",))
        given = {name: default_rack(nth, short.hosts) for nth, name in enumerate(names)}
    if not isinstance(given, dict) or not all(isinstance(rack, dict) for rack in given.values()):
        cause = "give a count, a list of names, or each rack's dpid, subnet and host_ports"
        raise FabricError(cause, ("racks",))
    return {name: dict(rack) for name, rack in given.items()}


def default_rack(nth: int, hosts: int) -> Spec:
    subnet = f"10.{nth >> 8}.{nth & 255}.0/24"
    return {"dpid": nth + 1, "subnet": subnet, "host_ports": list(range(1, hosts + 1))}


class _FreePorts:
    def __init__(self, racks: dict[str, Spec], short: ShortForm) -> None:
        written = [link.get(end) for link in short.links if isinstance(link, dict) for end in "ab"]
        for switch in short.ocs.values():
            if isinstance(switch, dict) and isinstance(switch.get("ports"), dict):
                written += switch["ports"]
        for name, rack in racks.items():
            if isinstance(rack.get("host_ports"), list):
                written += [f"{name}:{number}" for number in rack["host_ports"]]
        self._written = set(map(str, written))
        self._next: dict[str, Iterator[int]] = {}

    def take(self, switch: str) -> Port:
        numbers = self._next.setdefault(switch, count(1))
        return Port(switch, next(n for n in numbers if f"{switch}:{n}" not in self._written))


def _wiring(fixed: Fixed, racks: list[str]) -> tuple[list[str], list[tuple[str, str]]]:
    """The switches above the racks, and every pair of switches that a link joins."""
    needs = {"fat-tree": "k", "leaf-spine": "spines", "ring": None}[fixed.kind]
    for key in ("k", "spines"):
        if (getattr(fixed, key) is None) == (key == needs):
            verb = "needs" if key == needs else "takes no"
            raise FabricError(f"a {fixed.kind} {verb} `{key}`", ("fixed", key))
    if fixed.k:
        return _fat_tree(fixed.k, racks)
    if fixed.spines:
        if fixed.spines * len(racks) > MAX_LINKS:
            raise FabricError(f"a fabric has at most {MAX_LINKS} links", ("fixed", "spines"))
        spines = [f"s{spine}" for spine in range(fixed.spines)]
        return spines, [(rack, spine) for rack in racks for spine in spines]
    ring = list(zip(racks, racks[1:] + racks[:1], strict=True))
    return [], ring if len(racks) > 2 else ring[:1]


def _fat_tree(k: int, racks: list[str]) -> tuple[list[str], list[tuple[str, str]]]:
    half = k // 2
    if len(racks) != k * half:
        cause = f"a fat-tree with k = {k} has {k * half} racks, not {len(racks)}"
        raise FabricError(cause, ("fixed", "k"))
    pairs = []
    for nth, rack in enumerate(racks):
        pod, column = divmod(nth, half)
        pairs += [(rack, f"a{pod * half + up}") for up in range(half)]
        pairs += [(f"a{nth}", f"c{column * half + up}") for up in range(half)]
    return [f"a{n}" for n in range(len(racks))] + [f"c{n}" for n in range(half * half)], pairs
