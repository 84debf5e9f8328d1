import time


def eventually(check, timeout_s=120):
    """The first true result of `check`."""
    deadline = time.monotonic() + timeout_s
    while not (result := check()):
        assert time.monotonic() < deadline
        time.sleep(0.1)
    return result
