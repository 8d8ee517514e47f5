"""The other libraries' fits, with stock and with tuned settings."""

import warnings
from collections.abc import Callable, Iterable
from functools import cache, partial
from importlib.util import find_spec
from types import SimpleNamespace
from typing import Any

import numpy as np
import sklearn
from scipy import sparse
from sklearn.decomposition import PCA

from bench.cache import remembered
from bench.race import NEEDS_THOROUGH, Contender, peer, tuned
from bench.records import DEFAULT
from bench.tuning import Settings, cheapest, subspace_ladders
from bench.workloads import Workload, generate

_MOST_COVARIANCE_COLUMNS = 10_000
_MOST_SVD_WORK = 5e10  # n·d·min(n, d): a few seconds.


def sklearn_fit(data: Any, k: float | None, **settings: Any) -> PCA:
    return PCA(k, random_state=0, **settings).fit(data)


def intelex_fit(data: Any, k: float | None) -> Any:
    from sklearnex.decomposition import PCA

    return PCA(k, random_state=0).fit(data)


def torch_fit(data: Any, k: int, **settings: Any) -> SimpleNamespace:
    import torch

    torch.manual_seed(0)
    # Its default q is 6 whatever is wanted, so q = k stands for the stock setting.
    _, singular_values, _ = torch.pca_lowrank(torch.as_tensor(data), **{"q": k, **settings})
    return SimpleNamespace(explained_variance_=singular_values[:k] ** 2 / (data.shape[0] - 1))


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


def fit_peers(workload: Workload, thorough: bool = False) -> list[Contender]:
    warm_up()
    data, k = workload.data, workload.k
    contenders = _sklearn_stock(workload, thorough)
    if not sparse.issparse(data):  # On sparse input it calls scikit-learn.
        fit = partial(intelex_fit, data, k)
        contenders.append(peer("scikit-learn-intelex", fit, needs="sklearnex"))
    if not is_partial_count(workload):  # The iterative peers take nothing else.
        return contenders
    ladder = [{"tol": tol} for tol in (0.3, 0.1, 0.03, 0.01, 1e-3)]
    arpack = partial(sklearn_fit, svd_solver="arpack")
    contenders.append(_tuned("scikit-learn arpack", workload, arpack, [ladder]))
    if sparse.issparse(data):
        return contenders
    return [*contenders, tuned_randomized(workload), *torch_peers(workload)]


def tuned_randomized(workload: Workload, fit: Callable[..., Any] = sklearn_fit) -> Contender:
    def settings(width: int, iterations: int) -> Settings:
        return {"n_oversamples": width - workload.k, "iterated_power": iterations}

    ladders = subspace_ladders(workload.reference.spectrum, workload.k, settings)
    return _tuned(
        "scikit-learn randomized", workload, partial(fit, svd_solver="randomized"), ladders
    )


def torch_peers(workload: Workload) -> list[Contender]:
    name, k = "torch.pca_lowrank", workload.k
    stock = peer(name, partial(torch_fit, workload.data, k), needs="torch")
    if not _torch_takes(workload.data):
        return [stock]
    ladders = subspace_ladders(workload.reference.spectrum, k, lambda q, n: {"q": q, "niter": n})
    return [stock, _tuned(name, workload, torch_fit, ladders)]


def _torch_takes(data: Any) -> bool:
    if not find_spec("torch") or data.dtype.kind != "f":
        return False
    import torch

    return isinstance(data, np.ndarray) or torch.cuda.is_available()


@cache
def warm_up() -> None:
    """Load every library and start its threads, which a peer timed once must not pay for."""
    data = generate(2000, 100)
    for solver in ("full", "covariance_eigh", "arpack", "randomized"):
        sklearn_fit(data, 5, svd_solver=solver)
    for module, fit in (("sklearnex", intelex_fit), ("torch", torch_fit)):
        if find_spec(module):
            with warnings.catch_warnings(action="ignore"):
                fit(data, 5)


def is_partial_count(workload: Workload) -> bool:
    return isinstance(workload.k, int) and workload.k < min(workload.data.shape)


def covariance_skip(workload: Workload) -> str:
    return "not run: d × d is too large" * (workload.data.shape[1] > _MOST_COVARIANCE_COLUMNS)


def _sklearn_stock(workload: Workload, thorough: bool) -> list[Contender]:
    n, d = workload.data.shape
    fit = partial(sklearn_fit, workload.data, workload.k)
    skips = {"covariance_eigh": covariance_skip(workload)}
    if not sparse.issparse(workload.data):
        slow = n * d * min(n, d) > _MOST_SVD_WORK and not thorough
        skips["full"] = NEEDS_THOROUGH * slow
        if is_partial_count(workload):
            skips |= {"arpack": "", "randomized": ""}
    default = _remembered(workload, "default", lambda: fit()._fit_svd_solver)
    return [peer(DEFAULT, fit, note=default)] + [
        peer(f"scikit-learn {solver}", partial(fit, svd_solver=solver), skip=skip)
        for solver, skip in skips.items()
        if solver != default
    ]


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
