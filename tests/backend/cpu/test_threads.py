"""Fits use the cores that they are allowed, and leave the process as they found it."""

import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
import reference
from numpy.testing import assert_array_equal
from threadpoolctl import threadpool_info, threadpool_limits

import xpca
from xpca._backend import CPU
from xpca._backend.cpu import threads


class Watched:
    """Calls `on_block` in each thread that starts on a block of a fit, however it was started."""

    def __init__(self, on_block):
        self.on_block = on_block

    def __enter__(self):
        threading.setprofile(self._profile)

    def __exit__(self, *_):
        threading.setprofile(None)

    def _profile(self, frame, event, _):
        if event == "call" and frame.f_globals["__name__"].startswith("xpca."):
            self.on_block()


def blas_threads():
    return [pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"]


@pytest.fixture(scope="module")
def X():
    return reference.decaying(48_000, 150, dtype="float32")


@pytest.fixture(scope="module")
def expected(X):
    return reference.Reference(X).variances[:4]


@pytest.fixture(autouse=True)
def _process_is_left_as_found():
    # The first fit loads SciPy's BLAS.
    xpca.PCA().fit(np.eye(3))
    with threadpool_limits(3, "blas"):
        running, limits = set(threading.enumerate()), blas_threads()
        if max(limits, default=1) == 1:
            pytest.skip("this BLAS has no thread count to set")
        yield
        assert blas_threads() == limits
        assert set(threading.enumerate()) <= running


@pytest.mark.parametrize("limit", [1, 2, 3])
def test_a_fit_keeps_to_the_users_limit(solver, X, expected, limit):
    alone, most = threading.active_count(), [0]
    with (
        threadpool_limits(limit, "blas"),
        Watched(lambda: most.append(threading.active_count() - alone)),
    ):
        pca = xpca.PCA(4, solver=solver).fit(X)
        assert set(blas_threads()) == {limit}
    assert 1 < max(most) <= limit if limit > 1 else max(most) == 0
    reference.assert_within(pca.explained_variance_, expected, 1e-4 * expected)


def test_threaded_fits_give_the_same_bits(solver, X):
    first, second = (xpca.PCA(4, solver=solver).fit_transform(X) for _ in range(2))
    assert_array_equal(first, second)


def test_concurrent_fits_are_right(X, expected):
    def fit(solver):
        return xpca.PCA(4, solver=solver).fit(X).explained_variance_

    with ThreadPoolExecutor(4) as pool:
        for variances in pool.map(fit, ["eigh", "krylov", "svd", "gradient", "auto"] * 2):
            reference.assert_within(variances, expected, 1e-4 * expected)


def test_one_model_serves_many_threads(X):
    # Its solve is still to come, so the threads race for that too.
    pca = xpca.PCA(4).partial_fit(X)
    with ThreadPoolExecutor(4) as pool:
        parts = list(pool.map(pca.transform, np.split(X, 8)))
    reference.assert_scores(pca, np.vstack(parts), reference.Reference(X))


@pytest.mark.skipif(not hasattr(signal, "pthread_kill"), reason="needs POSIX signals")
@pytest.mark.parametrize("method", ["fit", "partial_fit", "transform"])
def test_an_interrupt_leaves_no_thread_and_the_earlier_model(solver, X, method):
    pca = xpca.PCA(4, solver=solver).partial_fit(X[:500])
    before = pca.transform(X[:9])
    once = threading.Lock()

    def interrupt():
        if once.acquire(blocking=False):
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    endless = np.lib.stride_tricks.as_strided(X, (4_000_000, 150), (4, 4), writeable=False)
    # A shell starts its background jobs with SIGINT ignored.
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with Watched(interrupt), pytest.raises(KeyboardInterrupt):
            getattr(pca, method)(endless)
    finally:
        signal.signal(signal.SIGINT, handler)
    assert pca.n_samples_ == 500
    assert_array_equal(pca.transform(X[:9]), before)


def test_an_error_in_a_worker_leaves_no_thread(solver, X):
    X = X.copy()
    X[100, 3] = np.nan
    with pytest.raises(ValueError, match="NaN"):
        xpca.PCA(4, solver=solver).fit(X)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_fit_in_a_forked_child_and_in_a_thread_that_outlives_the_main_one():
    script = """
import os, signal, threading, numpy as np, threadpoolctl, xpca
from xpca._backend.cpu.threads import run_in_order

X = np.random.default_rng(0).standard_normal((30_000, 150), "f4")
X[:, 0] = np.resize([-3, 3], len(X))
def fit(name):
    print(name, round(xpca.PCA(1).fit(X).explained_variance_[0]), flush=True)
fit("first")
threadpoolctl.threadpool_limits(2, "blas")

# Another thread's pass holds both cores, and BLAS is down to one thread.
busy = threading.Barrier(3)
tasks = [lambda: (busy.wait(), busy.wait())] * 2
threading.Thread(target=list, args=[run_in_order(tasks, 2)]).start()
busy.wait()
if not (child := os.fork()):
    signal.alarm(60)
    fit("child")
    blas = threadpoolctl.ThreadpoolController().select(user_api="blas")
    print(*{pool["num_threads"] for pool in blas.info()}, flush=True)
    os._exit(0)
os.waitpid(child, 0)
busy.wait()
threading.Thread(target=lambda: (threading.main_thread().join(), fit("late"))).start()
"""
    output = subprocess.check_output([sys.executable, "-c", script], text=True, timeout=120)
    assert output.splitlines() == ["first 9", "child 9", "2", "late 9"]


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_fork_waits_for_work_on_blas_threads():
    begun, ended = threading.Event(), threading.Event()

    def solve():
        with CPU.serial_work(1.0):
            begun.set()
            ended.wait(0.1)
            ended.set()

    (thread := threading.Thread(target=solve)).start()
    begun.wait()
    if not (child := os.fork()):
        os._exit(ended.is_set())
    thread.join()
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 1


def library(path, count, layer="pthreads"):
    return SimpleNamespace(
        filepath=path, internal_api="openblas", threading_layer=layer, get_num_threads=lambda: count
    )


@pytest.mark.parametrize(
    ("libraries", "variables", "allowed"),
    [
        ([library("scs.libs/blas", 1, "disabled"), library("lib/blas", 6)], {}, 6),
        ([library("other.libs/blas", 1), library("numpy.libs/blas", 6)], {}, 6),
        ([library("scipy.libs/blas", 8), library("numpy.libs/blas", 2)], {}, 2),
        # Accelerate doesn't show among the libraries.
        ([], {}, 8),
        ([library("scs.libs/blas", 1, "disabled")], {"OMP_NUM_THREADS": ""}, 8),
        ([], {"VECLIB_MAXIMUM_THREADS": "3"}, 3),
    ],
)
def test_the_limit_is_that_of_the_blas_in_use(libraries, variables, allowed, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(os, "environ", variables)
        patch.setattr(threads, "blas_libraries", lambda: SimpleNamespace(lib_controllers=libraries))
        for cached in ("_threaded_libraries", "_deciding_libraries"):
            patch.setattr(threads, cached, getattr(threads, cached).__wrapped__)
        patch.setattr(threads, "_usable_cores", lambda: 8)
        assert CPU.threads == allowed
