"""`xweaver conformance`."""

from __future__ import annotations

import json
import os
import subprocess
import sys
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from typing import Annotated

import typer

from hybrid_dcn.base.errors import InputError, RunError
from hybrid_dcn.base.files import whole_file
from hybrid_dcn.cli.options import AsJson

PortNumber = Annotated[int, typer.Argument(min=1, max=0xFFFFFF00, help="An OpenFlow port number.")]
VERDICTS = {True: "works", False: "FAILS", None: "absent"}


def register(app: typer.Typer) -> None:
    app.command()(conformance)


def conformance(
    a: PortNumber,
    b: PortNumber,
    listen: Annotated[
        str, typer.Option(metavar="HOST:PORT", help="Where the switch is set to connect.")
    ] = "127.0.0.1:6653",
    dpid: Annotated[str | None, typer.Option(help="Default: the first switch to connect.")] = None,
    out: Annotated[Path, typer.Option(help="The report, for a bug report.")] = Path(
        "conformance.json"
    ),
    wait_s: Annotated[float, typer.Option(min=0, max=86_400, help="For the switch.")] = 120,
    as_json: AsJson = False,
) -> None:
    """Test one OpenFlow switch, with a cable between its spare ports A and B.

    A switch that needs table features is sent them, which may empty its tables.
    """
    from pydantic import ValidationError

    from hybrid_dcn.cli.console import notes
    from topologies.fabric import Switch

    host, _, port = listen.rpartition(":")
    if not (host and port.isdecimal() and 0 < int(port) < 65536):
        raise InputError(f"--listen {listen}: write it like 192.0.2.1:6653")
    if a == b:
        raise InputError("name two different ports, with a cable between them")
    if out.is_dir() or not os.access(out.absolute().parent, os.W_OK):
        raise InputError(f"--out {out}: no file can be written there")
    try:
        wanted = Switch.model_validate({"dpid": dpid}).dpid
    except ValidationError:
        raise InputError(f"--dpid {dpid}: write it as a number, or as 16 hex digits") from None
    notes.print(f"Waiting for the switch on {listen}. The tests take up to two minutes.")
    address = host.strip("[]"), int(port)
    asked = {"listen": address, "dpid": wanted, "wait_s": wait_s, "ports": (a, b)}
    # The OpenFlow parser belongs to the framework, which only `ryu_apps` may import.
    command = [sys.executable, "-P", "-m", "ryu_apps.conformance", json.dumps(asked)]
    variables = os.environ | {"XWEAVER_FRAMEWORK": "os-ken"}
    said = subprocess.run(command, env=variables, stdout=subprocess.PIPE, check=False).stdout
    found = json.loads(said or '{"error": "the test ended unexpectedly", "mistake": false}')
    if "error" in found:
        raise (InputError if found["mistake"] else RunError)(found["error"])
    made = {"xweaver": version("xweaver"), "time": datetime.now(UTC).isoformat("T", "seconds")}
    report = made | {"ports": [a, b]} | found
    with whole_file(out) as partial:
        partial.write_text(json.dumps(report, indent=2) + "\n")
    if as_json:
        print(json.dumps(report))
    else:
        print(" ".join(filter(str.isprintable, found["model"])) or "The switch gives no model.")
        for check in found["checks"]:
            print(f"  {VERDICTS[check['works']]:7}{check['name']:40}{check['detail']}".rstrip())
        kind = found["pipeline"]
        print(f"xWeaver would use its {kind} pipeline." if kind else "xWeaver cannot run on this.")
        print("".join(f"  {cost}\n" for cost in found["costs"]), end="")
    notes.print(f"The report is in {out}")
    if any(check["works"] is False for check in found["checks"]):
        raise typer.Exit(1)
