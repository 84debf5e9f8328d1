"""`xweaver check` and `xweaver doctor`."""

import os
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from hybrid_dcn.cli.options import AsJson, FabricFile
from hybrid_dcn.cli.remote import Answer, ApiUrl, CaFile, TokenFile, show


def register(app: typer.Typer) -> None:
    app.command()(check)
    app.command()(doctor)


def check(fabric_file: FabricFile, as_json: AsJson = False) -> None:
    """Validate a fabric file, without touching any device."""
    from hybrid_dcn.doctor import fabric as offline
    from hybrid_dcn.doctor.finding import report

    fabric = offline.load_checked(fabric_file)
    counts = {
        "racks": len(fabric.racks),
        "other_switches": len(fabric.switches),
        "fixed_links": len(fabric.links),
        "optical_ports": len(fabric.circuit_ports),
    }
    findings = list(offline.examine(fabric))
    sizes = ", ".join(f"{count} {key.replace('_', ' ')}" for key, count in counts.items())
    data = {"name": fabric.name, "mode": fabric.mode, **counts}
    lines = [f"{fabric_file} is valid: {sizes}; mode {fabric.mode}", *report(findings)]
    show(Answer(data | {"findings": list(map(asdict, findings))}, lines), as_json)


def doctor(
    fabric_file: Annotated[
        Path | None,
        typer.Argument(metavar="[FABRIC]", help="Default: XWEAVER_FABRIC, or the machine alone."),
    ] = None,
    as_json: AsJson = False,
    api: ApiUrl = None,
    token_file: TokenFile = None,
    ca_file: CaFile = None,
) -> None:
    """Test the machine, the switches and the optics without changing them. Exits 1 on a fault."""
    from hybrid_dcn.client import Client
    from hybrid_dcn.doctor import fabric as offline
    from hybrid_dcn.doctor import machine, optics, switches
    from hybrid_dcn.doctor.finding import report

    path = fabric_file or os.environ.get("XWEAVER_FABRIC")
    fabric = offline.load_checked(Path(path)) if path else None
    findings = list(machine.examine(len(fabric.nodes) if fabric else 0))
    if fabric:
        findings += offline.examine(fabric)
        findings += switches.examine(fabric, Client(api, token_file, ca_file))
        findings += optics.examine(fabric)
    lines = list(report(findings))
    if not fabric:
        lines.append("To test the switches and the optics too: xweaver doctor FABRIC")
    show(Answer({"findings": list(map(asdict, findings))}, lines), as_json)
    raise typer.Exit(int(any(finding.level == "fault" for finding in findings)))
