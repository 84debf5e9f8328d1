"""`xweaver traffic`: generated demand files."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from hybrid_dcn.base.errors import InputError
from hybrid_dcn.base.files import whole_file
from hybrid_dcn.cli.options import FabricFile

PATTERN_HELP = (
    "random, hot-spots[:TIMES,PERCENT], paper-hot-spots[:X,Y], skewed[:SIGMA], web-search, "
    "data-mining, hadoop, cache, or jobs: all-reduce, all-to-all, experts, "
    "training[:RACKS_A_JOB]."
)


def register(app: typer.Typer) -> None:
    app.command()(traffic)


def traffic(
    fabric_file: FabricFile,
    pattern: Annotated[str, typer.Argument(help=PATTERN_HELP)] = "hot-spots:20,5",
    steps: Annotated[int, typer.Option(min=1, help="How many matrices.")] = 1,
    hold: Annotated[int, typer.Option(min=1, help="Steps until the pattern is drawn anew.")] = 20,
    noise: Annotated[float, typer.Option(help="Each step's log-normal sigma.")] = 0.3,
    drift: Annotated[float, typer.Option(help="Each rack's daily swing, from 0 to 1.")] = 0.0,
    interval_s: Annotated[
        float, typer.Option("--interval", metavar="SECONDS", help="The length of a step.")
    ] = 60.0,
    load: Annotated[
        float, typer.Option(help="The share of a step that the busiest rack needs at line rate.")
    ] = 0.5,
    seed: Annotated[int, typer.Option(min=0)] = 0,
    out: Annotated[Path | None, typer.Option(help="A new file. Default: standard output.")] = None,
) -> None:
    """Write generated traffic for a fabric, as CSV."""
    from hybrid_dcn.domain.network import Network
    from hybrid_dcn.planning.score import port_bound_s
    from hybrid_dcn.traffic.files import write_series
    from hybrid_dcn.traffic.patterns import generate
    from hybrid_dcn.traffic.series import check_size
    from topologies import load_fabric

    if not (0 <= noise <= 5 and 0 <= drift <= 1 and 0 < load <= 100 and 1e-3 <= interval_s <= 1e6):
        raise InputError("--noise is 0 to 5, --drift 0 to 1, --load up to 100, --interval above 0")
    if out and (out.exists() or not out.parent.is_dir()):
        raise InputError(f"{out}: --out takes a new file in a folder that exists")
    fabric = load_fabric(fabric_file)
    names = list(fabric.racks)
    check_size(steps, len(names))
    matrices = generate(pattern, len(names), steps, seed, hold, noise, drift, interval_s)
    matrices *= load * interval_s / (port_bound_s(Network.of(fabric), matrices).mean() or 1)
    if not out:
        write_series(sys.stdout, names, matrices, interval_s)
        return
    with whole_file(out) as partial, partial.open("w", encoding="utf-8") as file:
        write_series(file, names, matrices, interval_s)
