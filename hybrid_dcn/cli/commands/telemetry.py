"""`xweaver telemetry export`."""

import sys
from contextlib import closing
from functools import partial
from typing import Annotated

import typer

from hybrid_dcn.base.errors import InputError
from hybrid_dcn.cli.options import FabricFile
from hybrid_dcn.domain.vm_series import Metric


def export(
    fabric: FabricFile,
    metric: Annotated[Metric | None, typer.Option(help="Only this metric.")] = None,
    vm: Annotated[str | None, typer.Option(help="Only this VM, and traffic to or from it.")] = None,
    wide: Annotated[
        bool, typer.Option("--wide", help="One series a column, as `xweaver forecast` reads it.")
    ] = False,
) -> None:
    """Print the stored samples as CSV, whether or not the controller is running."""
    from hybrid_dcn.base.state_folder import fabric_folder
    from hybrid_dcn.telemetry.export import long_csv, long_page, wide_csv
    from hybrid_dcn.telemetry.snapshot import Selection
    from hybrid_dcn.telemetry.store import FILE_NAME, SampleStore
    from topologies import load_fabric

    path = fabric_folder(load_fabric(fabric)) / FILE_NAME
    selection = Selection(metric=metric, vm=vm)
    if not path.exists():
        raise InputError(
            f"{path}: no samples are stored here; the controller stores them when {fabric} has a "
            "telemetry section, under its XWEAVER_STATE_DIR"
        )
    with closing(SampleStore(path)) as store:
        pages = partial(long_page, store, selection)
        sys.stdout.writelines(wide_csv(store, selection) if wide else long_csv(pages))


def register(app: typer.Typer) -> None:
    group = typer.Typer(help="The VM samples that the controller has stored.", no_args_is_help=True)
    group.command()(export)
    app.add_typer(group, name="telemetry")
