"""Jobs that xpca 0.1.0 left half done go on. `data/write_jobs.py` made them with that release."""

import hashlib
import io
import json
import os
import pickle
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from commands import exact_scores, files, in_empty_folder, refusal, run  # noqa: F401
from numpy.testing import assert_allclose, assert_array_equal

import xpca

REDUCE = "reduce 'in/*.npy' -k 2 --scale -o reduced/"
TABLES = "reduce 'in/*.csv' -k 1 --exclude d --missing impute --dtype float32 -o tables/"
TRANSFORM = "transform model.npz 'in/*.npy' -o transformed/"
FIT = "fit 'in/*.npy' -k 2 --checkpoint in-a-pass -o fitted.npz"


def old_stamp(*state, protocol=None):
    pickler = pickle.Pickler(pickled := io.BytesIO(), protocol)
    pickler.fast = True
    pickler.dump([state])
    return hashlib.sha256(pickled.getvalue()).hexdigest()[:32]


@pytest.fixture(autouse=True)
def X(in_empty_folder):  # noqa: F811
    """Unpacks the jobs, as if they had run in this folder."""
    shutil.unpack_archive(Path(__file__).parent / "data" / "jobs-0.1.0.zip")
    changes = {}
    for name, state in json.loads(Path("states.json").read_text()).items():
        path = Path("in", Path(name).name).resolve()
        now = path.stat()
        stamp = old_stamp(str(path), now.st_size, now.st_mtime_ns, now.st_ctime_ns)
        changes |= {name: str(path), old_stamp(name, *state, protocol=4): stamp}
    for path in Path().rglob("*.json"):
        text = path.read_text()
        for old, new in changes.items():
            text = text.replace(json.dumps(old), json.dumps(new))
        path.write_text(text)
        if path.parent.name == "shards":
            os.utime(Path(path.parts[0], path.stem), ns=(0, json.loads(text)["file"][1]))
    return np.concatenate([np.load(f"in/part-{number}.npy") for number in range(3)])


def old_model(folder):
    """The arrays of the finished model in `folder`, read by NumPy alone."""
    archives = (dict(np.load(path)) for path in Path(folder).glob("*.npz"))
    (model,) = (arrays for arrays in archives if "components" in arrays)
    return model


@pytest.mark.parametrize("line", [REDUCE, TABLES, TRANSFORM])
def test_finished_shards_are_skipped(line):
    finished = files(line.split()[-1])
    assert "1 file written, 2 skipped" in run(line).stderr
    assert finished.items() < files(line.split()[-1]).items()
    assert "0 files written, 3 skipped" in run(line).stderr


def test_the_last_shard_comes_from_the_same_model_which_drops_its_covariance(X):
    model = old_model("reduced/.xpca/fit")
    assert "moments/scatter" in model
    assert "the fit had finished" in run(REDUCE).stderr
    expected = (X[60:] - model["mean"]) / model["scale"] @ model["components"].T
    assert_allclose(np.load("reduced/part-2.npy"), expected, atol=1e-12)
    (kept,) = Path("reduced/.xpca/fit").iterdir()
    assert_array_equal(np.load(kept)["components"], model["components"])
    assert not [name for name in np.load(kept) if name.startswith("moments")]


def test_text_can_stay_exact_in_the_remaining_shards():
    assert "2 skipped" in run(f"{TABLES} --no-escape-formulas").stderr
    assert {*pd.read_csv("tables/part-0.csv").note, *pd.read_csv("tables/part-2.csv").note} == {
        "=1+1"
    }


def test_other_jobs_are_still_told_apart(X):
    assert "not from this job" in refusal(REDUCE.replace("--scale", ""))
    assert "other options" in refusal(f"{TRANSFORM} --dtype float16")
    assert "another model" in refusal(TRANSFORM.replace("transformed", "reduced"))
    assert "-k has changed" in refusal(FIT.replace("-k 2", "-k 3"))
    assert "list of inputs" in refusal(FIT.replace("*", "part-0"))
    assert "2 skipped" in run(REDUCE).stderr
    np.save("in/part-1.npy", X[:30])
    assert "another input" in refusal(TRANSFORM)
    assert "part-1.npy has changed" in refusal(FIT)


def test_a_checkpoint_within_a_pass_gives_the_right_model(X):
    run(FIT)
    pca = xpca.load("fitted.npz")
    assert pca.n_samples_ == len(X)
    assert_allclose(pca.transform(X), exact_scores(X, 2), atol=1e-9)
    assert not Path("in-a-pass").exists()


def test_a_checkpoint_with_a_finished_fit_is_not_fitted_again():
    model = old_model("fitted")
    line = "reduce 'in/*.npy' -k 2 --checkpoint fitted -o scores.npy --model again.npz"
    assert "the fit had finished" in run(line).stderr
    assert_array_equal(xpca.load("again.npz").components_, model["components"])
    assert not Path("fitted").exists()
