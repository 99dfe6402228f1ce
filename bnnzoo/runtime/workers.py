"""Running tasks in worker processes, where one worker's death costs only its own task."""

import math
import os
import signal
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import dataclass
from typing import Any, Protocol

# One thread each. Workers then do not compete, and the last bits of a result do not depend on the machine's
# core count. XLA reads PJRT_NPROC and NPROC.
ONE_THREAD = dict.fromkeys(
    (
        "BNNZOO_THREADS",
        "PJRT_NPROC",
        "NPROC",
        "OMP_NUM_THREADS",
        "OPENBLAS_NUM_THREADS",
        "MKL_NUM_THREADS",
        "VECLIB_MAXIMUM_THREADS",
        "NUMBA_NUM_THREADS",
    ),
    "1",
)


@dataclass(frozen=True)
class Died:
    """What a task gives when its worker ended before it did."""


class Pool(Protocol):
    """Workers that each take one task at a time."""

    def idle(self) -> list[Any]:
        """The workers with no task."""

    def start(self, worker: Any, function: Callable[[Any], Any], task: Any) -> None:
        """Give an idle worker a task."""

    def collect(self) -> list[tuple[Any, Any]]:
        """Wait a moment, and return each task that has ended with its result, or with `Died()`."""

    def close(self) -> None:
        """Stop at once, and abandon the running tasks."""


def run_tasks[T, R](function: Callable[[T], R], tasks: deque[T], pool: Pool) -> Iterator[tuple[T, R | Died]]:
    """Yield each task with its result as it ends. The caller may add to `tasks` meanwhile."""
    running = 0
    ended: list[tuple[T, R | Died]] = []
    while tasks or running or ended:
        for worker in pool.idle()[: len(tasks)]:  # first, so that no worker waits while results are handled
            pool.start(worker, function, tasks.popleft())
            running += 1
        yield from ended
        ended = pool.collect() if tasks or running else []
        running -= len(ended)


class LocalPool:
    """Processes on this machine, started when first needed; one per core by default.

    Each has a loky executor to itself, since a death breaks a whole executor.
    """

    def __init__(self, workers: int | None = None) -> None:
        import loky

        self._loky = loky
        self._size = workers or loky.cpu_count()
        self._executors: dict[int, Any] = {}
        self._running: dict[int, tuple[Any, Future[Any]]] = {}

    def idle(self) -> list[int]:
        return [worker for worker in range(self._size) if worker not in self._running]

    def start(self, worker: int, function: Callable[[Any], Any], task: Any) -> None:
        if worker not in self._executors:
            self._executors[worker] = self._loky.ProcessPoolExecutor(
                1, initializer=_serve, initargs=(os.getpid(),), env=ONE_THREAD
            )
        try:
            self._running[worker] = task, self._executors[worker].submit(function, task)
        except self._loky.BrokenProcessPool:  # it died earlier, through no fault of this task
            self._executors.pop(worker).shutdown(kill_workers=True)
            self.start(worker, function, task)

    def collect(self) -> list[tuple[Any, Any]]:
        done, _ = wait([future for _, future in self._running.values()], 0.5, FIRST_COMPLETED)
        ended = []
        for worker, (task, future) in list(self._running.items()):
            if future in done:
                del self._running[worker]
                died = isinstance(future.exception(), self._loky.BrokenProcessPool)
                ended.append((task, Died() if died else future.result()))
        return ended

    def close(self) -> None:
        while self._executors:
            self._executors.popitem()[1].shutdown(kill_workers=True)


def _serve(driver: int) -> None:
    """Become a worker of `driver`: one that leaves Ctrl-C and standard output to it, and ends with it."""
    from loky import process_executor
    from tqdm import tqdm

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    os.dup2(2, 1)
    tqdm.set_lock(threading.RLock())  # its default is a semaphore, which a killed worker would leak
    # loky would take compiled code for a leak, restart the worker, and so make it compile again.
    process_executor._MEMORY_LEAK_CHECK_DELAY = math.inf

    def watch() -> None:
        while os.getppid() == driver:
            time.sleep(0.2)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
