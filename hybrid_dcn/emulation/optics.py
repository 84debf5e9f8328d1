"""Serving a fabric's optical switch from the emulator, on loopback."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path

from hybrid_dcn.domain.emulated import is_local, stand_in_url
from ocs_drivers.address import find_password
from ocs_drivers.emulator import EmulatedSwitch, ports_needed, serve
from topologies import Ocs, Port

SPARE_PORTS = 4

LightPaths = frozenset[tuple[str, str]]


def serve_optics(
    ocs: Ocs, on_light: Callable[[LightPaths], None], password: str
) -> AbstractContextManager[EmulatedSwitch]:
    url = stand_in_url(ocs, 0)
    if ocs.url and is_local(ocs):
        url = ocs.url
        password = find_password(None, Path(ocs.password_file) if ocs.password_file else None)
    ids = [port for fibres in ocs.ports.values() for port in (fibres.tx, fibres.rx)]
    size = ports_needed(url, ids) + SPARE_PORTS
    return serve(url, ports=size, password=password, dark_s=ocs.dark_s, on_light=on_light)


def lit_ports(ocs: Ocs, paths: LightPaths) -> list[tuple[Port, Port]]:
    """The light paths between our own transceivers, each from sender to receiver."""
    sending = {fibres.tx: port for port, fibres in ocs.ports.items()}
    hearing = {fibres.rx: port for port, fibres in ocs.ports.items()}
    return [(sending[tx], hearing[rx]) for tx, rx in paths if tx in sending and rx in hearing]
