"""The options of commands that read a traffic file and plan for it."""

from __future__ import annotations

import sys
from contextlib import AbstractContextManager
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from hybrid_dcn.traffic.series import Series
    from topologies import Fabric

_PANEL = "Reading the traffic"


class RoutingName(StrEnum):
    weighted = "weighted"
    ecmp = "ecmp"


RoutingOption = Annotated[
    RoutingName | None,
    typer.Option("--routing", help="Weighted splits, or the paper's ECMP. Default: the fabric's."),
]
ObjectiveName = Annotated[
    str | None,
    typer.Option(
        "--objective",
        help="bottleneck, completion, mean-fct, median-fct, p90-fct, p99-fct, small-large, "
        "or FILE.py:FUNCTION. Default: the fabric file's.",
    ),
]
Interval = Annotated[
    float | None,
    typer.Option(
        "--interval",
        metavar="SECONDS",
        help="Bin the times by this; in a file with no times, how long each matrix is.",
        rich_help_panel=_PANEL,
    ),
]
Unit = Annotated[
    str | None,
    typer.Option(
        "--unit",
        help="Such as bytes, mb, gib, bits, mbps or gbps. Default: the column's name, or bytes.",
        rich_help_panel=_PANEL,
    ),
]
Scale = Annotated[
    float, typer.Option("--scale", help="Multiply every amount.", rich_help_panel=_PANEL)
]
Columns = Annotated[
    str | None,
    typer.Option(
        "--columns",
        help="Name a table's columns yourself, like time,src,dst,-,bytes.",
        rich_help_panel=_PANEL,
    ),
]
HostsPerRack = Annotated[
    int,
    typer.Option(
        "--hosts-per-rack",
        help="Where src and dst are host numbers, how many share a rack.",
        rich_help_panel=_PANEL,
    ),
]


def load_with(path: Path, **control: object) -> Fabric:
    """The fabric, with the options that were given in place of its `control` keys."""
    from topologies import load_fabric

    fabric = load_fabric(path)
    given = {key: str(value) for key, value in control.items() if value is not None}
    return fabric.model_copy(update={"control": fabric.control.model_copy(update=given)})


def read_traffic(
    path: Path,
    fabric: Fabric,
    interval_s: float | None,
    unit: str | None,
    scale: float,
    columns: str | None,
    hosts_per_rack: int,
) -> Series:
    """Says on standard error what was left out."""
    from hybrid_dcn.traffic.files import read_series
    from hybrid_dcn.traffic.series import Reading

    names = tuple(columns.split(",")) if columns else ()
    reading = Reading(interval_s, unit and unit.lower(), scale, names, hosts_per_rack)
    series = read_series(path, fabric, reading)
    for note in series.notes:
        print(f"xweaver: {path}: {note}", file=sys.stderr)
    return series


def warming_up() -> AbstractContextManager[object]:
    """A spinner, for the one run after installing in which Numba compiles."""
    from hybrid_dcn.cli.console import notes

    return notes.status("Preparing the planner; the first run compiles it")
