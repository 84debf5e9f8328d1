"""`xweaver hosts`: where the hosts are, which addresses are in dispute, and forgetting a host."""

from ipaddress import ip_address
from typing import TYPE_CHECKING, Annotated

import typer

from hybrid_dcn.base.errors import InputError
from hybrid_dcn.cli import remote
from hybrid_dcn.cli.remote import Answer

if TYPE_CHECKING:
    from hybrid_dcn.client import Client

Forget = Annotated[
    list[str] | None,
    typer.Option(metavar="ADDRESS", help="Forget this host, until it is next heard or needed."),
]


def register(app: typer.Typer) -> None:
    remote.add_commands(app, hosts)


def hosts(client: "Client", forget: Forget = None) -> Answer:
    """List the hosts and any address conflicts, or forget a host."""
    if forget:
        return _forget(client, forget)
    known: list[dict[str, str]] = []
    offset = 0
    while offset is not None:
        page = client.get("/v1/hosts", offset=offset)
        known, offset = known + page["hosts"], page["next_offset"]
    known.sort(key=lambda host: (len(packed := ip_address(host["address"]).packed), packed))
    conflicts = client.get("/v1/conflicts")["conflicts"]
    rows = [[host[key] for key in ("address", "mac", "port", "vlan")] for host in known]
    lines = remote.table([["address", "MAC", "port", "VLAN"], *rows]) if rows else ["no hosts yet"]
    lines += [
        f"conflict, last seen {remote.local_time(c['last'])}: {c['mac']} at {c['port']} used "
        f"{c['address']}, which stayed with {c['kept']}"
        for c in conflicts
    ]
    return Answer({"hosts": known, "conflicts": conflicts}, lines)


def _forget(client: "Client", given: list[str]) -> Answer:
    try:
        addresses = list(dict.fromkeys(str(ip_address(text.partition("%")[0])) for text in given))
    except ValueError as mistake:
        raise InputError(f"--forget: {mistake}") from None
    for address in addresses:
        client.send("DELETE", f"/v1/hosts/{address}")
    return Answer({"forgotten": addresses}, [f"forgot {address}" for address in addresses])
