"""From an inventory and telemetry's forecasts to the state that a decision is made for."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from hybrid_dcn.domain.vm_series import Metric, SeriesKey
from hybrid_dcn.orchestration.drivers.base import Inventory
from hybrid_dcn.orchestration.problem import MOST_AHEAD, RESOURCES
from hybrid_dcn.orchestration.state import State, rules_among, validated
from topologies.orchestration import Orchestration
from topologies.telemetry import Telemetry

LATER_WEIGHT = 0.35  # of a period beyond this cycle, which the next decision can still mend


class SeriesForecasts(NamedTuple):
    """In telemetry's units, as [series, periods] from the present one on."""

    keys: Sequence[SeriesKey]
    median: np.ndarray
    upper: np.ndarray
    silent: frozenset[SeriesKey] = frozenset()  # their last sample is missing


def state_for(
    settings: Orchestration,
    telemetry: Telemetry,
    inventory: Inventory,
    forecasts: SeriesForecasts,
    moved_s_ago: Mapping[str, float],
) -> State:
    """A VM's CPU load is its vCPUs times its level as a share of the top one.

    Eq. 1 gets each series' highest median within the cycle.
    """
    series, vms = _usable(forecasts, inventory), inventory.vms
    within = math.ceil(settings.cycle_s / telemetry.period_s)
    periods, levels = min(forecasts.median.shape[1], MOST_AHEAD), telemetry.levels

    def amounts(name: str, ahead: np.ndarray) -> dict[str, object]:
        peak = ahead[:within, 0].max()
        varying = {f"{name.removesuffix('_load')}_ahead": ahead[:periods].tolist()}
        return {name: float(peak)} | ({} if (ahead == peak).all() else varying)

    def level(metric: Metric, vm: str) -> np.ndarray:
        rates = series.get(SeriesKey(metric, vm), np.zeros((periods, 2)))
        return np.searchsorted(getattr(levels, metric), rates, "right")

    described = {
        "period_s": telemetry.period_s,
        "weights_ahead": [1 if period < within else LATER_WEIGHT for period in range(periods)],
        "servers": _servers(settings, inventory),
        "vms": {
            name: vm.model_dump(exclude={"movable", "stopped"})
            | amounts("cpu_load", vm.cpu * level("cpu", name) / max(len(levels.cpu), 1))
            | amounts("io_load", level("io", name))
            | {"moved_s_ago": moved_s_ago.get(name)}
            for name, vm in vms.items()
        },
        "traffic": [
            {"src": key.vm, "dst": key.peer} | amounts("bytes", rates * telemetry.period_s)
            for key, rates in series.items()
            if key.metric == "traffic" and rates.any()
        ],
    }
    known = {key.vm for key in series.keys() - forecasts.silent if key.metric == "cpu"}
    return validated(State, described | _rules(settings, inventory, known))


def _usable(forecasts: SeriesForecasts, inventory: Inventory) -> dict[SeriesKey, np.ndarray]:
    """Each as [periods, (median, upper)]. A stopped VM's forecasts linger, and are left out."""
    running = {"", *(name for name, vm in inventory.vms.items() if not vm.stopped)}
    both = np.stack([forecasts.median, forecasts.upper], -1, dtype=float).clip(0)
    rows = zip(forecasts.keys, both, np.isfinite(both).all((1, 2)), strict=True)
    return {key: row for key, row, finite in rows if finite and {key.vm, key.peer} <= running}


def _rules(settings: Orchestration, inventory: Inventory, known: set[str]) -> dict[str, object]:
    """A VM whose CPU use is not known now moves only to leave for maintenance."""
    held = [
        name
        for name, vm in inventory.vms.items()
        if not (vm.movable and (name in known or vm.server in settings.maintenance))
    ]
    added = {
        "pinned": (*settings.pinned, *held),
        "anti_affinity": (*settings.anti_affinity, *inventory.anti_affinity),
    }
    return rules_among(settings.model_copy(update=added), inventory.vms, inventory.servers)


def _servers(settings: Orchestration, inventory: Inventory) -> dict[str, dict[str, object]]:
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
