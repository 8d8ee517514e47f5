"""The accuracy contract, for drawn data and options on every solver, source and backend."""

import tempfile
from dataclasses import replace
from functools import reduce
from pathlib import Path

import containers
import numpy as np
import pytest
import reference
from checks import check_fit, check_model, run
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from problems import LARGE, MILLIONS, SOLVERS, data, examples, few_components, problems

import xpca

solvers = st.sampled_from(SOLVERS)


def check_container(problem, solver, container):
    drawn, options = problem
    values = drawn.values()
    with tempfile.TemporaryDirectory() as folder:
        contained = containers.contain(values, container, Path(folder))
        dtype = containers.result_type(values, container)
        pca, _ = check_fit(values, contained, drawn.weights(), {**options, "solver": solver}, dtype)
    assert isinstance(pca.components_, np.ndarray)


@examples(150)
@given(problem=problems(), layout=st.sampled_from(list(containers.ARRAYS)))
def test_every_solver(solver, problem, layout):
    check_container(problem, solver, layout)


@pytest.mark.parametrize("container", sorted(containers.ALL.keys() - containers.ARRAYS.keys()))
@examples(15)
@given(problem=problems(), solver_name=solvers)
def test_every_source(container, problem, solver_name):
    check_container(problem, solver_name, container)


@examples(4)
@given(
    problem=problems(data(LARGE), few_components),
    container=st.sampled_from(["array", "column-ordered", "npy-shards", "csr"]),
)
def test_large_inputs(solver, problem, container):
    check_container(problem, solver, container)


@examples(2)
@given(problem=problems(data(MILLIONS), few_components), solver_name=solvers)
def test_millions_of_rows(problem, solver_name):
    drawn, options = problem
    # The least budget would cut so many rows into too many blocks for a test.
    options.pop("memory", None)
    check_container((drawn, options), solver_name, "array")


def test_every_backend(backend):
    # JAX compiles each operation anew for each shape.
    @examples(3 if backend.name == "jax" else 30)
    @given(problem=problems(), solver=solvers)
    def check(problem, solver):
        drawn, options = problem
        if drawn.dtype == "float16" and backend.name.startswith("strict"):
            drawn = replace(drawn, dtype="float32")
        if not backend.has_float64:
            drawn = replace(
                drawn, unit=np.clip(drawn.unit, 1e-15, 1e15), offset=min(drawn.offset, 1e4)
            )
        values = backend.representable(drawn.values())
        array = backend.asarray(values)
        weights = drawn.weighting and backend.asarray(drawn.weights())
        dtype = containers.result_type(values) if backend.has_float64 else "float32"
        pca, scores = check_fit(values, array, weights, {**options, "solver": solver}, dtype)
        for result in (scores, pca.components_, pca.mean_, pca.loadings_):
            assert backend.holds(result)
        if backend.has_float64 or reference.to_numpy(pca.explained_variance_).dtype == "float32":
            assert backend.holds(pca.explained_variance_)
        assert_array_equal(reference.to_numpy(array), values, "the input was changed")

    check()


@examples(100)
@given(problem=problems(counts=few_components), solver=solvers, max_iter=st.integers(1, 6))
def test_a_fit_cut_short_says_so(problem, solver, max_iter):
    drawn, options = problem
    values, weights = drawn.values(), drawn.weights()
    options = {**options, "solver": solver, "max_iter": max_iter}
    _, pca, warned = run(options, lambda pca: pca.fit(values, sample_weight=weights))
    assert warned != pca.report_.converged
    assert pca.n_iter_ <= max_iter
    check = reference.assert_honest if warned else reference.assert_contract
    check(pca.set_params(memory=None), values, weights=weights)


@examples(60)
@given(problem=problems(), solver=solvers)
def test_the_same_call_gives_the_same_bits(problem, solver):
    drawn, options = problem
    values, weights = drawn.values(), drawn.weights()
    first, second = (
        run(
            {**options, "solver": solver},
            lambda pca: pca.fit_transform(values, sample_weight=weights),
        )
        for _ in range(2)
    )
    assert_array_equal(first[0], second[0])
    assert_array_equal(first[1].components_, second[1].components_)
    assert_array_equal(first[1].report_.residuals, second[1].report_.residuals)


@examples(150)
@given(
    problem=problems(),
    solver=solvers,
    cuts=st.lists(st.floats(0, 1), max_size=6),
    container=st.sampled_from(["array", "column-ordered", "pandas", "csr", "npy"]),
    order=st.randoms(use_true_random=False),
    merging=st.booleans(),
)
def test_any_split_in_any_order(problem, solver, cuts, container, order, merging):
    drawn, options = problem
    values, weights = drawn.values(), drawn.weights()
    edges = sorted({round(cut * len(values)) for cut in cuts} - {0, len(values)})
    batches = np.split(np.arange(len(values)), edges)
    order.shuffle(batches)

    def add(pca, rows):
        with tempfile.TemporaryDirectory() as folder:
            batch = containers.contain(values[rows], container, Path(folder))
            return pca.partial_fit(batch, sample_weight=None if weights is None else weights[rows])

    def fit(pca):
        if merging:
            parts = [add(xpca.PCA(**pca.get_params()), rows) for rows in batches]
            pca = reduce(xpca.PCA.merge, parts)
        else:
            reduce(add, batches, pca)
        # Reading a result starts the solve, and with it any warning.
        return pca, pca.report_

    (pca, _), _, warned = run({**options, "solver": solver}, fit)
    check_model(pca, values, weights, warned, squares=True)
    assert pca.components_.dtype == containers.result_type(values)
