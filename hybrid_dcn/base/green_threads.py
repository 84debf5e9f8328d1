"""Lets the sockets be served in the middle of a long computation or a slow write."""

import operator
import time
from collections.abc import Callable
from types import BuiltinFunctionType

# For a call that may wait on the disk. Under Ryu, `ryu_apps.framework` has a native thread make it,
# since a green one that waits in C holds up all the others.
run_blocking: Callable[[Callable[[], None]], None] = operator.call


def yield_to_sockets() -> None:
    """Ryu's green threads run only when they are let. Native ones would only lose by this."""
    if not isinstance(time.sleep, BuiltinFunctionType):
        time.sleep(0)
