"""The entry point: gathers the commands, and turns errors into messages and exit codes."""

from __future__ import annotations

import gc
import importlib
import pkgutil
import sys
from typing import Annotated, Any

import typer

from hybrid_dcn.base.errors import InputError, RunError
from hybrid_dcn.cli import commands

PANELS = {  # of the help, each with its modules
    "See it work": ("demo", "emulate", "reproduce"),
    "Set up a fabric": ("init", "check", "conformance", "config"),
    "Plan from files": ("plan", "replay", "job", "traffic", "train"),
    "Look at a running controller": ("status", "hosts"),
    "Steer a running controller": ("control", "announce", "backup"),
    "Optical switches": ("ocs", "ocs_sim"),
    "Virtual machines (KD-NO)": ("telemetry", "forecast", "orchestrate", "train_agent"),
}
YOUNG_OBJECTS = 100_000  # between collections; Python's 700 makes imports a fifth slower


def make_app(wanted: str = "") -> typer.Typer:
    """If a module is named after the `wanted` command, no other is imported."""
    app = typer.Typer(no_args_is_help=True, pretty_exceptions_enable=False)
    app.callback()(_xweaver)
    panels = {module: panel for panel, modules in PANELS.items() for module in modules}
    found = [module.name for module in pkgutil.iter_modules(commands.__path__)]
    in_order = [name for name in dict.fromkeys([*panels, *found]) if name in found]
    for name in [name for name in in_order if name == wanted.replace("-", "_")] or in_order:
        importlib.import_module(f"{commands.__name__}.{name}").register(app)
        entries: list[Any] = [*app.registered_commands, *app.registered_groups]
        for entry in entries:
            entry.rich_help_panel = entry.rich_help_panel or panels.get(name, "Commands")
    return app


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"xweaver {version('xweaver')}")
        raise typer.Exit


def _xweaver(
    _: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version and exit.")
    ] = False,
) -> None:
    """Choose and move optical circuits to suit a data centre's traffic."""


def main() -> None:
    gc.set_threshold(YOUNG_OBJECTS)
    try:
        make_app(*sys.argv[1:2])(prog_name="xweaver")
    except Exception as error:
        # Imported this late, since most commands need neither package.
        from ocs_drivers import OcsError, OcsUsageError
        from topologies import FabricError

        if not isinstance(error, InputError | FabricError | RunError | OcsError | OSError):
            raise
        print(f"xweaver: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError | FabricError | OcsUsageError) else 1)
