"""A link's rate from text such as `2.5 Gbps`, `4x100G` or `STM-64`."""

from __future__ import annotations

import re
from typing import NamedTuple

_PREFIXES = {"k": 1e-6, "m": 1e-3, "g": 1.0, "t": 1e3}
_OC_1_GBPS = 0.05184
_NAMED_GBPS = {"t1": 0.001544, "e1": 0.002048, "e3": 0.034368, "t3": 0.044736, "ds3": 0.044736}
_NAMED_GBPS |= {"gige": 1.0, "gbe": 1.0, "gigabitethernet": 1.0, "fastethernet": 0.1}
_TIMES = r"\s*[x*\N{MULTIPLICATION SIGN}]\s*"
_RATE = re.compile(
    rf"(?<![\w.,])(?:(?P<before>\d+){_TIMES})?"
    r"(?:(?P<number>\d+(?:\.\d+)?)[\s-]*(?P<prefix>[kmgt])"
    r"(?P<unit>(?:bits?|b)(?:/s(?:ec)?|ps)?|be|e|ige?|base-?[a-z]+\d*)?"
    r"|(?P<base>\d+)base-?[a-z]+|oc-?(?P<oc>\d+)c?|stm-?(?P<stm>\d+)c?"
    r"|(?P<named>t1|e1|e3|t3|ds-?3|gige|gbe|(?:gigabit|fast) ethernet))"
    rf"(?:{_TIMES}(?P<after>\d+))?(?!\w)",
    re.IGNORECASE,
)
# Beside a rate, these make it a bound, a range or one of several.
_DOUBT = re.compile(r"[<>~?*\d]|\b(up to|under|over|less|more|dual|double|twin|two|n ?x)\b", re.I)


class Rate(NamedTuple):
    each_gbps: float
    links: int = 1  # in a bundle
    alone: bool = True  # the text says nothing else

    @property
    def gbps(self) -> float:
        return round(self.each_gbps * self.links, 9)


def rate_in(text: str) -> Rate | None:
    """None unless the text states exactly one rate, and nothing round it casts doubt on it."""
    text = text.strip()
    found = _RATE.search(text) if len(text) <= 200 else None
    if not found or _DOUBT.search(rest := text.replace(found[0], " ", 1)):
        return None
    if found["number"]:
        unit = found["unit"] or ""
        is_length = not unit and (found["prefix"] in "mkKtT")  # as in `100 m`
        is_bytes = unit[:1] == "B" and unit[1:] in ("", "/s", "ps", "/sec")
        if is_length or is_bytes:
            return None
        gbps = float(found["number"]) * _PREFIXES[found["prefix"].lower()]
    elif found["named"]:
        gbps = _NAMED_GBPS[re.sub(r"\W", "", found["named"].lower())]
    elif found["base"]:
        gbps = int(found["base"]) * _PREFIXES["m"]
    else:
        gbps = _OC_1_GBPS * (int(found["oc"] or 0) + 3 * int(found["stm"] or 0))
    rate = Rate(gbps, int(found["before"] or 1) * int(found["after"] or 1), not rest.strip())
    return rate if rate.gbps > 0 else None
