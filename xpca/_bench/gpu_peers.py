"""The other libraries' fits of a matrix on the GPU."""

from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from types import SimpleNamespace
from typing import Any

import sklearn
from array_api_compat import array_namespace, is_cupy_array

from xpca._bench import peers
from xpca._bench.race import Contender, peer
from xpca._bench.records import DEFAULT
from xpca._bench.workloads import Workload


def gpu_peers(workload: Workload) -> list[Contender]:
    data, k = workload.data, workload.k
    fit, skip = partial(sklearn_gpu_fit, data, k), peers.covariance_skip(workload)
    return [
        peer(DEFAULT, fit),
        peer("scikit-learn covariance_eigh", partial(fit, svd_solver="covariance_eigh"), skip=skip),
        replace(_cuml(data, workload.reference.count(k)), skip=skip),
    ]


def sklearn_gpu_fit(data: Any, k: float | None, **settings: Any) -> Any:
    with sklearn.config_context(array_api_dispatch=is_cupy_array(data)):
        return peers.sklearn_fit(data, k, **settings)


def _cuml(data: Any, k: int) -> Contender:
    if not (find_spec("cuml") and is_cupy_array(data)):
        return peer("cuML's method in CuPy", partial(_cuml_method, data, k), note="not cuML itself")
    from cuml.decomposition import PCA

    return peer("cuML", lambda: PCA(n_components=k).fit(data))


def _cuml_method(data: Any, k: int) -> SimpleNamespace:
    columns = data.copy(order="F")
    columns -= columns.mean(axis=0)
    variances, _ = array_namespace(data).linalg.eigh(columns.T @ columns / (len(data) - 1))
    return SimpleNamespace(explained_variance_=variances[::-1][:k])
