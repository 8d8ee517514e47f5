"""The other libraries' fits."""

import math
import warnings
from dataclasses import replace
from functools import cache, partial
from importlib.util import find_spec
from types import SimpleNamespace
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.decomposition import PCA

from xpca._bench.race import Contender, peer, stored_bytes
from xpca._bench.records import DEFAULT
from xpca._bench.workloads import Workload, generate

_MOST_COVARIANCE_COLUMNS = 10_000
_FEW_VALUES = 2e7  # Every peer decomposes this many in a second or two.


def sklearn_fit(data: Any, k: float | None, **settings: Any) -> PCA:
    return PCA(k, random_state=0, **settings).fit(data)


def intelex_fit(data: Any, k: float | None) -> Any:
    from sklearnex.decomposition import PCA

    return PCA(k, random_state=0).fit(data)


def torch_fit(data: Any, k: Any, **settings: Any) -> SimpleNamespace:
    import torch

    torch.manual_seed(0)
    # Its default q is 6 whatever is wanted, so q = k stands for the stock setting.
    values = torch.as_tensor(data)
    values = values if values.dtype == torch.float64 else values.float()
    _, singular_values, _ = torch.pca_lowrank(values, **{"q": k, **settings})
    return SimpleNamespace(explained_variance_=singular_values[:k] ** 2 / (data.shape[0] - 1))


def torch_has_gpu() -> bool:
    if not find_spec("torch"):
        return False
    import torch

    return torch.cuda.is_available()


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
    for module, fit in (("sklearnex", intelex_fit), ("torch", torch_fit)):
        if find_spec(module):
            with warnings.catch_warnings(action="ignore"):
                fit(data, 5)


def is_partial_count(workload: Workload) -> bool:
    return isinstance(workload.k, int) and workload.k < min(workload.data.shape)


def covariance_skip(workload: Workload) -> str:
    return "not run: d × d is too large" * (workload.data.shape[1] > _MOST_COVARIANCE_COLUMNS)


def fit_peers(workload: Workload, thorough: bool = False) -> list[Contender]:
    """Every peer with its default settings, apart from the choice of solver.

    On large data the sure losers are held in reserve: the full SVD, and on tall data the
    iterative methods, whose dozens of passes can't match a covariance's one.
    """
    warm_up()
    data, k, default = workload.data, workload.k, default_solver(workload)
    is_large = math.prod(data.shape) > _FEW_VALUES and not thorough
    is_tall = data.shape[0] >= 10 * data.shape[1] and data.shape[1] <= 2048
    iterates = is_partial_count(workload)

    def solver_peer(solver: str) -> Contender:
        loses = solver == "full" or (is_tall and solver != "covariance_eigh")
        return peer(
            f"scikit-learn {solver}",
            partial(sklearn_fit, data, k, svd_solver=solver),
            skip=covariance_skip(workload) * (solver == "covariance_eigh"),
            reserve=is_large and loses,
            memory=peer_bytes(workload, solver),
        )

    memory = peer_bytes(workload, default)
    contenders = [peer(DEFAULT, partial(sklearn_fit, data, k), note=default, memory=memory)]
    solvers = ["covariance_eigh", *["arpack"] * iterates]
    if not sparse.issparse(data):  # For sparse data, Intel's extension calls scikit-learn.
        solvers += [*["randomized"] * iterates, "full"]
        memory = max(memory, peer_bytes(workload, "randomized"))  # It copies the data.
        fit = partial(intelex_fit, data, k)
        contenders.append(peer("scikit-learn-intelex", fit, needs="sklearnex", memory=memory))
    contenders += [solver_peer(solver) for solver in solvers if solver != default]
    if iterates and not sparse.issparse(data):
        contenders.append(replace(torch_peer(workload), reserve=is_large and is_tall))
    return contenders


def torch_peer(workload: Workload) -> Contender:
    fit, memory = partial(torch_fit, workload.data, workload.k), peer_bytes(workload, "randomized")
    return peer("torch.pca_lowrank", fit, needs="torch", memory=memory)


def default_solver(workload: Workload) -> str:
    """What scikit-learn's `svd_solver="auto"` takes, by the rule in its documentation."""
    n, d = workload.data.shape
    if sparse.issparse(workload.data):
        return "arpack"
    if d <= 1000 and n >= 10 * d:
        return "covariance_eigh"
    return "randomized" if max(n, d) > 500 and 1 <= (workload.k or 0) < 0.8 * min(n, d) else "full"


def peer_bytes(workload: Workload, solver: str) -> float:
    """About the most memory that one of scikit-learn's solvers takes, beyond the data."""
    data, (n, d) = workload.data, workload.data.shape
    item = 4 if data.dtype == np.float32 else 8
    copy = stored_bytes(data) if sparse.issparse(data) else n * d * item
    converted = 0 if data.dtype in (np.float32, np.float64) else copy
    if solver == "covariance_eigh":
        return converted + 48 * d * d + copy * sparse.issparse(data)
    if solver == "full":
        return converted + 3 * copy + 5 * item * min(n, d) ** 2
    return converted + copy + 4 * item * (n + d) * ((workload.k or 0) + 10)
