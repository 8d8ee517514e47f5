"""Iterables of batches, and objects that are read by slicing."""

import allocations
import numpy as np
import pytest
import reference
import scipy.sparse as sp
from containers import Reiterable, Sliceable
from numpy.testing import assert_allclose

import xpca
from xpca._sources import NoRowsError, Work, open_source

X = reference.decaying(600, 12, dtype="float32", offset=50)
BATCHES = np.split(X, [0, 1, 250, 250, 299])


def refilled(values, rows):
    buffer = np.empty_like(values[:rows])
    for part in np.split(values, len(values) // rows):
        buffer[:] = part
        yield buffer


STREAMS = {
    "generator": lambda: (batch for batch in BATCHES),
    "one array refilled": lambda: refilled(X, 20),
    "with labels": lambda: ((batch, np.zeros(len(batch))) for batch in BATCHES),
    "mappings": lambda: ({"id": np.arange(len(batch)), "x": batch} for batch in BATCHES),
    "sparse": lambda: map(sp.coo_array, BATCHES),
    "anndata": lambda: map(pytest.importorskip("anndata").AnnData, BATCHES),
    "frames": lambda: map(pytest.importorskip("pandas").DataFrame, BATCHES),
}


@pytest.mark.parametrize("kind", STREAMS)
def test_a_stream_is_fitted_in_one_pass_and_transformed_in_another(kind):
    pca = xpca.PCA(3).fit(STREAMS[kind]())
    expected = reference.assert_contract(pca, X, scores=False)
    reference.assert_scores(pca, pca.transform(STREAMS[kind]()), expected)


def test_an_array_that_is_filled_again_does_not_change_blocks_under_way():
    blocks = []
    open_source(refilled(X, 20)).map(len, lambda block, _: blocks.append(block.values), Work(0.01))
    assert len(blocks) > 2
    assert_allclose(np.concatenate(blocks), X, rtol=0)


def test_batches_on_every_backend(backend):
    batches = Reiterable([backend.asarray(batch) for batch in BATCHES])
    pca = xpca.PCA(3).fit(batches)
    scores = pca.transform(batches)
    assert backend.holds(scores)
    reference.assert_scores(pca, scores, reference.assert_contract(pca, X, scores=False))


def test_a_shuffling_data_loader(solver):
    torch = pytest.importorskip("torch")
    rows = torch.utils.data.TensorDataset(torch.tensor(X), torch.arange(len(X)))
    loader = torch.utils.data.DataLoader(rows, batch_size=64, shuffle=True)
    reference.assert_contract(xpca.PCA(3, solver=solver).fit(loader), X, scores=False)


def test_weights_follow_the_rows_through_the_batches():
    weights = np.random.default_rng(0).random(len(X))
    pca = xpca.PCA(3).fit(iter(BATCHES), sample_weight=weights)
    reference.assert_contract(pca, X, weights=weights, scores=False)


def test_a_pass_starts_the_iterable_once():
    batches = Reiterable(BATCHES)
    assert xpca.PCA(3).fit(batches).report_.passes == batches.passes == 1


def count_rows(source):
    return source.reduce(lambda block: block.values.shape[0], int.__add__, Work(1e-6))


def test_a_second_pass_over_a_generator_is_refused():
    source = open_source(iter(BATCHES))
    assert source.layout.single_pass
    assert count_rows(source) == 600
    with pytest.raises(ValueError, match="only once"):
        count_rows(source)


@pytest.mark.parametrize(
    "change", [lambda batches: batches.pop(), lambda batches: batches[1].fill(0)]
)
def test_batches_that_change_between_passes_are_refused(change):
    batches = [batch.copy() for batch in BATCHES]
    source = open_source(Reiterable(batches))
    count_rows(source)
    change(batches)
    with pytest.raises(ValueError, match="changed between two passes"):
        count_rows(source)


def test_weights_are_refused_for_shuffled_rows():
    loader = pytest.importorskip("torch.utils.data").DataLoader(X, 64, shuffle=True)
    with pytest.raises(ValueError, match=r"sample_weight .* shuffles"):
        xpca.PCA(1).fit(loader, sample_weight=np.arange(len(X)))


def test_whole_numbers_may_be_followed_by_fractions():
    pca = xpca.PCA(1).fit(iter([[[1, 2], [3, 5]], np.float32([[0.5, 2]])]))
    assert_allclose(pca.mean_, [1.5, 3])


@pytest.mark.parametrize(
    ("batches", "message"),
    [
        ([X, X[:, :5]], "Batch 1 .* 5 columns, not 12"),
        ([X, X.astype(float)], "Batch 1 .* wider type"),
        ([X.astype(np.uint8), X], "Batch 1 .* wider type"),
        ([X, sp.csr_array(X)], "Batch 1 .* sparse"),
        ([X, X[0]], "batch 1: Expected a 2D"),
        ([{"a": X, "b": X}], "key"),
        (["x.npy"], "sorted"),
        ([X, np.where(np.arange(12) == 4, np.nan, X[:2])], "row 600, column 4"),
    ],
)
def test_bad_batches(batches, message):
    with pytest.raises(ValueError, match=message):
        xpca.PCA(3).fit(iter(batches))


def test_frames_must_keep_their_columns_order():
    frame = pytest.importorskip("pandas").DataFrame(X)
    with pytest.raises(ValueError, match="another order"):
        xpca.PCA(3).fit([frame, frame.iloc[:, ::-1]])


@pytest.mark.parametrize(
    "empty", [[], iter([]), [X[:0]], X[:0], sp.csr_array(X[:0]), Sliceable(X[:0])]
)
def test_every_empty_input_raises_the_same_error(empty):
    with pytest.raises(NoRowsError):
        open_source(empty)


@pytest.mark.parametrize("kind", [Sliceable, lambda values: iter(np.split(values, 500))])
def test_the_budget_holds(kind):
    values = np.random.default_rng(0).standard_normal((200_000, 20), np.float32)
    pca = xpca.PCA(2, memory="2MB")
    pca.fit(kind(values[:5000]))
    assert allocations.peak_bytes(lambda: pca.fit(kind(values))) < 2e6
    assert_allclose(pca.mean_, values.mean(0, dtype=float), atol=1e-6)


@pytest.mark.parametrize("memory", [None, "7.9MB"])
def test_a_wide_sliceable_object(memory):
    wide = reference.decaying(200, 2500, dtype="float64")
    data = Sliceable(wide)
    reference.assert_contract(xpca.PCA(2, memory=memory).fit(data), wide, scores=False)
    assert data.longest < len(wide)


def test_masked_values_of_a_sliceable_object_are_gaps():
    values = np.ma.masked_equal([[1, 2], [3, -99], [5, 7]], -99)
    with pytest.raises(ValueError, match=r"NaN.*row 1, column 1"):
        xpca.PCA(1).fit(Sliceable(values))


def test_a_sliceable_object_with_a_false_shape_is_refused():
    data = Sliceable(X)
    data.shape = (700, 12)
    with pytest.raises(ValueError, match="Correct the object's shape"):
        xpca.PCA(1).fit(data)
