"""Arguments and options that several commands share."""

import inspect
from collections.abc import Callable
from dataclasses import is_dataclass
from functools import wraps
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


def with_option_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Lets a command take a dataclass of options as one argument. Typer sees each field."""
    own = inspect.signature(command, eval_str=True).parameters
    groups = {
        name: inspect.signature(each.annotation, eval_str=True).parameters
        for name, each in own.items()
        if isinstance(each.annotation, type) and is_dataclass(each.annotation)
    }

    @wraps(command)
    def flattened(**given: object) -> None:
        for name, fields in groups.items():
            given[name] = own[name].annotation(**{field: given.pop(field) for field in fields})
        command(**given)

    flat = [
        parameter.replace(kind=parameter.KEYWORD_ONLY)
        for name, each in own.items()
        for parameter in groups.get(name, {name: each}).values()
    ]
    flattened.__signature__ = inspect.Signature(flat)  # type: ignore[attr-defined]
    flattened.__annotations__ = {each.name: each.annotation for each in flat}
    return flattened
