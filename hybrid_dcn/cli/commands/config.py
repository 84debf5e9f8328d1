"""`xweaver config`."""

from typing import Annotated

import typer

from hybrid_dcn.base.errors import InputError
from hybrid_dcn.cli.options import FabricFile


def register(app: typer.Typer) -> None:
    app.command()(config)


def config(
    fabric_file: FabricFile,
    rack: Annotated[str, typer.Argument(metavar="RACK", help="The rack whose router it is.")],
) -> None:
    """Print the lines to add to a rack's BGP router, for FRR's vtysh."""
    from hybrid_dcn.base.text import some
    from hybrid_dcn.cli.console import notes
    from hybrid_dcn.dataplane.bgp.frr import router_lines
    from hybrid_dcn.runtime.fabric_file import load_for_control

    fabric = load_for_control(fabric_file)
    if fabric.dataplane != "bgp":
        raise InputError(f"{fabric_file}: only a fabric with `dataplane: bgp` has routers")
    if rack not in fabric.racks:
        racks = some(list(fabric.racks))
        raise InputError(f"{fabric_file}: there is no rack called {rack!r}; it has {racks}")
    print("\n".join(router_lines(fabric, rack)))
    if not fabric.bgp.routers:
        notes.print(
            "These addresses are the emulation's. Give your own in the file's `bgp` section."
        )
