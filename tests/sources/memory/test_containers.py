"""Tables with vector columns, and the objects of AnnData and xarray."""

import allocations
import containers
import numpy as np
import pyarrow as pa
import pytest
import reference
import scipy.sparse as sp
from numpy.testing import assert_allclose

import xpca
from xpca._sources import open_source

X = reference.decaying(60, 12, dtype="float32", offset=50)
KINDS = ["arrow", *containers.VECTORS, *containers.STREAMS, *containers.LABELLED]


@pytest.mark.parametrize("shape", [(60, 12), (8, 300)])
@pytest.mark.parametrize("dtype", ["float16", "float32", "float64", "uint8", "bool"])
@pytest.mark.parametrize("kind", KINDS)
def test_every_container_gives_the_arrays_result(kind, dtype, shape, tmp_path):
    values = abs(20 * reference.decaying(*shape))
    values = values > np.median(values) if dtype == "bool" else values.astype(dtype)
    data = containers.contain(values, kind, tmp_path)
    pca = xpca.PCA(3).fit(data)
    expected = reference.assert_contract(pca, values, scores=False)
    scores = pca.transform(data)
    assert scores.dtype == containers.result_type(values)
    reference.assert_scores(pca, scores, expected)


@pytest.fixture(params=["pandas", "pandas-arrow", "polars", "pyarrow"])
def table_of(request):
    if request.param == "pandas-arrow":
        types = pytest.importorskip("pandas").ArrowDtype
        return lambda columns: pa.table(columns).to_pandas(types_mapper=types)
    library = pytest.importorskip(request.param)
    return getattr(library, "DataFrame", pa.table)


def test_a_table_gives_its_one_vector_column(table_of):
    table = table_of({"id": range(60), "tags": [["a"]] * 60, "embedding": list(X)})
    for data in (table, table["embedding"]):
        reference.assert_contract(xpca.PCA(3).fit(data), X)


def test_a_model_takes_its_own_vector_column_by_name(table_of):
    images, both = table_of({"image": list(-X)}), table_of({"image": list(-X), "text": list(X)})
    assert open_source(both, array_name="text").layout.array_name == "text"
    with pytest.raises(ValueError, match="'image', but 'text' is needed"):
        open_source(images, array_name="text")
    with pytest.raises(ValueError, match="vectors in 'image', 'text'"):
        xpca.PCA(3).fit(both)


@pytest.mark.parametrize(
    ("cell", "message"),
    [
        ([1.0], "row 2 of 'v' has 1 values"),
        (None, "row 2 of 'v' has 0"),
        ([1.0, None], "row 2, col"),
    ],
)
def test_a_bad_vector_is_located(table_of, cell, message):
    with pytest.raises(ValueError, match=message):
        xpca.PCA(1).fit(table_of({"v": [[1.0, 2.0], [3.0, 5.0], cell, [1.0, 2.0]]}))


def test_other_forms_of_vector_column():
    sliced = pa.FixedSizeListArray.from_arrays(np.r_[X[0], X.ravel()], 12)[1:]
    cells = np.fromiter(X, object)
    for column in (sliced, cells, pa.FixedShapeTensorArray.from_numpy_ndarray(X)):
        reference.assert_contract(xpca.PCA(3).fit(column), X)


def test_a_column_of_tensors():
    cells = list(pytest.importorskip("torch").tensor(X))
    reference.assert_contract(xpca.PCA(3).fit(pytest.importorskip("pandas").Series(cells)), X)


def test_an_object_that_is_no_data_is_named():
    with pytest.raises(ValueError, match="got LazyFrame"):
        xpca.PCA(3).fit(pytest.importorskip("polars").DataFrame(X).lazy())


def test_arrow_columns_of_every_numeric_type():
    columns = {"big": pa.array([2**63, 0, 2**62], pa.uint64()), "flag": [True, False, False]}
    columns["price"] = pa.array([1, 2, 6], pa.decimal128(5, 2))
    assert_allclose(xpca.PCA(1).fit(pa.table(columns)).mean_, [2**62, 1 / 3, 3])
    with pytest.raises(ValueError, match="row 1, column 1"):
        xpca.PCA(1).fit(pa.table({**columns, "flag": [True, None, False]}))


@pytest.mark.parametrize("backed", [False, True])
def test_sparse_anndata_names_its_genes(backed, tmp_path):
    anndata = pytest.importorskip("anndata")
    cells = anndata.AnnData(sp.csr_matrix(X))
    cells.var_names = genes = list("abcdefghijkl")
    reordered = cells[:, ::-1]
    if backed:
        cells.write_h5ad(tmp_path / "cells.h5ad")
        cells = anndata.read_h5ad(tmp_path / "cells.h5ad", backed="r")
    pca = xpca.PCA(3).fit(cells)
    reference.assert_scores(
        pca, pca.transform(cells), reference.assert_contract(pca, X, scores=False)
    )
    assert list(pca.feature_names_in_) == genes
    with pytest.raises(ValueError, match="same order"):
        pca.transform(reordered)


@pytest.mark.parametrize("chunks", [None, 25])
def test_a_packed_field_is_decoded(chunks):
    xarray = pytest.importorskip("xarray")
    packed = np.round(100 * (X - 50)).astype(np.int16)
    field = xarray.DataArray(packed, attrs={"scale_factor": 0.01, "add_offset": 50.0})
    field = field.chunk(chunks) if chunks else field
    assert_allclose(xpca.PCA(3).fit(field).mean_, packed.mean(0) / 100 + 50)
    field.attrs["_FillValue"] = packed[0, 0]
    with pytest.raises(ValueError, match="row 0, column 0"):
        xpca.PCA(3).fit(field)


def test_a_lazy_field_names_its_columns_and_stays_in_its_file(tmp_path):
    xarray, _ = pytest.importorskip("xarray"), pytest.importorskip("netCDF4")
    values = np.random.default_rng(0).standard_normal((100_000, 12))
    stations = list("abcdefghijkl")
    field = xarray.DataArray(values, {"station": stations}, ("time", "station"), "rain")
    field.to_netcdf(tmp_path / "rain.nc")
    with xarray.open_dataset(tmp_path / "rain.nc") as dataset:
        pca = xpca.PCA(2, memory="2MB").fit(field)
        assert allocations.peak_bytes(lambda: pca.fit(dataset)) < 2e6
    assert list(pca.feature_names_in_) == stations
    assert_allclose(pca.mean_, values.mean(0))
