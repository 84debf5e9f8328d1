"""Lets the sockets be served in the middle of a long computation."""

import time


def breathe() -> None:
    """Under Ryu, threads are green and run only when they are let."""
    time.sleep(0)
