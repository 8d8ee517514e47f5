"""Dask arrays against dask-ml, and the traffic of a pass against the formula in docs/dask.md."""

from functools import partial

import pytest

from bench import workloads
from bench.fits import xpca_fit
from bench.race import baseline, ours, peer, tuned

da = pytest.importorskip("dask.array")
TABLE = "Dask"
_CHUNKS = 8


def dask_ml_fit(data, k, **settings):
    from dask_ml.decomposition import PCA

    return PCA(k, random_state=0, **settings).fit(data)


def chunked(values, count=_CHUNKS):
    return da.from_array(values, chunks=(-(-len(values) // count), -1), name=False)


def test_embeddings(race, quick):
    workload = workloads.dense("embeddings", quick)
    data, k = chunked(workload.data), workload.k
    theirs = partial(dask_ml_fit, data, k)
    contenders = [
        ours("xpca", partial(xpca_fit, data, k)),
        baseline("xpca, in memory", partial(xpca_fit, workload.data, k)),
        peer("dask-ml", theirs, target=5, needs="dask_ml", once=True),
        tuned(
            "dask-ml, 8 power iterations",
            partial(theirs, svd_solver="randomized", iterated_power=8),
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
    distributed = pytest.importorskip("distributed")
    options = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with (
        distributed.LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs=options,
        ) as cluster,
        distributed.Client(cluster) as client,
    ):
        yield client


def bytes_sent(client):
    """All that workers have sent, to one another or towards the client."""
    sent = client.run(lambda dask_worker: [x["total"] for x in dask_worker.transfer_outgoing_log])
    return sum(map(sum, sent.values()))


def test_traffic_on_a_cluster(race, quick, client):
    workload = workloads.dense("embeddings", quick)
    d, k, count = workload.data.shape[1], workload.k, 4 * _CHUNKS
    data = chunked(workload.data, count)
    futures = client.scatter([chunk.compute(scheduler="sync") for chunk in data.blocks], hash=False)
    shapes = [(size, d) for size in data.chunks[0]]
    pairs = zip(futures, shapes, strict=True)
    data = da.concatenate([da.from_delayed(*pair, data.dtype) for pair in pairs])
    fit = partial(xpca_fit, data, k, solver="eigh")
    before = bytes_sent(client)
    passes = fit().report_.passes
    measured, most = (bytes_sent(client) - before) / passes, count * 8 * d * (d + 3)
    record, _ = race(
        TABLE,
        "embeddings on a cluster",
        [ours("xpca", fit)],
        error=workload.reference.fit_error,
        data=workload.data,
        about=f"{workload.about}, {count} chunks held by 2 worker processes",
    )
    record.ours.note = (
        f"moved {measured / 1e6:,.1f} MB a pass; the formula's bound is {most / 1e6:,.1f} MB"
    )
    assert most / count <= measured <= most
