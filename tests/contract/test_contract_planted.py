"""Options whose right answer is known only for a planted signal: count rules and missing values."""

import tempfile
from pathlib import Path

import containers
import numpy as np
import pytest
import reference
from checks import check_fit, run
from hypothesis import given
from hypothesis import strategies as st
from problems import SOLVERS, examples

NOISE = 0.05
solvers, seeds, ranks = st.sampled_from(SOLVERS), st.integers(0, 99), st.integers(1, 4)
dtypes = st.sampled_from(["float32", "float64"])
options = st.fixed_dictionaries(
    {"solver": solvers},
    optional={
        "whiten": st.just(True),
        "precision": st.sampled_from(["full", "mixed"]),
        "memory": st.sampled_from([1, 4]),
    },
)


def planted(rank, dtype, seed):
    """Rank `rank`, at least 15 times the noise in every column, on an offset."""
    rng = np.random.default_rng(seed)
    axes = rng.choice([-1, 1], (rank, 30)) * np.linspace(1, 0.75, rank)[:, None]
    signal = rng.standard_normal((400, rank)) @ axes + 100
    return (signal + NOISE * rng.standard_normal(signal.shape)).astype(dtype)


def with_gaps(values, seed):
    gaps = np.random.default_rng(seed).random(values.shape) < 0.1
    return np.where(gaps, np.nan, values), gaps


def check_filled(values, gaps, data, options):
    filled, pca, warned = run(
        {**options, "missing": "impute"}, lambda p: p.fit(data).reconstruct(data)
    )
    assert pca.report_.converged
    assert not warned
    error = (reference.to_float64(filled) - values)[gaps]
    # The noise can't be predicted, and a row's scores carry a little of it.
    assert np.sqrt(np.mean(error**2)) < 1.3 * NOISE
    expected = reference.Reference(values, scale=pca.scale).variances[: pca.n_components_]
    reference.assert_within(pca.explained_variance_, expected, 0.01 * expected, "variance")


@pytest.mark.parametrize("rule", ["mle", "threshold"])
@examples(25)
@given(ranks, dtypes, seeds, options, st.sampled_from(containers.ONE_OF_EACH))
def test_a_rule_finds_the_planted_rank(rule, rank, dtype, seed, options, container):
    values = planted(rank, dtype, seed)
    with tempfile.TemporaryDirectory() as folder:
        data = containers.contain(values, container, Path(folder))
        pca, _ = check_fit(values, data, None, {**options, "n_components": rule}, dtype)
    assert pca.n_components_ == rank


@examples(25)
@given(
    ranks,
    dtypes,
    seeds,
    options,
    st.booleans(),
    st.sampled_from(sorted(containers.ALL.keys() - containers.SPARSE.keys())),
)
def test_gaps_are_filled_from_every_dense_source(rank, dtype, seed, options, scale, container):
    values = planted(rank, dtype, seed)
    holed, gaps = with_gaps(values, seed)
    with tempfile.TemporaryDirectory() as folder:
        data = containers.contain(holed, container, Path(folder))
        check_filled(values, gaps, data, {**options, "n_components": rank, "scale": scale})


def test_gaps_are_filled_on_every_backend(backend):
    values = planted(3, "float32", 0)
    holed, gaps = with_gaps(values, 0)
    check_filled(values, gaps, backend.asarray(holed), {"n_components": 3})


@examples(20)
@given(ranks, dtypes, seeds, options, st.booleans())
def test_imputing_complete_data_keeps_the_contract(rank, dtype, seed, options, scale):
    values = planted(rank, dtype, seed)
    options = {**options, "n_components": rank, "scale": scale, "missing": "impute"}
    check_fit(values, values.copy(), None, options, dtype)
