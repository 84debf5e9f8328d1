"""Loaded beside the controller, this switches the drain off."""

from hybrid_dcn.control import change


def no_drain(*_):
    yield from ()
    return True


change.drain = no_drain
