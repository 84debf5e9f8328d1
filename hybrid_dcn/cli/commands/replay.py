"""`xweaver replay`: the control loop over a trace, beside its peers."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from hybrid_dcn.base.errors import InputError
from hybrid_dcn.cli import traffic_options as traffic
from hybrid_dcn.cli.options import AsJson, FabricFile, with_option_groups

if TYPE_CHECKING:
    import numpy as np

    from hybrid_dcn.report.findings import Findings
    from topologies import Fabric


def register(app: typer.Typer) -> None:
    app.command()(with_option_groups(replay))


def replay(
    fabric_file: FabricFile,
    series_file: Annotated[Path, typer.Argument(metavar="SERIES", help="Traffic over time.")],
    planning: traffic.PlannerOptions,
    reading: traffic.TrafficOptions,
    plans: Annotated[
        bool, typer.Option("--plans", help="Print the plan in force for each matrix, as JSON.")
    ] = False,
    report: Annotated[
        Path | None, typer.Option(metavar="FILE.html", help="Also write one self-contained page.")
    ] = None,
    whole: Annotated[
        bool, typer.Option("--whole", help="Replay all of a long trace, and not a sample of it.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Run the controller over a trace with no network, and compare it with its peers."""
    if report:
        _check_target(report, fabric_file, series_file)
    fabric = planning.load(fabric_file)
    series = reading.read(series_file, fabric)
    matrices, period_s = series.matrices, series.period_s or fabric.control.period_s
    if len(matrices) < 2 and not plans:
        cause = "this is one matrix; a replay needs a time column, or --interval to bin flows"
        raise InputError(f"{series_file}: {cause}")
    if series.period_s is None and len(matrices) > 1:
        typer.echo(f"xweaver: taking each matrix as {period_s:g} s; see --interval", err=True)
    if plans:
        _print_plans(fabric, matrices, period_s)
    if report or not plans:
        findings = _compare(fabric, matrices, period_s, whole, series_file, report)
        if not plans:
            print(json.dumps(findings.to_json()) if as_json else _in_words(findings))


def _check_target(report: Path, *inputs: Path) -> None:
    if report.is_dir() or not report.parent.is_dir():
        raise InputError(f"{report}: --report takes a file in a folder that exists")
    if report.resolve() in [path.resolve() for path in inputs]:
        raise InputError(f"{report}: the report would overwrite this input")


def _print_plans(fabric: "Fabric", matrices: "np.ndarray", period_s: float) -> None:
    from hybrid_dcn.domain.network import Network
    from hybrid_dcn.planning.export import plan_json
    from hybrid_dcn.planning.score import bottleneck_s
    from hybrid_dcn.report.entrants import own_entrant
    from hybrid_dcn.runtime.replay import replay

    with traffic.warming_up():
        network, decide = Network.of(fabric), own_entrant(fabric).decide
    for matrix, step in zip(matrices, replay(fabric, matrices, period_s, decide), strict=True):
        figures = {
            "bottleneck_s": bottleneck_s(step.plan, matrix),
            "charged_s": step.bottleneck_s,
            "topology_ms": round(step.decision_ms, 3),
            "decision_ms": round(step.decision_ms, 3),
        }
        print(json.dumps(plan_json(network, step.plan) | figures), flush=True)


def _compare(
    fabric: "Fabric",
    matrices: "np.ndarray",
    period_s: float,
    whole: bool,
    series_file: Path,
    report: Path | None,
) -> "Findings":
    from rich.console import Console
    from rich.markup import escape
    from rich.progress import Progress

    from hybrid_dcn.report.findings import Findings
    from hybrid_dcn.report.trace import Trace

    trace, console = Trace.of(fabric, matrices, period_s, whole), Console(stderr=True)
    if not len(trace.scored):
        raise InputError(f"{series_file}: after the first periods, no bytes pass between racks")
    with Progress(console=console, transient=True, disable=not console.is_terminal) as bars:
        bar = bars.add_task("Preparing the planner", total=None)

        def progress(name: str, steps: int) -> Callable[[], None]:
            bars.reset(bar, total=steps, description=f"Replaying {escape(name)}")
            return lambda: bars.advance(bar)

        findings = Findings.of(fabric, trace, progress)
        if report:
            from hybrid_dcn.report.page import page

            html = page(findings, findings.port_gains(progress), series_file.name)
            report.write_text(html, "utf-8", errors="replace")
    if report:
        typer.echo(f"xweaver: wrote {report}", err=True)
    return findings


def _in_words(findings: "Findings") -> str:
    width = max(len(run.name) for run in findings.runs)
    lines = [findings.coverage(), "", f"{'':{width}}  slowdown  our gain   moves  decision ms"]
    for run in findings.runs:
        gain = "" if run is findings.ours else f"{findings.gain(run.name):.2f}x"
        figures = f"{run.slowdown:8.2f}  {gain:>8}  {run.moves:6}  {run.decision_ms:11.1f}"
        lines.append(f"{run.name:{width}}  {figures}  {run.about}")
    lines.append("Slowdown: the next period's bottleneck over the port bound, changes included.")
    return "\n".join([*lines, "", *findings.verdict()])
