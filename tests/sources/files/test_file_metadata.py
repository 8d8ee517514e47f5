"""A file's own metadata decides what its numbers mean."""

import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from reading import matrix, read, read_all
from scipy import io, sparse

import xpca
from xpca._sources.files import Files, open_files
from xpca._sources.opening import open_reader

h5py = pytest.importorskip("h5py")
pytestmark = pytest.mark.filterwarnings("ignore:.*([Zz]arr|Consolidated|size changed)")

COUNTS = np.random.default_rng(0).poisson(0.5, (30, 6))
ENCODINGS = {
    "packed": {"dtype": "int16", "scale_factor": 0.01, "add_offset": 20.0, "_FillValue": -32767},
    "packed in float32": {"dtype": "int16", "scale_factor": np.float32(0.01), "_FillValue": -1},
    "filled": {"dtype": "float32", "_FillValue": 1e20},
    "missing": {"dtype": "float32", "missing_value": -9.96921e36, "_FillValue": None},
}
WRITERS = {
    "x.nc": lambda data, path: data.to_netcdf(path, engine="netcdf4"),
    "classic.nc": lambda data, path: data.to_netcdf(path, "w", "NETCDF3_64BIT", engine="netcdf4"),
    "2.zarr": lambda data, path: data.to_zarr(path, zarr_format=2),
    "3.zarr": lambda data, path: data.to_zarr(path, zarr_format=3),
}


def climate(encoding):
    pytest.importorskip("netCDF4")
    xarray = pytest.importorskip("xarray")
    field = 20 + 5 * matrix(9, 12).reshape(9, 3, 4)
    field[:, 1, 2] = np.nan
    bounds = np.arange(9.0)[:, None] + [0, 1]
    data = xarray.Dataset(
        {"sst": (("time", "lat", "lon"), field), "time_bnds": (("time", "nv"), bounds)},
        {"time": ("time", np.arange(9.0), {"bounds": "time_bnds"})},
    )
    data["sst"].encoding = dict(encoding)
    return data


def as_xarray_reads(path):
    engine = "zarr" if path.suffix == ".zarr" else "netcdf4"
    return sys.modules["xarray"].load_dataset(path, engine=engine)["sst"].values.reshape(9, 12)


@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.parametrize("encoding", ENCODINGS)
def test_packed_and_masked_values_are_decoded_as_xarray_does(tmp_path, name, encoding):
    if encoding == "packed in float32" and "zarr" in name:
        pytest.skip("JSON has no float32")
    path = tmp_path / name
    WRITERS[name](climate(ENCODINGS[encoding]), path)
    expected, result = as_xarray_reads(path), read(path, sample_axes=1, rows=4)
    assert np.isnan(expected).sum() == 9
    assert_array_equal(result.values, expected, strict=True)
    assert_array_equal(read_all(result.reader.transposed(), 5).values, expected.T)
    assert result.reader.description.startswith("array 'sst'; decoded by its ")
    with pytest.raises(ValueError, match=r"holds 'sst', 'time_bnds'.*sample_axes=1"):
        read(path)


def test_open_variables_are_decoded_and_left_as_they_were(tmp_path):
    data, new, old = climate(ENCODINGS["packed"]), tmp_path / "x.nc", tmp_path / "classic.nc"
    for path in (new, old, tmp_path / "3.zarr"):
        WRITERS[path.name](data, path)
    expected = as_xarray_reads(new)

    def check(variable):
        assert_array_equal(read_all(open_reader(variable, 1)).values, expected)

    check(sys.modules["zarr"].open_array(tmp_path / "3.zarr/sst"))
    with sys.modules["netCDF4"].Dataset(new) as file:
        check(file["sst"])
        assert file["sst"][0].mask.sum() == 1
    for file in (h5py.File(new), pytest.importorskip("h5netcdf").File(new, "r")):
        with file:
            check(file["sst"])
    with io.netcdf_file(old, mmap=False) as file:
        check(file.variables["sst"])
    old.write_bytes(old.read_bytes()[:-6])
    with pytest.raises(ValueError, match="truncated"):
        read(old, sample_axes=1)


def test_unsigned_bytes_and_values_never_written(tmp_path):
    with pytest.importorskip("netCDF4").Dataset(tmp_path / "x.nc", "w") as file:
        file.createDimension("n", 2)
        file.createVariable("partly", "f4", ("n", "n"))[0] = [1, 2]
        signed = file.createVariable("signed", "i1", ("n", "n"), fill_value=-1)
        signed[:] = [[-2, -1], [0, 1]]
        signed._Unsigned = "true"
    assert_array_equal(read(tmp_path / "x.nc", key="partly").values, [[1, 2], [np.nan] * 2])
    assert_array_equal(read(tmp_path / "x.nc", key="signed").values, [[254, np.nan], [0, 1]])


def save_array(path, array):
    if path.suffix == ".h5":
        with h5py.File(path, "w") as file:
            file.create_dataset("a", data=array, chunks=(2, 2, 3, 1))
    elif path.suffix == ".zarr":
        pytest.importorskip("zarr").create_array(path, data=array, chunks=(1, 2, 3, 1))
    elif path.suffix == ".safetensors":
        pytest.importorskip("safetensors.numpy").save_file({"a": array}, path)
    else:
        (np.save if path.suffix == ".npy" else np.savez)(path, array)


@pytest.mark.parametrize("ending", ["npy", "npz", "h5", "zarr", "safetensors"])
def test_leading_axes_count_samples(tmp_path, ending):
    array, path = matrix(15, 8).reshape(3, 5, 4, 2), tmp_path / f"x.{ending}"
    save_array(path, array)
    for axes, memory in ((1, None), (2, 20_000), (3, None)):
        expected = array.reshape(np.prod(array.shape[:axes]), -1)
        assert_array_equal(read(path, sample_axes=axes, rows=4, memory=memory).values, expected)
        assert_array_equal(read(path, sample_axes=axes, transpose=True).values, expected.T)
    with pytest.raises(ValueError, match=r"batch, tokens, hidden.*time, lat, lon"):
        read(path)


def test_matlab_matrices_are_as_matlab_shows_them(tmp_path):
    X, columns = matrix(7, 3), sparse.csc_array(COUNTS * 1.0)
    with h5py.File(tmp_path / "x.mat", "w", userblock_size=512) as file:
        for name, array in {"X": X.T, "n": [[7.0]], "#refs#/a": X}.items():
            file.create_dataset(name, data=array).attrs["MATLAB_class"] = np.bytes_("double")
    result = read(tmp_path / "x.mat")
    assert_array_equal(result.values, X)
    assert result.reader.description == "array 'X'; oriented as in MATLAB"
    with h5py.File(tmp_path / "x.mat", "a") as file:
        assert_array_equal(read_all(open_reader(file["X"])).values, X)
        file.update({"S/data": columns.data, "S/ir": columns.indices, "S/jc": columns.indptr})
        file["S"].attrs.update(MATLAB_class=np.bytes_("double"), MATLAB_sparse=np.uint64(30))
    assert_array_equal(read(tmp_path / "x.mat", key="S").values, COUNTS)
    io.savemat(tmp_path / "old.mat", {"X": X})
    with pytest.raises(ValueError, match=r"-v7\.3"):
        read(tmp_path / "old.mat")


def test_cell_ranger_and_loom_files_have_cells_as_rows(tmp_path):
    by_cell, barcodes = sparse.csc_array(COUNTS.T), [f"AC{i}-1" for i in range(30)]
    with h5py.File(tmp_path / "x.h5", "w") as file:
        group = file.create_group("matrix")
        group.update(data=by_cell.data, indices=by_cell.indices, indptr=by_cell.indptr)
        group.update(shape=by_cell.shape, barcodes=np.array(barcodes, "S"))
        group["features/name"] = np.array(list("ABACDE"), "S")
        group["features/feature_type"] = np.array(["Gene Expression"] * 5 + ["Antibody"], "S")
    for memory in (None, 10**9):
        result = read(tmp_path / "x.h5", memory=memory)
        assert_array_equal(result.values, COUNTS[:, :5])
        assert result.carried == {"barcode": barcodes}
        assert result.reader.layout.names == ("A", "B", "A-1", "C", "D")
    assert result.reader.left_out == ("E",)
    assert_array_equal(read(tmp_path / "x.h5", columns=["E", "B"]).values, COUNTS[:, [5, 1]])
    with h5py.File(tmp_path / "x.loom", "w") as file:
        file.update({"matrix": COUNTS.T, "row_attrs/a": range(6), "col_attrs/a": range(30)})
    assert_array_equal(read(tmp_path / "x.loom").values, COUNTS)


@pytest.fixture
def cells():
    pandas = pytest.importorskip("pandas")
    obs = {
        "kind": pandas.Categorical(["T", None, "B"] * 10),
        "depth": COUNTS.sum(axis=1),
        "doublet": COUNTS[:, 0] > 0,
        "age": pandas.array([1, None] * 15, "Int64"),
    }
    data = pytest.importorskip("anndata").AnnData(sparse.csr_matrix(COUNTS * 1.0), obs)
    data.var["highly_variable"] = np.arange(6) % 2 == 0
    data.layers["log"] = np.log1p(COUNTS)
    return data


@pytest.mark.parametrize("name", ["x.h5ad", "x.zarr"])
def test_obs_columns_are_carried_and_var_columns_found(tmp_path, cells, name):
    (cells.write_h5ad if name == "x.h5ad" else cells.write_zarr)(tmp_path / name)
    result = read(tmp_path / name, keep=list(cells.obs), exclude="0")
    assert result.carried == {
        "obs_names": list(cells.obs_names),
        "kind": ["T", None, "B"] * 10,
        "depth": list(COUNTS.sum(axis=1)),
        "doublet": list(COUNTS[:, 0] > 0),
        "age": [1, None] * 15,
    }
    assert list(result.reader.column_property("highly_variable")) == [0, 1, 0, 1, 0]
    with pytest.raises(ValueError, match="no column 'hv', only '_index', 'highly_variable'"):
        result.reader.column_property("hv")
    with pytest.raises(ValueError, match=r"no column 'type', which keep names.*'kind'"):
        read(tmp_path / name, keep="type")


def test_older_and_rarer_forms_of_h5ad(tmp_path, cells):
    path, names = tmp_path / "x.h5ad", [f"c{i % 4}" for i in range(30)]
    cells.write_h5ad(path)
    with h5py.File(path, "a") as file:
        del file["obs/_index"], file["X"].attrs["encoding-type"], file["X"].attrs["shape"]
        file["X"].attrs.update(h5sparse_format="csr", h5sparse_shape=COUNTS.shape)
        file["obs/_index/codes"], file["obs/_index/categories"] = np.arange(30) % 4, names[:4]
    assert read(path).carried == {"obs_names": names}
    with h5py.File(path, "a") as file:
        del file["obs"], file["var"]
        file["obs"] = np.array([(name, 1) for name in names], [("index", "S2"), ("kind", "i1")])
        file["var"] = np.array(list("abcdef"), [("index", "S1")])
        file["uns/kind_categories"] = ["B", "T"]
    result = read(path, keep="kind")
    assert_array_equal(result.values, COUNTS)
    assert result.carried == {"obs_names": names, "kind": ["T"] * 30}
    assert result.reader.layout.names == tuple("abcdef")


def test_a_model_takes_the_array_that_it_was_fitted_on(tmp_path, cells):
    cells.write_h5ad(tmp_path / "x.h5ad")
    pca = xpca.PCA(2).fit(Files(tmp_path / "x.h5ad", key="layers/log"))
    expected = (np.log1p(COUNTS) - pca.mean_) @ pca.components_.T
    assert_allclose(pca.transform(tmp_path / "x.h5ad"), expected, atol=1e-12)
    del cells.layers["log"]
    cells.write_h5ad(tmp_path / "x.h5ad")
    with pytest.raises(ValueError, match="no array named 'layers/log', which the model"):
        pca.transform(tmp_path / "x.h5ad")
    assert pca.transform(Files(tmp_path / "x.h5ad", key="X")).shape == (30, 2)


def test_a_compression_filter_is_used_or_named(tmp_path):
    X, plugins = matrix(), pytest.importorskip("hdf5plugin")
    plugins.register()  # In place of those that importing netCDF4 puts on HDF5's path.
    with h5py.File(tmp_path / "x.h5", "w") as file:
        file.create_dataset("known", data=X, **plugins.Blosc())
        file.create_dataset("other", data=X, compression="lzf")
    content = (tmp_path / "x.h5").read_bytes()
    lzf, unknown = (code.to_bytes(2, "little") + b"\x08\x00" for code in (32000, 399))
    (tmp_path / "x.h5").write_bytes(content.replace(lzf, unknown))
    assert_array_equal(read(tmp_path / "x.h5", key="known").values, X)
    with pytest.raises(ImportError, match=r"compressed with lzf.*hdf5plugin"):
        open_files(Files(tmp_path / "x.h5", key="other"))


def test_one_piece_of_a_pandas_table_is_not_taken_for_all(tmp_path):
    with h5py.File(tmp_path / "x.h5", "w") as file:
        file["frame/block0_values"] = matrix()
        file["frame"].attrs["pandas_type"] = "frame"
    with pytest.raises(ValueError, match="pandas table"):
        read(tmp_path / "x.h5")
