"""The option groups of the commands that read a traffic file and plan for it."""

import re
import sys
from contextlib import AbstractContextManager
from dataclasses import asdict, dataclass
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer.models import OptionInfo

from hybrid_dcn.base.errors import InputError
from hybrid_dcn.cli.options import ModelFolder, PlannerName

if TYPE_CHECKING:
    from hybrid_dcn.traffic.series import Series
    from topologies import Fabric


class RoutingName(StrEnum):
    weighted = "weighted"
    ecmp = "ecmp"


def _planning(text: str) -> OptionInfo:
    return typer.Option(help=f"{text} Default: the fabric file's.")


def _reading(flag: str, text: str, metavar: str | None = None) -> OptionInfo:
    return typer.Option(flag, help=text, metavar=metavar, rich_help_panel="Reading the traffic")


@dataclass(frozen=True)
class ScoringOptions:
    """Each field overrides the key of the same name in the fabric file's `control` section."""

    routing: Annotated[RoutingName | None, _planning("Weighted splits, or the paper's ECMP.")] = (
        None
    )
    objective: Annotated[
        str | None,
        _planning(
            "bottleneck, completion, mean-fct, median-fct, p90-fct, p99-fct, small-large, "
            "or FILE.py:FUNCTION."
        ),
    ] = None

    def load(self, path: Path) -> "Fabric":
        from topologies import load_fabric

        fabric = load_fabric(path)
        given = {key: str(value) for key, value in asdict(self).items() if value is not None}
        return fabric.model_copy(update={"control": fabric.control.model_copy(update=given)})


@dataclass(frozen=True)
class PlannerOptions(ScoringOptions):
    planner: PlannerName = None
    model: ModelFolder = None


@dataclass(frozen=True)
class TrafficOptions:
    interval_s: Annotated[
        float | None,
        _reading(
            "--interval",
            "Bin the times by this; in a file with no times, how long each matrix is.",
            "SECONDS",
        ),
    ] = None
    unit: Annotated[
        str | None,
        _reading("--unit", "Such as bytes, GB, bits or Mbit/s. Default: the column's, or bytes."),
    ] = None
    scale: Annotated[float, _reading("--scale", "Multiply every amount.")] = 1.0
    columns: Annotated[
        str | None,
        _reading(
            "--columns", "Name every column, like time,src,dst,-,bytes; or some, like src=NAME."
        ),
    ] = None
    hosts_per_rack: Annotated[
        int,
        _reading("--hosts-per-rack", "Where src and dst are host numbers, how many share a rack."),
    ] = 1
    one_exporter: Annotated[
        bool, _reading("--one-exporter", "No flow was measured at two places, so count every row.")
    ] = False

    def read(self, path: Path, fabric: "Fabric", least_bin_s: float | None = None) -> "Series":
        """Says on standard error what was understood, left out and assumed."""
        from hybrid_dcn.traffic.files import read_series
        from hybrid_dcn.traffic.series import Reading

        names = tuple(self.columns.split(",")) if self.columns else ()
        given: dict = {**asdict(self), "columns": names, "least_bin_s": least_bin_s}
        series = read_series(path, fabric, Reading(**given))
        for note in (series.summary(), *series.assumed):
            print(f"xweaver: {path}: {note}", file=sys.stderr)
        return series


@dataclass(frozen=True)
class FlowOptions:
    flows: Annotated[
        str | None,
        typer.Option(
            metavar="N|file",
            help="Also score with whole flows: N equal ones a pair, or the file's own.",
        ),
    ] = None
    completions: Annotated[
        Path | None,
        typer.Option(metavar="OUT.csv", help="Write each flow's completion time to this file."),
    ] = None

    def __post_init__(self) -> None:
        if self.flows not in (None, "file") and not re.fullmatch(r"[1-9]\d{0,5}", self.flows or ""):
            raise InputError(f"--flows is a number of flows a pair, or `file`, not {self.flows!r}")

    @property
    def asked(self) -> bool:
        return bool(self.flows or self.completions)

    @property
    def a_pair(self) -> int | None:
        """None for the file's own flows."""
        return None if self.flows in (None, "file") else int(self.flows or 0)


def check_output(option: str, path: Path | None, *others: Path | None) -> None:
    """Refuses an unusable output path before any work is done, so that none is lost."""
    if path and (path.is_dir() or not path.parent.is_dir()):
        raise InputError(f"{path}: {option} takes a file in a folder that exists")
    if path and path.resolve() in [other.resolve() for other in others if other]:
        raise InputError(f"{path}: {option} would overwrite another file of this command")


def warming_up() -> AbstractContextManager[object]:
    """A spinner, for the one run after installing in which Numba compiles."""
    from hybrid_dcn.cli.console import notes

    return notes.status("Preparing the planner; the first run compiles it")
