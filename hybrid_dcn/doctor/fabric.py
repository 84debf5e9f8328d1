"""The checks that need only the fabric file."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from hybrid_dcn.base.errors import InputError
from hybrid_dcn.base.listening import is_loopback
from hybrid_dcn.base.text import some
from hybrid_dcn.base.worker import Worker
from hybrid_dcn.doctor.finding import Finding
from hybrid_dcn.domain.emulated import is_local
from hybrid_dcn.runtime.fabric_file import load_for_control
from topologies import Control, Fabric

PLANNER_KEYS = {"planner", "objective", "model"}


def load_checked(path: Path) -> Fabric:
    """Refuses what the controller would. A planner other than the usual is tried in a worker."""
    fabric = load_for_control(path)
    control = fabric.control
    if control.model_dump(include=PLANNER_KEYS) != Control().model_dump(include=PLANNER_KEYS):
        try:
            with closing(Worker(_load_policy, control)) as worker:
                worker.start()
        except InputError as mistake:
            raise InputError(f"{path}: control: {mistake}") from None
    return fabric


def _load_policy(control: Control) -> object:
    from hybrid_dcn.planning.policy import Policy

    return Policy(control)


def examine(fabric: Fabric) -> Iterator[Finding]:
    yield from _optical_ports(fabric)
    yield from _listeners(fabric)
    for name, ocs in fabric.ocs.items():
        for key, file in (("password_file", ocs.password_file), ("ca_file", ocs.ca_file)):
            if file and not Path(file).is_file():
                remedy = "put it there; a relative path starts at the fabric file's folder"
                yield Finding("warning", f"ocs.{name}.{key}: there is no file {file}", remedy)
    for name, switch in fabric.nodes.items():
        if switch.max_groups and switch.max_groups < (needed := 2 * len(fabric.racks)):
            text = f"{name} holds {switch.max_groups} groups, and this many racks need {needed}"
            yield Finding("warning", text, "correct max_groups, or use another switch")


def _optical_ports(fabric: Fabric) -> Iterator[Finding]:
    ports = Counter(port.switch for port in fabric.circuit_ports)
    if len(ports) < 2:
        remedy = "add `optical:`, or the `ocs:` section that `xweaver ocs URL discover` prints"
        yield Finding(
            "warning", "no two racks have optical ports, so no circuit can be lit", remedy
        )
    elif without := [rack for rack in fabric.racks if rack not in ports]:
        remedy = "if they are cabled to the optical switch, list their ports under `ocs`"
        yield Finding("warning", f"these racks have no optical port: {some(without)}", remedy)


def _listeners(fabric: Fabric) -> Iterator[Finding]:
    real = any(ocs.url and not is_local(ocs) for ocs in fabric.ocs.values())
    if fabric.dataplane == "bgp":
        if real and fabric.bgp.own_address.is_loopback:
            text = "the controller will call emulated routers, and no real one"
            yield Finding("warning", text, "give bgp.controllers and bgp.routers")
        if blind := [name for name, router in fabric.bgp.routers.items() if not router.loopback]:
            text = f"traffic to these takes circuits or fixed links, never both: {some(blind)}"
            yield Finding("warning", text, "give each router's `loopback`")
    elif real and is_loopback(fabric.control.openflow_host):
        text = "OpenFlow listens on loopback, where real switches cannot reach it"
        remedy = "set control.openflow_host to this machine's management address"
        yield Finding("warning", text, remedy)
    if real and fabric.mode == "auto":
        text = "mode auto moves the real optics without asking"
        yield Finding("warning", text, "begin with `mode: observe`, until you trust its advice")
