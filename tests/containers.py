"""The same values as each kind of input that xpca takes."""

from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse


def _names(values):
    return [f"x{column}" for column in range(values.shape[1])]


def _uneven_parts(values):
    cuts = sorted({0, 1, len(values) // 3, len(values)})
    return [values[start:stop] for start, stop in pairwise(cuts)]


def _widened(values):
    """For formats that lack float16, or that would take a counting integer column for an ID."""
    if values.dtype.kind != "f":
        return values.astype(np.float64)
    return values.astype(np.promote_types(values.dtype, np.float32))


def _strided(values, folder):
    spaced = np.zeros((2 * len(values), 3 * values.shape[1]), values.dtype)
    spaced[1::2, 2::3] = values
    return spaced[1::2, 2::3]


def _memory_map(values, folder):
    return np.load(_npy(values, folder), mmap_mode="r")


def _pandas(values, folder):
    return pytest.importorskip("pandas").DataFrame(values.copy(), columns=_names(values))


def _pandas_columns(values, folder):
    columns = dict(zip(_names(values), values.T.copy(), strict=True))
    return pytest.importorskip("pandas").DataFrame(columns, copy=False)


def _polars(values, folder):
    polars = pytest.importorskip("polars")
    return polars.DataFrame(_widened(values), schema=_names(values), orient="row")


def _arrow(values, folder):
    import pyarrow

    parts = [
        dict(zip(_names(values), part.T.copy(), strict=True)) for part in _uneven_parts(values)
    ]
    return pyarrow.concat_tables(map(pyarrow.table, parts))


def _pandas_vectors(values, folder):
    return pytest.importorskip("pandas").DataFrame({"text": "a", "embedding": list(values.copy())})


def _polars_vectors(values, folder):
    return pytest.importorskip("polars").DataFrame({"embedding": _widened(values)})


def _arrow_vectors(values, folder):
    import pyarrow

    return pyarrow.chunked_array([list(part) for part in _uneven_parts(values.copy())])


class Sliceable:
    """Has a shape and row slicing, and nothing else."""

    def __init__(self, values):
        self._values, self.shape, self.longest = values, values.shape, 0

    def __getitem__(self, rows):
        part = self._values[rows].copy()
        self.longest = max(self.longest, len(part))
        return part


class Reiterable:
    """Gives its batches again each time, like a data loader."""

    def __init__(self, batches):
        self._batches, self.passes = batches, 0

    def __iter__(self):
        self.passes += 1
        yield from self._batches


def _anndata(values, folder):
    return pytest.importorskip("anndata").AnnData(values.copy())


def _anndata_backed(values, folder):
    _anndata(values, folder).write_h5ad(folder / "data.h5ad")
    return pytest.importorskip("anndata").read_h5ad(folder / "data.h5ad", backed="r")


def _xarray(values, folder):
    return pytest.importorskip("xarray").DataArray(values.copy(), dims=("time", "place"))


def _xarray_lazy(values, folder):
    pytest.importorskip("netCDF4")
    _xarray(_widened(values), folder).to_netcdf(folder / "data.nc")
    return pytest.importorskip("xarray").open_dataarray(folder / "data.nc")


def _sparse(kind):
    return lambda values, folder: kind(_widened(values) if values.dtype == np.float16 else values)


def _npy(values, folder):
    np.save(folder / "data.npy", values)
    return folder / "data.npy"


def _npy_shards(values, folder):
    for number, part in enumerate(_uneven_parts(values), start=9):
        np.save(folder / f"shard-{number}.npy", part)
    return str(folder / "shard-*.npy")


def _parquet(values, folder):
    import pyarrow.parquet

    table = pyarrow.table(dict(zip(_names(values), _widened(values).T, strict=True)))
    pyarrow.parquet.write_table(table, folder / "data.parquet", row_group_size=len(values) // 3 + 1)
    return folder / "data.parquet"


def _parquet_lists(values, folder):
    import pyarrow.parquet

    rows = pyarrow.FixedSizeListArray.from_arrays(_widened(values).ravel(), values.shape[1])
    pyarrow.parquet.write_table(pyarrow.table({"embedding": rows}), folder / "data.parquet")
    return folder / "data.parquet"


def _csv(values, folder):
    header = ",".join(_names(values))
    np.savetxt(folder / "data.csv", values, "%.17e", ",", header=header, comments="")
    return folder / "data.csv"


def _hdf5(values, folder):
    with pytest.importorskip("h5py").File(folder / "data.h5", "w") as file:
        file["X"] = values
    return folder / "data.h5"


def _zarr(values, folder):
    chunks = (len(values) // 2 + 1, values.shape[1] // 2 + 1)
    return pytest.importorskip("zarr").create_array(
        folder / "data.zarr", data=values, chunks=chunks
    )


def _safetensors(values, folder):
    pytest.importorskip("safetensors.numpy").save_file({"X": values}, folder / "data.safetensors")
    return folder / "data.safetensors"


def _dask(values, folder):
    chunks = tuple(map(len, _uneven_parts(values))), values.shape[1] // 2 + 1
    return pytest.importorskip("dask.array").from_array(values, chunks=chunks)


def _dask_frame(values, folder):
    frame = _pandas(_widened(values), folder)
    return pytest.importorskip("dask.dataframe").from_pandas(frame, npartitions=3)


ARRAYS = {
    "array": lambda values, folder: values.copy(),
    "column-ordered": lambda values, folder: np.array(values, order="F"),
    "strided": _strided,
    "reversed": lambda values, folder: values[::-1, ::-1].copy()[::-1, ::-1],
    "byte-swapped": lambda values, folder: values.astype(values.dtype.newbyteorder()),
    "memory-map": _memory_map,
}
FRAMES = {"pandas": _pandas, "pandas-columns": _pandas_columns, "polars": _polars, "arrow": _arrow}
VECTORS = {
    "pandas-vectors": _pandas_vectors,
    "polars-vectors": _polars_vectors,
    "arrow-vectors": _arrow_vectors,
}
STREAMS = {
    "batches": lambda values, folder: _uneven_parts(values.copy()),
    "data-loader": lambda values, folder: Reiterable(_uneven_parts(values.copy())),
    "sliceable": lambda values, folder: Sliceable(values),
}
LABELLED = {
    "anndata": _anndata,
    "anndata-backed": _anndata_backed,
    "xarray": _xarray,
    "xarray-lazy": _xarray_lazy,
}
SPARSE = {
    "csr": _sparse(scipy.sparse.csr_array),
    "csc": _sparse(scipy.sparse.csc_matrix),
    "coo": _sparse(scipy.sparse.coo_array),
}
FILES = {
    "npy": _npy,
    "npy-shards": _npy_shards,
    "parquet": _parquet,
    "parquet-lists": _parquet_lists,
    "csv": _csv,
    "hdf5": _hdf5,
    "zarr": _zarr,
    "safetensors": _safetensors,
}
DASK = {"dask": _dask, "dask-frame": _dask_frame}
ALL = {
    **ARRAYS,
    "list": lambda values, folder: values.tolist(),
    **FRAMES,
    **VECTORS,
    **STREAMS,
    **LABELLED,
    **SPARSE,
    **FILES,
    **DASK,
}
ONE_OF_EACH = ["array", "pandas-columns", "csr", "npy-shards", "dask"]


def contain(values: np.ndarray, container: str, folder: Path):
    """`values` in the named container. Files go in `folder`."""
    return ALL[container](values, folder)


def result_type(values: np.ndarray, container: str = "array") -> str:
    narrow = values.dtype.kind == "f" and values.itemsize <= 4
    return "float32" if narrow and container not in ("list", "csv") else "float64"
