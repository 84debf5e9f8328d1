"""From an inventory and telemetry's forecasts to the state that a decision is made for."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from hybrid_dcn.orchestration.drivers.base import Inventory
from hybrid_dcn.orchestration.problem import RESOURCES
from hybrid_dcn.orchestration.state import State, rules_among, validated
from hybrid_dcn.telemetry.series import SeriesKey
from topologies.orchestration import Orchestration
from topologies.telemetry import Telemetry

Rates = Mapping[SeriesKey, float]  # in telemetry's units


def coming_peak(
    keys: Sequence[SeriesKey], forecasts: np.ndarray, period_s: float, ahead_s: float
) -> Rates:
    """Each series' highest forecast, of [series, periods ahead], over the next seconds."""
    peaks = np.fmax.reduce(forecasts[:, : max(math.ceil(ahead_s / period_s), 1)], axis=1)
    return {key: peak for key, peak in zip(keys, peaks.tolist(), strict=True) if peak >= 0}


def state_for(
    settings: Orchestration,
    telemetry: Telemetry,
    inventory: Inventory,
    rates: Rates,
    moved_s_ago: Mapping[str, float],
) -> State:
    """A VM's CPU load is its vCPUs times its level as a share of the top one."""
    levels, vms = telemetry.levels, inventory.vms

    def level(metric: Any, vm: str) -> int:
        return sum(rates.get(SeriesKey(metric, vm), 0) >= low for low in getattr(levels, metric))

    # Without a forecast a VM would pass for idle, so it moves only to leave for maintenance.
    known = {key.vm for key in rates if key.metric == "cpu"}
    known |= {name for name, vm in vms.items() if vm.server in settings.maintenance}
    held = [name for name, vm in vms.items() if not vm.movable or name not in known]
    added = {
        "pinned": (*settings.pinned, *held),
        "affinity": (*settings.affinity, *inventory.affinity),
        "anti_affinity": (*settings.anti_affinity, *inventory.anti_affinity),
    }
    described = {
        "period_s": telemetry.period_s,
        "servers": _servers(settings, inventory),
        "vms": {
            name: vm.model_dump(exclude={"movable"})
            | {"cpu_load": vm.cpu * level("cpu", name) / max(len(levels.cpu), 1)}
            | {"io_load": level("io", name), "moved_s_ago": moved_s_ago.get(name)}
            for name, vm in vms.items()
        },
        "traffic": [
            {"src": key.vm, "dst": key.peer, "bytes": rate * telemetry.period_s}
            for key, rate in rates.items()
            if key.metric == "traffic" and key.vm in vms and key.peer in vms
        ],
    }
    rules = rules_among(settings.model_copy(update=added), vms, inventory.servers)
    return validated(State, described | rules)


def _servers(settings: Orchestration, inventory: Inventory) -> dict[str, dict[str, Any]]:
    """What a server already holds always fits: its owner's overcommitting is no cause to move."""
    used = {name: np.zeros(len(RESOURCES)) for name in inventory.servers}
    for vm in inventory.vms.values():
        used[vm.server] += vm.ram, vm.cpu, vm.disk
    servers = {}
    for name, server in inventory.servers.items():
        listed, size = settings.servers[name], [server.ram, server.cpu, server.disk]
        capacity = np.maximum(np.multiply(size, (1, settings.vcpus_per_core, 1)), used[name])
        servers[name] = dict(zip(RESOURCES, capacity.tolist(), strict=True)) | {
            "rack": listed.rack,
            "cpu_limit": server.cpu if listed.cpu_limit is None else listed.cpu_limit,
            "io_limit": listed.io_limit,
            "accepting": server.accepting,
        }
    return servers
