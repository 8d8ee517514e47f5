"""Pickles and `save`: what they hold, and what they must not overwrite."""

import copy
import io
import pickle

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import reference
import released
from numpy.testing import assert_array_equal

import xpca

X = reference.decaying(60, 5)
ESTIMATORS = [xpca.PCA(2), xpca.KernelPCA(2, kernel="rbf")]


def restored(value):
    """Through a pickle that may name only one thing of xpca's."""

    class OneName(pickle.Unpickler):
        def find_class(self, module, name):
            assert not module.startswith("xpca") or (module, name) == ("xpca", "_unpickle")
            return super().find_class(module, name)

    return OneName(io.BytesIO(pickle.dumps(value))).load()


@pytest.mark.parametrize("name", released.FITTED)
def test_a_pickle_holds_one_name(name):
    fit, rows = released.FITTED[name]
    estimator = fit()
    again = restored(estimator)
    assert (type(again), repr(again)) == (type(estimator), repr(estimator))
    assert type(again.transform(rows)) is type(estimator.transform(rows))
    assert_array_equal(again.transform(rows), estimator.transform(rows), strict=True)


@pytest.mark.parametrize("name", ["unfitted", "kernel-unfitted", "report", "files"])
def test_other_objects_hold_one_name(name):
    value = released.OTHERS[name]()
    assert repr(restored(value)) == repr(value)


def test_too_few_rows_for_a_result_are_pickled_and_go_on():
    pca = restored(xpca.PCA(3).partial_fit(X[:1]))
    reference.assert_contract(pca.partial_fit(X[1:]), X)


def test_a_pickle_of_a_newer_format_is_refused():
    function, (header, arrays) = xpca.PCA(2).fit(X)._state.__reduce__()
    with pytest.raises(ValueError, match=r"pickle .* version 3, newer .* Upgrade"):
        function(header | {"version": 3}, arrays)


def test_a_copy_goes_its_own_way():
    pca = xpca.PCA(2).fit(X[:30])
    for twin in (copy.copy(pca), copy.deepcopy(pca)):
        reference.assert_contract(twin.partial_fit(X[30:]), X)
        reference.assert_contract(pca, X[:30])


@pytest.mark.parametrize("name", [name for name in released.FITTED if "kernel" in name])
def test_a_kernel_model_is_saved(name, tmp_path):
    fit, rows = released.FITTED[name]
    model = fit()
    model.save(tmp_path / "model")
    loaded = xpca.load(tmp_path / "model")
    assert (loaded.get_params(), loaded.gamma_) == (model.get_params(), model.gamma_)
    assert repr(loaded.report_) == repr(model.report_)
    for attribute in ("eigenvalues_", "eigenvectors_", "X_fit_"):
        assert_array_equal(getattr(loaded, attribute), getattr(model, attribute), strict=True)
    assert_array_equal(loaded.transform(rows), model.transform(rows), strict=True)


@pytest.mark.parametrize("estimator", ESTIMATORS, ids=repr)
@pytest.mark.parametrize("opened", [str, lambda name: np.load(name, mmap_mode="r")])
def test_saving_over_the_input_is_refused(estimator, opened, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("raw.npy", X)
    estimator.fit(opened("raw.npy"))
    monkeypatch.chdir(tmp_path.parent)
    with pytest.raises(ValueError, match="overwrite the input"):
        estimator.save(tmp_path / "raw.npy")
    assert_array_equal(np.load(tmp_path / "raw.npy"), X)
    assert b"raw.npy" not in pickle.dumps(estimator)


def test_every_batch_and_merged_input_is_protected(tmp_path):
    paths = [tmp_path / f"{number}.npy" for number in range(3)]
    for path in paths:
        np.save(path, X)
    pca = xpca.PCA(3).fit(paths[0]).partial_fit(paths[1]).merge(xpca.PCA(3).fit(paths[2]))
    for path in paths:
        with pytest.raises(ValueError, match="overwrite the input"):
            pca.truncate(2).save(path)


def test_the_covariance_can_be_left_out_but_not_made_up(tmp_path):
    xpca.PCA(2).fit(X).save(tmp_path / "model", covariance=False)
    with np.load(tmp_path / "model") as file:
        assert not [name for name in file if name.startswith("moments")]
    with pytest.raises(ValueError, match="no covariance to save"):
        xpca.load(tmp_path / "model").save(tmp_path / "model", covariance=True)


def test_a_wide_covariance_is_kept_in_memory_and_saved_only_if_asked(tmp_path):
    data = reference.decaying(1500, 300, dtype=np.float32)
    pca, path, matrix_bytes = xpca.PCA(60).fit(data[:1000]), tmp_path / "model", 8 * 300**2
    pca.save(path)
    assert max(path.stat().st_size, len(pickle.dumps(pca))) < matrix_bytes / 4
    with pytest.raises(ValueError, match="covariance=True"):
        xpca.load(path).partial_fit(data[1000:])
    pca.save(path, covariance=True)
    for kept in (restored(xpca.load(path)), copy.deepcopy(pca), pca):
        reference.assert_contract(kept.partial_fit(data[1000:]), data)


@pytest.mark.parametrize(
    ("solver", "method"), [("eigh", "fit"), ("svd", "fit"), ("auto", "partial_fit")]
)
def test_a_wide_covariance_is_saved_after_batches_and_named_solvers(solver, method, tmp_path):
    data = reference.decaying(700, 260)
    getattr(xpca.PCA(2, solver=solver), method)(data[:400]).save(tmp_path / "model")
    reference.assert_contract(xpca.load(tmp_path / "model").partial_fit(data[400:]), data)


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_a_list_column_is_found_by_its_name(method, tmp_path):
    both, other, path = (tmp_path / name for name in ("both.parquet", "other.parquet", "model"))
    pq.write_table(pa.table({"image_emb": list(-X), "text_emb": list(X)}), both)
    pq.write_table(pa.table({"image_emb": list(-X)}), other)
    pca = getattr(xpca.PCA(2), method)(xpca.Files(both, columns="text_emb"))
    pca.save(path)
    for model in (pca, restored(pca), xpca.load(path), pca.truncate(1)):
        assert_array_equal(model.transform(both), model.transform(X))
        for call in (model.transform, model.partial_fit):
            with pytest.raises(ValueError, match="text_emb"):
                call(other)
    assert_array_equal(pca.transform(xpca.Files(other, columns="image_emb")), pca.transform(-X))
