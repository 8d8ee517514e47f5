"""One job at a time in a folder or a checkpoint, and no lock outlives its job."""

import os
import signal

import numpy as np
import pytest
from commands import exact_scores, in_empty_folder, matrix, run, run_child, save_shards  # noqa: F401
from numpy.testing import assert_allclose

from xpca._cli import job

X = matrix()
JOBS = [
    ("reduce 'in/*.npy' -k 2 -o out/ -f", "reduce 'in/*.npy' -k 3 -o ./out -f"),
    ("reduce 'in/*.npy' -k 2 -o out/", "transform model.npz in/part-0.npy -o out/ -f"),
    ("fit 'in/*.npy' -k 2 -o a.npz --checkpoint c", "fit 'in/*.npy' -o b.npz --checkpoint c -f"),
]


@pytest.fixture(autouse=True)
def _inputs(in_empty_folder):  # noqa: F811
    save_shards(X)
    run("fit 'in/*.npy' -k 1 -o model.npz")


@pytest.mark.parametrize(("first", "second"), JOBS)
def test_a_second_job_is_refused(first, second, monkeypatch):
    plain, results = job.fit, []

    def fit_beside_the_second(*arguments):
        # Twice, since a refused job must leave the lock in place.
        results.extend(run_child(second, int) for _ in range(2))
        return plain(*arguments)

    monkeypatch.setattr(job, "fit", fit_beside_the_second)
    run(first)
    assert [status for status, _ in results] == [1, 1]
    assert all("Another job is using" in errors for _, errors in results)
    if "out/" in first:
        assert_allclose(np.load("out/part-0.npy"), exact_scores(X, 2)[:100], atol=1e-9)


def die_in_the_fit():
    job.fit = lambda *_: signal.raise_signal(signal.SIGKILL)


@pytest.mark.parametrize(("first", "second"), JOBS[::2])
def test_a_killed_job_holds_no_lock(first, second):
    assert run_child(first, die_in_the_fit)[0] == -signal.SIGKILL
    run(second)


def test_a_job_that_is_refused_leaves_no_folder():
    assert run_child("reduce 'in/*.npy' -k 9 -o new/out/ --checkpoint c", int)[0] == 1
    assert sorted(os.listdir()) == ["in", "model.npz"]
