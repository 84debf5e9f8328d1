"""An emulated optical switch that speaks any of the dialects over TCP."""

from __future__ import annotations

import ssl
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from ocs_drivers.address import Address
from ocs_drivers.emulator.device import Device, OnLight
from ocs_drivers.emulator.faults import NO_FAULTS, Faults
from ocs_drivers.emulator.server import EmulatedSwitch, Front
from ocs_drivers.errors import OcsError, OcsUsageError
from ocs_drivers.registry import full_address, load_dialect

__all__ = ["EmulatedSwitch", "Faults", "Front", "port_id", "ports_needed", "serve"]

MAX_PORTS = 4096
STOP_POLL_S = 0.03
EMULATOR_GROUP = "xweaver.ocs_emulators"
FRONTS = {
    "polatis-tl1": "ocs_drivers.emulator.polatis_tl1:PolatisTl1Front",
    "polatis-restconf": "ocs_drivers.emulator.polatis_restconf:PolatisRestconfFront",
    "polatis-restconf+http": "ocs_drivers.emulator.polatis_restconf:PolatisRestconfFront",
    "calient-tl1": "ocs_drivers.emulator.calient_tl1:CalientTl1Front",
    "calient-rest": "ocs_drivers.emulator.calient_rest:CalientRestFront",
    "calient-rest+http": "ocs_drivers.emulator.calient_rest:CalientRestFront",
}


def port_id(url: str, nth: int) -> str:
    """The id of the nth port, counting from 1, of the switch that `serve(url)` would emulate."""
    return _front(url).port_id(nth)


def ports_needed(url: str, ids: Iterable[str]) -> int:
    """The size of the smallest emulated switch that has all these ports."""
    front, size = _front(url), 1
    position = {front.port_id(nth): nth for nth in range(1, MAX_PORTS + 1)}
    for port in ids:
        if port not in position:
            some = f"{front.port_id(1)}, {front.port_id(2)} ... {front.port_id(MAX_PORTS)}"
            raise OcsUsageError(f"the emulated switch has no port {port!r}; it has {some}")
        size = max(size, position[port])
    return size


@contextmanager
def serve(
    url: str,
    *,
    ports: int,
    password: str | None,
    dark_s: float = 0.3,
    on_light: OnLight | None = None,
    faults: Faults = NO_FAULTS,
    cert_file: str | Path | None = None,
    key_file: str | Path | None = None,
) -> Iterator[EmulatedSwitch]:
    """Serve from background threads. With `password=None`, any login is accepted.

    `on_light` gets every lit one-way path, one call at a time: before the reply when light is
    lost, and `dark_s` after a patch is made. It must not call the switch through a driver.
    """
    address, front = full_address(url), _front(url)
    if not 1 <= ports <= MAX_PORTS:
        raise OcsUsageError(f"an emulated switch has 1 to {MAX_PORTS} ports, not {ports}")
    tls = _tls(address, cert_file, key_file) if front.uses_tls(address) else None
    device = Device([front.port_id(nth + 1) for nth in range(ports)], dark_s, on_light, faults)
    try:
        switch = EmulatedSwitch(address, front, device, password, tls)
    except OSError as error:
        raise OcsError(f"cannot listen on {address.location}: {error.strerror}") from None
    with switch:
        threading.Thread(target=switch.serve_forever, args=[STOP_POLL_S], daemon=True).start()
        threading.Thread(target=device.keep_time, daemon=True).start()
        try:
            yield switch
        finally:
            device.stop()
            switch.shutdown()
            switch.hang_up()


def _front(url: str) -> type[Front]:
    return load_dialect(Address.parse(url).scheme, FRONTS, EMULATOR_GROUP)


def _tls(
    address: Address, cert_file: str | Path | None, key_file: str | Path | None
) -> ssl.SSLContext:
    if cert_file is None:
        plain = f"{address.scheme}+http"
        raise OcsUsageError(
            f"{address.scheme} is served over TLS: give a certificate, or use {plain}"
        )
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    try:
        context.load_cert_chain(cert_file, key_file)
    except OSError as error:
        raise OcsUsageError(f"{cert_file}: no PEM certificate and key: {error.strerror}") from None
    return context
