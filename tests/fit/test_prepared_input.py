"""Bad values and refusals in preparing the data, and what the steps cost."""

import pickle
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
import reference
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

import xpca

COUNTS = np.random.default_rng(0).poisson(2, (40, 6)).astype(np.float32)
KINDS = pytest.mark.parametrize("kind", [np.array, scipy.sparse.csr_array])


def changed(row, column, value):
    values = COUNTS.copy()
    values[row, column] = value
    return values


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"feature_weight": [1, 1, -2, 1, 1, 1]}, "not negative.*column 2 has -2"),
        ({"feature_weight": [1, np.nan, 1, 1, 1, 1]}, "finite.*column 1 has nan"),
        ({"feature_weight": [1, 1]}, "feature_weight has 2 entries, but the data has 6 columns"),
        ({"feature_weight": np.zeros(6)}, "leaves out every column"),
        ({"feature_weight": np.ones((2, 3))}, r"a number for each column.*shape \(2, 3\)"),
        ({"feature_weight": [1, 0, 0, 0, 0, 0]}, "at most 1 components"),
        ({"scale": np.ones(7)}, "scale has 7 entries, but the data has 6 columns"),
        ({"scale": [1, 1, 1, 0, 1, 1]}, "above 0.*column 3 has 0"),
        ({"scale": "unit"}, "'correlation', 'binomial', or a divisor.*'unit'"),
        ({"scale": "binomial"}, "counts from 0 to 2"),
        ({"preprocess": "log"}, "'l2', 'log1p', 'total:'.*not 'log'"),
        ({"preprocess": "total:-5"}, "positive number"),
        ({"preprocess": lambda block: block[:, :2]}, r"same shape, \(40, 6\)"),
        ({"center": "no"}, "center must be one of True, False"),
        ({"missing": "impute", "center": False}, "can't take center=False. Use missing='mean'"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(ValueError, match=message):
        xpca.PCA(2, **options).fit(COUNTS)


@KINDS
@pytest.mark.parametrize(
    ("value", "options", "message"),
    [
        (-0.5, {"preprocess": "log1p"}, "row 9, column 4 is negative"),
        (-0.5, {"preprocess": ["log1p", "l2"]}, "row 9, column 4 is negative"),
        (-99, {"preprocess": "total:1e4"}, "that of row 9 is not above 0"),
        (np.nan, {}, "NaN, first at row 9, column 4"),
        (np.nan, {"preprocess": "l2"}, "NaN, first at row 9, column 4"),
        (np.inf, {"missing": "mean"}, "infinity, first at row 9, column 4"),
    ],
)
def test_a_bad_value_is_named_by_its_place_in_the_input(kind, value, options, message):
    values = changed(9, 4, value)
    values[2, 0] = np.nan
    with pytest.raises(ValueError, match=message):
        xpca.PCA(2, feature_weight=[0, 1, 0, 1, 1, 1], **options).fit(kind(values))


@KINDS
@pytest.mark.parametrize("junk", [np.nan, np.inf, -1e30])
@pytest.mark.parametrize("preprocess", [None, "log1p"])
def test_a_column_without_weight_may_hold_anything(kind, junk, preprocess):
    pca = xpca.PCA(2, feature_weight=[1, 0, 1, 1, 1, 1], preprocess=preprocess)
    scores = pca.fit_transform(kind(changed(slice(None), 1, junk)))
    rest = np.delete(np.log1p(COUNTS) if preprocess else COUNTS, 1, axis=1)
    expected = reference.Reference(rest)
    assert_allclose(scores, expected.standardized @ expected.components[:2].T, atol=1e-4)


@KINDS
@pytest.mark.parametrize("unit", [1e-30, 1e25])
def test_rows_get_length_one_in_any_unit(kind, unit):
    pca = xpca.PCA(center=False, preprocess="l2")
    lengths = np.linalg.norm(pca.fit_transform(kind(changed(3, slice(None), 0) * unit)), axis=1)
    assert_allclose(lengths, np.arange(40) != 3, atol=1e-6)


@KINDS
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_constant_column_with_gaps_stays_constant(kind, dtype):
    values = COUNTS.astype(dtype)
    values[:, 2], values[::3, 2] = 0.1, np.nan
    pca = xpca.PCA(2, missing="mean", scale=True).fit(kind(values))
    assert pca.scale_[2] == 1
    assert_allclose(pca.components_[:, 2], 0, atol=1e-15)


@KINDS
def test_a_column_without_any_value_is_named(kind):
    with pytest.raises(ValueError, match="No value is observed in column 4"):
        xpca.PCA(2, missing="mean", feature_weight=[0, 1, 1, 1, 1, 1]).fit(
            kind(changed(slice(None), 4, np.nan))
        )


def test_a_function_that_writes_to_its_block_leaves_the_input_alone():
    values = COUNTS.copy()
    pca = xpca.PCA(2, preprocess=lambda block: np.sqrt(block, out=block)).fit(values)
    assert_array_equal(values, COUNTS)
    assert_allclose(pca.explained_variance_, reference.Reference(COUNTS**0.5).variances[:2], 1e-5)


def test_only_filling_gaps_takes_another_pass():
    options = {"preprocess": "log1p", "scale": "correlation", "feature_weight": np.arange(6)}
    assert xpca.PCA(2, **options).fit(COUNTS).report_.passes == 1
    assert xpca.PCA(2, missing="mean", **options).fit(changed(1, 1, np.nan)).report_.passes == 2


@pytest.mark.parametrize("change", [{"preprocess": "l2"}, {"feature_weight": [0, 1, 1, 1, 1, 1]}])
def test_batches_must_be_prepared_alike(change):
    pca, name = xpca.PCA(2).partial_fit(COUNTS), next(iter(change))
    with pytest.raises(ValueError, match=f"different {name}"):
        pca.merge(xpca.PCA(2, **change).fit(COUNTS))
    with pytest.raises(ValueError, match=f"different {name}"):
        pca.set_params(**change).partial_fit(COUNTS)


def test_gaps_are_not_filled_in_batches():
    with pytest.raises(ValueError, match="missing='mean' reads the data more than once"):
        xpca.PCA(2, missing="mean").partial_fit(COUNTS)


@dataclass
class Clip:
    top: float

    def __call__(self, block):
        return np.minimum(block, self.top)


def test_a_step_may_be_a_callable_object():
    pca = xpca.PCA(2, preprocess=Clip(3), feature_weight=np.arange(6) < 4).fit(COUNTS[:10])
    copied = pickle.loads(pickle.dumps(pca))
    all_rows = pca.merge(copied).partial_fit(COUNTS[10:])
    clipped = np.minimum(np.vstack([COUNTS[:10], COUNTS]), 3)[:, :4]
    assert_allclose(
        all_rows.explained_variance_, np.linalg.eigvalsh(np.cov(clipped.T))[:1:-1], 1e-5
    )
    with pytest.raises(ValueError, match="different preprocess"):
        pca.set_params(preprocess=Clip(4)).partial_fit(COUNTS)


def test_a_few_missing_codes_among_genotypes_are_refused():
    genotypes = np.random.default_rng(0).choice([0, 2], (500, 6)).astype(np.int8)
    assert xpca.PCA(2, scale="binomial").fit(genotypes).report_.converged
    genotypes[:3, 4] = -9
    with pytest.raises(ValueError, match=r"column 4 has .* have a code, make it NaN"):
        xpca.PCA(2, scale="binomial").fit(genotypes)


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
@pytest.mark.parametrize("option", ["scale", "feature_weight"])
def test_a_series_in_another_order_is_refused(option, method):
    frame, vector = pd.DataFrame(COUNTS[:, :3], columns=["a", "b", "c"]), {"c": 9, "b": 1, "a": 1}
    with pytest.raises(ValueError, match=f"{option} names the columns in another order"):
        getattr(xpca.PCA(1, **{option: pd.Series(vector)}), method)(frame)
    ordered = getattr(xpca.PCA(1, **{option: pd.Series(vector).loc[frame.columns]}), method)(frame)
    plain = xpca.PCA(1, **{option: [1, 1, 9]}).fit(frame)
    assert_allclose(ordered.components_, plain.components_, atol=1e-6)


def test_an_imputed_model_gives_no_more_components():
    pca = xpca.PCA(1, missing="impute").fit(changed(1, 1, np.nan))
    with pytest.raises(ValueError, match=r"filled from 1 components.*fit again"):
        pca.truncate(2)
