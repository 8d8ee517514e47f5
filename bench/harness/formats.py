"""How each file format's own library writes a matrix, and reads it whole."""

import gzip
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from pyarrow import csv, parquet
from scipy import io, sparse

_GROUP_ROWS = 10_000


class Format(NamedTuple):
    ending: str
    write: Callable[[Path, Any], object]
    read: Callable[[Path], Any]
    library: str


def _columns(data: np.ndarray) -> pa.Table:
    return pa.table({f"x{index}": column for index, column in enumerate(np.asfortranarray(data).T)})


def _write_columns(path: Path, data: np.ndarray) -> None:
    parquet.write_table(_columns(data), path, row_group_size=_GROUP_ROWS)


def _write_lists(path: Path, data: np.ndarray) -> None:
    lists = pa.FixedSizeListArray.from_arrays(data.ravel(), data.shape[1])
    table = pa.table({"id": np.arange(len(data)), "embedding": lists})
    parquet.write_table(table, path, row_group_size=_GROUP_ROWS)


def _write_csv(path: Path, data: np.ndarray) -> None:
    csv.write_csv(_columns(data), path)


def _write_gzipped_csv(path: Path, data: np.ndarray) -> None:
    with gzip.open(path, "wb", compresslevel=1) as stream:  # The default would take a minute.
        csv.write_csv(_columns(data), stream)


def _write_safetensors(path: Path, data: np.ndarray) -> None:
    from safetensors.numpy import save_file

    save_file({"x": data}, path)


def _read_safetensors(path: Path) -> Any:
    from safetensors.numpy import load_file

    return load_file(path)


def _write_hdf5(path: Path, data: np.ndarray) -> None:
    import h5py

    with h5py.File(path, "w") as file:
        file["x"] = data


def _read_hdf5(path: Path) -> Any:
    import h5py

    with h5py.File(path) as file:
        return file["x"][:]


def _write_zarr(path: Path, data: np.ndarray) -> None:
    import zarr

    zarr.create_array(path, data=data)


def _read_zarr(path: Path) -> Any:
    import zarr

    return zarr.open_array(path, mode="r")[:]


def _write_h5ad(path: Path, data: Any) -> None:
    import anndata

    anndata.AnnData(data).write_h5ad(path)


def _read_h5ad(path: Path) -> Any:
    import anndata

    return anndata.read_h5ad(path)


BINARY = {
    ".npy": Format(".npy", np.save, np.load, "numpy"),
    "safetensors": Format(".safetensors", _write_safetensors, _read_safetensors, "safetensors"),
    "HDF5": Format(".h5", _write_hdf5, _read_hdf5, "h5py"),
    "Zarr": Format(".zarr", _write_zarr, _read_zarr, "zarr"),
    "Parquet, a list column": Format(".parquet", _write_lists, parquet.read_table, "pyarrow"),
    "Parquet, columns": Format(".parquet", _write_columns, parquet.read_table, "pyarrow"),
}
TEXT = {
    "CSV": Format(".csv", _write_csv, csv.read_csv, "pyarrow"),
    "CSV, gzipped": Format(".csv.gz", _write_gzipped_csv, csv.read_csv, "pyarrow"),
}
SPARSE = {
    ".npz": Format(".npz", sparse.save_npz, sparse.load_npz, "scipy"),
    ".h5ad": Format(".h5ad", _write_h5ad, _read_h5ad, "anndata"),
    "Matrix Market": Format(".mtx", io.mmwrite, io.mmread, "scipy"),
}
