"""`xweaver plan`: circuits and routing for each matrix of a demand file."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from hybrid_dcn.base.errors import InputError
from hybrid_dcn.cli import traffic_options as traffic
from hybrid_dcn.cli.options import AsJson, FabricFile, with_option_groups

if TYPE_CHECKING:
    import numpy as np

    from hybrid_dcn.domain.network import Network
    from hybrid_dcn.domain.plan import Plan
    from hybrid_dcn.planning.planners import Planner

CIRCUITS_SHOWN = 64


def register(app: typer.Typer) -> None:
    app.command()(with_option_groups(plan))


def plan(
    fabric_file: FabricFile,
    demand_file: Annotated[Path, typer.Argument(metavar="DEMAND", help="A demand, or a series.")],
    planning: traffic.PlannerOptions,
    reading: traffic.TrafficOptions,
    by_flows: traffic.FlowOptions,
    budget_s: Annotated[
        float | None,
        typer.Option(
            "--budget",
            metavar="SECONDS",
            help="Search for up to this long. Default: a fixed amount, so that plans repeat.",
        ),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Choose circuits and routing for each matrix in a file."""
    if budget_s is not None and not 0 <= budget_s <= 86_400:
        raise InputError("--budget is from 0 to 86400 seconds")
    traffic.check_output("--completions", by_flows.completions, fabric_file, demand_file)
    fabric = planning.load(fabric_file)
    series = reading.read(demand_file, fabric)
    from hybrid_dcn.domain.network import Network
    from hybrid_dcn.planning.export import plan_json
    from hybrid_dcn.planning.planners import Planner

    flows = None
    if by_flows.asked:  # the flow model takes a while to import
        from hybrid_dcn.report.completions import PlanCompletions

        flows = PlanCompletions(fabric, series, by_flows.a_pair)
    network, planner = Network.of(fabric), Planner.of(fabric.control, budget_s)
    with traffic.warming_up():
        planner.warm_up(network)
    for nth, demand in enumerate(series.matrices):
        chosen, figures = _planned(planner, network, demand)
        if fabric.needs_circuits:  # without them, its traffic would never arrive
            del figures["no_circuits_s"]
        if series.times is not None:
            figures["time"] = float(series.times[nth])
        if fabric.control.objective != "bottleneck":
            figures["objective"] = planner.objective(network, chosen, demand)
        if flows:
            figures |= flows.score(nth, chosen)
        if as_json:
            print(json.dumps(plan_json(network, chosen) | figures), flush=True)
        else:
            heading = f"Matrix {nth + 1} of {len(series.matrices)}"
            via = [f" ({each.name})" * (len(network.optics) > 1) for each in network.optics]
            pairs = [
                f"{network.names[a]}-{network.names[b]}{via[n]}" for a, b, n in chosen.circuits
            ]
            print(_in_words(heading, pairs, figures))
    if flows and by_flows.completions:
        flows.write(by_flows.completions)


def _planned(
    planner: "Planner", network: "Network", demand: "np.ndarray"
) -> tuple["Plan", dict[str, float]]:
    from hybrid_dcn.planning.ecmp import ecmp_bottlenecks_s
    from hybrid_dcn.planning.score import bottleneck_s, port_bound_s

    chosen, topology_ms, decision_ms = planner.plan(network, demand)
    return chosen, {
        "bottleneck_s": bottleneck_s(chosen, demand),
        "port_bound_s": float(port_bound_s(network, demand)),
        "no_circuits_s": float(ecmp_bottlenecks_s(network, demand, [()])[0]),
        "topology_ms": round(topology_ms, 3),
        "decision_ms": round(decision_ms, 3),
    }


def _in_words(heading: str, pairs: list[str], figures: dict[str, float]) -> str:
    seconds, more = figures["bottleneck_s"], len(pairs) - CIRCUITS_SHOWN
    listed = ", ".join(pairs[:CIRCUITS_SHOWN]) + (f" and {more} more; see --json" * (more > 0))
    lines = [f"{heading}, planned in {figures['decision_ms']:.1f} ms"]
    lines.append(f"  circuits     {listed or 'none'}")
    if seconds:
        lines.append(f"  bottleneck   {seconds:.4g} s")
        if unlit_s := figures.get("no_circuits_s"):
            lines.append(
                f"  no circuits  {unlit_s:.4g} s with ECMP, {unlit_s / seconds:.2f}x as long"
            )
        lines.append(f"  port bound   {figures['port_bound_s']:.4g} s, which no plan can beat")
    else:
        lines.append("  no bytes pass between racks")
    if "flows" in figures:
        mean_s, longest_s = figures["completion_mean_s"], figures["completion_longest_s"]
        took = f"{mean_s:.4g} s on average, and {longest_s:.4g} s at most"
        lines.append(f"  flows        {figures['flows']:,} take {took}")
    if "objective" in figures:
        lines.append(f"  objective    {figures['objective']:.4g}")
    return "\n".join(lines)
