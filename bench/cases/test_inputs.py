"""Fits of each kind of object in Python, beside its own library's read and the fit of an array."""

from collections import deque
from functools import partial

import numpy as np
import pytest

from bench.harness.fits import xpca_fit
from xpca._bench.race import baseline, ours
from xpca._bench.workloads import Recipe

TABLE = "Inputs in Python"
_BATCH_ROWS = 512


def tensor(values, folder):
    return pytest.importorskip("torch").from_numpy(values), None


def jax_array(values, folder):
    return pytest.importorskip("jax.numpy").asarray(values).block_until_ready(), None


def batch_list(values, folder):
    batches = np.array_split(values, -(-len(values) // _BATCH_ROWS))
    return batches, partial(np.concatenate, batches)


def data_loader(values, folder):
    data = pytest.importorskip("torch.utils.data")
    loader = data.DataLoader(data.TensorDataset(tensor(values, folder)[0]), _BATCH_ROWS)
    return loader, partial(deque, loader, 0)


def pandas_vectors(values, folder):
    frame = pytest.importorskip("pandas").DataFrame({"embedding": list(values)})
    return frame, lambda: np.stack(frame["embedding"])


def polars_vectors(values, folder):
    frame = pytest.importorskip("polars").DataFrame({"embedding": values})
    return frame, frame["embedding"].to_numpy


def arrow_vectors(values, folder):
    import pyarrow as pa

    column = pa.FixedSizeListArray.from_arrays(values.ravel(), values.shape[1])
    return pa.table({"embedding": column}), lambda: column.flatten().to_numpy()


def arrow_columns(values, folder):
    import pyarrow as pa

    table = pa.table({f"x{index}": column for index, column in enumerate(values.T.copy())})
    return table, partial(np.asarray, table)


def backed_anndata(values, folder):
    anndata = pytest.importorskip("anndata")
    anndata.AnnData(values).write_h5ad(folder / "cells.h5ad")
    cells = anndata.read_h5ad(folder / "cells.h5ad", backed="r")
    return cells, lambda: cells.X[:]


def lazy_xarray(values, folder):
    xarray, _ = pytest.importorskip("xarray"), pytest.importorskip("netCDF4")
    xarray.DataArray(values).to_netcdf(folder / "field.nc")
    field = xarray.open_dataarray(folder / "field.nc", cache=False)
    return field, field.to_numpy


# Each gives the object, and the call with which its own library reads it, if it needs one.
KINDS = {
    "PyTorch tensor": tensor,
    "JAX array": jax_array,
    "list of batches": batch_list,
    "DataLoader": data_loader,
    "pandas vector column": pandas_vectors,
    "Polars vector column": polars_vectors,
    "Arrow vector column": arrow_vectors,
    "Arrow columns": arrow_columns,
    "backed AnnData": backed_anndata,
    "lazy xarray": lazy_xarray,
}


@pytest.fixture(scope="module")
def workload(quick):
    return Recipe(60_000, 512, 32).build("inputs", quick)


def race_input(race, name, workload, fit, read):
    """The target is set against the slower of reading the object and fitting an array."""
    contenders = [
        ours("xpca", fit),
        baseline("xpca, NumPy array", partial(xpca_fit, workload.data, workload.k)),
        *([baseline("read with its library", read)] if read else []),
    ]
    error, about = workload.reference.fit_error, workload.about
    record, _ = race(TABLE, name, contenders, error=error, about=about)
    max(record.rows[1:], key=lambda row: row.seconds).target = 1 / (1.25 if read else 1.1)


@pytest.mark.parametrize("name", KINDS)
def test_input(race, workload, tmp_path, name):
    data, read = KINDS[name](workload.data, tmp_path)
    race_input(race, name, workload, partial(xpca_fit, data, workload.k), read)


def test_generator(race, workload):
    batches, read = batch_list(workload.data, None)
    race_input(race, "generator", workload, lambda: xpca_fit(iter(batches), workload.k), read)
