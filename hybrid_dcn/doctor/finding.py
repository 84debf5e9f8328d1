"""What a test found, and how to mend it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Finding:
    level: Literal["ok", "warning", "fault"]
    text: str
    remedy: str = ""


def report(findings: Iterable[Finding]) -> Iterator[str]:
    for finding in findings:
        yield f"{finding.level:<8} {finding.text}"
        if finding.remedy:
            yield f"{'':<8} To mend: {finding.remedy}"
