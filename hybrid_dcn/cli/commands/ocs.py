"""`xweaver ocs URL ...`: look at and change an optical switch by hand."""

import json
import os
import signal
import sys
from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from hybrid_dcn.base import hand_log
from hybrid_dcn.base.errors import InputError, RunError
from hybrid_dcn.cli.options import AsJson
from hybrid_dcn.cli.remote import ApiUrl, TokenFile, table
from ocs_drivers import Driver, Power, manual, open_driver
from ocs_drivers.discovery import Discovery, discover
from ocs_drivers.driver import LightPath
from ocs_drivers.reconcile import name_some
from ocs_drivers.registry import DEFAULT_TIMEOUT_S

CONNECTION_OPTIONS = ("--password-file", "--ca-file", "--timeout-s")

Url = Annotated[str, typer.Argument(metavar="URL", help="Like polatis-tl1://admin@192.0.2.10.")]
PasswordFile = Annotated[
    Path | None, typer.Option(help="Holds the password. Default: $XWEAVER_OCS_PASSWORD.")
]
Port = Annotated[str, typer.Argument(help="A port such as 3 or 1.2.3; TX/RX for split fibres.")]
Ports = Annotated[str, typer.Option(metavar="LIST", help="Such as 1-8,12 or 1.1.1-1.1.8.")]
SavedFile = Annotated[Path, typer.Argument(metavar="FILE")]


class _OptionsAnywhere(TyperGroup):
    """Lets the connection's options follow the URL or the command, as well as precede them."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        ours, others, words = list[str](), list[str](), iter(args)
        for word in words:
            if word in CONNECTION_OPTIONS:
                ours.append(f"{word}={next(words, '')}")
            else:
                (ours if word.partition("=")[0] in CONNECTION_OPTIONS else others).append(word)
        if others and others[0] in self.commands:
            others.insert(0, "")  # no URL: enough for a command's --help, and an error otherwise
        return super().parse_args(ctx, ours + others)


ocs = typer.Typer(cls=_OptionsAnywhere, no_args_is_help=True)


def register(app: typer.Typer) -> None:
    app.add_typer(ocs, name="ocs")


@ocs.callback()
def choose_switch(
    context: typer.Context,
    url: Url,
    password_file: PasswordFile = None,
    ca_file: Annotated[Path | None, typer.Option(help="Signs the switch's certificate.")] = None,
    timeout_s: Annotated[float, typer.Option(help="For each exchange.")] = DEFAULT_TIMEOUT_S,
) -> None:
    """Look at and change an optical switch by hand."""
    context.obj = partial(
        open_driver, url, password_file=password_file, ca_file=ca_file, timeout_s=timeout_s
    )


def _driver(context: typer.Context) -> Driver:
    driver: Driver = context.with_resource(context.obj())
    context.meta["address"] = driver.settings.address
    return driver


@ocs.command("list")
def list_patches(
    context: typer.Context,
    as_json: AsJson = False,
    one_way: Annotated[bool, typer.Option("--one-way", help="The one-way patches alone.")] = False,
) -> None:
    """Show the duplex circuits and the one-way patches."""
    listing = manual.Listing.of(manual.paths_of(_driver(context).patches()))
    circuits = [] if one_way else listing.circuits
    if as_json:
        print(json.dumps(_numbered(listing.one_way if one_way else circuits)))
        if listing.one_way and not one_way:
            _note("also one-way: " + ", ".join(f"{src} -> {dst}" for src, dst in listing.one_way))
        return
    lines = [f"{a} <-> {b}" for a, b in circuits]
    lines += [f"{src} -> {dst}  (one-way)" for src, dst in listing.one_way]
    print("\n".join(lines) or "no patches")


@ocs.command()
def connect(
    context: typer.Context,
    a: Port,
    b: Port,
    force: Annotated[bool, typer.Option("--force", help="Break what is on these ports.")] = False,
) -> None:
    """Make a duplex circuit between two free ports."""
    driver, ends = _driver(context), (manual.parse_port(a), manual.parse_port(b))
    broken = manual.lastingly(driver, lambda: manual.connect(driver, *ends, force))
    _record(
        context, f"connected {a} <-> {b}" + (f", breaking {name_some(broken)}" if broken else "")
    )


@ocs.command()
def disconnect(context: typer.Context, a: Port, b: Port) -> None:
    """Remove the patches between two ports."""
    manual.disconnect(_driver(context), manual.parse_port(a), manual.parse_port(b))
    _record(context, f"{a} and {b} are disconnected")


@ocs.command()
def power(context: typer.Context, as_json: AsJson = False) -> None:
    """Show the light going into and out of each port, in dBm."""
    readings = _driver(context).power()
    rows = [
        (_number(port), readings[port].in_dbm, readings[port].out_dbm)
        for port in sorted(readings, key=manual.port_order)
        if readings[port] != Power()
    ]
    _table(("port", "in_dbm", "out_dbm"), rows, as_json, "this switch reports no power")


@ocs.command()
def alarms(context: typer.Context, as_json: AsJson = False) -> None:
    """Show the standing alarms."""
    standing = sorted(_driver(context).alarms(), key=lambda alarm: manual.port_order(alarm.port))
    rows = [(_number(alarm.port) or None, alarm.severity, alarm.text) for alarm in standing]
    _table(("port", "severity", "text"), rows, as_json, "no alarms")


@ocs.command()
def save(
    context: typer.Context,
    file: SavedFile,
    force: Annotated[bool, typer.Option("--force", help="Replace the file.")] = False,
) -> None:
    """Write every patch on the switch to a file."""
    from ocs_drivers import snapshot

    driver = _driver(context)
    snapshot.save(file, driver.settings.address, manual.paths_of(driver.patches()), force)
    _note(f"saved to {file}")


@ocs.command()
def restore(
    context: typer.Context,
    file: SavedFile,
    ports: Ports,
    force: Annotated[bool, typer.Option("--force", help="Take another host's file.")] = False,
) -> None:
    """Put the patches among these ports back as they were saved. No other port is touched."""
    from ocs_drivers import snapshot

    saved, driver = snapshot.load(file), _driver(context)
    if saved.host != driver.settings.address.host and not force:
        raise InputError(f"{file} was saved from {saved.host!r}; use --force to restore it here")
    restore_ports = partial(manual.restore, driver, saved.paths, manual.parse_ports(ports))
    if missing := manual.lastingly(driver, restore_ports):
        cause = "that would take or break a port outside --ports"
        _record(context, f"restored ports {ports} in part from {file}")
        raise RunError(f"restored all but {name_some(missing)}: {cause}")
    _record(context, f"restored ports {ports} from {file}")


@ocs.command("discover")
def discover_ports(
    context: typer.Context,
    ports: Ports,
    gbps: Annotated[float | None, typer.Option(min=1e-6, help="The transceivers' rate.")] = None,
    name: Annotated[str, typer.Option(help="The switch's name in the fabric file.")] = "main",
    api: ApiUrl = None,
    token_file: TokenFile = None,
    wait_s: Annotated[
        float, typer.Option(min=0.1, max=600, help="The longest that a link takes to come up.")
    ] = 10.0,
) -> None:
    """Find the rack port on each of these free ports, and print the fabric file's `ocs:` part."""
    driver, asked = _driver(context), manual.parse_ports(ports)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the loops are removed
    _record(context, f"looping back {len(asked)} ports; the first round takes {wait_s:g} s")
    result = discover(driver, asked, partial(_ports_up, api, token_file), wait_s)
    if result.unclear:
        _note(f"left out, since they followed no single port: {', '.join(result.unclear)}")
    if not result.found:
        raise RunError("no rack port was found; are the switches connected to the controller?")
    if unused := [port for port, fibres in asked.items() if fibres not in result.found.values()]:
        _note(f"no rack was found on: {', '.join(unused)}")
    if gbps is None:
        _note("add the transceivers' rate as `gbps`, or give --gbps")
    print(_fabric_part(name, driver, gbps, result), end="")


def _ports_up(api: str | None, token_file: Path | None) -> set[str]:
    from hybrid_dcn.client import Client

    ports = Client(api, token_file).get("/v1/ports")["ports"]
    return {port for port, state in ports.items() if state["up"]}


def _fabric_part(name: str, driver: Driver, gbps: float | None, result: Discovery) -> str:
    from hybrid_dcn.cli.template import as_yaml

    settings = driver.settings
    files = {"password_file": settings.password_file, "ca_file": settings.ca_file}
    switch = {
        "url": str(settings.address),
        **({"gbps": gbps} if gbps else {}),
        **{key: str(path.resolve()) for key, path in files.items() if path},
        "dark_s": round(result.dark_s, 1),
        "ports": {port: vars(fibres) for port, fibres in result.found.items()},
    }
    return as_yaml({"ocs": {name: switch}})


def _number(port: str) -> int | str:
    return int(port) if port.isdecimal() else port


def _numbered(paths: Iterable[LightPath]) -> list[list[int | str]]:
    return [[_number(port) for port in path] for path in paths]


def _table(
    columns: Sequence[str], rows: Sequence[Sequence[object]], as_json: bool, empty: str
) -> None:
    if as_json:
        print(json.dumps([dict(zip(columns, row, strict=True)) for row in rows]))
        return
    print("\n".join(table([columns, *rows])) if rows else empty)


def _record(context: typer.Context, text: str) -> None:
    """Prints it, and records it under this user in the controller's history."""
    from hybrid_dcn.client import Client, operator

    _note(text)
    entry = f"by hand on {context.meta['address']}: {text}"
    try:
        if os.environ.get("XWEAVER_API"):
            Client().send("POST", "/v1/history/events", {"text": entry[:500]}, timeout_s=5)
        else:
            hand_log.append(entry, operator())
    except (InputError, RunError, OSError) as error:
        _note(f"this is not on record: {error}")


def _note(text: str) -> None:
    print(text, file=sys.stderr)
