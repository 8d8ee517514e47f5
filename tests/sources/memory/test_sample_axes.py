"""Arrays of more than two axes, and the `key` of objects that hold several arrays."""

import allocations
import numpy as np
import pytest
import reference
import scipy.sparse as sp
from containers import Sliceable
from numpy.testing import assert_allclose, assert_array_equal

import xpca
from xpca._sources import Work, open_source

X = reference.decaying(6 * 7, 5 * 4, offset=3).reshape(6, 7, 5, 4)


def lazy_xarray(values, folder):
    xarray, _ = pytest.importorskip("xarray"), pytest.importorskip("netCDF4")
    xarray.DataArray(values).to_netcdf(folder / "field.nc")
    return xarray.open_dataarray(folder / "field.nc")


KINDS = {
    "array": lambda values, folder: values,
    "column-ordered": lambda values, folder: np.asfortranarray(values),
    "nested lists": lambda values, folder: values.tolist(),
    "tensor": lambda values, folder: (
        pytest.importorskip("torch").tensor(values.T.copy()).permute(3, 2, 1, 0)
    ),
    "sliceable": lambda values, folder: Sliceable(values),
    "batches": lambda values, folder: np.split(values, [1, 4]),
    "dask": lambda values, folder: pytest.importorskip("dask.array").from_array(values, 3),
    "xarray": lambda values, folder: pytest.importorskip("xarray").DataArray(values),
    "xarray with dask": lambda values, folder: lazy_xarray(values, folder).chunk(3),
    "lazy xarray": lazy_xarray,
}


@pytest.mark.parametrize("sample_axes", [1, 2, 3])
@pytest.mark.parametrize("kind", KINDS)
def test_leading_axes_count_samples(kind, sample_axes, tmp_path):
    data = xpca.Files(KINDS[kind](X, tmp_path), sample_axes=sample_axes)
    matrix = X.reshape(np.prod(X.shape[:sample_axes]), -1)
    pca = xpca.PCA(3).fit(data)
    expected = reference.assert_contract(pca, matrix, scores=False)
    reference.assert_scores(pca, np.asarray(pca.transform(data)), expected)


def test_on_every_backend(backend):
    data = xpca.Files(backend.asarray(X), sample_axes=2)
    pca = xpca.PCA(3).fit(data)
    reference.assert_contract(pca, backend.representable(X).reshape(42, 20), scores=False)
    assert backend.holds(pca.transform(data))


@pytest.mark.parametrize("kind", KINDS)
def test_the_error_offers_both_readings(kind, tmp_path):
    both = r"sample_axes=3 .*\(batch, tokens, hidden\).*sample_axes=1 .*\(time, lat, lon\)"
    with pytest.raises(ValueError, match=both):
        xpca.PCA(3).fit(KINDS[kind](X, tmp_path))


@pytest.mark.parametrize("data", [X[0, 0], sp.csr_array(X[0, 0]), Sliceable(X[0, 0])])
def test_an_axis_must_be_left_for_the_features(data):
    with pytest.raises(ValueError, match="from 1 to 1"):
        xpca.PCA(1).fit(xpca.Files(data, sample_axes=2))


@pytest.mark.parametrize("row_seconds", [1, 0.04, 0.01])
def test_blocks_of_any_size_keep_the_order(row_seconds):
    values, rows = np.arange(3 * 4 * 11 * 2).reshape(3, 4, 11, 2), []
    source = open_source(xpca.Files(Sliceable(values), sample_axes=3))
    source.map(lambda block: block.values, lambda _, part: rows.append(part), Work(row_seconds))
    assert len(rows) > 1
    assert_array_equal(np.concatenate(rows), values.reshape(-1, 2))


@pytest.mark.parametrize("shape", [(2, 100_000, 20), (2000, 100, 20)])
def test_leaving_out_the_first_token_copies_no_more_than_blocks(shape):
    tokens = np.random.default_rng(0).standard_normal(shape, np.float32)[:, 1:]
    pca = xpca.PCA(2, memory="2MB").fit(tokens.reshape(-1, 20))
    assert allocations.peak_bytes(lambda: pca.fit(xpca.Files(tokens, sample_axes=2))) < 2e6
    assert_allclose(pca.mean_, tokens.mean((0, 1), dtype=float), atol=1e-6)


def test_the_key_chooses_among_several_arrays():
    anndata, xarray = pytest.importorskip("anndata"), pytest.importorskip("xarray")
    wanted, other = X.reshape(42, 20), np.zeros((42, 20))
    cells = anndata.AnnData(other, layers={"counts": wanted}, obsm={"latent": wanted})
    cells.raw = anndata.AnnData(wanted)
    dataset = xarray.Dataset({"u": (("t", "x"), other), "v": (("t", "x"), wanted)})
    frame = pytest.importorskip("pandas").DataFrame({"u": list(other), "v": list(wanted)})
    choices = [(cells, key) for key in ("layers/counts", "obsm/latent", "raw/X")]
    for data, key in [*choices, (dataset, "v"), (frame, "v"), ([{"u": other, "v": wanted}], "v")]:
        assert_allclose(xpca.PCA(1).fit(xpca.Files(data, key=key)).mean_, wanted.mean(0))
        with pytest.raises(ValueError, match=key):
            xpca.PCA(1).fit(xpca.Files(data, key="typo"))
