"""The names and units of the series that are measured for VMs, and the parsers' error."""

from __future__ import annotations

from typing import Literal, NamedTuple

Metric = Literal["cpu", "io", "traffic"]
UNITS: dict[Metric, str] = {"cpu": "percent", "io": "bytes/s", "traffic": "bytes/s"}


class SeriesKey(NamedTuple):
    metric: Metric
    vm: str
    peer: str = ""  # where the traffic goes

    def __str__(self) -> str:
        return f"{self.metric} {self.vm}" + (f" > {self.peer}" if self.peer else "")


class MalformedError(ValueError):
    """A datagram or a post that cannot be read. It is all that a parser may raise."""
