"""Search for the cheapest settings at which a peer just counts."""

import time
import warnings
from collections.abc import Callable, Iterable
from functools import partial
from importlib.util import find_spec
from typing import Any

import numpy as np
import sklearn
from scipy import sparse

from xpca._bench.cache import remembered
from xpca._bench.peers import is_partial_count, sklearn_fit, torch_fit, torch_has_gpu
from xpca._bench.race import ACCURATE_ERROR, Contender, tuned
from xpca._bench.reference import Reference
from xpca._bench.workloads import Workload

Settings = dict[str, Any]

_MOST_ITERATIONS = 30
_TRIES = 4


def tuned_peers(workload: Workload) -> list[Contender]:
    if not is_partial_count(workload):  # The iterative peers take nothing else.
        return []
    ladder = [{"tol": tol} for tol in (0.3, 0.1, 0.03, 0.01, 1e-3)]
    arpack = partial(sklearn_fit, svd_solver="arpack")
    contenders = [_tuned("scikit-learn arpack", workload, arpack, [ladder])]
    return contenders if sparse.issparse(workload.data) else contenders + tuned_randomized(workload)


def tuned_randomized(workload: Workload, fit: Callable[..., Any] = sklearn_fit) -> list[Contender]:
    """The randomized methods of scikit-learn, which `fit` calls, and of PyTorch."""
    ladders = partial(subspace_ladders, workload.reference.spectrum, workload.k)
    settings = ladders(lambda q, n: {"n_oversamples": q - workload.k, "iterated_power": n})
    randomized = partial(fit, svd_solver="randomized")
    contenders = [_tuned("scikit-learn randomized", workload, randomized, settings)]
    if find_spec("torch") and (isinstance(workload.data, np.ndarray) or torch_has_gpu()):
        settings = ladders(lambda q, n: {"q": q, "niter": n})
        contenders.append(_tuned("torch.pca_lowrank", workload, torch_fit, settings))
    return contenders


def _tuned(
    name: str, workload: Workload, fit: Callable[..., Any], ladders: Iterable[list[Settings]]
) -> Contender:
    fit = partial(fit, workload.data, workload.k)
    settings = _remembered(workload, name, lambda: cheapest(ladders, fit, workload.reference))
    note = ", ".join(f"{key}={value}" for key, value in settings.items())
    return tuned(f"{name}, tuned", partial(fit, **settings), note=note)


def _remembered(workload: Workload, what: str, compute: Callable[[], Any]) -> Any:
    if not (isinstance(workload.data, np.ndarray) or sparse.issparse(workload.data)):
        return compute()
    key = f"{workload.reference.key}-{workload.k}-{what}-{sklearn.__version__}"
    with warnings.catch_warnings(action="ignore"):
        return remembered(key.replace(" ", "-"), compute)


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
            tried.append((max(error, ACCURATE_ERROR), seconds, settings))
            if error <= ACCURATE_ERROR:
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
        if np.all(found >= (1 - 2 * ACCURATE_ERROR) * spectrum[:k]):
            return iterations
        basis *= variances
    return _MOST_ITERATIONS
