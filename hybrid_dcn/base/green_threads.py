"""Lets the sockets be served in the middle of a long computation."""

import time
from types import BuiltinFunctionType


def yield_to_sockets() -> None:
    """Ryu's green threads run only when they are let. Native ones would only lose by this."""
    if not isinstance(time.sleep, BuiltinFunctionType):
        time.sleep(0)
