"""`xweaver demo`."""

from __future__ import annotations

import json
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from hybrid_dcn.cli.options import AsJson
from hybrid_dcn.errors import InputError

if TYPE_CHECKING:
    from hybrid_dcn.emulation.demo import Outcome
    from hybrid_dcn.emulation.layout import Layout
    from hybrid_dcn.emulation.workloads import Phase


def register(app: typer.Typer) -> None:
    app.command()(demo)


def demo(
    plot: Annotated[Path, typer.Option(help="Where to save the plot.")] = Path("xweaver-demo.png"),
    seed: Annotated[int, typer.Option(help="Picks the hot spots.")] = 0,
    as_json: AsJson = False,
) -> None:
    """Watch the controller speed up real TCP traffic on Mininet. Needs root."""
    from hybrid_dcn.cli.console import notes
    from hybrid_dcn.emulation import demo
    from hybrid_dcn.emulation.layout import Layout
    from hybrid_dcn.emulation.namespaces import check_machine
    from hybrid_dcn.emulation.workloads import hot_spots
    from topologies import demo_fabric

    check_machine()
    if not plot.parent.is_dir() or plot.suffix not in (".png", ".svg", ".pdf"):
        raise InputError(f"{plot}: name a .png, .svg or .pdf file in a folder that exists")
    layout = Layout(demo_fabric())
    phases = list(islice(hot_spots(layout, seed), demo.PHASES))
    notes.print(f"Eight racks pair up anew {demo.PHASES} times. The same transfers run three ways.")
    outcomes = {planner: _race(layout, planner, phases) for planner in demo.CONTENDERS}
    if as_json:
        print(json.dumps(demo.summary(layout, outcomes) | {"plot": str(plot)}))
    else:
        _print_table(layout, outcomes)
    demo.plot(layout, outcomes, plot)
    notes.print(f"The plot is in {plot}")


def _race(layout: Layout, planner: str, phases: list[Phase]) -> Outcome:
    from rich import progress

    from hybrid_dcn.cli.console import notes
    from hybrid_dcn.emulation import demo

    title, total = demo.CONTENDERS[planner], sum(sum(phase.values()) for phase in phases)
    meters = progress.BarColumn(), progress.DownloadColumn(), progress.TimeElapsedColumn()
    notes.print(f"\nStarting a controller and Mininet: {title}")
    with progress.Progress(f"{title:>24}", *meters, console=notes, refresh_per_second=4) as bar:
        task = bar.add_task("", total=total, start=False)

        def on_start(url: str) -> None:
            notes.print(f"Its dashboard is at {url}/")
            bar.start_task(task)

        return demo.race(
            layout,
            planner,
            phases,
            on_start,
            lambda r: bar.update(task, completed=r.delivered[-1][1]),
        )


def _print_table(layout: Layout, outcomes: dict[str, Outcome]) -> None:
    from rich.console import Console
    from rich.table import Column, Table

    from hybrid_dcn.emulation.demo import CONTENDERS

    numbers = "finished in", "xWeaver's gain", "optics moved", "probes lost"
    table = Table("", *(Column(name, justify="right") for name in numbers), box=None)
    for planner, outcome in outcomes.items():
        gain, run = outcome.completion_s / outcomes["xweaver"].completion_s, outcome.run
        table.add_row(
            CONTENDERS[planner],
            f"{outcome.completion_s:.1f} s",
            "" if planner == "xweaver" else f"{gain:.2f}x",
            str(len(outcome.changes_at_s)),
            f"{run.probe_lost} of {run.probe_sent:,}",
        )
    print(f"\nEmulated rates: {layout.describe_rates()}")
    Console(width=90).print(table)
