"""The contract for each way to prepare the data, on every solver, source and backend."""

import tempfile
from pathlib import Path

import containers
import numpy as np
import pytest
import reference
from checks import check_fit, check_model, run
from hypothesis import given
from hypothesis import strategies as st
from problems import SOLVERS, examples, few_components, problems

solvers, seeds = st.sampled_from(SOLVERS), st.integers(0, 99)
sources = st.sampled_from(sorted(containers.ALL)) | st.sampled_from(["array", "csr"])


@st.composite
def column_problems(draw, counts=few_components):
    """Data, and options that centre, scale and weigh its columns."""
    drawn, options = draw(problems(counts=counts))
    rng, width = np.random.default_rng(drawn.seed), drawn.n_columns
    mask = (rng.random(width) < 0.6) | (np.arange(width) == width // 3)
    divisors, weights = rng.lognormal(0, 1, width), rng.lognormal(0, 2, width)
    options["scale"] = [False, True, "correlation", divisors][draw(st.integers(0, 3))]
    options["feature_weight"] = [None, mask, weights, mask * weights][draw(st.integers(0, 3))]
    options["center"] = draw(st.booleans())
    if options["feature_weight"] is not None:
        n_kept = int(np.count_nonzero(options["feature_weight"]))
        options["n_components"] = min(options["n_components"], n_kept)
    return drawn, options


@examples(200)
@given(column_problems(), solvers, sources)
def test_centring_scaling_and_weights(problem, solver, container):
    drawn, options = problem
    values = drawn.values()
    with tempfile.TemporaryDirectory() as folder:
        data = containers.contain(values, container, Path(folder))
        dtype = containers.result_type(values, container)
        check_fit(values, data, drawn.weights(), {**options, "solver": solver}, dtype)


@examples(60)
@given(column_problems(), solvers)
def test_centring_scaling_and_weights_in_batches(problem, solver):
    drawn, options = problem
    values, weights = drawn.values(), drawn.weights()

    def fit(pca):
        for rows in np.array_split(np.arange(len(values)), 2):
            pca.partial_fit(values[rows], sample_weight=None if weights is None else weights[rows])
        return pca.report_

    _, pca, warned = run({**options, "solver": solver}, fit)
    check_model(pca, values, weights, warned, squares=True)


def prepare(values, preprocess=(), missing="error", **_):
    """The row steps and the filling, in float64."""
    values = values.astype(np.float64)
    for step in preprocess:
        if step == "log1p":
            values = np.log1p(values)
            continue
        sizes = np.nansum(values**2, 1) ** 0.5 if step == "l2" else np.nansum(values, 1) / 1e4
        values = values / np.where(sizes > 0, sizes, 1)[:, None]
    return np.where(np.isnan(values), np.nanmean(values, axis=0), values)


@st.composite
def count_problems(draw):
    """Counts from 0 to 2 in three populations, with a row of zeros, and steps for them."""
    rng = np.random.default_rng(draw(seeds))
    n_rows, width = draw(st.sampled_from([(300, 24), (45, 330)]))
    frequencies = rng.uniform(0.05, 0.7, (3, width))
    values = rng.binomial(2, frequencies[np.arange(n_rows) % 3]).astype(np.float64)
    values[7] = 0
    steps = draw(st.sampled_from([[], ["l2"], ["log1p"], ["total:1e4", "log1p"], ["log1p", "l2"]]))
    options = {"n_components": 3, "preprocess": steps, "center": draw(st.booleans())}
    options["scale"] = draw(st.sampled_from([False, "correlation" if steps else "binomial"]))
    if draw(st.booleans()):
        options["feature_weight"] = (rng.random(width) < 0.5) * rng.uniform(0.5, 2, width)
    if draw(st.booleans()):
        options["missing"] = "mean"
        values[rng.random(values.shape) < 0.05] = np.nan
    types = ["float32", "float64", *["uint8"] * ("missing" not in options)]
    return values.astype(draw(st.sampled_from(types))), options


def check_prepared(values, data, options):
    scores, pca, warned = run(options, lambda pca: reference.to_float64(pca.fit_transform(data)))
    assert not warned
    expected = reference.Reference.of(pca, prepare(values, **options))
    axes, variances = map(reference.to_float64, (pca.components_, pca.explained_variance_))
    tol = reference.DEFAULT_TOL[reference.to_numpy(pca.components_).dtype.name]
    reference.assert_within(variances, expected.variances[:3], tol * variances, "variance")
    residuals = expected.residual_norms(axes, variances) * variances[0]
    assert np.all(residuals <= tol * (variances + 0.012 * variances[0]))
    np.testing.assert_allclose(
        scores, expected.standardized @ axes.T, atol=tol * variances[0] ** 0.5
    )
    assert not axes[:, ~expected.kept].any()


@examples(150)
@given(count_problems(), solvers, sources, st.sampled_from([{}, {"memory": 1.5}]))
def test_row_steps_and_gaps(problem, solver, container, budget):
    values, options = problem
    with tempfile.TemporaryDirectory() as folder:
        data = containers.contain(values, container, Path(folder))
        check_prepared(values, data, {**options, **budget, "solver": solver})


def test_every_backend(backend):
    @examples(10)
    @given(count_problems(), solvers)
    def check(problem, solver):
        values, options = problem
        check_prepared(values, backend.asarray(values), {**options, "solver": solver})

    check()


@pytest.mark.gpu
@examples(10)
@given(problem=count_problems(), solver_name=solvers)
def test_sparse_data_on_a_gpu(cupy, problem, solver_name):
    from cupyx.scipy import sparse

    values, options = problem
    matrix = sparse.csr_matrix(cupy.asarray(values, np.promote_types(values.dtype, np.float32)))
    check_prepared(values, matrix, {**options, "solver": solver_name})
