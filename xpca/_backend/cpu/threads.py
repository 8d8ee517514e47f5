"""Blocks on all cores, each with a one-thread BLAS, within the user's own thread limits."""

import os
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import cache
from itertools import repeat
from typing import TypeVar

from threadpoolctl import LibController, OpenBLASController, ThreadpoolController

T = TypeVar("T")


@cache
def blas_libraries() -> ThreadpoolController:
    import scipy.linalg  # noqa: F401  (loads SciPy's own BLAS, so that it is found too)

    return ThreadpoolController().select(user_api="blas")


@cache
def _libraries(per_thread: bool) -> list[LibController]:
    """The libraries whose thread count is set for the calling thread, or else for the process."""

    def is_per_thread(library: LibController) -> bool:
        openmp = library.internal_api == "openblas" and library.threading_layer == "openmp"
        return openmp or library.internal_api == "mkl"

    return [each for each in blas_libraries().lib_controllers if is_per_thread(each) == per_thread]


def _set_counts(per_thread: bool, counts: Iterable[int]) -> list[int]:
    """Returns the counts from before."""
    if not (libraries := _libraries(per_thread)):
        return []
    before = [library.num_threads for library in libraries]
    # threadpoolctl lets one thread own OpenBLAS's count, and silently ignores all others.
    OpenBLASController.clear_controlling_thread(force=True)
    for library, count in zip(libraries, counts, strict=False):
        library.set_num_threads(count)
    OpenBLASController.clear_controlling_thread(force=True)
    return before


class _BlasThreads:
    """Where the count is process-wide, the first fit in lowers it and the last out restores it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._holders = 0
        self._allowed = 1
        self._before: list[int] = []
        self.cores = threading.Semaphore()
        """Shared by fits that run at once, so that together they don't oversubscribe."""

    def allowed(self) -> int:
        """The user's limit: from the environment, threadpoolctl, joblib or Dask."""
        with self._lock:
            return self._allowed if self._holders else self.in_force()

    @staticmethod
    def in_force() -> int:
        libraries = blas_libraries().lib_controllers
        # Limits apply to all alike. A BLAS that has none, such as Accelerate, spreads work itself.
        return libraries[0].get_num_threads() if libraries else 1

    @contextmanager
    def limited(self, threads: int) -> Iterator[None]:
        with self._lock:
            if not self._holders:
                self._allowed = self.in_force()
                self.cores = threading.Semaphore(self._allowed)
                self._before = _set_counts(False, repeat(threads))
            own = _set_counts(True, repeat(threads))
            self._holders += 1
        try:
            yield
        finally:
            with self._lock:
                self._holders -= 1
                _set_counts(True, own)
                if not self._holders:
                    _set_counts(False, self._before)


BLAS_THREADS = _BlasThreads()


def _cpus_to_fill(workers: int) -> list[int]:
    cpus = sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else []
    return cpus if len(cpus) == workers else []


def _move_to_free_cpu(cpus: list[int]) -> None:
    """Linux may leave new threads on one CPU for a whole pass. This pins none for long."""
    if cpus:
        allowed = os.sched_getaffinity(0)
        with suppress(OSError):
            os.sched_setaffinity(0, [cpus.pop()])
            os.sched_setaffinity(0, allowed)


def run_in_order(tasks: Iterable[Callable[[], T]], workers: int) -> Generator[T, None, None]:
    """The results of `tasks` in order, with at most `workers + 1` of them under way.

    Close the generator to stop early: that drops the queued tasks and joins the threads.
    """
    # Where memory allows fewer workers than cores, BLAS threads take up the rest.
    threads = max(1, BLAS_THREADS.allowed() // workers)
    with BLAS_THREADS.limited(threads):
        cores = BLAS_THREADS.cores

        def on_a_core(task: Callable[[], T]) -> T:
            with cores, BLAS_THREADS.limited(threads):
                return task()

        prefix = f"xpca-{id(on_a_core):x}"
        pool = ThreadPoolExecutor(workers, prefix, _move_to_free_cpu, (_cpus_to_fill(workers),))
        pending: deque[Future[T]] = deque()
        try:
            for task in tasks:
                pending.append(pool.submit(on_a_core, task))
                if len(pending) > workers:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
        finally:
            pool.shutdown(cancel_futures=True)
            # The pool loses track of a thread if an interrupt comes while it starts.
            for thread in threading.enumerate():
                if thread.name.startswith(prefix) and thread.is_alive():
                    thread.join()
