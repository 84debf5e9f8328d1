import os
import signal

import pytest

from hybrid_dcn.base.errors import InputError, RunError
from hybrid_dcn.base.worker import Worker


@pytest.fixture
def worker():
    """Serves the `os` module itself."""
    worker = Worker("importlib:import_module", "os")
    yield worker
    worker.close()


@pytest.mark.parametrize("fate, said", [(signal.SIGKILL, "died"), (signal.SIGSTOP, "no answer")])
def test_a_dead_or_hung_worker_is_replaced(worker, fate, said):
    pid = worker.call("getpid")
    os.kill(pid, fate)
    with pytest.raises(RunError, match=said):
        worker.call("getpid", timeout_s=0.5)
    assert said in worker.error
    assert worker.call("getpid") not in (pid, os.getpid())
    assert worker.error is None
    with pytest.raises(ProcessLookupError):
        os.kill(pid, 0)


def test_an_exception_is_reported_and_the_worker_lives(worker):
    pid = worker.call("getpid")
    with pytest.raises(RunError, match="FileNotFoundError"):
        worker.call("stat", "/no/such/file")
    assert worker.call("getpid") == pid


def test_a_users_mistake_stays_one():
    with pytest.raises(InputError, match=r"missing\.py"):
        Worker("hybrid_dcn.planning.plugins:load_function", "missing.py:plan").start()
