"""A model finds its own array in labelled data, and batches share a grid."""

import numpy as np
import pytest

import xpca

xarray = pytest.importorskip("xarray")

VALUES = np.random.default_rng(0).standard_normal((2, 12, 6))


def test_a_model_takes_the_layer_that_it_was_fitted_on():
    cells = pytest.importorskip("anndata").AnnData(VALUES[0], layers={"counts": VALUES[1]})
    pca = xpca.PCA(2).fit(xpca.Files(cells, key="layers/counts"))
    expected = (VALUES[1] - VALUES[1].mean(axis=0)) @ pca.components_.T
    np.testing.assert_allclose(pca.transform(cells), expected, atol=1e-12)
    del cells.layers["counts"]
    with pytest.raises(ValueError, match="no matrix 'layers/counts'"):
        pca.transform(cells)
    assert pca.transform(xpca.Files(cells, key="X")).shape == (12, 2)


def test_a_model_takes_the_variable_that_it_was_fitted_on():
    dataset = xarray.Dataset({"salt": (("t", "x"), VALUES[0]), "heat": (("t", "x"), VALUES[1])})
    pca = xpca.PCA(2).fit(dataset[["heat"]])
    expected = (VALUES[1] - VALUES[1].mean(axis=0)) @ pca.components_.T
    np.testing.assert_allclose(pca.transform(dataset), expected, atol=1e-12)
    with pytest.raises(ValueError, match="no variable 'heat'"):
        pca.transform(dataset[["salt"]])


def test_a_stacked_field_keeps_its_grid():
    grid = {"lat": [-5, 5], "lon": [0, 10, 20]}
    field = xarray.DataArray(VALUES[0].reshape(12, 2, 3), grid, ("time", "lat", "lon"))
    pca = xpca.PCA(2).fit(xpca.Files(field, sample_axes=1))
    assert pca.transform(field.stack(cell=("lat", "lon"))).shape == (12, 2)
    with pytest.raises(ValueError, match="has the grid 2 from 5 to -5"):
        pca.transform(field[:, ::-1].stack(cell=("lat", "lon")))


def test_vectors_do_not_stand_in_for_the_fitted_columns():
    frame = pytest.importorskip("pandas").DataFrame(VALUES[0], columns=list("abcdef"))
    with pytest.raises(ValueError, match="vectors in 'other', but the model was fitted on named"):
        xpca.PCA(2).fit(frame).transform(frame.assign(other=list(VALUES[1])))


def test_batches_on_different_grids_are_refused():
    field = xarray.DataArray(VALUES[0], {"lat": np.linspace(-50, 50, 6)}, ("time", "lat"))
    with pytest.raises(ValueError, match=r"Batch 1 .* grid 6 from 50 to -50, not 6 from -50 to 50"):
        xpca.PCA(2).fit([field, field[:, ::-1]])
