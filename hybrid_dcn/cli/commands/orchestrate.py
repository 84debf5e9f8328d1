"""`xweaver orchestrate`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from hybrid_dcn.cli.options import AsJson, FabricFile, ModelFolder

if TYPE_CHECKING:
    from hybrid_dcn.orchestration.report import HotSpots, Report

PLANNER_HELP = (
    "kdno, ddpg, refine, milp, exhaustive, greedy, first-fit, static, or your own as "
    "FILE.py:FUNCTION. Default: the fabric file's, or kdno."
)


def register(app: typer.Typer) -> None:
    app.command()(orchestrate)


def orchestrate(
    fabric_file: FabricFile,
    state_file: Annotated[Path, typer.Argument(metavar="STATE", help="Servers, VMs and traffic.")],
    planner: Annotated[str | None, typer.Option(help=PLANNER_HELP)] = None,
    model: ModelFolder = None,
    limit_s: Annotated[float, typer.Option(min=0.01, help="How long milp may search.")] = 300,
    as_json: AsJson = False,
) -> None:
    """Decide once where VMs run and which circuits they use, and explain each move."""
    from hybrid_dcn.orchestration.state import load_problem
    from topologies import load_fabric

    fabric = load_fabric(fabric_file)
    problem = load_problem(state_file, fabric)

    from hybrid_dcn.orchestration.deciders import Decider
    from hybrid_dcn.orchestration.explain import explain

    if settings := fabric.orchestration:
        planner = planner or settings.planner
        model = model or (Path(settings.model) if settings.model else None)
    decider = Decider(fabric, planner or "kdno", model, limit_s)
    report = explain(problem, decider.decide(problem), decider.name)
    print(report.model_dump_json() if as_json else _in_words(report))


def _in_words(report: Report) -> str:
    lines = [
        f"Standing still: {_summary(report.before)}",
        f"This decision:  {_summary(report.after)}",
    ]
    if report.planner == "milp":
        lines.append("It is optimal." if report.optimal else "It is not proved optimal.")
    lines.append("\nMigrations, in order:" if report.moves else "\nNo VM moves.")
    for nth, move in enumerate(report.moves, 1):
        lines.append(f"{nth:4}. {move.vm} from {move.source} to {move.target}: {move.reason}")
    circuits = ", ".join(f"{a} - {b}" for a, b in report.circuits) or "none"
    lines.append(f"\nCircuits {'become' if report.rewired else 'stay'}: {circuits}")
    if report.optical:
        lines.append("Sent by circuit: " + ", ".join(f"{a} > {b}" for a, b in report.optical))
    if left := report.after.degraded + report.after.congested:
        lines.append("Hot spots left: " + ", ".join(left))
    lines += [f"No legal move helps {vm}: {why}" for vm, why in report.breaches.items()]
    return "\n".join(lines)


def _summary(spots: HotSpots) -> str:
    counts = f"degraded VMs: {len(spots.degraded)}, congested ports: {len(spots.congested)}"
    ahead = f"; {spots.expected_cost:.2f} expected over the periods ahead"
    return f"cost {spots.cost:g} ({counts}){ahead if spots.expected_cost != spots.cost else ''}"
