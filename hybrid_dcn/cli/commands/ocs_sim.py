"""`xweaver ocs-sim URL`: serve an emulated optical switch."""

import os
import signal
import sys
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from hybrid_dcn.base.errors import InputError
from hybrid_dcn.cli.commands.ocs import PasswordFile, Url
from ocs_drivers.address import PASSWORD_VARIABLE, Address, find_password

FAULTS_HELP = (
    "slow, silent, denied, dropped, rebooted, stuck, cut, flapping, lying, chatty or idle; "
    "some take a value, as in slow=2 or stuck=3,4. May be repeated."
)


def register(app: typer.Typer) -> None:
    app.command("ocs-sim")(ocs_sim)


def ocs_sim(
    url: Url,
    ports: Annotated[int, typer.Option(help="How many transceivers it can take.")] = 48,
    dark_s: Annotated[
        float, typer.Option(min=0, max=600, help="How long a new patch carries no light.")
    ] = 0.3,
    fault: Annotated[list[str] | None, typer.Option(metavar="NAME", help=FAULTS_HELP)] = None,
    password_file: PasswordFile = None,
    cert_file: Annotated[Path | None, typer.Option(help="The certificate, for TLS.")] = None,
    key_file: Annotated[Path | None, typer.Option(help="Its key, if in another file.")] = None,
) -> None:
    """Serve an emulated optical switch at URL until interrupted. Port 0 picks a free port."""
    from ocs_drivers import emulator

    faults = emulator.Faults.parse(fault or [], first_port=emulator.port_id(url, 1))
    if emulator.ports_needed(url, [*faults.stuck, *faults.cut]) > ports > 0:
        raise InputError(f"--fault names a port beyond this switch's {ports}")
    password = _password(Address.parse(url), password_file)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    serving = emulator.serve(
        url,
        ports=ports,
        password=password,
        dark_s=dark_s,
        faults=faults,
        cert_file=cert_file,
        key_file=key_file,
    )
    with suppress(KeyboardInterrupt), serving as switch:
        login = "" if password else f"; {PASSWORD_VARIABLE} is not set, so any login is accepted"
        print(f"ports {switch.port_ids[0]} to {switch.port_ids[-1]}{login}", file=sys.stderr)
        print(switch.url, flush=True)
        signal.pause()


def _password(address: Address, file: Path | None) -> str | None:
    """The emulated switch's password. Only a switch on loopback may have none."""
    from hybrid_dcn.base.listening import is_loopback

    if is_loopback(address.host) and not (file or os.environ.get(PASSWORD_VARIABLE)):
        return None
    return find_password(None, file)
