"""`xweaver demo`."""

from __future__ import annotations

import json
import math
from collections.abc import Callable
from enum import StrEnum
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from hybrid_dcn.base.errors import InputError
from hybrid_dcn.cli.options import AsJson

if TYPE_CHECKING:
    from hybrid_dcn.emulation.demo import RaceResult
    from hybrid_dcn.emulation.layout import Layout
    from hybrid_dcn.traffic.jobs import Phase


class Subject(StrEnum):
    XWEAVER = "xweaver"
    KDNO = "kdno"


def register(app: typer.Typer) -> None:
    app.command()(demo)


def demo(
    subject: Annotated[
        Subject, typer.Argument(help="Circuits alone, or VMs too.")
    ] = Subject.XWEAVER,
    simulate: Annotated[
        bool, typer.Option("--simulate", help="On simulated switches: no root, no Mininet.")
    ] = False,
    plot: Annotated[Path, typer.Option(help="Where to save the plot.")] = Path("xweaver-demo.png"),
    seed: Annotated[int, typer.Option(min=0, help="Picks the racks and the sizes.")] = 0,
    as_json: AsJson = False,
) -> None:
    """Watch the controller speed up real TCP traffic on Mininet. Needs root, or --simulate."""
    from hybrid_dcn.emulation.namespaces import check_machine

    if not plot.parent.is_dir() or plot.suffix not in (".png", ".svg", ".pdf"):
        raise InputError(f"{plot}: name a .png, .svg or .pdf file in a folder that exists")
    if subject == Subject.KDNO and simulate:
        raise InputError("`xweaver reproduce` runs KD-NO's testbed in simulation")
    if not simulate:
        check_machine()
    if subject == Subject.KDNO:
        import_module("hybrid_dcn.cli.kdno_demo").run(plot, seed, as_json)
    else:
        _circuits_demo(simulate, plot, seed, as_json)


def _circuits_demo(simulate: bool, plot: Path, seed: int, as_json: bool) -> None:
    from hybrid_dcn.cli.console import notes
    from hybrid_dcn.emulation import demo
    from hybrid_dcn.emulation.layout import TOTAL_MBPS, Layout

    how, package = ("simulated", "simulation") if simulate else ("emulated", "emulation")
    race = import_module(f"hybrid_dcn.{package}.demo").race
    layout = Layout(demo.race_fabric(), math.inf if simulate else TOTAL_MBPS)
    phases = demo.phases_for(layout, seed)
    notes.print(f"Eight racks run {', '.join(demo.APPLICATIONS)}, under each of four planners.")
    outcomes = {planner: _show(race, layout, planner, phases) for planner in demo.CONTENDERS}
    if as_json:
        print(json.dumps(demo.summary(layout, outcomes) | {"plot": str(plot)}))
    else:
        print(f"\nThe {how} rates: {layout.describe_rates()}")
        _print_table(outcomes)
    demo.plot(layout, outcomes, plot, how)
    notes.print(f"The plot is in {plot}")


def _show(
    race: Callable[..., RaceResult], layout: Layout, planner: str, phases: list[Phase]
) -> RaceResult:
    from rich import progress

    from hybrid_dcn.cli.console import notes
    from hybrid_dcn.emulation import demo
    from hybrid_dcn.traffic.jobs import messages_of

    title = demo.CONTENDERS[planner].title
    total = sum(message.bytes for phase in phases for message in messages_of(phase))
    meters = progress.BarColumn(), progress.DownloadColumn(), progress.TimeElapsedColumn()
    notes.print(f"\nStarting a controller and a network: {title}")
    with progress.Progress(f"{title:>26}", *meters, console=notes, refresh_per_second=4) as bar:
        task = bar.add_task("", total=total, start=False)

        def on_start(url: str) -> None:
            notes.print(f"Its dashboard is at {url}")
            bar.start_task(task)

        return race(
            layout,
            planner,
            phases,
            on_start,
            lambda r: bar.update(task, completed=r.delivered[-1][1]),
        )


def _print_table(outcomes: dict[str, RaceResult]) -> None:
    from rich.console import Console
    from rich.table import Column, Table

    from hybrid_dcn.emulation.demo import CONTENDERS

    numbers = "finished in", "xWeaver's gain", "optics moved", "probes lost"
    table = Table("", *(Column(name, justify="right") for name in numbers), box=None)
    for planner, outcome in outcomes.items():
        gain, run = outcome.completion_s / outcomes["xweaver"].completion_s, outcome.run
        table.add_row(
            CONTENDERS[planner].title,
            f"{outcome.completion_s:.1f} s",
            "" if planner == "xweaver" else f"{gain:.2f}x",
            str(len(outcome.changes_at_s)),
            f"{run.probe_lost} of {run.probe_sent:,}" if run.probe_sent else "none sent",
        )
    Console(width=90).print(table)
