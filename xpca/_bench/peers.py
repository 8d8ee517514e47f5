"""The other libraries' fits."""

import warnings
from collections.abc import Callable
from functools import cache, partial
from importlib.util import find_spec
from typing import Any

import numpy as np
import sklearn
from scipy import sparse
from sklearn.decomposition import PCA

from xpca._bench.cache import remembered
from xpca._bench.race import NEEDS_THOROUGH, Contender, peer
from xpca._bench.records import DEFAULT
from xpca._bench.workloads import Workload, generate

_MOST_COVARIANCE_COLUMNS = 10_000
_MOST_SVD_WORK = 5e10  # n·d·min(n, d): a few seconds.


def sklearn_fit(data: Any, k: float | None, **settings: Any) -> PCA:
    return PCA(k, random_state=0, **settings).fit(data)


def intelex_fit(data: Any, k: float | None) -> Any:
    from sklearnex.decomposition import PCA

    return PCA(k, random_state=0).fit(data)


def sklearn_twin(model: Any, dtype: Any = None) -> PCA:
    """scikit-learn's PCA holding a fitted xpca model, so that their methods do the same work."""
    twin = PCA(model.n_components_)
    twin.n_components_, twin.n_features_in_ = model.components_.shape
    for name in ("components_", "mean_", "explained_variance_", "noise_variance_"):
        value = np.array(getattr(model, name), dtype or model.components_.dtype, order="C")
        setattr(twin, name, value[()])
    if hasattr(model, "feature_names_in_"):
        twin.feature_names_in_ = model.feature_names_in_
    return twin


@cache
def warm_up() -> None:
    """Load every library and start its threads, which a peer timed once must not pay for."""
    data = generate(2000, 100)
    for solver in ("full", "covariance_eigh", "arpack", "randomized"):
        sklearn_fit(data, 5, svd_solver=solver)
    for module, fit in (("sklearnex", intelex_fit),):
        if find_spec(module):
            with warnings.catch_warnings(action="ignore"):
                fit(data, 5)


def is_partial_count(workload: Workload) -> bool:
    return isinstance(workload.k, int) and workload.k < min(workload.data.shape)


def covariance_skip(workload: Workload) -> str:
    return "not run: d × d is too large" * (workload.data.shape[1] > _MOST_COVARIANCE_COLUMNS)


def fit_peers(workload: Workload, thorough: bool = False) -> list[Contender]:
    """Every peer with its default settings, apart from the choice of solver."""
    warm_up()
    contenders = _sklearn_stock(workload, thorough)
    if sparse.issparse(workload.data):  # Intel's extension calls scikit-learn for these.
        return contenders
    fit = partial(intelex_fit, workload.data, workload.k)
    contenders.append(peer("scikit-learn-intelex", fit, needs="sklearnex"))
    return contenders


def _sklearn_stock(workload: Workload, thorough: bool) -> list[Contender]:
    n, d = workload.data.shape
    fit = partial(sklearn_fit, workload.data, workload.k)
    skips = {"covariance_eigh": covariance_skip(workload)}
    if not sparse.issparse(workload.data):
        slow = n * d * min(n, d) > _MOST_SVD_WORK and not thorough
        skips["full"] = NEEDS_THOROUGH * slow
        if is_partial_count(workload):
            skips |= {"arpack": "", "randomized": ""}
    default = remembered_for(workload, "default", lambda: fit()._fit_svd_solver)
    return [peer(DEFAULT, fit, note=default)] + [
        peer(f"scikit-learn {solver}", partial(fit, svd_solver=solver), skip=skip)
        for solver, skip in skips.items()
        if solver != default
    ]


def remembered_for(workload: Workload, what: str, compute: Callable[[], Any]) -> Any:
    if not (isinstance(workload.data, np.ndarray) or sparse.issparse(workload.data)):
        return compute()
    key = f"{workload.reference.key}-{workload.k}-{what}-{sklearn.__version__}"
    with warnings.catch_warnings(action="ignore"):
        return remembered(key.replace(" ", "-"), compute)
