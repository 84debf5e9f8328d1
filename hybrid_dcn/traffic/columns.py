"""What each column of a table holds, judged by its name."""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from hybrid_dcn.traffic.times import DAY_S, HOUR_S, is_date_or_clock
from hybrid_dcn.traffic.units import unit_of

# Each role's spellings, in lower case and with only letters and digits, the preferred first.
_SPELLINGS = {
    "src": "src source from srcrack sourcerack sa srcaddr srcip sourceip ipsrc src4addr srchost "
    "srcaddress sourceaddress sourceipv4address idorigh addressa sender srcnet netsrc",
    "dst": "dst destination dest to dstrack destinationrack da dstaddr dstip destinationip ipdst "
    "dst4addr dsthost dstaddress destip destinationaddress destinationipv4address idresph "
    "addressb receiver target dstnet netdst",
    "src6": "srcip6 src6addr sourceipv6address",
    "dst6": "dstip6 dst6addr destinationipv6address",
    "bytes": "bytesab origipbytes origbytes bytes numbytes octets ibyt inbytes size volume "
    "pdfnumbytes sampledpacketsize octetdeltacount doctets",
    "reply": "bytesba respipbytes respbytes obyt outbytes reverseoctetdeltacount",
    "value": "value amount traffic demand rate",
    "unit": "unit units",
    "time": "time timestamp datetime seconds ts firstseen start starttime unixseconds localtime "
    "first tfirst timestampstart timeflowstart flowstart relstart arrival arrivaltime "
    "stampinserted timereceived timestamparrival unixtime epochtime timeofday clock elapsed t",
    "step": "step timestep period interval slot timeslot epoch iteration round snapshot tick "
    "bin week",
    "date": "date",
    "year": "year",
    "month": "month",
    "day": "day",
    "hour": "hour hours",
    "minute": "minute minutes",
    "second": "second",
    "end": "end endtime te lastseen last tlast timestampend timeflowend flowend",
    "duration": "duration td flowduration",
    "sampling": "samplingrate meanskipcount samplerate samplinginterval",
    "packets": "packets ipkt inpackets",
    "exporter": "agent exporter ra routerip router ip4router ip6router sampleraddress peeripsrc "
    "peersrcip exporteraddress exporterip agentaddress agentip exporteripv4address interfaceid",
    "sampler": "sourceid exportsysid exid",
    "direction": "direction flowdirection samplingdirection dir",
    "src_port": "sp srcport tcpsrcport portsrc sourceport sourcetransportport idorigp",
    "dst_port": "dp dstport tcpdstport portdst destinationport destinationtransportport idrespp",
}
_ROLES = {
    word: (role, rank)
    for role, words in _SPELLINGS.items()
    for rank, word in enumerate(words.split())
}
_TIME_UNITS = {
    1e-9: "ns nanos nanoseconds",
    1e-6: "us μs usec micros microseconds",
    1e-3: "ms msec millis milliseconds",
    60.0: "min mins minutes",
    HOUR_S: "h hr hours",
    DAY_S: "days",
    1.0: "s sec secs seconds",
}
CALENDAR = ("date", "year", "month", "day", "hour", "minute", "second")


class Heading(NamedTuple):
    role: str  # empty if the name is not known
    rank: int = 0  # among the role's spellings
    unit_s: float = 1.0  # of a time or a duration


def key_of(name: str) -> str:
    return re.sub(r"[\W_]", "", name.casefold())


@lru_cache(maxsize=4096)
def heading_of(name: str) -> Heading:
    """A time's name may end in its unit, as `time_ms` and `Duration (min)` do."""
    key = key_of(name).removesuffix("utc")
    if key in _ROLES:
        return Heading(*_ROLES[key])
    for unit_s, words in _TIME_UNITS.items():
        for word in words.split():
            stem = key.removesuffix(word)
            role, rank = _ROLES.get(stem) or _ROLES.get(stem.removesuffix("in"), ("", 0))
            if role in ("time", "end", "duration"):
                return Heading(role, rank, unit_s)
    return Heading("")


def roles_of(names: Sequence[str]) -> dict[str, int]:
    """The position of the column that plays each role."""
    roles = {heading_of(names[place]).role: place for place in reversed(_by_rank(names))}
    in_units = [place for place, name in enumerate(names) if _has_unit(name)]
    if "bytes" not in roles and len(in_units) == 1:
        roles["bytes"] = in_units[0]
    if "bytes" not in roles and {"value", "unit"} <= roles.keys():
        roles["bytes"] = roles["value"]
    for end in ("src", "dst"):
        if end not in roles and f"{end}6" in roles:
            roles[end] = roles.pop(f"{end}6")
    roles.pop("", None)
    return roles


def time_candidates(names: Sequence[str], first_row: Sequence[str]) -> list[int]:
    """The columns that could hold each row's time, best first: known names, then any with dates."""
    known = [place for place in _by_rank(names) if heading_of(names[place]).role == "time"]
    return known + [
        place
        for place, (name, cell) in enumerate(zip(names, first_row, strict=False))
        if not heading_of(name).role and name.strip("- ") and _holds_time(name, cell)
    ]


def _holds_time(name: str, cell: str) -> bool:
    named = re.search(r"time|stamp|date|epoch|unix|_at$", name.casefold())
    return is_date_or_clock(cell) or bool(named and re.fullmatch(r"[12]\d{9}[\d.]*", cell))


def _by_rank(names: Sequence[str]) -> list[int]:
    return sorted(range(len(names)), key=lambda place: heading_of(names[place]).rank)


def _has_unit(name: str) -> bool:
    try:
        return unit_of(name) is not None
    except ValueError:  # an unclear unit, which is refused when the column is read
        return True
