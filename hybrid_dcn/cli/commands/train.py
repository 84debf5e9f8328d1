"""`xweaver train`: a fabric's own model, from its own traffic."""

from __future__ import annotations

import json
import os
import time
from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console
from rich.progress import Progress, TimeElapsedColumn

from hybrid_dcn.cli.options import AsJson, FabricFile
from hybrid_dcn.errors import InputError
from hybrid_dcn.training.recipe import FpnnKind, LabelMethod, Recipe, ScorerKind
from topologies import load_fabric
from topologies.fabric import Routing

FIGURES = {
    "SCNN within 5%": "SCNN within 5% of the score on {:.1%}",
    "optimal": "FPNN alone picks an optimum on {:.1%}",
    "gap": "its mean gap to the optimum is {:.2%}",
    "over Edmonds": "{:.2f}x as good as Edmonds matching",
    "over shipped": "{:.2f}x as good as the shipped model",
}


def register(app: typer.Typer) -> None:
    app.command()(train)


def train(
    fabric_file: FabricFile,
    traffic: Annotated[Path, typer.Option(metavar="SERIES", help="The fabric's past traffic.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="The model folder to write.")],
    routing: Annotated[Routing | None, typer.Option(help="Default: the fabric file's.")] = None,
    objective: Annotated[
        str | None, typer.Option(help="A name, or FILE.py:FUNCTION. Default: the fabric file's.")
    ] = None,
    measured: Annotated[
        Path | None, typer.Option(help="Your own scores, as JSON lines, in place of an objective.")
    ] = None,
    fpnn: Annotated[
        FpnnKind, typer.Option(help="auto: the paper's on small fabrics, if it wins.")
    ] = "auto",
    scorer: Annotated[ScorerKind, typer.Option(help="What scores the topologies.")] = "exact",
    labels: Annotated[LabelMethod, typer.Option(help="search is Algorithm 1.")] = "auto",
    beam: Annotated[
        tuple[int, int, int], typer.Option(metavar="B W D", help="Algorithm 1's settings.")
    ] = Recipe.beam,
    feature: Annotated[
        list[str] | None, typer.Option(help="A CRF feature of your own, as FILE.py:FUNCTION.")
    ] = None,
    samples: Annotated[
        int | None, typer.Option(min=10, max=10**7, help="Simulated samples for the SCNN.")
    ] = None,
    steps: Annotated[int | None, typer.Option(min=1, help="The FPNN's training steps.")] = None,
    workers: Annotated[
        int | None, typer.Option(min=1, max=256, help="Labelling processes. Default: one a core.")
    ] = None,
    dask: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Label on this Dask scheduler's workers.")
    ] = None,
    seed: Annotated[int, typer.Option(min=0, max=2**32)] = 0,
    as_json: AsJson = False,
) -> None:
    """Score, label and train a model for one fabric. After a kill, run it again to resume."""
    began = time.monotonic()
    fabric = load_fabric(fabric_file)
    if min(beam) < 1:
        raise InputError("--beam takes three numbers of 1 or more")
    if out.exists() and not out.is_dir():
        raise InputError(f"{out}: --out names a folder, and this is a file")

    from hybrid_dcn.planning.network import Network
    from hybrid_dcn.planning.objectives import load_objective
    from hybrid_dcn.traffic.files import read_series
    from hybrid_dcn.training.output import train_into
    from hybrid_dcn.training.pipeline import Pipeline
    from hybrid_dcn.training.run import Run, on_this_machine

    recipe = Recipe(
        routing or fabric.control.routing,
        objective or fabric.control.objective,
        fpnn,
        labels,
        scorer,
        beam,
        samples,
        steps,
        measured,
        tuple(feature or ()),
    )
    load_objective(recipe.objective)
    pipeline = Pipeline(Network.of(fabric), read_series(traffic, fabric).matrices, recipe)
    columns = *Progress.get_default_columns(), TimeElapsedColumn()
    progress = Progress(*columns, console=Console(stderr=True))
    wanted = Run(seed, None, progress, workers or len(os.sched_getaffinity(0)), dask)
    with progress, on_this_machine(wanted) as run:
        trained = train_into(out, pipeline, run)
    if run.rank:
        return
    seconds, kind = round(time.monotonic() - began, 1), trained.fpnn.kind
    if as_json:
        print(json.dumps({"model": str(out), "kind": kind, "seconds": seconds, **trained.figures}))
        return
    print(f"Trained a {kind} in {seconds:.0f} s. On the newest matrices, held out:")
    for name, text in FIGURES.items():
        if name in trained.figures:
            print(" ", text.format(trained.figures[name]))
    print(f"Plan with it by adding: --model {out} --routing {recipe.routing}")
