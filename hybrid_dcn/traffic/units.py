"""Units of traffic, as column names and `--unit` spell them."""

from __future__ import annotations

import re
from typing import NamedTuple
from unicodedata import normalize

_PREFIXES = {"": 1.0, "k": 1e3, "m": 1e6, "g": 1e9, "t": 1e12, "p": 1e15}
_PREFIXES |= {"ki": 2.0**10, "mi": 2.0**20, "gi": 2.0**30, "ti": 2.0**40}
_PER_S = {"s": 1, "sec": 1, "second": 1, "min": 60, "minute": 60, "h": 3600, "hr": 3600}
_PER_S |= {"hour": 3600, "d": 86_400, "day": 86_400}
_UNIT = re.compile(
    r"(?:^|(?<=[^a-z]))"
    r"(?:(?P<prefix>kilo|mega|giga|tera|[kmgt]i?|p(?=b))(?:(?<!t)[\s_-](?=b[iy]))?)?"
    r"(?P<base>bytes?|octets?|bits?|b)"
    rf"(?:(?P<ps>ps)|(?:\s*/\s*|[\s_]*per[\s_]*|_)(?P<per>{'|'.join(_PER_S)}))?[\s)\]]*$",
    re.IGNORECASE,
)
_MULTIPLIER = re.compile(r"thousand|million|billion|hundred|(?<![a-z\d])[x\d][\d,.^e]*\W*$", re.I)


class Unit(NamedTuple):
    name: str  # spelled so that it cannot be mistaken
    size: float  # in bytes, or for a rate in bytes a second
    is_rate: bool = False


BYTES = Unit("bytes", 1.0)


def unit_of(text: str) -> Unit | None:
    """The unit that ends a name such as `gbps`, `rate_mbps` or `Traffic (MB/s)`.

    `B` is a byte and `b` a bit. Where the text is all in one case that says nothing, so `mb` is
    megabytes and `mbps` megabits a second, and `mb/s` raises ValueError.
    """
    found = _UNIT.search(re.sub(r"(?<=[a-z]{2})(?=[A-Z])", " ", normalize("NFKC", text[-200:])))
    if not found or (found[0].strip(" )]") in ("b", "B") and not re.search(r"[(\[]B|^B$", text)):
        return None
    if _MULTIPLIER.search(found.string[: found.start()]):
        raise ValueError("has a multiplier in it; name the plain unit, and give --scale")
    prefix, base, per = (found[part] or "" for part in ("prefix", "base", "per"))
    prefix = prefix.lower()[: 1 if len(prefix) > 2 else 2]
    if len(base) > 1:
        in_bits = base.lower().startswith("bit")
    elif not (found[0].islower() or found[0].isupper()):
        in_bits = base == "b"
    elif per and base == "b":
        raise ValueError("could be bits or bytes; write it like Mbit/s or MB/s")
    else:
        in_bits = bool(found["ps"])
    is_rate = bool(per or found["ps"])
    symbol = prefix if prefix == "k" else prefix.capitalize()
    name = symbol + ("bit" if in_bits else "B") if prefix else "bits" if in_bits else "bytes"
    size = _PREFIXES[prefix] / (8 if in_bits else 1) / _PER_S.get(per.lower(), 1)
    return Unit(name + f"/{per.lower() or 's'}" * is_rate, size, is_rate)


def bytes_in_words(size: float) -> str:
    """Exact up to a million, and to four digits above that."""
    for symbol in "PTGM":
        if size >= _PREFIXES[symbol.lower()]:
            return f"{size / _PREFIXES[symbol.lower()]:,.4g} {symbol}B"
    return f"{size:,.6g} bytes"
