"""Kernel PCA meets the contract on drawn problems, against scikit-learn's kernel in float64."""

import numpy as np
from hypothesis import example, given, settings
from hypothesis import strategies as st
from reference import DEFAULT_TOL
from sklearn.metrics.pairwise import pairwise_kernels
from sklearn.preprocessing import KernelCenterer

from xpca import KernelPCA

FLOAT32 = {"dtype": "float32", "memory": None, "noise": 1, "seed": 0}


@settings(max_examples=150)
@example(n=9, d=1, clusters=1, count=4, kernel="linear", gamma=0.02, solver="auto", **FLOAT32)
@example(n=2, d=40, clusters=3, count=1, kernel="rbf", gamma=0.5, solver="krylov", **FLOAT32)
@given(
    n=st.sampled_from([2, 9, 130, 600]),
    d=st.sampled_from([1, 2, 5, 40]),
    clusters=st.sampled_from([1, 3, 30]),
    noise=st.sampled_from([1, 0.01, 0]),
    dtype=st.sampled_from(["float32", "float64"]),
    count=st.sampled_from([1, 4, 15]),
    kernel=st.sampled_from(["rbf", "poly", "linear", "cosine"]),
    gamma=st.sampled_from([0.02, 0.5, 10]),
    solver=st.sampled_from(["auto", "eigh", "krylov", "gradient"]),
    memory=st.sampled_from([None, "20MB"]),
    seed=st.integers(0, 100),
)
def test_kernel_pca(n, d, clusters, noise, dtype, count, kernel, gamma, solver, memory, seed):
    rng = np.random.default_rng(seed)
    X = 3 * rng.standard_normal((clusters, d))[np.arange(n) % clusters]
    X = (X + noise * rng.standard_normal((n, d))).astype(dtype)
    model = KernelPCA(count, kernel=kernel, gamma=gamma / d, eigen_solver=solver, memory=memory)
    scores = model.fit_transform(X)
    values, vectors = model.eigenvalues_.astype(float), model.eigenvectors_.astype(float)

    raw = pairwise_kernels(X.astype(float), metric=kernel, filter_params=True, gamma=gamma / d)
    matrix = KernelCenterer().fit_transform(raw)
    true = np.linalg.eigvalsh(matrix)[::-1][:count]
    tol, eps = DEFAULT_TOL[dtype], np.finfo(dtype).eps
    # Eigenvalues under 1e-12 of the largest count as zero. The reference rounds as it centres.
    floor, doubt = (10 * eps + 1e-12) * true[0], 1e-14 * n * np.abs(raw).max()
    residuals = np.linalg.norm(matrix @ vectors - vectors * values, axis=0)
    assert model.report_.converged
    assert (residuals <= model.report_.residuals * (values + floor / tol) + doubt).all()
    assert (np.abs(values - true) <= tol * true + floor + doubt).all()
    np.testing.assert_allclose(vectors.T @ vectors, np.eye(len(values)), atol=100 * eps)
    # A score is a product with the kernel over the root of its eigenvalue, and rounds as that.
    misses = np.abs(model.transform(X) - scores) * np.sqrt(values)
    assert misses.max() <= floor + doubt
