"""Dask collections on the local schedulers, against the reference for the same values."""

import threading
from collections import Counter

import numpy as np
import pytest
import reference
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal

import xpca
from xpca._backend.cpu.threads import blas_libraries
from xpca._sources import Work, open_source

dask = pytest.importorskip("dask")
da = pytest.importorskip("dask.array")

X = reference.decaying(600, 12, dtype="float64", offset=50)
WEIGHTS = np.random.default_rng(0).random(600)
UNEVEN = (0, 1, 250, 0, 0, 49, 300, 0)


def chunked(values=X, columns=-1):
    return da.from_array(values, chunks=(UNEVEN, columns))


def unknown(array, axis=0):
    """The same values, in chunks whose sizes Dask doesn't know."""
    keep = da.ones(array.shape[axis], dtype=bool, chunks=(array.chunks[axis],))
    return array[keep] if axis == 0 else array[:, keep]


def frame(values=X, **columns):
    pandas, frames = pytest.importorskip("pandas"), pytest.importorskip("dask.dataframe")
    table = pandas.DataFrame(values, columns=list("abcdefghijkl")).assign(**columns)
    return frames.from_pandas(table, npartitions=5)


def pydata_sparse():
    return chunked(columns=5).map_blocks(pytest.importorskip("sparse").COO.from_numpy)


COLLECTIONS = {
    "uneven and empty": chunked,
    "one chunk": lambda: da.from_array(X, chunks=-1),
    "split columns": lambda: chunked(columns=5),
    "unknown rows": lambda: unknown(chunked(columns=5)),
    "unknown columns": lambda: unknown(chunked(columns=5), axis=1),
    "csr": lambda: chunked().map_blocks(sp.csr_matrix),
    "split csc": lambda: chunked(columns=5).map_blocks(sp.csc_array),
    "pydata sparse": pydata_sparse,
    "frame": frame,
}


@pytest.mark.parametrize("solver", ["eigh", "krylov"])
@pytest.mark.parametrize("kind", COLLECTIONS)
def test_fit_and_lazy_results(kind, solver):
    data = COLLECTIONS[kind]()
    pca = xpca.PCA(3, solver=solver).fit(data)
    expected = reference.assert_contract(pca, X, scores=False)
    scores = pca.transform(data)
    rebuilt, errors = pca.inverse_transform(scores), pca.reconstruction_error(data)
    assert all(isinstance(lazy, da.Array) for lazy in (scores, rebuilt, errors))
    scores, rebuilt, errors = dask.compute(scores, rebuilt, errors)
    reference.assert_scores(pca, scores, expected)
    assert_allclose(rebuilt, scores @ pca.components_ + X.mean(0))
    assert_allclose(errors, ((X - rebuilt) ** 2).sum(1))


def recording(values, chunks):
    """A Dask array, and a count of how often each of its chunks was computed."""
    computed = Counter()

    def record(chunk, block_id):
        computed[block_id] += 1
        return chunk

    return da.from_array(values, chunks).map_blocks(record, meta=values[:0, :0]), computed


@pytest.mark.parametrize("hide_sizes", [False, True])
def test_a_tall_fit_computes_each_chunk_once_and_transform_none(hide_sizes):
    data, computed = recording(X, (100, 6))
    data = unknown(data) if hide_sizes else data
    pca = xpca.PCA(3).fit(data)
    pca.inverse_transform(pca.transform(data))
    assert list(computed.values()) == [1] * 12


def test_slicing_lazy_scores_computes_only_their_chunks():
    data, computed = recording(X, (100, 12))
    xpca.PCA(3).fit(X).transform(data)[250:260].compute()
    assert computed == {(2, 0): 1}


def test_rows_of_chunks_too_large_to_join_are_cut_again():
    with dask.config.set({"array.chunk-size": "2kB"}):
        scores = xpca.PCA(3).fit_transform(da.from_array(X, (600, 1)))
    assert max(scores.chunks[0]) * 12 * 8 <= 2000
    assert_allclose(scores.compute(), xpca.PCA(3).fit_transform(X), atol=1e-9)


@pytest.mark.parametrize("weights", [None, da.from_array(WEIGHTS[:20], 7)])
def test_wide_data_is_read_by_columns(weights):
    wide = reference.decaying(20, 30_000, dtype="float64")
    pca = xpca.PCA(3, solver="eigh").fit(da.from_array(wide, (20, 7000)), sample_weight=weights)
    reference.assert_contract(pca, wide, weights=None if weights is None else WEIGHTS[:20])


@pytest.mark.parametrize("kind", ["uneven and empty", "unknown rows", "frame"])
@pytest.mark.parametrize(
    "weights",
    [
        WEIGHTS,
        da.from_array(WEIGHTS, 77),
        unknown(da.from_array(WEIGHTS, (UNEVEN,))),
        unknown(da.from_array(WEIGHTS, 200)),
    ],
    ids=["numpy", "other chunks", "unknown alike", "unknown other"],
)
def test_weights_in_any_chunks(kind, weights):
    pca = xpca.PCA(3).fit(COLLECTIONS[kind](), sample_weight=weights)
    reference.assert_contract(pca, X, weights=WEIGHTS, scores=False)


def test_weights_from_a_filtered_frame():
    table = frame(weight=WEIGHTS, row=np.arange(600))
    table = table[table.row >= 250]
    pca = xpca.PCA(3).fit(table.drop(columns=["weight", "row"]), sample_weight=table.weight)
    reference.assert_contract(pca, X[250:], weights=WEIGHTS[250:], scores=False)
    assert list(pca.feature_names_in_) == list("abcdefghijkl")


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        (WEIGHTS[1:], "599 entries"),
        (da.from_array(WEIGHTS[1:]), "599 entries"),
        (unknown(da.from_array(WEIGHTS, 75)), "75 entries for the"),
        (-da.ones(600), "not negative"),
        (da.ones((600, 1)), "one-dimensional"),
    ],
)
def test_bad_weights(weights, message):
    with pytest.raises(ValueError, match=message):
        xpca.PCA(3).fit(unknown(chunked()), sample_weight=weights)


def with_nan():
    values = X.copy()
    values[260, 4] = np.nan
    return chunked(values)


BAD = {
    "row 260": with_nan,
    "row 9, column 4 of chunk 5": lambda: unknown(with_nan()),
    "masked": lambda: chunked(np.ma.masked_greater(X, X.max() - 1e-9), columns=5),
    "no rows": lambda: chunked()[chunked()[:, 0] > 1e9],
    "2D": lambda: da.ones(5),
    "Dask array or a Dask data frame": lambda: dask.delayed(X),
    "declares the shape": lambda: da.from_array(X, 200).map_blocks(lambda chunk: chunk[1:]),
    "'label' holds": lambda: frame(label="text"),
    "columns of chunk": lambda: frame().map_partitions(
        lambda part: part.iloc[:, ::-1], meta=frame(), enforce_metadata=False
    ),
}


@pytest.mark.parametrize("message", BAD)
def test_bad_collections(message):
    with pytest.raises(ValueError, match=message):
        xpca.PCA(3).fit(BAD[message]())


def test_every_local_scheduler_gives_the_same_bits():
    def fit(scheduler):
        with dask.config.set(scheduler=scheduler, num_workers=2):
            return xpca.PCA(3).fit(da.from_array(X, (17, 12))).components_

    for scheduler in ("threads", "processes"):
        assert_array_equal(fit(scheduler), fit("synchronous"))


def test_map_feeds_its_sink_in_order_while_tasks_keep_to_one_thread():
    def describe(block):
        blas = {library.num_threads for library in blas_libraries().lib_controllers}
        return block.values[:, 0], blas, threading.current_thread().name

    def sink(block, result):
        assert threading.current_thread() is threading.main_thread()
        assert block.start == len(column)
        assert result[1] <= {1}
        assert not result[2].startswith("xpca")
        column.extend(result[0])

    column = []
    open_source(da.from_array(X, (37, 12))).map(describe, sink, Work(row_seconds=0.1))
    assert_array_equal(column, X[:, 0])


def test_scores_go_to_a_file(tmp_path):
    pca = xpca.PCA(3).fit(X)
    pca.transform(unknown(chunked()), out=tmp_path / "scores.npy")
    assert_allclose(np.load(tmp_path / "scores.npy"), (X - X.mean(0)) @ pca.components_.T)


def test_the_report_names_the_device_that_the_tasks_chose():
    assert xpca.PCA(3, device="auto").fit(chunked()).report_.device == "cpu"


def test_batches_and_gaps():
    pca = xpca.PCA(3).partial_fit(chunked()[:300]).partial_fit(frame().loc[300:].values)
    reference.assert_contract(pca, X, scores=False)
    gaps = np.where(np.random.default_rng(0).random(X.shape) < 0.05, np.nan, X)
    lazy, in_memory = (
        xpca.PCA(2, missing="impute").fit(data).reconstruct(data) for data in (chunked(gaps), gaps)
    )
    assert_allclose(lazy.compute(), in_memory, atol=1e-6)


def test_progress_counts_every_row(capsys):
    xpca.PCA(3, progress=True).fit(chunked())
    assert "600/600" in capsys.readouterr().err
