"""A snapshot as history stores it, and back again."""

from __future__ import annotations

from dataclasses import dataclass, fields, replace
from functools import lru_cache

import numpy as np
from pydantic import TypeAdapter, ValidationError

from hybrid_dcn.base.errors import InputError
from hybrid_dcn.control.advice import Proposal
from hybrid_dcn.control.controller import Role
from hybrid_dcn.control.load_check import Mismatch
from hybrid_dcn.dataplane.measurement import Measurement
from hybrid_dcn.dataplane.state import Crossing, NetworkState, SwitchState
from hybrid_dcn.dataplane.trunks import Trunks
from hybrid_dcn.domain.intent import Intent
from hybrid_dcn.domain.requests import TopologyVersion
from hybrid_dcn.domain.wiring import Wiring
from hybrid_dcn.runtime.flow_rows import FlowRow
from hybrid_dcn.runtime.history.store import Frame
from hybrid_dcn.runtime.light import Readings
from hybrid_dcn.runtime.problems import problems
from hybrid_dcn.runtime.snapshot import OpticsState, Snapshot
from topologies import Fabric, Link, Port
from topologies.fabric import Mode

MOST_FLOWS = 200


@dataclass(frozen=True)
class _Kept:
    """The fields of `Snapshot` that are stored as JSON. A new one needs a default."""

    scale: float
    started: bool
    ready: bool
    mode: Mode
    intent: Intent
    topology: TopologyVersion
    carrying: Wiring
    advice: Proposal | None
    order: Proposal | None
    changes: int
    optics: OpticsState
    light: Readings
    own_problems: tuple[str, ...]
    role: Role
    crossings: tuple[Crossing, ...] | None
    many_flows: bool
    mismatches: tuple[Mismatch, ...]


@dataclass(frozen=True)
class _State:
    kept: _Kept
    switches: dict[str, SwitchState]
    failed: frozenset[Port]
    link_problems: list[tuple[Link, str]]
    refused: tuple[str, ...]
    problems: tuple[str, ...]
    flows: list[FlowRow]


_json = TypeAdapter(_State)


def frame_of(now: Snapshot, fabric_json: bytes, seconds: float) -> Frame:
    """It stands for so many `seconds`, unless a later frame follows sooner."""
    network = now.network
    state = _State(
        _Kept(**{kept.name: getattr(now, kept.name) for kept in fields(_Kept)}),
        dict(network.switches),
        network.failed,
        list(network.link_problems.items()),
        network.refused,
        network.problems,
        list(now.flows(MOST_FLOWS)),
    )
    rates = np.array([now.measured.rates, now.estimated], np.float32)
    text, wrong = _json.dump_json(state), len(list(problems(now)))
    return Frame(now.time, now.time + seconds, fabric_json, text, wrong, now.measured.loads, rates)


def snapshot_of(frame: Frame) -> Snapshot:
    """It has no plan, hosts or counters, so the routes that show those refuse a past time."""
    try:
        (fabric, trunks), state = _wiring(frame.fabric), _json.validate_json(frame.state)
    except ValidationError:
        raise InputError("that moment was recorded by another version of xWeaver") from None
    network = NetworkState(
        switches=state.switches,
        failed=state.failed,
        link_problems=dict(state.link_problems),
        refused=state.refused,
        problems=state.problems,
    )
    return Snapshot(
        time=frame.time,
        fabric=fabric,
        trunks=trunks,
        measured=replace(Measurement.empty(trunks), rates=frame.rates[0], loads=frame.loads),
        estimated=frame.rates[1],
        network=network,
        flows=lambda most: state.flows[:most],
        **vars(state.kept),
    )


@lru_cache(maxsize=2)
def _wiring(fabric_json: bytes) -> tuple[Fabric, Trunks]:
    fabric = Fabric.model_validate_json(fabric_json)
    return fabric, Trunks(fabric)
