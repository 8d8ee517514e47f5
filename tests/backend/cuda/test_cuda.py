"""The CUDA backends on a card or its stand-in. Expected values are NumPy's, in float64."""

import gc
import pickle
from contextlib import closing
from importlib.util import find_spec

import backends
import numpy as np
import pytest
import reference
import scipy.sparse

import xpca
from xpca._backend import backend_named, backend_of, to_numpy
from xpca._backend.budget import BudgetError
from xpca._backend.gpu import nominal_rates
from xpca._backend.link import link_to

pytestmark = pytest.mark.gpu

NORMAL = np.random.default_rng(0).standard_normal((9001, 601))
COUNTS = np.random.default_rng(0).poisson(2 / np.arange(1, 301), (2000, 300))
VIEWS = {
    "rows": lambda matrix: matrix,
    "columns": lambda matrix: matrix.T.copy().T,
    "window": lambda matrix: matrix[3:-5, 7:-2],
    "every third row": lambda matrix: matrix[::3],
    "strided and reversed": lambda matrix: matrix[::-1, ::2],
    "one column": lambda matrix: matrix[:, 4:5],
    "one row": lambda matrix: matrix[4:5],
}
ERRORS = {"float32": 1e-5, "float64": 1e-13}


@pytest.fixture
def sparse(cupy):
    return pytest.importorskip("cupyx.scipy.sparse")


@pytest.fixture
def card(cupy):
    card = backend_named("cuda")
    with card.active():
        yield card


@pytest.fixture(params=backends.GPU)
def library(request):
    return backends.load(request.param)


def delay(cupy):
    """Keep the current stream busy. The stand-in for CUDA puts all work off anyway."""
    if not backends.on_stand_in():
        busy = cupy.ones((2048, 2048))
        for _ in range(30):
            busy = busy @ busy / 2048


def assert_close(result, expected, error):
    assert result.shape == expected.shape
    assert np.linalg.norm(to_numpy(result) - expected) <= error * np.linalg.norm(expected)


@pytest.mark.parametrize("dtype", ERRORS)
@pytest.mark.parametrize("view", VIEWS)
def test_products_of_any_layout(card, view, dtype):
    tile, expected = VIEWS[view](card.asarray(NORMAL, dtype)), VIEWS[view](NORMAL)
    thin, other = NORMAL[: tile.shape[1], :7], NORMAL[: tile.shape[0], :7]
    error = ERRORS[dtype]
    assert_close(card.times(tile, card.asarray(thin, dtype)), expected @ thin, error)
    product = card.transposed_times(tile, card.asarray(other, dtype))
    assert_close(product, expected.T @ other, error)
    scatter = card.mirrored(card.add_scatter(None, tile))
    assert_close(scatter, expected.T @ expected, error)
    assert_close(card.column_squares(tile), (expected**2).sum(axis=0), ERRORS[dtype])


@pytest.mark.parametrize("stored", ["bool", "uint8", "int32", "float16", "float64"])
@pytest.mark.parametrize("view", ["rows", "columns"])
@pytest.mark.parametrize("shift", [NORMAL[0], NORMAL[:, :1]], ids=["row", "column"])
def test_tiles_are_shifted_in_the_shifts_type(card, stored, view, shift):
    values = np.abs(40 * NORMAL).astype(stored)
    tiles = card.tiles(VIEWS[view](card.asarray(values)), card.asarray(shift), "float32", 4000)
    shifted = np.concatenate([to_numpy(tile) for _, tile in tiles])
    np.testing.assert_array_equal(shifted, (values - shift).astype(np.float32), strict=True)


@pytest.mark.parametrize("kind", ["offset", "pixels", "weights", "wide"])
def test_tensor_cores_meet_the_contract_without_refining(library, kind):
    shape = (150, 20_000) if kind == "wide" else (20_000, 150)
    data, weights = reference.decaying(*shape, dtype="float32", offset=100), None
    if kind == "pixels":
        data = (np.round(20 * (data - data.mean(axis=0))) / 255).astype(np.float32)
    if kind == "weights":
        weights = np.random.default_rng(0).integers(0, 4, len(data))
    on_card = library.asarray(data)
    if not backend_of(on_card).has_tensor_cores:
        pytest.skip("this card has no tensor cores")
    pca = xpca.PCA(4, precision="mixed").fit(on_card, sample_weight=weights)
    # Wide data is also read for its means, and for its axes.
    assert (pca.report_.precision, pca.report_.passes) == ("float16", 3 if kind == "wide" else 1)
    reference.assert_contract(pca, data, weights=weights)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_pass_on_tensor_cores_that_misses_is_refined(library, dtype):
    data = reference.decaying(700, 300, dtype=dtype, offset=100)
    pca = xpca.PCA(40, precision="mixed").fit(library.asarray(data))
    assert pca.report_.passes > 1
    reference.assert_contract(pca, data)


@pytest.mark.parametrize("shape", [(20_000, 300), (300, 20_000), (3000, 2000)], ids=str)
def test_float32_data_needs_no_large_float64_product(cupy, counting, monkeypatch, shape):
    data = cupy.asarray(reference.decaying(*shape, dtype="float32", offset=100))
    monkeypatch.setattr(backend_of(data), "rates", nominal_rates((8, 9)))
    with counting() as record:
        xpca.PCA(8).fit_transform(data)
    products = [work for work in record if "gemm" in work.name and work.precision == "float64"]
    assert 0 < max(work.bytes for work in products) < data.nbytes / 4


def test_a_card_is_one_picklable_object(cupy, card):
    assert pickle.loads(pickle.dumps(card)) is card is backend_of(cupy.zeros(1))
    assert 0 < card.free_bytes() <= card.device.mem_info[1]


def test_a_failed_factorisation_raises(card):
    with pytest.raises(np.linalg.LinAlgError):
        card.xp.linalg.cholesky(-card.xp.eye(3))


@pytest.mark.parametrize("view", VIEWS)
def test_copies_through_pinned_buffers_arrive_whole(card, view):
    values = VIEWS[view](NORMAL.astype(np.float16))
    out = np.zeros(values.shape, np.float32)
    with closing(link_to(card, cores=4, host_bytes=1 << 18)) as link:
        link.fetch(link.send(values)() * 2, out, 0)()
    np.testing.assert_array_equal(out, 2 * values)


@pytest.mark.parametrize("memory", [None, "12MB"], ids=["kept", "streamed"])
@pytest.mark.parametrize("shape", [(60_000, 80), (250, 16_000)], ids=["tall", "wide"])
def test_host_data_is_fitted_and_mapped_on_the_card(cupy, solver, shape, memory):
    data = reference.decaying(*shape, dtype="float32", offset=100)
    pca = xpca.PCA(5, solver=solver, device="cuda", memory=memory).fit(data)
    assert pca.report_.device.startswith("cuda")
    reference.assert_contract(pca, data)
    scores = pca.transform(data)
    expected = scores.astype(np.float64) @ pca.components_ + pca.mean_
    np.testing.assert_allclose(pca.inverse_transform(scores), expected, atol=1e-4)


@pytest.mark.parametrize("dtype", ["int16", "float32"])
def test_host_sparse_data_is_fitted_on_the_card(cupy, solver, dtype):
    counts = COUNTS.astype(dtype)
    pca = xpca.PCA(4, solver=solver, device="cuda").fit(scipy.sparse.csr_array(counts))
    reference.assert_contract(pca, counts)


@pytest.mark.parametrize("solver", ["eigh", "krylov"])
@pytest.mark.parametrize("form", ["csr", "csc", "coo"])
@pytest.mark.parametrize("turned", [False, True], ids=["tall", "wide"])
def test_sparse_data_stays_on_the_card(cupy, sparse, solver, form, turned):
    counts = (COUNTS.T if turned else COUNTS).astype("float32")
    counts[:, 3] += 1000
    matrix = getattr(sparse, f"{form}_matrix")(scipy.sparse.csr_matrix(counts))
    pca = xpca.PCA(4, solver=solver).fit(matrix)
    scores = pca.transform(matrix)
    assert isinstance(scores, cupy.ndarray)
    reference.assert_scores(pca, scores, reference.assert_contract(pca, counts, scores=False))


def test_duplicate_entries_are_summed_in_a_copy(cupy, sparse):
    once = scipy.sparse.csr_matrix(COUNTS)
    twice = (np.repeat(once.data / 2, 2), np.repeat(once.indices, 2), 2 * once.indptr)
    matrix = sparse.csr_matrix(tuple(map(cupy.asarray, twice)), shape=once.shape)
    reference.assert_contract(xpca.PCA(4, solver="krylov").fit(matrix), COUNTS, scores=False)
    for kept, given in zip((matrix.data, matrix.indices, matrix.indptr), twice, strict=True):
        np.testing.assert_array_equal(kept.get(), given)


@pytest.mark.parametrize("resident", [False, True], ids=["host chunks", "CuPy chunks"])
def test_dask_chunks_are_worked_on_the_card(cupy, solver, resident):
    data = reference.decaying(3000, 40, dtype="float32", offset=100)
    chunks = pytest.importorskip("dask.array").from_array(data, (700, 25))
    chunks = chunks.map_blocks(cupy.asarray, meta=cupy.empty((0, 0), "f")) if resident else chunks
    pca = xpca.PCA(3, solver=solver, device=None if resident else "cuda").fit(chunks)
    scores = pca.transform(chunks).compute()
    assert pca.report_.device == "cuda:0"
    assert isinstance(scores, cupy.ndarray if resident else np.ndarray)
    reference.assert_scores(pca, scores, reference.assert_contract(pca, data, scores=False))


def test_cupy_chunks_on_a_cluster_that_cannot_send_them_are_refused(cupy):
    if any(map(find_spec, ("numba", "rmm"))):
        pytest.skip("Dask can send CuPy arrays here")
    distributed, array = map(pytest.importorskip, ("distributed", "dask.array"))
    chunks = array.ones((100, 4), chunks=50).map_blocks(cupy.asarray, meta=cupy.empty((0, 0)))
    scheduler = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    local = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_kwargs": scheduler}
    with (
        distributed.Client(n_workers=1, threads_per_worker=1, **local),
        pytest.raises(ImportError, match=r"Numba or RMM.*pip install"),
    ):
        xpca.PCA(2).fit(chunks)


@pytest.mark.parametrize("device", [None, "cpu"])
def test_work_follows_the_callers_stream(cupy, device):
    data = reference.decaying(20_000, 50, dtype="float32")
    with cupy.cuda.Stream(non_blocking=True):
        ready, late = cupy.asarray(data), cupy.zeros(data.shape, "float32")
        delay(cupy)
        late += ready
        reference.assert_contract(xpca.PCA(3, device=device).fit(late), data)


@pytest.mark.parametrize("second", ["default", "another"])
def test_batches_and_results_may_each_use_another_stream(cupy, second):
    data = reference.decaying(3000, 40, dtype="float32")
    streams = [cupy.cuda.Stream(non_blocking=True) for _ in range(2)]
    pca = xpca.PCA(3)
    for stream, batch in zip(streams, np.split(data, 2), strict=True):
        with stream if stream is streams[0] or second == "another" else cupy.cuda.Stream.null:
            delay(cupy)
            pca.partial_fit(cupy.asarray(batch))
    with streams[0]:
        axes = pca.components_
    assert np.allclose(np.linalg.norm(axes.get(), axis=1), 1)
    reference.assert_contract(pca, data)


@pytest.mark.parametrize("kind", ["outlying row", "zeros and ones"])
def test_long_running_sums_neither_flatter_nor_force_float64(cupy, kind):
    if kind == "outlying row":
        data = np.random.default_rng(0).standard_normal((20, 8000), np.float32)
        data[3] *= 100
    else:
        data = (np.random.default_rng(0).random((100_000, 60)) < 0.3).astype(np.float32)
    for precision, allowed in [("full", {"float32"}), ("auto", {"float16", "float32"})]:
        pca = xpca.PCA(5, precision=precision).fit(cupy.asarray(data))
        reference.assert_contract(pca, data)
        assert pca.report_.precision in allowed


def test_results_ignore_the_tf32_switch(cupy):
    """`CUPY_TF32=1` makes this same setting."""
    core, data = cupy._core, cupy.asarray(NORMAL[:600, :40] + 3, "float32")

    def results():
        kernel, pca = xpca.KernelPCA(4, kernel="rbf"), xpca.PCA(4, solver="krylov").fit(data)
        scores = kernel.fit_transform(data), kernel.transform(data), pca.transform(data)
        return *scores, pca.reconstruct(data), pca.score_samples(data), data @ data.T

    *plain, plain_product = results()
    before = core.get_compute_type("f")
    core.set_compute_type("f", core._routines_linalg.COMPUTE_TYPE_TF32)
    try:
        *switched, product = results()
    finally:
        core.set_compute_type("f", before)
    if (product == plain_product).all():
        pytest.skip("this card has no TF32")
    for result, expected in zip(switched, plain, strict=True):
        np.testing.assert_array_equal(result.get(), expected.get())


@pytest.mark.parametrize("scale", [False, True])
@pytest.mark.parametrize("unit", [1e-38, 1e-37, 1e-30, 1e37])
@pytest.mark.parametrize("shape", [(600, 30), (30, 600)], ids=["tall", "wide"])
def test_units_at_the_ends_of_float32(cupy, shape, unit, scale):
    data = (reference.decaying(*shape, offset=0) * unit).astype(np.float32)
    pca = xpca.PCA(3, scale=scale).fit(cupy.asarray(data))
    exact = reference.Reference(data, scale=scale)
    centred = (data - exact.mean) / exact.scale
    _, singular, axes = np.linalg.svd(centred, full_matrices=False)
    found = to_numpy(pca.components_)
    np.testing.assert_allclose(np.abs(found @ axes[:3].T), np.eye(3), atol=1e-3)
    np.testing.assert_allclose(to_numpy(pca.singular_values_), singular[:3], rtol=1e-4)
    scores = pca.transform(cupy.asarray(data))
    assert scores.dtype == "float32"
    assert_close(scores, centred @ found.T, 1e-5)
    assert_close(
        pca.inverse_transform(scores), centred @ found.T @ found * exact.scale + exact.mean, 1e-5
    )


def test_a_dia_matrix_on_another_card(cupy, sparse):
    if cupy.cuda.runtime.getDeviceCount() < 2:
        pytest.skip("needs two GPUs")
    banded = scipy.sparse.dia_matrix((NORMAL[:3, :40], [-5, 0, 2]), shape=(60, 40))
    with cupy.cuda.Device(1):
        matrix = sparse.dia_matrix(
            tuple(map(cupy.asarray, (banded.data, banded.offsets))), (60, 40)
        )
    pca = xpca.PCA(3).fit(matrix)
    assert pca.report_.device == "cuda:1"
    reference.assert_contract(pca, banded.toarray(), scores=False)


def test_a_pool_limit_gives_a_result_or_the_budgets_error(cupy):
    pool, data = cupy.get_default_memory_pool(), NORMAL.astype(np.float32)
    gc.collect()
    pool.free_all_blocks()
    pool.set_limit(pool.total_bytes() + (20 << 20))
    try:
        narrow = xpca.PCA(3, device="cuda").fit(data[:, :300])
        with pytest.raises(BudgetError, match="cuda:0"):
            xpca.PCA(solver="eigh", device="cuda").fit(np.tile(data, 2))
        with pytest.raises(BudgetError, match="ran out of memory"), backend_named("cuda").active():
            cupy.empty(30 << 20, "uint8")
    finally:
        pool.set_limit(0)
    reference.assert_contract(narrow, data[:, :300])


@pytest.mark.parametrize("solver", ["krylov", "gradient"])
def test_small_eigenproblems_are_solved_on_the_host(cupy, counting, solver):
    data = cupy.asarray(reference.decaying(2000, 600, dtype="float32"))
    with counting() as record:
        xpca.PCA(8, solver=solver).fit(data)
    assert not [work for work in record if work.name == "syevd"]


def test_an_array_is_fitted_on_its_own_card(cupy, solver):
    if cupy.cuda.runtime.getDeviceCount() < 2:
        pytest.skip("needs two GPUs")
    data = reference.decaying(3000, 40, dtype="float32")
    with cupy.cuda.Device(1):
        on_second = cupy.asarray(data)
    pca = xpca.PCA(3, solver=solver).fit(on_second)
    assert pca.report_.device == "cuda:1"
    assert pca.components_.device.id == pca.transform(on_second).device.id == 1
    assert cupy.cuda.get_device_id() == 0
    reference.assert_contract(pca, data)


def test_an_array_of_over_two_billion_entries(cupy, card):
    if card.free_bytes() < 8e9:
        pytest.skip("needs 8 GB of free GPU memory")
    rows, marked = 2**25 + 4096, 1024
    data = cupy.zeros((rows, 64), "uint8")
    data[-marked:, 63] = 200
    pca = xpca.PCA(1).fit(data)
    share = marked / rows
    variance = 200**2 * share * (1 - share) * rows / (rows - 1)
    np.testing.assert_allclose(to_numpy(pca.explained_variance_), [variance], rtol=1e-8)
    np.testing.assert_allclose(to_numpy(pca.transform(data)[-1]), [200 * (1 - share)], rtol=1e-8)
