"""`xweaver replay`: the control loop over a trace, and whether an optical switch would pay."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from hybrid_dcn.base.errors import InputError
from hybrid_dcn.base.files import whole_file
from hybrid_dcn.cli import traffic_options as traffic
from hybrid_dcn.cli.options import AsJson, FabricFile, with_option_groups

if TYPE_CHECKING:
    from hybrid_dcn.report.findings import Progress
    from hybrid_dcn.report.flow_findings import FlowSample
    from hybrid_dcn.report.trace import Entrant
    from hybrid_dcn.traffic.series import Series
    from topologies import Fabric

PARTS = "optical-port=X,transceiver=Y,spine-port=Z"


def register(app: typer.Typer) -> None:
    app.command()(with_option_groups(replay))


def replay(
    fabric_file: FabricFile,
    series_file: Annotated[Path, typer.Argument(metavar="SERIES", help="Traffic over time.")],
    planning: traffic.PlannerOptions,
    reading: traffic.TrafficOptions,
    by_flows: traffic.FlowOptions,
    plans: Annotated[
        bool, typer.Option("--plans", help="Print the plan in force for each matrix, as JSON.")
    ] = False,
    report: Annotated[
        Path | None, typer.Option(metavar="FILE.html", help="Also write one self-contained page.")
    ] = None,
    whole: Annotated[
        bool, typer.Option("--whole", help="Replay all of a long trace, and not a sample of it.")
    ] = False,
    prices: Annotated[str | None, typer.Option(help=f"What each part costs: {PARTS}.")] = None,
    watts: Annotated[str | None, typer.Option(help="What each part draws, in that form.")] = None,
    as_json: AsJson = False,
) -> None:
    """Run the controller over a trace with no network, and say if an optical switch would pay."""
    from hybrid_dcn.report.completions import write_completions
    from hybrid_dcn.report.findings import Findings
    from hybrid_dcn.report.page import page
    from hybrid_dcn.report.purchase import Costs
    from hybrid_dcn.report.report import Report
    from hybrid_dcn.report.trace import Trace

    traffic.check_output("--report", report, fabric_file, series_file)
    traffic.check_output("--completions", by_flows.completions, fabric_file, series_file, report)
    priced = None if prices is None else Costs.parse(prices, "--prices")
    powered = None if watts is None else Costs.parse(watts, "--watts")
    judged = not plans or report or by_flows.completions
    if by_flows.flows and not judged:
        raise InputError("with --plans, --flows needs --completions or --report to write to")
    fabric = planning.load(fabric_file)
    series = reading.read(series_file, fabric, None if plans else fabric.control.period_s)
    period_s = series.period_s or fabric.control.period_s
    if len(series.matrices) < 2 and judged and not by_flows.asked:
        cause = "this is one matrix; a replay needs a time column, or a shorter --interval"
        raise InputError(f"{series_file}: {cause}")
    if series.period_s is None and len(series.matrices) > 1:
        typer.echo(f"xweaver: taking each matrix as {period_s:g} s; see --interval", err=True)
    if plans:
        _print_plans(fabric, series, period_s)
    if not judged:
        return
    trace = Trace.of(fabric, series.matrices, period_s, whole)
    if not len(trace.scored):
        raise InputError(f"{series_file}: after the first periods, no bytes pass between racks")
    sample = _flow_sample(fabric, series, period_s, by_flows, whole)
    with _progress_bar() as progress:
        own = None if _is_default(fabric) else _own_entrant(fabric)
        findings = Findings.of(fabric, trace, own, sample, progress)
        declined = getattr(own and own.decide, "declined", 0)
        found = Report(fabric, series, findings, progress, priced, powered, declined)
        said = json.dumps(found.to_json()) if as_json else found.in_words()
        if report:
            with whole_file(report) as unfinished:
                unfinished.write_text(page(found, series_file.name), "utf-8", errors="replace")
    if by_flows.completions and findings.flows:
        seconds = {f"{name}_s": each for name, each in findings.flows.seconds.items()}
        flows = findings.flows.sample.flows
        write_completions(by_flows.completions, list(fabric.racks), flows, seconds)
    if report:
        typer.echo(f"xweaver: wrote {report}", err=True)
    if not plans:
        print(said)


def _flow_sample(
    fabric: "Fabric", series: "Series", period_s: float, options: traffic.FlowOptions, whole: bool
) -> "FlowSample | None":
    """Every flow if they were asked for, and otherwise as many of the file's as is quick."""
    from hybrid_dcn.report.completions import flows_of
    from hybrid_dcn.report.flow_findings import FlowSample

    if options.asked:
        return FlowSample.whole(fabric, flows_of(series, period_s, options.a_pair))
    return series.flows and FlowSample.affordable(fabric, series.flows, whole)


def _print_plans(fabric: "Fabric", series: "Series", period_s: float) -> None:
    from hybrid_dcn.domain.network import Network
    from hybrid_dcn.planning.export import plan_json
    from hybrid_dcn.planning.score import bottleneck_s
    from hybrid_dcn.runtime.replay import replay

    with traffic.warming_up():
        network, decide = Network.of(fabric), _own_entrant(fabric).decide
    matrices = series.matrices
    for matrix, step in zip(matrices, replay(fabric, matrices, period_s, decide), strict=True):
        figures = {
            "bottleneck_s": bottleneck_s(step.plan, matrix),
            "charged_s": step.bottleneck_s,
            "topology_ms": round(step.decision_ms, 3),
            "decision_ms": round(step.decision_ms, 3),
        }
        print(json.dumps(plan_json(network, step.plan) | figures), flush=True)


def _is_default(fabric: "Fabric") -> bool:
    control = fabric.control
    return (control.planner, control.objective, control.model) == ("xweaver", "bottleneck", None)


def _own_entrant(fabric: "Fabric") -> "Entrant":
    """Under a name that none of the planners that it is compared with has."""
    from hybrid_dcn.report.comparison import planner_entrant
    from hybrid_dcn.report.entrants import PEERS

    own = planner_entrant(fabric, fabric.control.planner)
    taken = own.name in (*PEERS, "xweaver", "static")
    return own._replace(name=f"{own.name} (yours)") if taken else own


@contextmanager
def _progress_bar() -> Iterator["Progress"]:
    from rich.console import Console
    from rich.markup import escape
    from rich.progress import Progress

    console = Console(stderr=True)
    with Progress(console=console, transient=True, disable=not console.is_terminal) as bars:
        bar = bars.add_task("Preparing the planner", total=None)

        def progress(name: str, steps: int) -> Callable[[], None]:
            bars.reset(bar, total=steps, description=f"Replaying {escape(name)}")
            return lambda: bars.advance(bar)

        yield progress
