"""The electrical and optical switches, and how each is doing."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from datetime import datetime
from typing import Literal

from apiflask import APIBlueprint
from pydantic import BaseModel, ConfigDict, Field

from hybrid_dcn.api.past import LenientWhen, When, utc
from hybrid_dcn.dataplane.state import SwitchCondition
from hybrid_dcn.runtime.snapshot import Snapshot
from ocs_drivers import Alarm, Power

blueprint = APIBlueprint("devices", __name__, url_prefix="/v1")


class SwitchState(BaseModel):
    """The data plane may add facts of its own."""

    model_config = ConfigDict(extra="allow")

    name: str
    kind: Literal["rack", "switch"]
    dpid: str | None
    state: SwitchCondition = Field(description="`held`: another controller has it.")
    problem: str | None
    drained: bool
    emulated: bool = False
    tables: int | None = Field(None, description="This and the next: as the switch reports.")
    max_groups: int | None = None
    fast_failover: bool | None = Field(None, description="This and the rest: as found by trial.")
    pipeline: Literal["full", "plain", "single-path"] | None = None
    buckets: int | None = None
    table_features: bool | None = Field(None, description="It had to be sent them.")
    rules_per_s: int | None = Field(None, description="Null if it was too quick to time.")
    rule_refresh_s: float | None = Field(None, description="0: live. Null until it is measured.")
    port_refresh_s: float | None = None
    limits: str | None = Field(None, description="What it lacks, and what that costs.")


class OpticalPort(BaseModel):
    port: str
    state: Literal["lit", "free", "fixed", "drained", "set aside", "blocked"]
    problem: str | None = Field(description="A failure, a foreign patch or an alarm that stands.")
    patched_to: str | None = Field(None, description="As the optical switch reports.")
    in_dbm: float | None
    out_dbm: float | None


class OpticalSwitchState(BaseModel):
    name: str
    problem: str | None
    ports: list[OpticalPort]
    alarms: list[Alarm] | None = Field(description="Null until it has been read; ask again.")


class Devices(BaseModel):
    time: datetime
    switches: list[SwitchState]
    optical: list[OpticalSwitchState]
    refused: list[str] = Field(description="Datapath ids that called, but that the fabric lacks.")
    controller: list[str] = Field(description="The controller's own problems.")


@blueprint.get("/devices")
@blueprint.input(LenientWhen, location="query")
@blueprint.output(Devices)
def get_devices(query_data: When) -> dict[str, object]:
    """Each switch's state, and each optical port's, with its light levels and alarms"""
    now = query_data.snapshot()
    return {
        "time": utc(now.time),
        "switches": [_switch(now, name) for name in now.fabric.nodes],
        "optical": list(_optical(now)),
        "refused": now.network.refused,
        "controller": now.own_problems,
    }


def _switch(now: Snapshot, name: str) -> dict[str, object]:
    dpid, switch = now.fabric.nodes[name].dpid, now.network.switches[name]
    return {
        "name": name,
        "kind": "rack" if name in now.fabric.racks else "switch",
        "dpid": None if dpid is None else f"{dpid:016x}",
        "state": switch.condition,
        "problem": switch.problem,
        "drained": name in now.intent.drained,
        **switch.details,
    }


def _optical(now: Snapshot) -> Iterator[dict[str, object]]:
    fabric, optics = now.fabric, now.optics
    states = (  # a later one wins
        dict.fromkeys(fabric.circuit_ports, "free")
        | {port: "lit" for ends in optics.report.wires | optics.proved for port in ends}
        | {port: "fixed" for link in fabric.links if link.via for port in (link.a, link.b)}
        | dict.fromkeys(optics.set_aside, "set aside")
        | dict.fromkeys(now.drained, "drained")
        | dict.fromkeys(optics.report.blocked, "blocked")
    )
    patches = {a: str(b) for ends in optics.report.wires for a, b in (ends, ends[::-1])}
    for name, ocs in fabric.ocs.items():
        read = now.light.get(name)
        power, faults = read.power if read else {}, _faults(now, read.alarms if read else ())
        ports = [
            {"port": text, "state": states[port], "problem": faults.get(text)}
            | {"patched_to": patches.get(port)}
            | vars(power.get(text, Power()))
            for port in ocs.ports
            if (text := str(port))
        ]
        problem = optics.report.errors.get(name)
        yield {"name": name, "problem": problem, "ports": ports, "alarms": read and read.alarms}


def _faults(now: Snapshot, alarms: Iterable[Alarm]) -> dict[str, str]:
    """By port. An alarm says the most, so it comes last."""
    failed = now.optics.set_aside | now.optics.faulty
    return (
        {str(port): "its last circuit carried no light" for port in failed}
        | {
            str(port): "it is patched to a port that is not ours"
            for port in now.optics.report.blocked
        }
        | {alarm.port: f"{alarm.severity} alarm: {alarm.text}" for alarm in alarms}
    )
