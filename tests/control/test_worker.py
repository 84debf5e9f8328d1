import os
import signal
from importlib import import_module

import pytest

from hybrid_dcn.base.errors import InputError, RunError
from hybrid_dcn.base.worker import Worker
from hybrid_dcn.planning.plugins import load_function


@pytest.fixture
def worker():
    """Serves the `os` module itself."""
    worker = Worker(import_module, "os")
    yield worker
    worker.close()


@pytest.mark.parametrize("fate, said", [(signal.SIGKILL, "died"), (signal.SIGSTOP, "no answer")])
def test_a_dead_or_hung_worker_is_replaced(worker, fate, said):
    pid = worker.remote().getpid()
    os.kill(pid, fate)
    with pytest.raises(RunError, match=said):
        worker.remote(timeout_s=0.5).getpid()
    assert said in worker.error
    assert worker.remote().getpid() not in (pid, os.getpid())
    assert worker.error is None
    with pytest.raises(ProcessLookupError):
        os.kill(pid, 0)


def test_an_exception_is_reported_and_the_worker_lives(worker):
    pid = worker.remote().getpid()
    with pytest.raises(RunError, match="FileNotFoundError"):
        worker.remote().stat("/no/such/file")
    assert worker.remote().getpid() == pid


def test_a_users_mistake_stays_one():
    with pytest.raises(InputError, match=r"missing\.py"):
        Worker(load_function, "missing.py:plan").start()
