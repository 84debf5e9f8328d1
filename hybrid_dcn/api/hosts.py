"""Address conflicts, forgetting a host, and the size of packet that each link carries."""

from __future__ import annotations

from datetime import UTC, datetime
from ipaddress import ip_address

from apiflask import APIBlueprint, HTTPError
from pydantic import BaseModel, Field

from hybrid_dcn.api.context import history, runtime, snapshot, who
from hybrid_dcn.base.errors import InputError
from hybrid_dcn.runtime import queries

blueprint = APIBlueprint("hosts", __name__, url_prefix="/v1")


class AddressConflict(BaseModel):
    address: str
    mac: str = Field(description="Of the host that was refused the address.")
    port: str
    kept: str = Field(description="Who kept it.")
    first: datetime
    last: datetime


class AddressConflicts(BaseModel):
    conflicts: list[AddressConflict] = Field(description="Newest first.")


class LinkMtu(BaseModel):
    a: str
    b: str
    mtu: int = Field(description="The largest of the usual sizes that arrived both ways.")


class Mtus(BaseModel):
    wanted: int | None = Field(description="The fabric file's `mtu`. Nothing larger is tried.")
    links: list[LinkMtu] = Field(description="Fixed links and circuits that carried any probe.")


@blueprint.get("/conflicts")
@blueprint.output(AddressConflicts)
def get_conflicts() -> AddressConflicts:
    """The hosts that used an address which was not theirs, since the controller started"""
    conflicts = [
        AddressConflict(
            address=str(conflict.rival.address),
            mac=conflict.rival.mac,
            port=str(conflict.rival.attachment),
            kept=conflict.kept,
            first=datetime.fromtimestamp(first_s, UTC),
            last=datetime.fromtimestamp(last_s, UTC),
        )
        for conflict, first_s, last_s in queries.conflicts(runtime())
    ]
    return AddressConflicts(conflicts=conflicts)


@blueprint.delete("/hosts/<address>")
@blueprint.output({}, 204)
def forget_host(address: str) -> str:
    """Forget where a host is; it is found again when it speaks, or when traffic comes for it"""
    try:
        parsed = ip_address(address)
    except ValueError:
        raise InputError(f"{address!r} is not an IP address") from None
    if not queries.forget_host(runtime(), parsed):
        raise HTTPError(404, f"no host is known at {parsed}")
    history().note("order", f"forgot the host {parsed}", who())
    return ""


@blueprint.get("/mtu")
@blueprint.output(Mtus)
def get_mtus() -> Mtus:
    """Probe each link for the largest IP packet that it carries; this takes a few seconds"""
    found = queries.mtus(runtime()).items()
    links = [LinkMtu(a=str(a), b=str(b), mtu=mtu) for (a, b), mtu in found]
    return Mtus(wanted=snapshot().fabric.mtu, links=links)
