"""A supervised process for slow work, so that none of it runs beside the OpenFlow sockets."""

from __future__ import annotations

import logging
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from functools import partial
from typing import Any, Generic, ParamSpec, TypeVar, cast

from hybrid_dcn.base.errors import InputError, RunError
from hybrid_dcn.base.pickled import receive, send
from hybrid_dcn.base.text import LOG_TIME

log = logging.getLogger(__name__)

START_TIMEOUT_S = 300.0  # the first start after installing compiles the planner

_Served = TypeVar("_Served")
_Arguments = ParamSpec("_Arguments")


class Worker(Generic[_Served]):
    """Keeps `factory(*arguments)` alive in another process, and calls its methods.

    `factory` is a class or a function at the top of its module. A function can put off heavy
    imports until it runs in the worker. A call that finds the process dead or runs late ends it,
    and the next call starts another. The object's `close` method, if any, runs on a clean stop.
    """

    def __init__(
        self,
        factory: Callable[_Arguments, _Served],
        *arguments: _Arguments.args,
        **named: _Arguments.kwargs,
    ) -> None:
        self._recipe = partial(factory, *arguments, **named)
        self._lock = threading.Lock()
        self._running: tuple[subprocess.Popen[bytes], socket.socket] | None = None
        self._closed = False
        self.error: str | None = "starting"  # why the last call failed, bad arguments aside

    def start(self) -> None:
        with self._lock:
            self._ensure_started()

    def remote(self, timeout_s: float = 30) -> _Served:
        """A stand-in whose methods run in the worker.

        Each raises InputError if the real one did, and RunError on any other failure.
        """
        return cast(_Served, _Methods(partial(self._call, timeout_s)))

    def close(self) -> None:
        self._closed = True
        self._stop(grace_s=1)

    def _call(self, timeout_s: float, method: str, /, *arguments: object, **named: object) -> Any:
        with self._lock:
            return self._exchange(self._ensure_started(), (method, arguments, named), timeout_s)

    def _ensure_started(self) -> socket.socket:
        if self._closed:
            raise RunError("the worker has been stopped")
        if self._running:
            return self._running[1]
        ours, theirs = socket.socketpair()
        with theirs:
            # -P keeps the working directory, which may hold anything, off the import path.
            command = [sys.executable, "-P", "-m", __name__, str(theirs.fileno())]
            process = subprocess.Popen(
                command, pass_fds=[theirs.fileno()], stdin=subprocess.DEVNULL
            )
        self._running = process, ours
        try:
            self._exchange(ours, self._recipe, START_TIMEOUT_S)
        except (InputError, RunError):
            self._stop(grace_s=0)
            raise
        return ours

    def _exchange(self, channel: socket.socket, message: object, timeout_s: float) -> Any:
        deadline = time.monotonic() + timeout_s
        try:
            channel.settimeout(timeout_s)
            send(channel, message)
            failure, result = receive(channel, deadline)
        except (OSError, EOFError) as error:
            self._stop(grace_s=0)
            late = isinstance(error, TimeoutError)
            failure = RunError(f"no answer in {timeout_s:g} s" if late else "the worker died")
        refused = isinstance(failure, InputError) and message is not self._recipe
        self.error = str(failure) if failure and not refused else None
        if failure:
            raise failure
        return result

    def _stop(self, grace_s: float) -> None:
        running, self._running = self._running, None
        if running:
            process, channel = running
            channel.shutdown(socket.SHUT_RDWR)
            channel.close()
            deadline = time.monotonic() + grace_s
            while process.poll() is None and time.monotonic() < deadline:
                time.sleep(0.02)
            process.kill()
            process.wait()


class _Methods:
    def __init__(self, call: Callable[..., object]) -> None:
        self._call = call

    def __getattr__(self, method: str) -> Callable[..., object]:
        return partial(self._call, method)


def _serve(channel: socket.socket) -> None:
    served = None
    try:
        while True:
            message, name = receive(channel), "starting"
            failure: Exception | None = None
            result = None
            try:
                if served is None:
                    served = message()
                else:
                    name, arguments, named = message
                    result = getattr(served, name)(*arguments, **named)
            except InputError as mistake:
                failure = InputError(str(mistake))
            except Exception as error:
                log.exception("%s failed in the worker", name)
                failure = RunError(f"{type(error).__name__}: {error}")
            send(channel, (failure, result))
    except (EOFError, ConnectionError):
        getattr(served, "close", lambda: None)()


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle
    os.environ.setdefault("OMP_NUM_THREADS", "1")  # idle pool threads spin, starving the parent
    logging.basicConfig(
        level=logging.INFO, format="%(asctime)s %(name)s: %(message)s", datefmt=LOG_TIME
    )
    logging.getLogger("numba").setLevel(logging.WARNING)
    _serve(socket.socket(fileno=int(sys.argv[1])))
