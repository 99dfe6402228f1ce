"""The workers of a Dask cluster, as a pool."""

import os
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from typing import Any

from bnnzoo import __version__
from bnnzoo.runtime.errors import BnnzooError, InputError, require_extra
from bnnzoo.runtime.progress import say
from bnnzoo.runtime.workers import ONE_THREAD, Died

CONNECT_SECONDS = 5
_ONE_AT_A_TIME = threading.Lock()


class ClusterError(BnnzooError, ConnectionError):
    """The scheduler could not be reached, or its workers cannot run our tasks."""


class DaskPool:
    """Each task is pinned to one worker, so that we see its death and decide about the retry.

    Workers may join and leave during a run.
    """

    def __init__(self, address: str) -> None:
        if not isinstance(address, str) or not address.strip():
            raise InputError(f"scheduler must be an address such as 'tcp://host:8786', not {address!r}.")
        self._dask = require_extra("distributed", "dask", "Running on a scheduler")
        self._address = address
        self._running: dict[str, tuple[Any, Any]] = {}
        try:
            self._client = self._dask.Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
        except (OSError, ValueError) as error:
            raise ClusterError(
                f"No Dask scheduler answered at {address} ({error}). Start one with `dask scheduler` and "
                "give the address that it prints, or leave the scheduler out to run on this machine."
            ) from error
        self._workers: list[str] | None = None
        self._look()

    def idle(self) -> list[str]:
        return [worker for worker in self._workers or () if worker not in self._running]

    def start(self, worker: str, function: Callable[[Any], Any], task: Any) -> None:
        with self._connected():
            future = self._client.submit(_alone, function, task, __version__, workers=[worker], pure=False)
        self._running[worker] = task, future

    def collect(self) -> list[tuple[Any, Any]]:
        deadline = time.monotonic() + 0.5
        while time.monotonic() < deadline and not any(future.done() for _, future in self._running.values()):
            time.sleep(0.005)
        self._look()
        ended = []
        for worker, (task, future) in list(self._running.items()):
            with (
                self._connected(),
                suppress(TimeoutError),
            ):  # a result that is slow to come is asked for again
                if worker not in (self._workers or ()):
                    future.cancel()
                    ended.append((task, Died()))
                elif future.done():
                    ended.append((task, self._result(worker, future)))
                else:
                    continue
                del self._running[worker]
        return ended

    def close(self) -> None:
        with suppress(OSError):
            self._client.close(timeout=CONNECT_SECONDS)

    def _result(self, worker: str, future: Any) -> Any:
        try:
            return future.result(timeout=CONNECT_SECONDS)
        except self._dask.KilledWorker:
            return Died()
        except ImportError as error:
            raise ClusterError(
                f"The worker {worker} cannot run this study: {error}. Give it the same packages as here."
            ) from error

    def _look(self) -> None:
        with self._connected():
            workers = list(self._client.nthreads())
        if not workers and self._workers != []:
            say(f"Waiting for workers. Start some with: dask worker {self._address} --nthreads 1")
        self._workers = workers

    @contextmanager
    def _connected(self) -> Iterator[None]:
        lost = f"Lost the Dask scheduler at {self._address}. What finished is stored: run again to resume."
        if self._client.status != "running":
            raise ClusterError(lost)
        try:
            yield
        except ClusterError:
            raise
        except (OSError, CancelledError) as error:
            raise ClusterError(lost) from error


def _alone(function: Callable[[Any], Any], task: Any, version: str) -> Any:
    """Run a task on a Dask worker as a local worker would: alone in its process, and on one thread."""
    from threadpoolctl import threadpool_limits

    if version != __version__:
        raise ImportError(f"it has bnnzoo {__version__}, not {version}")
    with _ONE_AT_A_TIME:
        os.environ.update(ONE_THREAD)
        with threadpool_limits(1):
            return function(task)
