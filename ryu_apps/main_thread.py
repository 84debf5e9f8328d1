"""Lets any thread or signal handler run work on the manager's main thread, or stop it.

Under eventlet a signal handler may take no lock, so it leaves a note that is polled.
"""

import sys
import threading
import time
from collections.abc import Callable

POLL_S = 0.1
_exit_codes: list[int] = []
_deferred: list[Callable[[], None]] = []


def stop(mistake: object = None) -> None:
    if mistake:
        print(f"ryu-manager: {mistake}", file=sys.stderr)
    _exit_codes.append(2 if mistake else 0)


def defer(action: Callable[[], None]) -> None:
    _deferred.append(action)


def wait() -> int:
    while not _exit_codes:
        while _deferred:
            threading.Thread(target=_deferred.pop(), daemon=True).start()
        time.sleep(POLL_S)
    return _exit_codes[0]
