"""Drivers for optical circuit switches."""

from ocs_drivers.address import Address, Settings
from ocs_drivers.driver import Alarm, Driver, Patch, Power, Transceiver
from ocs_drivers.errors import OcsError, OcsUsageError
from ocs_drivers.registry import open_driver
from ocs_drivers.shared import Circuit, Health, Light, SharedSwitch

__all__ = [
    "Address",
    "Alarm",
    "Circuit",
    "Driver",
    "Health",
    "Light",
    "OcsError",
    "OcsUsageError",
    "Patch",
    "Power",
    "Settings",
    "SharedSwitch",
    "Transceiver",
    "open_driver",
]
