"""How the formats of embeddings, climate, genetics and single cells are written, and read whole."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import feather, parquet
from scipy import io, sparse

from bench.harness.formats import BINARY, Format


def _lists(data: np.ndarray) -> pa.Table:
    return pa.table({"embedding": pa.FixedSizeListArray.from_arrays(data.ravel(), data.shape[1])})


def _write_stream(path: Path, data: np.ndarray) -> None:
    with pa.ipc.new_stream(str(path), (table := _lists(data)).schema) as writer:
        writer.write_table(table, 1000)  # As Hugging Face's datasets does.


def _read_stream(path: Path) -> Any:
    return pa.ipc.open_stream(pa.OSFile(str(path))).read_all()


def _write_feather(path: Path, data: np.ndarray, compression: str, rows: int) -> None:
    feather.write_feather(_lists(data), path, compression, chunksize=rows)


def _write_texts(path: Path, data: np.ndarray) -> None:
    texts = pa.array([f"n{index:03} " * 200 for index in range(80)]).take(np.arange(len(data)) % 80)
    parquet.write_table(pa.table({"text": texts, **dict(zip("abc", data.T, strict=False))}), path)


def _write_fvecs(path: Path, data: np.ndarray) -> None:
    np.insert(data.view(np.int32), 0, data.shape[1], axis=1).tofile(path)


def _write_fbin(path: Path, data: np.ndarray) -> None:
    with open(path, "wb") as file:
        np.uint32(data.shape).tofile(file)
        data.tofile(file)


def _write_chunked(path: Path, data: np.ndarray) -> None:
    import h5py

    with h5py.File(path, "w") as file:
        file.create_dataset("x", data=data, chunks=True)


def _write_netcdf(path: Path, data: np.ndarray, version: str) -> None:
    import netCDF4

    with netCDF4.Dataset(path, "w", format=version) as file:
        axes = list(map(file.createDimension, ("time", "cell"), data.shape))
        file.createVariable("x", data.dtype, axes, fill_value=1e20)[:] = data


def _read_netcdf(path: Path) -> Any:
    import xarray

    return xarray.load_dataset(path, engine="netcdf4")


def _write_bed(path: Path, data: np.ndarray) -> None:
    from bed_reader import to_bed

    to_bed(path, data)


def _read_bed(path: Path) -> Any:
    from bed_reader import open_bed

    return open_bed(path).read()


def _write_10x(path: Path, data: Any) -> None:
    path.mkdir()
    io.mmwrite(path / "matrix.mtx", sparse.csr_array(data).T.tocoo())
    for name, count in zip(("barcodes.tsv", "genes.tsv"), data.shape, strict=True):
        np.savetxt(path / name, np.arange(count), "n%d")


DENSE = {
    "Arrow stream": Format(".arrow", _write_stream, _read_stream, "pyarrow"),
    "Feather": Format(
        ".feather",
        partial(_write_feather, compression="lz4", rows=4096),
        feather.read_table,
        "pyarrow",
    ),
    ".fvecs": Format(".fvecs", _write_fvecs, partial(np.fromfile, dtype="f4"), "numpy"),
    ".fbin": Format(".fbin", _write_fbin, partial(np.fromfile, dtype="f4"), "numpy"),
    "HDF5, chunked": Format(".h5", _write_chunked, BINARY["HDF5"].read, "h5py"),
    "netCDF-4": Format(".nc", partial(_write_netcdf, version="NETCDF4"), _read_netcdf, "xarray"),
    "netCDF, classic": Format(
        ".nc", partial(_write_netcdf, version="NETCDF3_64BIT_OFFSET"), _read_netcdf, "xarray"
    ),
}
ONE_BATCH = Format(
    ".feather",
    partial(_write_feather, compression="uncompressed", rows=2**30),
    feather.read_table,
    "pyarrow",
)
REPEATED_TEXT = Format(".parquet", _write_texts, parquet.read_table, "pyarrow")
PLINK = Format(".bed", _write_bed, _read_bed, "bed_reader")
TENX = Format("", _write_10x, lambda path: io.mmread(path / "matrix.mtx"), "scipy")
