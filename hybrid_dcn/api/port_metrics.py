"""The Prometheus metrics that have a series for each port.

A large fabric has tens of thousands. prometheus-client would hold up the controller for a third of
a second to format them, so they are written here, with each port's labels formatted once.
"""

from __future__ import annotations

from collections.abc import Iterable
from functools import lru_cache

from hybrid_dcn.dataplane.tracing import far_ends
from hybrid_dcn.dataplane.trunks import Trunks
from hybrid_dcn.runtime.snapshot import Snapshot
from topologies import Port

_ESCAPES = str.maketrans({"\\": r"\\", '"': r"\"", "\n": r"\n"})


def port_metrics(now: Snapshot) -> str:
    labels, faults = _labels(now.trunks), now.measured.port_faults()
    counted = [(text, faults[port]) for port, text in labels.items() if port in faults]
    power = {name: level for read in now.light.values() for name, level in read.power.items()}
    optical = (port for ocs in now.fabric.ocs.values() for port in ocs.ports)
    lit = [(labels[port], power[str(port)]) for port in optical if str(port) in power]
    carrying, failed = {port for ends in now.carrying for port in ends}, now.network.failed
    circuit_ports = now.fabric.circuit_ports
    up = (port in carrying if port in circuit_ports else port not in failed for port in labels)
    families = (
        _family(
            "link_load",
            "What a port sent in the last period, as a share of its rate.",
            zip(labels.values(), now.measured.loads.round(4).tolist(), strict=True),
        ),
        _family(
            "link_up",
            "1 while a port's fixed link works, or its circuit carries traffic.",
            zip(labels.values(), map(int, up), strict=True),
        ),
        _family(
            "link_dropped_packets_total",
            "Packets that a port dropped, by the switch's own count.",
            _both_ways((text, f.dropped_in, f.dropped_out) for text, f in counted),
        ),
        _family(
            "link_errors_total",
            "A port's errors, by the switch's own count.",
            _both_ways((text, f.errors_in, f.errors_out) for text, f in counted),
        ),
        _family(
            "port_light_dbm",
            "The light going into and out of the optical switch at a port.",
            _both_ways((text, level.in_dbm, level.out_dbm) for text, level in lit),
        ),
    )
    return "".join(families)


@lru_cache(maxsize=1)
def _labels(trunks: Trunks) -> dict[Port, str]:
    """A circuit's port has no `peer`, or each change would start new series."""
    fabric = trunks.fabric
    far = far_ends(fabric, frozenset())

    def labels(port: Port) -> str:
        kind = "circuit" if port in fabric.circuit_ports else "fixed"
        named = {"switch": port.switch, "port": port, "kind": kind, "peer": far.get(port)}
        return ",".join(f'{k}="{str(v).translate(_ESCAPES)}"' for k, v in named.items() if v)

    return {port: labels(port) for port in trunks.ports}


def _both_ways(rows: Iterable[tuple[str, float | None, float | None]]) -> list[tuple[str, float]]:
    return [
        (f'{labels},direction="{direction}"', value)
        for labels, *values in rows
        for direction, value in zip(("in", "out"), values, strict=True)
        if value is not None
    ]


def _family(name: str, meaning: str, samples: Iterable[tuple[str, float]]) -> str:
    name, kind = f"xweaver_{name}", "counter" if name.endswith("_total") else "gauge"
    lines = [f"{name}{{{labels}}} {value}\n" for labels, value in samples]
    return f"# HELP {name} {meaning}\n# TYPE {name} {kind}\n{''.join(lines)}"
