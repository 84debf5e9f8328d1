"""The timing table. Each area is a module whose `rows(folder)` yields its rows."""

import re
import statistics
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import NamedTuple

XWEAVER = Path(sys.executable).with_name("xweaver")
STOPWATCH = Path(__file__).with_name("stopwatch.py")
REPEAT_FOR_S = 1.0


class Cost(NamedTuple):
    seconds: float
    peak_mb: float


class Row(NamedTuple):
    feature: str
    interface: str  # CLI, REST, Python or live
    size: str
    cost: Cost
    against: str = ""
    against_s: float = 0.0
    peer: bool = False  # it does the same job in this run; else it is only a deadline or a floor


def command(*words, exits=0):
    """The cost of a program, from a cold start."""
    done = subprocess.run(
        [sys.executable, "-I", STOPWATCH, *map(str, words)], capture_output=True, text=True
    )
    if done.returncode != exits:
        raise RuntimeError(f"{words} exited with {done.returncode}: {done.stderr}")
    return Cost(*map(float, done.stdout.split()))


def xweaver(*words, exits=0):
    return command(XWEAVER, *words, exits=exits)


def median_s(job):
    """Of as many runs as fit in a second, and at least one."""
    times = []
    while sum(times) < REPEAT_FOR_S:
        started = time.perf_counter()
        job()
        times.append(time.perf_counter() - started)
    return statistics.median(times)


def peak_mb(pid="self"):
    return int(re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) / 1024


def call(prepare, *arguments):
    """The cost of the job that `prepare(*arguments)` returns, in a process of its own."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(_cost_of, prepare, arguments).result()


def _cost_of(prepare, arguments):
    return Cost(median_s(prepare(*arguments)), peak_mb())
