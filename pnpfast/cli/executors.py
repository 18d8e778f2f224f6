"""Runs solves on a thread, on threads for every GPU, or on a Dask cluster, while the caller reads and writes files."""

import time
import warnings
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import NamedTuple

import torch
from numpy.typing import NDArray

from ..core.extras import import_extra
from ..solver.statistics import SolveStatistics
from ..tiling.eager import solve_subproblem
from ..tiling.subproblems import Subproblem
from .solve_setup import THREADS_PER_GPU, SolveSetup

PENDING_PER_WORKER = 2


class SolveMetrics(NamedTuple):
    """The statistics and the duration of one solve."""

    statistics: SolveStatistics
    seconds: float


SolveFuture = Future[tuple[NDArray, SolveMetrics]]
"""The restored pixels and the metrics of a tile or batch."""


def _solve_timed(subproblem: Subproblem) -> tuple[NDArray, SolveMetrics]:
    start = time.perf_counter()
    pixels, statistics, _ = solve_subproblem(subproblem)
    return pixels, SolveMetrics(statistics, time.perf_counter() - start)


class SolveQueue:
    """Bounds the number of pending solves, and calls their callbacks in submission order on the caller's thread."""

    def __init__(self, executor: Executor, count_workers: Callable[[], int]) -> None:
        self._executor = executor
        self._count_workers = count_workers
        self._pending: deque[tuple[SolveFuture, Callable[[SolveFuture], None]]] = deque()

    def submit(self, subproblem: Subproblem, callback: Callable[[SolveFuture], None]) -> None:
        """Start a solve, then run the oldest callbacks until at most `PENDING_PER_WORKER` per worker remain."""
        self._pending.append((self._executor.submit(_solve_timed, subproblem), callback))
        self.drain(PENDING_PER_WORKER * max(self._count_workers(), 1))

    def drain(self, max_pending: int = 0) -> None:
        """Run the oldest callbacks, which wait for their futures, until at most `max_pending` remain."""
        while len(self._pending) > max_pending:
            future, callback = self._pending.popleft()
            callback(future)


def _create_gpu_executor(setup: SolveSetup) -> tuple[Executor, int]:
    """Return a pool in which each thread has a GPU and its own stream, and the number of threads."""
    requested_index = torch.device(setup.settings.device or "cuda").index
    indices = range(torch.cuda.device_count()) if requested_index is None else [requested_index]
    devices = [torch.device("cuda", index) for index in indices]
    for device in devices:
        if denoiser := setup.get_denoiser():
            denoiser.prepare_network(device)
        torch.cuda.synchronize(device)  # the threads' own streams do not wait for the weights
    unassigned_devices = devices[::-1] * THREADS_PER_GPU
    thread_count = len(unassigned_devices)

    def initialize_thread() -> None:
        device = unassigned_devices.pop()
        torch.cuda.set_device(device)
        torch.cuda.set_stream(torch.cuda.Stream(device))

    return ThreadPoolExecutor(thread_count, initializer=initialize_thread), thread_count


@contextmanager
def open_queue(setup: SolveSetup, scheduler: str | None) -> Iterator[SolveQueue]:
    """Yield a queue on the Dask cluster at the address `scheduler`, or else on local threads for `setup.device`."""
    if scheduler:
        # A tile's pixels are part of its task, so that the scheduler can rerun it after a worker dies.
        warnings.filterwarnings("ignore", "Sending large graph")
        distributed = import_extra("distributed", "--scheduler", "cluster")
        with distributed.Client(scheduler, set_as_default=False) as client:
            yield SolveQueue(client.get_executor(pure=False), lambda: sum(client.nthreads().values()))
        return
    executor, thread_count = _create_gpu_executor(setup) if setup.device.type == "cuda" else (ThreadPoolExecutor(1), 1)
    try:
        yield SolveQueue(executor, lambda: thread_count)
    finally:
        executor.shutdown(wait=False, cancel_futures=True)
