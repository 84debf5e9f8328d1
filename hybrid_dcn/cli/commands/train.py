"""`xweaver train`: a fabric's own model, from its own traffic."""

from __future__ import annotations

import json
import os
import shlex
import time
from pathlib import Path
from typing import Annotated, Any

import typer

from hybrid_dcn.base.errors import InputError
from hybrid_dcn.cli import traffic_options as traffic
from hybrid_dcn.cli.options import AsJson, FabricFile, with_option_groups
from hybrid_dcn.training.recipe import FpnnKind, LabelMethod, Recipe, ScorerKind

FIGURES = {
    "SCNN within 5%": "SCNN within 5% of the score on {:.1%}",
    "optimal": "FPNN alone picks an optimum on {:.1%}",
    "gap": "its mean gap to the optimum is {:.2%}",
    "over Edmonds": "{:.2f}x as good as Edmonds matching",
    "over shipped": "{:.2f}x as good as the shipped model",
}


def register(app: typer.Typer) -> None:
    app.command()(with_option_groups(train))


def train(
    fabric_file: FabricFile,
    series_file: Annotated[
        Path, typer.Option("--traffic", metavar="SERIES", help="The fabric's past traffic.")
    ],
    out: Annotated[Path, typer.Option(metavar="DIR", help="The model folder to write.")],
    planning: traffic.ScoringOptions,
    reading: traffic.TrafficOptions,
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
    if min(beam) < 1:
        raise InputError("--beam takes three numbers of 1 or more")
    if out.exists() and not out.is_dir():
        raise InputError(f"{out}: --out names a folder, and this is a file")
    fabric = planning.load(fabric_file)
    series = reading.read(series_file, fabric)
    recipe = Recipe(
        routing=fabric.control.routing,
        objective=fabric.control.objective,
        fpnn=fpnn,
        labels=labels,
        scorer=scorer,
        beam=beam,
        samples=samples,
        steps=steps,
        measured=measured,
        features=tuple(feature or ()),
    )
    from rich.progress import Progress, TimeElapsedColumn

    from hybrid_dcn.cli.console import notes
    from hybrid_dcn.domain.network import Network
    from hybrid_dcn.training.output import train_into
    from hybrid_dcn.training.pipeline import TrainingStages
    from hybrid_dcn.training.run import Run, on_this_machine

    pipeline = TrainingStages(Network.of(fabric), series.matrices, recipe)
    del series  # the pipeline has its own copy, at half the size
    progress = Progress(*Progress.get_default_columns(), TimeElapsedColumn(), console=notes)
    wanted = Run(
        seed, progress=progress, workers=workers or len(os.sched_getaffinity(0)), dask=dask
    )
    with progress, on_this_machine(wanted) as run:
        trained = train_into(out, pipeline, run)
    if run.rank == 0:
        seconds = round(time.monotonic() - began, 1)
        result = {"model": str(out), "kind": trained.fpnn.kind, "seconds": seconds}
        result |= trained.figures
        print(json.dumps(result) if as_json else _in_words(result, recipe))


def _in_words(result: dict[str, Any], recipe: Recipe) -> str:
    options = ["--model", result["model"], "--routing", recipe.routing]
    # Refining would judge the model's proposal by an objective, and not by the measurements.
    options += ["--planner", "fpnn"] if recipe.measured else ["--objective", recipe.objective]
    lines = ["Trained a {kind} in {seconds:.0f} s. On the newest matrices:".format_map(result)]
    lines += [f"  {text.format(result[name])}" for name, text in FIGURES.items() if name in result]
    return "\n".join([*lines, f"Plan with it by adding: {shlex.join(options)}"])
