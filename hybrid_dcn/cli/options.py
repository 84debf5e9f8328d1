"""Arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

FabricFile = Annotated[Path, typer.Argument(metavar="FABRIC", help="The fabric file.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON alone on standard output.")]
PlannerName = Annotated[
    str | None,
    typer.Option(
        "--planner",
        help="A built-in planner, or your own as FILE.py:FUNCTION. Default: the fabric file's.",
    ),
]
ModelFolder = Annotated[
    Path | None, typer.Option("--model", help="A trained model. Default: the shipped weights.")
]
