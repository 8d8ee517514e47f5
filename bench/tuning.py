"""Search for the cheapest settings at which a peer just counts."""

import time
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from bench.race import COUNTING_ERROR
from bench.reference import Reference

Settings = dict[str, Any]

_MOST_ITERATIONS = 30
_TRIES = 4


def cheapest(
    ladders: Iterable[list[Settings]], fit: Callable[..., Any], reference: Reference
) -> Settings:
    """Climb each ladder to its first settings that count, and keep the quickest of those.

    Where none counts, the most accurate are kept, and the race shows that they don't.
    """
    tried = []
    for ladder in ladders:
        for settings in ladder:
            # Processor time, so that other work on the machine doesn't decide the choice.
            start = time.process_time()
            model = fit(**settings)
            seconds = time.process_time() - start
            error = reference.fit_error(model)
            tried.append((max(error, COUNTING_ERROR), seconds, settings))
            if error <= COUNTING_ERROR:
                break
    return min(tried, key=lambda attempt: attempt[:2])[2]


def subspace_ladders(
    spectrum: np.ndarray, k: int, settings: Callable[[int, int], Settings]
) -> Iterable[list[Settings]]:
    """For randomized SVD: at each of a few block widths, iteration counts from the likely one."""
    for width in sorted({min(w, len(spectrum)) for w in (k + 10, 2 * k + 10, 4 * k)}):
        likely = _likely_iterations(spectrum, k, width)
        yield [settings(width, likely + extra) for extra in range(_TRIES)]


def _likely_iterations(spectrum: np.ndarray, k: int, width: int) -> int:
    """Convergence depends on the spectrum alone, so it is tried on a diagonal matrix.

    The allowance is doubled to start the ladder low: the real start may be a luckier one.
    """
    variances = spectrum.clip(0)[:, None]
    basis = np.sqrt(variances) * np.random.default_rng(0).standard_normal((len(spectrum), width))
    for iterations in range(_MOST_ITERATIONS):
        basis = np.linalg.qr(basis).Q
        found = np.linalg.eigvalsh(basis.T @ (variances * basis))[::-1][:k]
        if np.all(found >= (1 - 2 * COUNTING_ERROR) * spectrum[:k]):
            return iterations
        basis *= variances
    return _MOST_ITERATIONS
