"""Inventory and live migration, on OpenStack, libvirt or Mininet."""

from __future__ import annotations

from importlib import import_module

from hybrid_dcn.base.errors import InputError
from hybrid_dcn.orchestration.drivers.base import VmDriver
from topologies.orchestration import Orchestration


def open_driver(settings: Orchestration) -> VmDriver:
    """Connects only when it is first used."""
    try:
        module = import_module(f"{__name__}.{settings.driver}")
    except ModuleNotFoundError as missing:
        fix = f"pip install 'xweaver[{settings.driver}]'"
        raise InputError(f"orchestration.driver: {missing.name} is missing; {fix}") from None
    driver: VmDriver = module.Driver(settings)
    return driver
