"""Fits use the cores that they are allowed, and leave the process as they found it."""

import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import reference
from numpy.testing import assert_array_equal
from threadpoolctl import threadpool_info, threadpool_limits

import xpca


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
    return reference.decaying(30_000, 150, dtype="float32")


@pytest.fixture(scope="module")
def expected(X):
    return reference.Reference(X).variances[:4]


@pytest.fixture(autouse=True)
def _process_is_left_as_found():
    # The first fit loads SciPy's BLAS.
    xpca.PCA().fit(np.eye(3))
    with threadpool_limits(3, "blas"):
        threads, limits = set(threading.enumerate()), blas_threads()
        if max(limits, default=1) == 1:
            pytest.skip("this BLAS has no thread count to set")
        yield
        assert blas_threads() == limits
        assert set(threading.enumerate()) <= threads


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
