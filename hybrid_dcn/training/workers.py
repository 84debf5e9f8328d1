"""Spreading simulation and labelling over this machine's cores, or over a Dask cluster."""

from __future__ import annotations

import multiprocessing
import os
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, Executor, ProcessPoolExecutor
from contextlib import contextmanager

import numpy as np

from hybrid_dcn.base.errors import InputError, RunError
from hybrid_dcn.base.parent_watch import die_with
from hybrid_dcn.training.run import Arrays, Run, one_thread

WORTH_A_POOL_S = 10
CONNECT_S = 10


def spread(stage: str, jobs: Sequence[Callable[[], Arrays]], run: Run) -> Arrays:
    """Each job's arrays, concatenated. The jobs that finished before a kill are not run again."""
    return run.on_first_rank(lambda alone: _gather(stage, jobs, alone))


def _gather(stage: str, jobs: Sequence[Callable[[], Arrays]], run: Run) -> Arrays:
    results: list[Arrays] = []
    while kept := run.recall(f"{stage} {len(results)}"):
        results.append(kept.tensors)
    advance = run.bar(stage, len(jobs), len(results))
    for result in _results(jobs[len(results) :], run):
        run.keep(f"{stage} {len(results)}", result)
        results.append(result)
        advance(1)
    return {name: np.concatenate([part[name] for part in results]) for name in results[0]}


def _results(jobs: Sequence[Callable[[], Arrays]], run: Run) -> Iterator[Arrays]:
    """Jobs run here until one shows that the rest are worth starting processes for."""
    done, ahead_s = 0, 0.0
    while not run.dask and done < len(jobs) and (run.workers == 1 or ahead_s < WORTH_A_POOL_S):
        began = time.monotonic()
        yield jobs[done]()
        done += 1
        ahead_s = (time.monotonic() - began) * (len(jobs) - done)
    if done < len(jobs):
        with _cluster(run.dask) if run.dask else _pool(run.workers) as executor:
            for future in [executor.submit(job) for job in jobs[done:]]:
                yield future.result()


@contextmanager
def _pool(workers: int) -> Iterator[Executor]:
    context = multiprocessing.get_context("spawn")
    pool = ProcessPoolExecutor(workers, context, _start_worker, (os.getpid(),))
    try:
        yield pool
    except BrokenExecutor:
        cause = "a worker process died, perhaps for lack of memory"
        raise RunError(f"{cause}; run the command again with fewer --workers to resume") from None
    finally:
        pool.shutdown(cancel_futures=True)


def _start_worker(parent: int) -> None:
    one_thread()
    die_with(parent)


@contextmanager
def _cluster(address: str) -> Iterator[Executor]:
    try:
        from distributed import Client
    except ImportError:
        raise InputError("--dask needs Dask: pip install 'xweaver[cluster]'") from None
    try:
        client = Client(address, timeout=CONNECT_S)
    except ValueError as mistake:
        raise InputError(f"--dask {address}: {mistake}") from None
    with client:
        try:
            client.wait_for_workers(1, timeout=CONNECT_S)
        except TimeoutError:
            raise RunError(f"the Dask scheduler at {address} has no workers") from None
        yield client.get_executor(pure=False)
