"""Dask arrays against dask-ml, and the traffic of a pass against the formula in docs/dask.md."""

import logging
import tracemalloc
from functools import partial

import pytest

from xpca._bench import workloads
from xpca._bench.fits import xpca_fit
from xpca._bench.race import NEEDS_THOROUGH, baseline, ours, peer, tuned
from xpca._operators.rounding import N_PROBES
from xpca._solvers.search import block_width

da = pytest.importorskip("dask.array")
distributed = pytest.importorskip("distributed")
TABLE = "Dask"
_CHUNKS = 8
# What Dask counts for the Python objects around the arrays.
_ENVELOPE_BYTES = 2000


def dask_ml_fit(data, k, **settings):
    from dask_ml.decomposition import PCA

    return PCA(k, random_state=0, **settings).fit(data)


def chunked(values, count=_CHUNKS):
    return da.from_array(values, chunks=(-(-len(values) // count), -1), name=False)


def test_embeddings(race, quick, thorough):
    workload = workloads.dense("embeddings", quick)
    data, k = chunked(workload.data), workload.k
    theirs = partial(dask_ml_fit, data, k)
    contenders = [
        ours("xpca", partial(xpca_fit, data, k)),
        baseline("xpca, in memory", partial(xpca_fit, workload.data, k)),
        peer("dask-ml", theirs, target=5, needs="dask_ml", once=True),
        # No count of its power iterations is accurate enough, since they aren't orthogonalised.
        tuned(
            "dask-ml, full SVD",
            partial(theirs, svd_solver="full"),
            skip="" if thorough or quick else NEEDS_THOROUGH,
            needs="dask_ml",
            once=True,
        ),
    ]
    about = f"{workload.about}, {_CHUNKS} chunks, Dask's threads"
    reference = workload.reference
    _, models = race(
        TABLE, "embeddings", contenders, error=reference.fit_error, data=workload.data, about=about
    )
    reference.check_contract(models["xpca"])


@pytest.fixture(scope="module")
def client():
    options = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with (
        distributed.LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs=options,
            silence_logs=logging.ERROR,
        ) as cluster,
        distributed.Client(cluster) as client,
    ):
        yield client


def transfers(client):
    """The sizes of the partial results, and of the chunks, that workers sent since last asked."""

    def drain(dask_worker):
        sent = [item for x in dask_worker.transfer_outgoing_log for item in x["keys"].items()]
        dask_worker.transfer_outgoing_log.clear()
        return sent

    sent = [(str(key), size) for each in client.run(drain).values() for key, size in each]
    results = [size for key, size in sent if "xpca-part" in key or "xpca-merge" in key]
    return results, [size for key, size in sent if "xpca-" not in key]


@pytest.mark.parametrize("solver", ["eigh", "krylov"])
def test_traffic_on_a_cluster(race, quick, client, solver):
    workload = workloads.dense("embeddings", quick)
    d, k, count = workload.data.shape[1], workload.k, 4 * _CHUNKS
    data = chunked(workload.data, count)
    futures = client.scatter([chunk.compute(scheduler="sync") for chunk in data.blocks], hash=False)
    shapes = [(size, d) for size in data.chunks[0]]
    pairs = zip(futures, shapes, strict=True)
    data = da.concatenate([da.from_delayed(*pair, data.dtype) for pair in pairs]).persist()
    distributed.wait(data)
    fit = partial(xpca_fit, data, k, solver=solver)
    transfers(client)
    passes = fit().report_.passes
    results, chunks = transfers(client)
    record, _ = race(
        TABLE,
        f"embeddings on a cluster, {solver}",
        [ours("xpca", fit)],
        error=workload.reference.fit_error,
        data=workload.data,
        rounds=1,
        about=f"{workload.about}, {count} chunks held by 2 worker processes",
    )
    length, vectors = (d, d + 9) if solver == "eigh" else (d + 1, block_width(k, d))
    least, size = 8 * length * vectors, 8 * length * (vectors + N_PROBES)
    record.ours.note = (
        f"moved {sum(results) / passes / 1e6:,.1f} MB a pass, of at most {count * size / 1e6:,.1f}"
        f" MB; Dask moved {len(chunks)} chunks"
    )
    assert least <= max(results) <= size + _ENVELOPE_BYTES
    assert sum(results) / passes <= count * size


def test_the_clients_memory_does_not_grow_with_the_rows(race, quick, client):
    def fit(n_rows):
        data = da.random.default_rng(0).standard_normal((n_rows, 64), chunks=(n_rows // 8, 64))
        return xpca_fit(data, 4)

    def peak_bytes(n_rows):
        tracemalloc.start()
        try:
            assert fit(n_rows).n_samples_ == n_rows
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    few, many = 4000, 400_000 if quick else 1_000_000
    about = f"{many:,} × 64, float64, k = 4, drawn by 2 worker processes"
    contenders = [ours("xpca", partial(fit, many))]
    record, _ = race(TABLE, "the client's memory", contenders, rounds=1, about=about)
    small, large = peak_bytes(few), peak_bytes(many)
    record.ours.note = f"client's peak {large / 1e6:.1f} MB; {small / 1e6:.1f} MB for {few:,} rows"
    assert large < small + 1e6
