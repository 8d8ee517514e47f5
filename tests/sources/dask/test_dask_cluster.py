"""A real cluster of separate processes on the loopback interface."""

import gc
import os
import pickle
import subprocess
import sys
import time
from functools import partial

import numpy as np
import pytest
import reference
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal

import xpca

distributed = pytest.importorskip("distributed")
dask = pytest.importorskip("dask")
da = pytest.importorskip("dask.array")

X = reference.decaying(3000, 40, dtype="float32", offset=100)


@pytest.fixture(scope="module")
def cluster():
    with distributed.LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        resources={"licence": 1},
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
    ) as cluster:
        yield cluster


@pytest.fixture
def client(cluster):
    with distributed.Client(cluster) as client:
        client.wait_for_workers(2)
        yield client


def test_every_solver_meets_the_contract(client, solver):
    data = da.from_array(X, ((0, 700, 1, 1299, 1000), 25)).persist()
    pca = xpca.PCA(4, solver=solver).fit(data)
    expected = reference.assert_contract(pca, X, scores=False)
    reference.assert_scores(pca, pca.transform(data).compute(), expected)


def test_sparse_chunks_with_weights_and_progress(client, capsys):
    rng = np.random.default_rng(0)
    counts, weights = rng.poisson(2 / np.arange(1, 61), (2000, 60)), rng.random(2000)
    data = da.from_array(counts, (300, 60)).map_blocks(sp.csr_array)
    pca = xpca.PCA(3, solver="krylov", progress=True)
    pca.fit(data, sample_weight=da.from_array(weights, 500))
    reference.assert_contract(pca, counts, weights=weights, scores=False)
    assert "2.00k/2.00k" in capsys.readouterr().err


@pytest.mark.parametrize("kind", ["array", "frame"])
def test_lazy_scores_keep_their_persisted_input_alive(client, kind):
    data = da.from_array(X, (500, 40))
    data = (data.to_dask_dataframe() if kind == "frame" else data).persist()
    pca = xpca.PCA(4)
    data = pca.fit_transform(data)
    gc.collect()
    client.submit(int, pure=False).result()  # By now the scheduler has heard of released futures.
    reference.assert_scores(pca, data.compute(), reference.Reference(X))


def test_the_inputs_resources_are_reserved_as_for_dasks_own_operations(client):
    def require_licence(chunk):
        assert distributed.get_worker().state.available_resources == {"licence": 0}
        return chunk

    with dask.annotate(resources={"licence": 1}):
        data = da.from_array(X, (1000, 40)).map_blocks(require_licence, meta=X[:0])
    with dask.config.set({"optimization.fuse.active": False}):  # Fusing drops annotations.
        pca = xpca.PCA(4)
        scores = pca.fit_transform(data).compute()
    reference.assert_scores(pca, scores, reference.Reference(X))


def test_a_worker_killed_midway_changes_no_bit(client, tmp_path):
    def die_once(chunk, block_id):
        if block_id[0] == 17 and not (tmp_path / "died").exists():
            (tmp_path / "died").touch()
            os._exit(1)
        return chunk

    data = da.from_array(X, (100, 40))
    workers = set(client.nthreads())
    survivor = xpca.PCA(4).fit(data.map_blocks(die_once, meta=X[:0]))
    client.wait_for_workers(2)
    assert set(client.nthreads()) != workers
    assert_array_equal(survivor.components_, xpca.PCA(4).fit(data).components_)
    reference.assert_contract(survivor, X, scores=False)


def test_what_reaches_the_client_does_not_grow_with_the_rows(client, monkeypatch):
    def received(n_rows):
        results.clear()
        data = da.random.default_rng(0).standard_normal((n_rows, 64), chunks=(2000, 64))
        assert xpca.PCA(4).fit(data).n_samples_ == n_rows
        *counts, moments = results
        assert {type(count) for count in counts} == {int}  # They move the progress bar.
        assert len(counts) <= 64
        return len(pickle.dumps(moments))

    def recorded(future):
        results.append(result_of(future))
        return results[-1]

    results, result_of = [], distributed.Future.result
    monkeypatch.setattr(distributed.Future, "result", recorded)
    for n_rows in (4000, 60_000):
        assert received(n_rows) == pytest.approx(8 * 64 * (64 + 9), abs=1000)


@pytest.mark.parametrize("scheduler", [None, "threads"], ids=["cluster", "threads"])
def test_the_first_bad_value_is_named_even_if_its_chunk_comes_last(client, scheduler, tmp_path):
    def delayed(chunk, block_id):
        time.sleep(0.3 * (block_id[0] == 1))
        return chunk

    values, pca = X.copy(), xpca.PCA(4).fit(X)
    values[777:, 3] = np.inf
    data = da.from_array(values, (500, 40)).map_blocks(delayed, meta=X[:0])
    with dask.config.set(scheduler=scheduler or client):
        for use in (pca.fit, partial(pca.transform, out=tmp_path / "scores.npy")):
            with pytest.raises(ValueError, match="row 777, column 3"):
                use(data)


def test_the_command_has_the_workers_read_the_shards(cluster, tmp_path):
    names = [f"part{index}.npy" for index in range(7)]
    for name, shard in zip(names, np.split(X, [0, 1, 500, 900, 1700, 2900]), strict=True):
        np.save(tmp_path / name, shard)
    # The paths are relative to a folder that the workers were not started in.
    command = [sys.executable, "-m", "xpca", "reduce", *names, "-k", "4", "-o", "scores.npy"]
    command += ["--scheduler", cluster.scheduler_address]
    environment = {**os.environ, "PYTHONPATH": os.path.dirname(xpca.__path__[0])}
    subprocess.run(command, cwd=tmp_path, env=environment, check=True)
    expected = reference.Reference(X)
    assert_allclose(
        abs(np.load(tmp_path / "scores.npy")),
        abs(expected.standardized @ expected.components[:4].T),
        atol=1e-3,
    )
