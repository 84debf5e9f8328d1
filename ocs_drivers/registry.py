"""From a URL's scheme to the class that speaks that dialect."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from ocs_drivers.address import Address, Settings, find_password
from ocs_drivers.driver import Driver
from ocs_drivers.errors import OcsUsageError

# Some switches take 12 s a request. Longer would only delay the news that one has hung.
DEFAULT_TIMEOUT_S = 30.0
MAX_TIMEOUT_S = 3600.0
DRIVER_GROUP = "xweaver.ocs_drivers"
DRIVERS = {
    "polatis-tl1": "ocs_drivers.polatis.tl1:PolatisTl1",
    "polatis-restconf": "ocs_drivers.polatis.restconf:PolatisRestconf",
    "polatis-restconf+http": "ocs_drivers.polatis.restconf:PolatisRestconf",
    "calient-tl1": "ocs_drivers.calient.tl1:CalientTl1",
    "calient-rest": "ocs_drivers.calient.rest:CalientRest",
    "calient-rest+http": "ocs_drivers.calient.rest:CalientRest",
}


def open_driver(
    url: str,
    *,
    password: str | None = None,
    password_file: str | Path | None = None,
    ca_file: str | Path | None = None,
    timeout_s: float = DEFAULT_TIMEOUT_S,
) -> Driver:
    """A driver for the switch at `url`. It connects when it is first used."""
    address = full_address(url)
    if not 0 < timeout_s <= MAX_TIMEOUT_S:
        raise OcsUsageError(f"a time-out is above 0 and at most {MAX_TIMEOUT_S:g} s")
    password_file, ca_file = (Path(file) if file else None for file in (password_file, ca_file))
    password = find_password(password, password_file)
    settings = Settings(address, password, password_file, ca_file, timeout_s)
    return _driver_class(address)(settings)


def full_address(url: str) -> Address:
    """The address in `url`, with its dialect's usual port if it names none."""
    address = Address.parse(url)
    usual = _driver_class(address).default_port(address)
    return replace(address, port=usual) if address.port is None else address


def _driver_class(address: Address) -> type[Driver]:
    return load_dialect(address.scheme, DRIVERS, DRIVER_GROUP)


def load_dialect(scheme: str, built_in: Mapping[str, str], group: str) -> Any:
    if scheme in built_in:
        return resolve_name(built_in[scheme])
    from importlib.metadata import entry_points  # slow to import, and rarely needed

    installed = entry_points(group=group)
    if scheme not in installed.names:
        known = ", ".join([*built_in, *sorted(installed.names)])
        raise OcsUsageError(f"there is no dialect called {scheme!r}; choose from {known}")
    return installed[scheme].load()
