"""The float64 decomposition that every result is judged by. It shares no code with xpca."""

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any

import numpy as np
from array_api_compat import array_namespace, is_cupy_array, is_torch_array, to_device
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, eigsh

from xpca._bench.cache import fingerprint, remembered

_BLOCK_VALUES = 1 << 23
_EPS64 = np.finfo(np.float64).eps


def on_host(array: Any) -> np.ndarray:
    if is_cupy_array(array) or is_torch_array(array):
        array = to_device(array, "cpu")
    return np.asarray(array).astype(np.float64)


class Reference:
    """For a NumPy, SciPy or CuPy matrix, which it takes to float64 one block at a time."""

    def __init__(self, data: Any) -> None:
        self.data = data
        self.n, self.d = data.shape

    @cached_property
    def key(self) -> str:
        return fingerprint(self.data)

    @cached_property
    def mean(self) -> Any:
        blocks = (self.data[span].astype("float64") for span in _spans(self.n, self.d))
        return sum(block.sum(axis=0) for block in blocks) / self.n

    @cached_property
    def spectrum(self) -> np.ndarray:
        """The variances, largest first."""
        if not is_cupy_array(self.data) and self.data.size > 100_000:
            return np.array(remembered(f"{self.key}-spectrum", lambda: self._solve().tolist()))
        return self._solve()

    def count(self, k: float | None) -> int:
        """How many components `n_components=k` stands for."""
        if k is None or k >= 1:
            return int(k or min(self.n, self.d))
        return int(np.searchsorted(np.cumsum(self.spectrum), k * self.spectrum.sum())) + 1

    def variance_error(self, variances: Any) -> float:
        """The largest relative error, among variances that the reference tells from zero."""
        found = on_host(variances)
        true = self.spectrum[: len(found)]
        resolved = true > 1e-12 * true[0]
        return float(np.max(abs(found - true)[resolved] / true[resolved], initial=0))

    def fit_error(self, model: Any) -> float:
        return self.variance_error(model.explained_variance_)

    def scores_error(self, scores: Any) -> float:
        return self.variance_error(np.asarray(scores).var(axis=0, ddof=1, dtype=np.float64))

    def check_contract(self, model: Any) -> None:
        """Assert the bounds of docs/accuracy.md on variances and residuals."""
        single = "32" in str(model.components_.dtype)
        tol, eps = (1e-4, np.finfo(np.float32).eps) if single else (1e-8, _EPS64)
        found, axes = on_host(model.explained_variance_), on_host(model.components_).T
        true = self.spectrum[: len(found)].clip(0)
        own_error = 20 * _EPS64 * true[0]  # This reference squares the data, too.
        allowed = tol * true + 20 * eps * np.sqrt(true * true[0]) + own_error
        assert np.all(abs(found - true) <= allowed), "variances are outside the contract"
        residuals = np.linalg.norm(self.covariance_times(axes) - axes * found, axis=0)
        allowed = tol * found + 10 * eps * true[0]
        assert np.all(residuals <= allowed), "residuals are outside the contract"

    def covariance_times(self, axes: np.ndarray) -> np.ndarray:
        if sparse.issparse(self.data):  # The scores are centred, so the mean drops out after them.
            return self._sparse64.T @ (self._sparse64 @ axes - self.mean @ axes) / (self.n - 1)
        axes = array_namespace(self.data).asarray(axes)
        return on_host(sum(rows.T @ (rows @ axes) for rows in self._row_blocks())) / (self.n - 1)

    @cached_property
    def _sparse64(self) -> sparse.csr_array:
        return sparse.csr_array(self.data, dtype=np.float64)

    def _row_blocks(self) -> Iterator[Any]:
        for span in _spans(self.n, self.d):
            yield _dense(self.data[span]) - self.mean

    def _solve(self) -> np.ndarray:
        blocks = self._row_blocks()
        if self.d > self.n:  # The Gram matrix has the same nonzero eigenvalues.
            blocks = (
                (_dense(self.data[:, span]) - self.mean[span]).T for span in _spans(self.d, self.n)
            )
        scatter = sum(block.T @ block for block in blocks)
        return on_host(array_namespace(scatter).linalg.eigvalsh(scatter))[::-1] / (self.n - 1)


class WeightedReference(Reference):
    """Of `numpy.cov(data.T, aweights=weights)`, for a NumPy matrix that is not wide."""

    def __init__(self, data: np.ndarray, weights: np.ndarray) -> None:
        super().__init__(data)
        self.shares = weights / weights.sum()

    @cached_property
    def key(self) -> str:
        return f"{fingerprint(self.data)}-{fingerprint(self.shares[:, None])}"

    @cached_property
    def mean(self) -> Any:
        return sum(self.shares[span] @ self.data[span] for span in _spans(self.n, self.d))

    def _row_blocks(self) -> Iterator[Any]:
        factors = np.sqrt(self.shares * (self.n - 1) / (1 - self.shares @ self.shares))
        for span in _spans(self.n, self.d):
            yield (self.data[span] - self.mean) * factors[span, None]


class LeadingReference(Reference):
    """Only the leading `k` variances, by ARPACK in float64 to full precision."""

    def __init__(self, data: Any, k: int) -> None:
        super().__init__(data)
        self.k = k

    @cached_property
    def key(self) -> str:
        return f"{fingerprint(self.data)}-{self.k}"

    def _solve(self) -> np.ndarray:
        covariance = LinearOperator((self.d, self.d), self.covariance_times, dtype=np.float64)
        return np.sort(eigsh(covariance, self.k, return_eigenvectors=False))[::-1]


def error_from(true: Any, rows: slice = slice(None)) -> Callable[[Any], float]:
    """For results other than variances: the largest error over the largest true value.

    `true` is for these `rows` of a result.
    """
    true = on_host(true)
    return lambda found: np.max(abs(np.atleast_1d(found)[rows] - true)) / np.max(abs(true))


def _dense(block: Any) -> Any:
    return block.toarray() if sparse.issparse(block) else block


def _spans(length: int, breadth: int) -> Iterator[slice]:
    step = max(1, _BLOCK_VALUES // breadth)
    return (slice(start, start + step) for start in range(0, length, step))
