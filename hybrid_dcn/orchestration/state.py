"""The state file: servers, VMs, their forecast loads and traffic, and the operator's rules."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, TypeVar

import numpy as np
import rustworkx as rx
from pydantic import BaseModel, Field, ValidationError

from hybrid_dcn.base.errors import InputError
from hybrid_dcn.domain.intent import pin
from hybrid_dcn.domain.network import Circuit, Network
from hybrid_dcn.orchestration.problem import (
    LOADS,
    MOST_AHEAD,
    RESOURCES,
    Ahead,
    CostWeights,
    Group,
    Problem,
)
from topologies import Fabric
from topologies.base import Name, Strict
from topologies.orchestration import Amount, Rules

MAX_FILE_BYTES = 64 << 20
MAX_VMS, MAX_SERVERS, MAX_FLOWS, MAX_RIVALRIES = 20_000, 10_000, 250_000, 1_000_000

Model = TypeVar("Model", bound=BaseModel)
# A median and an upper quantile for each of `weights_ahead`. Left out, the load stays as it is.
Forecasts = Annotated[tuple[tuple[Amount, Amount], ...], Field(max_length=MOST_AHEAD)]


class Size(Strict):
    ram: Amount
    cpu: Amount
    disk: Amount


class Server(Size):
    rack: Name
    cpu_limit: Amount
    io_limit: Amount
    accepting: bool = True  # whether VMs may arrive


class Vm(Size):
    server: Name
    cpu_load: Amount
    io_load: Amount
    cpu_ahead: Forecasts = ()
    io_ahead: Forecasts = ()
    moved_s_ago: Amount | None = None


class Flow(Strict):
    src: Name
    dst: Name
    bytes: Amount
    bytes_ahead: Forecasts = ()


class State(Rules):
    period_s: float = Field(ge=1e-3, le=1e9)
    circuits: tuple[tuple[Name, Name], ...] = Field((), max_length=8192)
    servers: dict[Name, Server] = Field(min_length=1, max_length=MAX_SERVERS)
    vms: dict[Name, Vm] = Field(max_length=MAX_VMS)
    traffic: tuple[Flow, ...] = Field((), max_length=MAX_FLOWS)
    weights_ahead: tuple[Amount, ...] = Field((), max_length=MOST_AHEAD)


def validated(model: type[Model], data: object) -> Model:
    try:
        return model.model_validate(data)
    except ValidationError as invalid:
        error = min(invalid.errors(), key=lambda error: error["type"] != "extra_forbidden")
        cause = error["msg"].replace("Extra inputs are not permitted", "unknown key")
        raise InputError(f"{'.'.join(map(str, error['loc'])) or 'the top'}: {cause}") from None


def load_problem(path: Path, fabric: Fabric) -> Problem:
    """The fabric file's rules hold, but for those that the state file spells out."""
    try:
        with path.open("rb") as file:
            text = file.read(MAX_FILE_BYTES + 1)
        if len(text) > MAX_FILE_BYTES:
            raise InputError(f"a state file is at most {MAX_FILE_BYTES >> 20} MB")
        state = validated(State, json.loads(text, object_pairs_hook=_without_repeats))
        if fabric.orchestration:
            rules = rules_among(fabric.orchestration, state.vms, state.servers)
            unset = rules.keys() - state.model_fields_set
            state = state.model_copy(update={key: rules[key] for key in unset})
        network = Network.of(fabric)
        return problem_of(state, network, named_circuits(fabric, network, state.circuits))
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    except json.JSONDecodeError as error:
        raise InputError(f"{path}, line {error.lineno}: not JSON: {error.msg}") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}: {error}") from None


def _without_repeats(pairs: list[tuple[str, object]]) -> dict[str, object]:
    whole = {key.strip(): value for key, value in pairs}
    if len(whole) < len(pairs):
        repeated = Counter(key.strip() for key, _ in pairs).most_common(1)[0][0]
        raise InputError(f"the key {repeated!r} is used twice")
    return whole


def rules_among(rules: Rules, vms: Container[str], servers: Container[str]) -> dict[str, object]:
    """Standing rules as a state's keys, less the VMs and servers that are not there today."""

    def present(groups: Iterable[Iterable[str]]) -> tuple[tuple[str, ...], ...]:
        left = (tuple(vm for vm in group if vm in vms) for group in groups)
        return tuple(group for group in left if len(group) > 1)

    return {key: getattr(rules, key) for key in Rules.model_fields} | {
        "pinned": tuple(vm for vm in rules.pinned if vm in vms),
        "maintenance": tuple(server for server in rules.maintenance if server in servers),
        "affinity": present(rules.affinity),
        "anti_affinity": present(rules.anti_affinity),
    }


class Names:
    """Turns names into indices, and says where an unknown one stands."""

    def __init__(self, kind: str, names: Iterable[str]) -> None:
        self._kind, self._index = kind, {name: nth for nth, name in enumerate(names)}

    def find(self, name: str, place: str) -> int:
        if name not in self._index:
            raise InputError(f"{place}: there is no {self._kind} called {name!r}")
        return self._index[name]

    def mask(self, names: Iterable[str], place: str) -> np.ndarray:
        return np.isin(np.arange(len(self._index)), [self.find(name, place) for name in names])

    def groups(self, groups: Iterable[Iterable[str]], place: str) -> list[Group]:
        return [
            tuple(sorted({self.find(name, f"{place}.{nth}") for name in group}))
            for nth, group in enumerate(groups)
        ]


def named_circuits(
    fabric: Fabric, network: Network, pairs: Sequence[tuple[str, str]]
) -> tuple[Circuit, ...]:
    for nth, ends in enumerate(pairs):
        if ends[0] == ends[1] or not fabric.racks.keys() >= set(ends):
            raise InputError(f"circuits.{nth}: {list(ends)} are not two racks of the fabric")
    wired, left_out = pin(fabric, replace(network, pinned=()), pairs, ())
    for a, b in left_out:
        raise InputError(f"circuits: the fabric has no optical ports left for {a} - {b}")
    return tuple(sorted(wired.pinned))


def problem_of(state: State, network: Network, circuits: tuple[Circuit, ...]) -> Problem:
    racks = Names("rack", network.names[: network.racks])
    servers, vms = Names("server", state.servers), Names("VM", state.vms)
    rack = [racks.find(s.rack, f"servers.{name}.rack") for name, s in state.servers.items()]
    home = np.array([servers.find(v.server, f"vms.{n}.server") for n, v in state.vms.items()], int)
    maintenance = servers.mask(state.maintenance, "maintenance")
    ages_s = [np.inf if vm.moved_s_ago is None else vm.moved_s_ago for vm in state.vms.values()]
    cooling = (np.array(ages_s) < state.cooldown_s) & ~maintenance[home]
    src, dst, sizes, sizes_ahead = _flows(state, vms)
    ahead = Ahead(np.array(state.weights_ahead, float), _loads_ahead(state), sizes_ahead)
    together, apart = _groups(state, vms)
    return Problem(
        network=network,
        circuits=circuits,
        port_s=state.period_s * state.port_limit,
        servers=tuple(state.servers),
        rack=np.array(rack),
        capacity=_table(state.servers, RESOURCES),
        limit=_table(state.servers, [f"{kind}_limit" for kind in LOADS]),
        closed=maintenance | [not server.accepting for server in state.servers.values()],
        maintenance=maintenance,
        vms=tuple(state.vms),
        home=home,
        need=_table(state.vms, RESOURCES),
        load=_table(state.vms, [f"{kind}_load" for kind in LOADS]),
        fixed=vms.mask(state.pinned, "pinned") | cooling,
        src=src,
        dst=dst,
        bytes=sizes,
        together=together,
        apart=apart,
        max_moves=Problem.max_moves if state.max_moves is None else state.max_moves,
        max_overload=state.max_overload,
        ahead=ahead if state.weights_ahead else None,
        weights=CostWeights(state.hot_spot_cost, state.move_cost, state.rewire_cost),
    )


def _table(records: Mapping[str, object], fields: Sequence[str]) -> np.ndarray:
    rows = [[getattr(record, field) for field in fields] for record in records.values()]
    return np.array(rows, float).reshape(-1, len(fields))


def _flows(state: State, vms: Names) -> tuple[np.ndarray, ...]:
    """Sources, destinations, bytes and bytes ahead. Repeated pairs add up."""
    numbers: dict[tuple[int, int], int] = {}
    index, sizes, ahead = [], [], []
    for nth, flow in enumerate(state.traffic):
        pair = vms.find(flow.src, f"traffic.{nth}.src"), vms.find(flow.dst, f"traffic.{nth}.dst")
        if pair[0] != pair[1] and (flow.bytes or flow.bytes_ahead):
            index.append(numbers.setdefault(pair, len(numbers)))
            sizes.append(flow.bytes)
            ahead.append(_ahead(state, flow.bytes_ahead, flow.bytes, f"traffic.{nth}.bytes"))
    src, dst = np.array(list(numbers), int).reshape(-1, 2).T
    rows, periods = np.array(index, int), len(state.weights_ahead)
    total, total_ahead = np.zeros(len(src)), np.zeros((len(src), periods, 2))
    np.add.at(total, rows, sizes)
    np.add.at(total_ahead, rows, np.reshape(ahead, (len(rows), periods, 2)))
    return src, dst, total, total_ahead


def _loads_ahead(state: State) -> np.ndarray:
    loads = [
        (
            _ahead(state, vm.cpu_ahead, vm.cpu_load, f"vms.{name}.cpu"),
            _ahead(state, vm.io_ahead, vm.io_load, f"vms.{name}.io"),
        )
        for name, vm in state.vms.items()
    ]
    return np.reshape(loads, (len(loads), len(LOADS), len(state.weights_ahead), 2))


def _ahead(state: State, given: Forecasts, steady: float, place: str) -> Forecasts:
    periods = len(state.weights_ahead)
    if given and len(given) != periods:
        raise InputError(f"{place}_ahead: {len(given)} periods, but weights_ahead has {periods}")
    return given or ((steady, steady),) * periods


def _groups(state: State, vms: Names) -> tuple[tuple[Group, ...], tuple[Group, ...]]:
    """Affinity groups that share a VM become one."""
    graph, names = rx.PyGraph[str, None](), list(state.vms)
    graph.add_nodes_from(names)
    for group in vms.groups(state.affinity, "affinity"):
        graph.add_edges_from_no_data([(group[0], vm) for vm in group[1:]])
    together = sorted(tuple(sorted(part)) for part in rx.connected_components(graph))
    leader = {vm: group[0] for group in together for vm in group}
    apart = vms.groups(state.anti_affinity, "anti_affinity")
    if sum(len(group) ** 2 for group in apart) > MAX_RIVALRIES:
        raise InputError(f"anti_affinity: at most {MAX_RIVALRIES:,} pairs of VMs can be kept apart")
    for nth, group in enumerate(apart):
        joined, count = Counter(leader[vm] for vm in group).most_common(1)[0]
        if count > 1:
            clash = " and ".join(names[vm] for vm in group if leader[vm] == joined)
            raise InputError(f"anti_affinity.{nth}: affinity keeps {clash} together")
    return tuple(group for group in together if len(group) > 1), tuple(apart)


def state_of(problem: Problem) -> dict[str, object]:
    """The problem as a state file's keys, with VMs that are cooling down among the pinned."""
    racks, servers, vms = problem.network.names, problem.servers, problem.vms

    def fields(names: Iterable[str], values: np.ndarray, suffix: str = "") -> dict[str, float]:
        return dict(zip((name + suffix for name in names), values.tolist(), strict=True))

    flows = zip(problem.src, problem.dst, problem.bytes.tolist(), strict=True)
    state: dict[str, Any] = {
        "period_s": problem.port_s,
        "circuits": [[racks[a], racks[b]] for a, b, _ in problem.circuits],
        "servers": {
            name: {"rack": racks[problem.rack[s]], "accepting": not problem.closed[s]}
            | fields(RESOURCES, problem.capacity[s])
            | fields(LOADS, problem.limit[s], "_limit")
            for s, name in enumerate(servers)
        },
        "vms": {
            name: {"server": servers[problem.home[v]]}
            | fields(RESOURCES, problem.need[v])
            | fields(LOADS, problem.load[v], "_load")
            for v, name in enumerate(vms)
        },
        "traffic": [{"src": vms[a], "dst": vms[b], "bytes": size} for a, b, size in flows],
        "pinned": [vms[v] for v in np.flatnonzero(problem.fixed)],
        "maintenance": [servers[s] for s in np.flatnonzero(problem.maintenance)],
        "affinity": [[vms[v] for v in group] for group in problem.together],
        "anti_affinity": [[vms[v] for v in group] for group in problem.apart if len(group) > 1],
        "max_moves": None if problem.max_moves == Problem.max_moves else problem.max_moves,
        "max_overload": problem.max_overload,
        **{f"{name}_cost": weight for name, weight in problem.weights._asdict().items()},
    }
    if ahead := problem.ahead:
        state["weights_ahead"] = ahead.weights.tolist()
        for vm, loads in zip(state["vms"].values(), ahead.load, strict=True):
            vm |= fields(LOADS, loads, "_ahead")
        for flow, sizes in zip(state["traffic"], ahead.bytes.tolist(), strict=True):
            flow["bytes_ahead"] = sizes
    return state
