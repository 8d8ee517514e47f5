"""Blocks on all cores, each with a one-thread BLAS, within the user's own thread limits."""

import os
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext, suppress
from functools import cache, partial
from itertools import chain, repeat
from queue import SimpleQueue
from typing import Any, TypeVar

from threadpoolctl import LibController, OpenBLASController, ThreadpoolController

T = TypeVar("T")
# What users and joblib set to limit a BLAS that threadpoolctl can't ask, such as Accelerate.
_LIMIT_VARIABLES = ("VECLIB_MAXIMUM_THREADS", "OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS")
# A fork waits no longer than this, in case the work that it waits for needs the forking thread.
_FORK_SECONDS = 60


@cache
def blas_libraries() -> ThreadpoolController:
    import scipy.linalg  # noqa: F401  (loads SciPy's own BLAS, so that it is found too)

    return ThreadpoolController().select(user_api="blas")


@cache
def _threaded_libraries() -> tuple[list[LibController], list[LibController]]:
    """Those whose thread count is set for the process, and those where each thread has its own.

    A BLAS that was built without threads, as some packages bring along, says nothing of limits.
    """
    shared: list[LibController] = []
    per_thread: list[LibController] = []
    for library in blas_libraries().lib_controllers:
        layer = getattr(library, "threading_layer", None)
        if layer not in ("disabled", "sequential"):
            api = library.internal_api
            is_per_thread = api == "mkl" or (api, layer) == ("openblas", "openmp")
            (per_thread if is_per_thread else shared).append(library)
    return shared, per_thread


@cache
def _usable_cores() -> int:
    # This count follows the CPU affinity and a container's quota.
    from joblib import cpu_count

    return int(cpu_count())


@cache
def _deciding_libraries() -> list[LibController]:
    """NumPy's own BLAS, if its wheel brought one: other packages may have limited theirs."""
    libraries = [*chain(*_threaded_libraries())]
    return [library for library in libraries if "numpy" in library.filepath] or libraries


def _limit_in_force() -> int:
    if libraries := _deciding_libraries():
        return min(library.get_num_threads() for library in libraries)
    settings = [os.environ.get(name, "") for name in _LIMIT_VARIABLES]
    limits = [int(text) for text in settings if text.isdecimal()]
    return min([_usable_cores(), *filter(None, limits)])


def _set_counts(libraries: list[LibController], counts: Iterable[int]) -> list[int]:
    """Returns the counts from before."""
    before = [library.get_num_threads() for library in libraries]
    for library, old, new in zip(libraries, before, counts, strict=False):
        if new != old:
            # threadpoolctl lets one thread own OpenBLAS's count, and silently ignores all others.
            OpenBLASController.clear_controlling_thread(force=True)
            library.set_num_threads(new)
            OpenBLASController.clear_controlling_thread(force=True)
    return before


class _BlasThreads:
    """Where the count is process-wide, the first fit in lowers it and the last out restores it."""

    def __init__(self) -> None:
        self._lock = threading.Condition(threading.Lock())
        self._spreading: list[int] = []
        """The thread of each `spreading` that is under way."""
        self._holders: list[int] = []
        """The thread of each `limited` that is under way."""
        self._allowed = 1
        self._before: list[int] = []
        self._cores: threading.Semaphore | None = None
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(
                before=self._wait_for_blas,
                after_in_parent=self._lock.release,
                after_in_child=self._forget_other_threads,
            )

    def allowed(self) -> int:
        """The user's limit: from the environment, threadpoolctl, joblib or Dask."""
        with self._lock:
            return self._allowed if self._holders else _limit_in_force()

    def cores(self) -> threading.Semaphore:
        """Shared by fits that run at once within `limited`, so that they don't oversubscribe."""
        with self._lock:
            self._cores = self._cores or threading.Semaphore(self._allowed)
            return self._cores

    @contextmanager
    def limited(self, threads: int) -> Iterator[None]:
        shared, per_thread = _threaded_libraries()
        with self._lock:
            if not self._holders:
                self._allowed, self._cores = _limit_in_force(), None
                self._before = _set_counts(shared, repeat(threads))
            own = _set_counts(per_thread, repeat(threads))
            self._holders.append(holder := threading.get_ident())
        try:
            yield
        finally:
            with self._lock:
                _set_counts(per_thread, own)
                # In a forked child, this may be the end of another thread's abandoned pass.
                self._drop([holder] if holder in self._holders else [])

    @contextmanager
    def spreading(self) -> Iterator[None]:
        """Work that BLAS may spread over its threads. A fork in another thread waits for it.

        OpenBLAS ends its threads before a fork, and a call that is using them then never returns.
        """
        with self._lock:
            self._spreading.append(caller := threading.get_ident())
        try:
            yield
        finally:
            with self._lock:
                self._spreading.remove(caller)
                self._lock.notify_all()

    def _wait_for_blas(self) -> None:
        self._lock.acquire()
        self._lock.wait_for(lambda: set(self._spreading) <= {threading.get_ident()}, _FORK_SECONDS)

    def _drop(self, holders: list[int]) -> None:
        for holder in holders:
            self._holders.remove(holder)
        if holders and not self._holders:
            _set_counts(_threaded_libraries()[0], self._before)

    def _forget_other_threads(self) -> None:
        """A forked child has only the thread that forked. The others will never give back."""
        self._drop([holder for holder in self._holders if holder != threading.get_ident()])
        self._spreading[:] = [each for each in self._spreading if each == threading.get_ident()]
        self._cores = None
        self._lock.release()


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


class ThreadPool:
    """Like `ThreadPoolExecutor`, which refuses work once the main thread has ended.

    Each thread runs inside a `context()` of its own.
    """

    def __init__(
        self, size: int, context: Callable[[], AbstractContextManager[object]] = nullcontext
    ) -> None:
        self._size, self._context = size, context
        self._queue: SimpleQueue[tuple[Callable[[], Any], Future[Any]] | None] = SimpleQueue()
        self._threads: list[threading.Thread] = []
        self._is_closed = False

    def submit(self, task: Callable[[], T]) -> Future[T]:
        result: Future[T] = Future()
        self._queue.put((task, result))
        if len(self._threads) < self._size:
            # A daemon, so that a pool that is never closed can't keep the process alive.
            self._threads.append(threading.Thread(target=self._work, name="xpca", daemon=True))
            self._threads[-1].start()
        return result

    def close(self, wait: bool = True) -> None:
        """Cancel the tasks that haven't started, and `wait` for the others."""
        self._is_closed = True
        for _ in self._threads:
            self._queue.put(None)
        for thread in filter(threading.Thread.is_alive, self._threads if wait else ()):
            thread.join()

    def _work(self) -> None:
        with self._context():
            while item := self._queue.get():
                self._run(*item)
                del item  # An idle thread must not keep a block alive.

    def _run(self, task: Callable[[], T], result: Future[T]) -> None:
        if self._is_closed:
            result.cancel()
        if result.set_running_or_notify_cancel():
            try:
                result.set_result(task())
            except BaseException as error:
                result.set_exception(error)


def run_in_order(tasks: Iterable[Callable[[], T]], workers: int) -> Generator[T, None, None]:
    """The results of `tasks` in order, with at most `workers + 1` of them under way.

    Close the generator to stop early: that drops the queued tasks and joins the threads.
    """
    # Where memory allows fewer workers than cores, BLAS threads take up the rest.
    threads, cpus = max(1, BLAS_THREADS.allowed() // workers), _cpus_to_fill(workers)
    pending: deque[Future[T]] = deque()

    def worker_context() -> AbstractContextManager[object]:
        _move_to_free_cpu(cpus)
        return BLAS_THREADS.limited(threads)

    def on_a_core(task: Callable[[], T]) -> T:
        with BLAS_THREADS.cores():
            return task()

    with BLAS_THREADS.limited(threads), closing(ThreadPool(workers, worker_context)) as pool:
        for task in tasks:
            pending.append(pool.submit(partial(on_a_core, task)))
            if len(pending) > workers:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
