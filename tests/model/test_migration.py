"""What release 0.1.0 stored still opens, and gives that release's results."""

import io
import pickle
import subprocess
import sys
import zipfile
from pathlib import Path

import joblib
import numpy as np
import pytest
import reference
import released
from numpy.testing import assert_allclose
from released import NUMBERS, X, frame
from sklearn.base import clone

import xpca


def stored(name):
    with zipfile.ZipFile(released.ARCHIVE) as archive:
        return archive.read(name)


def unpickled(name):
    return pickle.loads(stored(f"{name}.pickle"))


def assert_same_scores(estimator, name):
    expected = np.load(io.BytesIO(stored(f"{name}.npy")))
    tolerance = (1e-5 if "float32" in name else 1e-12) * np.abs(expected).max()
    assert_allclose(estimator.transform(released.FITTED[name][1]), expected, 0, tolerance)


@pytest.mark.parametrize("name", released.FITTED)
def test_a_pickle(name):
    estimator, fresh = unpickled(name), released.FITTED[name][0]()
    assert type(estimator) is type(fresh)
    # The steps only: a pipeline's own defaults change with scikit-learn's version.
    cloned = clone(estimator)
    assert repr(getattr(cloned, "steps", cloned)) == repr(getattr(fresh, "steps", fresh))
    assert hasattr(estimator, "feature_names_in_") == hasattr(fresh, "feature_names_in_")
    assert_same_scores(estimator, name)
    assert_same_scores(pickle.loads(pickle.dumps(estimator)), name)


@pytest.mark.parametrize("name", released.SAVED)
def test_a_model_file(name, tmp_path):
    (tmp_path / "model").write_bytes(stored(f"{name}.npz"))
    assert_same_scores(xpca.load(tmp_path / "model"), name)


@pytest.mark.parametrize("name", [name for name in released.FITTED if name != "pipeline"])
def test_a_pickle_can_be_saved(name, tmp_path):
    unpickled(name).save(tmp_path / "model")
    assert_same_scores(xpca.load(tmp_path / "model"), name)


@pytest.mark.parametrize("name", ["plain", "batches", "svd-batches", "numbered-batches", "merged"])
def test_partial_fit_goes_on(name):
    pca = unpickled(name).partial_fit(frame(2 * X, NUMBERS))
    reference.assert_contract(pca, np.vstack([X, 2 * X]))


def test_a_single_row_goes_on():
    reference.assert_contract(unpickled("one-row").partial_fit(X[1:]), X)


@pytest.mark.parametrize("name", ["numbered", "numbered-batches", "merged", "kernel-cosine"])
def test_numbered_columns_are_still_checked(name):
    with pytest.raises(ValueError, match="same order"):
        unpickled(name).transform(frame(X, NUMBERS[::-1]))


@pytest.mark.parametrize("name", ["unfitted", "kernel-unfitted"])
def test_an_unfitted_estimator(name):
    old, new = unpickled(name), released.OTHERS[name]()
    assert old.get_params() == new.get_params()
    assert_allclose(old.fit_transform(X), new.fit_transform(X))


def test_files_and_reports_and_output_settings():
    assert unpickled("files") == released.OTHERS["files"]()
    report = unpickled("report")
    assert (report.solver, report.converged, report.precision) == ("svd", True, "")
    assert list(unpickled("pipeline").transform(X)) == ["pca0", "pca1"]


def test_the_oldest_protocol_and_joblib(tmp_path):
    (tmp_path / "dump").write_bytes(stored("several.joblib"))
    mapped = joblib.load(tmp_path / "dump", mmap_mode="r")
    for several in (mapped, pickle.loads(stored("several.protocol-0"))):
        for estimator, name in zip(several, ["plain", "merged", "kernel-rbf"], strict=True):
            assert_same_scores(estimator, name)


@pytest.mark.parametrize("name", ["merged", "report"])
def test_a_process_that_has_not_imported_xpca(name):
    code = "import pickle, sys; x = pickle.load(sys.stdin.buffer); print(getattr(x, 'report_', x))"
    output = subprocess.check_output(
        [sys.executable, "-c", code],
        input=stored(f"{name}.pickle"),
        cwd=Path(xpca.__file__).parent.parent,
    )
    assert b"converged=True" in output


def test_old_code_has_no_aliases():
    for statement in ("from xpca._estimator import load", "import xpca._model_file"):
        with pytest.raises(ImportError):
            exec(statement)
