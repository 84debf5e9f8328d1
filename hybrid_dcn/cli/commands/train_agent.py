"""`xweaver train-agent`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated, Literal

import typer

from hybrid_dcn.base.errors import InputError
from hybrid_dcn.cli.options import FabricFile


def register(app: typer.Typer) -> None:
    app.command("train-agent")(train_agent)


def train_agent(
    fabric_file: FabricFile,
    out: Annotated[Path, typer.Option(help="The folder to write the agent to.")],
    method: Annotated[
        Literal["edits", "paper"],
        typer.Option(help="edits: as the shipped agent. paper: KD-NO's DDPG, for small clusters."),
    ] = "edits",
    steps: Annotated[int, typer.Option(min=0, help="Gradient steps; 0: untrained.")] = 3000,
    states: Annotated[
        list[Path] | None,
        typer.Option("--state", help="Explore round this state file; may be repeated."),
    ] = None,
    any_fabric: Annotated[
        bool,
        typer.Option("--any-fabric", help="Explore on made-up fabrics, as the shipped one did."),
    ] = False,
    seed: Annotated[int, typer.Option(min=0)] = 0,
) -> None:
    """Train an agent for KD-NO from nothing, in simulation."""
    from hybrid_dcn.orchestration.state import load_problem
    from topologies import load_fabric

    fabric = load_fabric(fabric_file)
    known = [load_problem(path, fabric) for path in states or ()]
    try:
        out.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"{out}: {error.strerror}") from None

    from rich.progress import Progress

    from hybrid_dcn.base.checkpoint import save_checkpoint
    from hybrid_dcn.cli.console import notes
    from hybrid_dcn.domain.network import Network
    from hybrid_dcn.orchestration import scenarios
    from hybrid_dcn.orchestration.agent import AGENT_FILE
    from hybrid_dcn.orchestration.ddpg import train_ddpg
    from hybrid_dcn.orchestration.edit_training import train_edit_agent
    from hybrid_dcn.training.run import Run, best_device, one_thread

    one_thread()
    network = None if any_fabric else Network.of(fabric)
    draw = scenarios.mixture(known, network)
    if method == "paper":
        if any_fabric:
            raise InputError("--any-fabric is for the edit agent; the paper's trains on one fabric")
        draw = scenarios.one_size(known, Network.of(fabric))
    with Progress(console=notes) as progress:
        run = Run(seed, progress=progress, device=best_device())
        train = train_ddpg if method == "paper" else train_edit_agent
        save_checkpoint(out / AGENT_FILE, train(draw, steps, run))
    if costs := [point["cost"] for point in run.curves.get("agent", ())]:
        notes.print(f"The mean cost of its actions fell from {costs[0]:.2f} to {min(costs):.2f}.")
    notes.print(f"The agent is in {out}; use it with --model.")
