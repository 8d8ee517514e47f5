"""Read files through their blocks, checking what every reader promises on the way."""

import pickle
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from xpca._backend import CPU
from xpca._backend.budget import Budget
from xpca._sources.files import Files, open_files


class Read(NamedTuple):
    values: np.ndarray
    weights: np.ndarray | None
    carried: dict[str, list]
    reader: object


def read_all(reader, rows=7):
    blocks = [load() for load in reader.loaders(rows)]
    starts = {}
    for block in blocks:
        assert 1 <= block.values.shape[0] <= rows
        assert block.values.shape[1] == reader.layout.n_columns
        assert block.start in (0, starts.get(block.place, 0))
        starts[block.place] = block.start + block.values.shape[0]
    dense = [b.values if isinstance(b.values, np.ndarray) else b.values.toarray() for b in blocks]
    values = np.concatenate(dense)
    assert reader.layout.n_rows in (None, len(values))
    weights = None if blocks[0].weights is None else np.concatenate([b.weights for b in blocks])
    tables = [block.carried for block in blocks if block.carried is not None]
    return Read(values, weights, pa.concat_tables(tables).to_pydict() if tables else {}, reader)


def read(paths, *, names=None, rows=7, memory=None, **options):
    reader = pickle.loads(pickle.dumps(open_files(Files(paths, **options), names)))
    if memory is not None:
        reader.adapt(Budget(CPU, memory))
    return read_all(reader, rows)


def matrix(n=40, d=5, dtype=np.float64, seed=0):
    return np.random.default_rng(seed).standard_normal((n, d)).astype(dtype)
