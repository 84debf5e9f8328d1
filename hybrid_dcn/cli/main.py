"""The entry point: gathers the commands, and turns errors into messages and exit codes."""

from __future__ import annotations

import importlib
import pkgutil
import sys

import typer

from hybrid_dcn.cli import commands
from hybrid_dcn.errors import InputError, RunError
from ocs_drivers.errors import OcsError, OcsUsageError
from topologies import FabricError


def make_app() -> typer.Typer:
    app = typer.Typer(
        help="Choose and move optical circuits to suit a data centre's traffic.",
        no_args_is_help=True,
        pretty_exceptions_enable=False,
    )
    app.callback()(lambda: None)
    for module in pkgutil.iter_modules(commands.__path__):
        importlib.import_module(f"{commands.__name__}.{module.name}").register(app)
    return app


def main() -> None:
    try:
        make_app()(prog_name="xweaver")
    except (InputError, FabricError, OcsUsageError) as mistake:
        print(f"xweaver: {mistake}", file=sys.stderr)
        sys.exit(2)
    except (RunError, OcsError, OSError) as failure:
        print(f"xweaver: {failure}", file=sys.stderr)
        sys.exit(1)
