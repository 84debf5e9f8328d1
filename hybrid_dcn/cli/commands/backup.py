"""`xweaver backup` and `xweaver restore`."""

import json
import os
from pathlib import Path
from typing import Annotated

import typer

from hybrid_dcn.base.errors import InputError
from hybrid_dcn.cli.options import AsJson

Archive = Annotated[Path, typer.Argument(metavar="FILE", help="A zip file.")]
FabricFile = Annotated[
    Path | None,
    typer.Option("--fabric", help="Whose state. Default: XWEAVER_FABRIC, or the demo fabric."),
]


def register(app: typer.Typer) -> None:
    app.command()(backup)
    app.command()(restore)


def backup(
    file: Archive,
    fabric: FabricFile = None,
    force: Annotated[bool, typer.Option("--force", help="Replace the file.")] = False,
    as_json: AsJson = False,
) -> None:
    """Copy a fabric's orders, logs, samples and models to a file. The controller may be running."""
    from hybrid_dcn.runtime.backup import back_up

    if file.exists() and not force:
        raise InputError(f"{file} exists; name another file, or give --force")
    if file.is_dir() or not file.parent.is_dir():
        raise InputError(f"{file}: name a file in a folder that exists")
    made = back_up(_folder(fabric), file)
    said = f"{file} holds {made.intents} sets of orders and {made.changes} changes"
    print(json.dumps(made._asdict()) if as_json else said)


def restore(file: Archive, fabric: FabricFile = None, as_json: AsJson = False) -> None:
    """Put a backup in the state folder, keeping what was there. Stop the controller first."""
    from hybrid_dcn.runtime import backup

    folder = _folder(fabric)
    put, kept = backup.restore(folder, file)
    said = f"{folder} now holds {put.intents} sets of orders and {put.changes} changes"
    said += f"; what it held is in {kept}" if kept else ""
    print(json.dumps(put._asdict() | {"kept": kept and str(kept)}) if as_json else said)


def _folder(fabric: Path | None) -> Path:
    from hybrid_dcn.base.state_folder import fabric_folder
    from topologies.file import DEMO_FABRIC, load_fabric

    return fabric_folder(load_fabric(fabric or os.environ.get("XWEAVER_FABRIC") or DEMO_FABRIC))
