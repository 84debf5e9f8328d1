"""`xweaver announce` and `withdraw`, for job schedulers."""

import socket
from contextlib import suppress
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated
from urllib.parse import quote

import typer

from hybrid_dcn.cli import remote
from hybrid_dcn.cli.remote import Answer

if TYPE_CHECKING:
    from hybrid_dcn.client import Client

Name = Annotated[str, typer.Argument(help="Of the announcement, such as the job's id.")]


class Collective(StrEnum):
    RING = "ring"
    ALL_TO_ALL = "all-to-all"


def register(app: typer.Typer) -> None:
    remote.add_commands(app, announce, withdraw)


def announce(
    client: "Client",
    name: Name,
    kind: Collective,
    hosts: Annotated[list[str], typer.Argument(help="Names, addresses or racks, in rank order.")],
    seconds: Annotated[float, typer.Option(help="Until it lapses, if not withdrawn.")] = 3600,
) -> Answer:
    """Have the circuits ready for a job whose hosts send in a ring, or all to all."""
    racks = client.get("/v1/topology")["racks"]
    places = [host if host in racks else _address_of(host) for host in hosts]
    body = {"collective": {"kind": kind, "hosts": places}, "seconds": seconds}
    return Answer(client.send("PUT", _path(name), body), [f"announced {name}"])


def withdraw(client: "Client", name: Name) -> Answer:
    """Withdraw an announcement, once its job has ended."""
    return Answer(client.send("DELETE", _path(name)), [f"withdrew {name}"])


def _path(name: str) -> str:
    return f"/v1/announcements/{quote(name, safe='')}"


def _address_of(host: str) -> str:
    """A name that does not resolve is passed on, for the controller to refuse by name."""
    with suppress(OSError, UnicodeError):
        return str(socket.getaddrinfo(host, None)[0][4][0])
    return host
