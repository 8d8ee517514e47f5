"""Saved models: what survives, what NumPy alone can read, and what is refused."""

import io
import json
import tracemalloc
import zipfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import reference
from numpy.testing import assert_allclose, assert_array_equal

import xpca
from xpca._model.file import read_model, write_model

X = reference.decaying(200, 6, dtype=np.float64, offset=3.0)
FORMAT_1 = Path(__file__).parent / "data" / "format-1.npz"


def format_1_data():
    """What format-1.npz was fitted to, with `PCA(2, scale=True, whiten=True)`."""
    return pd.DataFrame(np.arange(1.0, 31).reshape(10, 3) ** 2 % [7, 11, 13], columns=list("abé"))


@pytest.fixture
def path(tmp_path):
    xpca.PCA(3, scale=True).fit(X).save(tmp_path / "model.npz")
    return tmp_path / "model.npz"


def rewrite(path, entries=None, save=np.savez, **changes):
    """Change header `entries` and arrays, with NumPy alone. None removes an array."""
    with np.load(path) as file:
        arrays = dict(file)
    header = json.loads(arrays["header"].item()) | (entries or {})
    arrays |= {"header": json.dumps(header).encode(), **changes}
    save(path, **{name: array for name, array in arrays.items() if array is not None})


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_everything_survives(tmp_path, solver, dtype):
    frame = pd.DataFrame(X.astype(dtype), columns=["a", "b,c", "é", "", " ", "\0"])
    pca = xpca.PCA(0.8, solver=solver, scale=True, whiten=True, tol=1e-5, random_state=5)
    pca.fit(frame).save(tmp_path / "model")
    loaded = xpca.load(tmp_path / "model")
    assert loaded.get_params() == pca.get_params()
    for name in ("components_", "explained_variance_ratio_", "mean_", "scale_", "noise_variance_"):
        assert_array_equal(getattr(loaded, name), getattr(pca, name), strict=True)
    assert list(loaded.feature_names_in_) == list(frame)
    assert repr(loaded.report_) == repr(pca.report_)
    assert_array_equal(loaded.transform(frame), pca.transform(frame), strict=True)


def test_a_model_of_any_backend_loads_as_numpy(tmp_path, backend):
    data = X.astype(np.float32)
    xpca.PCA(3).fit(backend.asarray(data)).save(tmp_path / "model.npz")
    loaded = xpca.load(tmp_path / "model.npz")
    assert isinstance(loaded.components_, np.ndarray)
    reference.assert_contract(loaded, data)


@pytest.mark.parametrize("solver", ["auto", "eigh", "svd"])
def test_partial_fit_and_merge_go_on_after_loading(tmp_path, solver):
    xpca.PCA(3, solver=solver, scale=True).fit(X[:90]).save(tmp_path / "first.npz")
    xpca.PCA(3, solver=solver, scale=True).partial_fit(X[90:]).save(tmp_path / "second.npz")
    first, second = xpca.load(tmp_path / "first.npz"), xpca.load(tmp_path / "second.npz")
    reference.assert_contract(first.merge(second), X)
    reference.assert_contract(first.partial_fit(X[90:]), X)


def test_numpy_alone_reads_it(path):
    with np.load(path, allow_pickle=False) as file:
        header = json.loads(file["header"].item())
        scores = (X - file["mean"]) / file["scale"] @ file["components"].T
        assert_allclose(file["column_variances"], X.var(axis=0, ddof=1))
    assert (header["format"], header["version"], header["n_samples"]) == ("xpca-model", 1, 200)
    assert_allclose(scores, xpca.load(path).transform(X), atol=1e-12)


def test_format_1_stays_readable():
    frame, pca = format_1_data(), xpca.load(FORMAT_1)
    assert list(pca.feature_names_in_) == list(frame)
    variances = np.linalg.eigvalsh(np.corrcoef(frame.T))[:0:-1]
    assert_allclose(pca.explained_variance_, variances * 10 / 9)
    assert_allclose(np.cov(pca.transform(frame).T), np.eye(2), atol=1e-12)
    assert_allclose(pca.partial_fit(frame).explained_variance_, variances * 20 / 19)


def test_the_precision_survives_and_is_empty_in_older_files(path):
    model = read_model(path)
    write_model(replace(model, report=replace(model.report, precision="int16")), path)
    assert xpca.load(path).report_.precision == "int16"
    assert xpca.load(FORMAT_1).report_.precision == ""


def test_named_arrays_survive_and_unknown_entries_are_ignored(path):
    extras = {
        "counts": np.arange(6).reshape(2, 3).T,
        "one": np.float32(2),
        "none": np.empty((0, 2)),
    }
    write_model(replace(read_model(path), extras=extras), path)
    rewrite(path, {"later": True}, later=np.ones(2))
    found = read_model(path).extras
    assert found.keys() == extras.keys()
    for name, array in extras.items():
        assert_array_equal(found[name], array, strict=True)


def test_a_newer_version_is_refused(path):
    rewrite(path, {"version": 3}, components=None)
    with pytest.raises(ValueError, match=r"version 3, newer .* Upgrade"):
        xpca.load(path)


@pytest.mark.parametrize(
    "damage",
    [
        {"entries": {"format": "other"}},
        {"entries": {"version": "1"}},
        {"entries": {"names": ["a"]}},
        {"entries": {"n_samples": 10**400}},
        {"entries": {"options": {}}},
        {"entries": {"report": None}},
        {"entries": {"kind": "batches"}},
        {"variances": np.zeros(3)},
        {"components": np.zeros((0, 6)), "variances": [], "report/residuals": []},
        {"entries": {"moments": {"count": -1}}},
        {"header": None},
        {"header": b"[" * 100_000},
        {"mean": None},
        {"mean": np.zeros(5)},
        {"mean": np.array(list("abcdef"))},
        {"mean": np.array([None] * 6)},
        {"scale": None},
        {"scale": np.zeros(6)},
        {"variances": -np.ones(3)},
        {"components": np.full((3, 6), np.nan)},
        {"moments/scatter": np.eye(2)},
        {"moments/scatter": np.zeros((6, 6))},
        {"moments/squares": np.zeros(6)},
        {"save": np.savez_compressed},
    ],
)
def test_a_wrong_part_is_refused(path, damage):
    rewrite(path, **damage)
    with pytest.raises(ValueError, match=r"model\.npz is damaged"):
        xpca.load(path)


def change_header(path, section, **values):
    with np.load(path) as file:
        rewrite(path, {section: json.loads(file["header"].item())[section] | values})


@pytest.mark.parametrize(
    ("section", "values"),
    [
        ("options", {"tol": 10**400}),
        ("options", {"feature_weight": [1, 1]}),
        ("options", {"center": False}),
        ("moments", {"freedom": 1e308}),
    ],
)
def test_a_value_out_of_range_is_refused(path, section, values):
    change_header(path, section, **values)
    with pytest.raises(ValueError, match="damaged"):
        xpca.load(path)


@pytest.mark.parametrize("values", [{"degree": 10**30}, {"form": "rbf"}, {"gamma": float("nan")}])
def test_a_wrong_kernel_is_refused(path, values):
    xpca.KernelPCA(2, kernel="poly").fit(X).save(path)
    change_header(path, "kernel", **values)
    with pytest.raises(ValueError, match="damaged"):
        xpca.load(path)


def test_the_command_is_told_of_a_kernel_model(path):
    xpca.KernelPCA(2).fit(X).save(path)
    with pytest.raises(ValueError, match="is a KernelPCA model"):
        read_model(path)


def test_no_cut_or_changed_byte_gives_another_model(path):
    content, original = path.read_bytes(), read_model(path)
    for place in range(0, len(content), 7):
        flipped = content[:place] + bytes([content[place] ^ 0x55]) + content[place + 1 :]
        for damaged in (content[:place], flipped):
            path.write_bytes(damaged)
            try:
                model = read_model(path)
            except ValueError as error:
                assert "damaged" in str(error)  # noqa: PT017  (some bytes of a zip file are unused)
                continue
            for name in ("components", "variances", "mean", "scale"):
                assert_array_equal(getattr(model, name), getattr(original, name))
            assert_array_equal(model.moments.scatter, original.moments.scatter)


def test_an_array_header_that_does_not_parse_is_refused(path):
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("extras/bad.npy", b"\x93NUMPY\x01\x00\x04\x00{ #\n")
    with pytest.raises(ValueError, match="damaged"):
        read_model(path)


@pytest.mark.parametrize("shape", [(10**9,), (10**6, 10**6), (2**64, 2**64)])
def test_an_absurd_size_is_refused_without_allocating(path, shape):
    claim = io.BytesIO()
    header = {"descr": "<f8", "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(claim, header)
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("extras/huge.npy", claim.getvalue())
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match="damaged"):
            read_model(path)
        assert tracemalloc.get_traced_memory()[1] < 1e6
    finally:
        tracemalloc.stop()


def test_a_failed_save_keeps_the_earlier_file(path):
    content = path.read_bytes()
    with pytest.raises(ValueError, match="Python objects"):
        write_model(replace(read_model(path), extras={"bad": np.array([None])}), path)
    assert path.read_bytes() == content
    assert list(path.parent.iterdir()) == [path]
