"""`transform(X, out=array)` fills the array, and never one that holds the input."""

import numpy as np
import pytest
from commands import (
    exact_scores,
    in_empty_folder,  # noqa: F401
    matrix,
)
from numpy.testing import assert_allclose, assert_array_equal

import xpca

X = matrix()


def test_transform_fills_an_array_or_a_memory_map():
    tall = matrix(6000)
    pca = xpca.PCA(3, memory="200kB").fit(tall)
    mapped = np.lib.format.open_memmap("s.npy", "w+", np.float32, (6000, 3))
    private = np.load("s.npy", mmap_mode="c")
    for out in (np.empty((6000, 3)), np.empty((3, 6000)).T, private, mapped):
        assert pca.transform(tall, out=out) is out
        assert_allclose(out, exact_scores(tall, 3), atol=1e-6)
    assert_array_equal(np.load("s.npy"), mapped)


def test_transform_fills_an_array_of_any_library(backend):
    if backend.name == "jax":
        pytest.skip("JAX arrays can't be written to")
    from reference import to_numpy

    out = backend.asarray(np.zeros((300, 2), np.float32))
    xpca.PCA(2).fit(X).transform(X, out=out)
    assert_allclose(to_numpy(out), exact_scores(X, 2), atol=1e-6)


@pytest.mark.parametrize(
    ("out", "words"),
    [(np.empty((299, 2)), "shape"), (np.empty(300), "shape"), (np.empty((300, 2), int), "float")],
)
def test_transform_refuses_an_unsuitable_array(out, words):
    with pytest.raises(ValueError, match=words):
        xpca.PCA(2).fit(X).transform(X, out=out)


def test_transform_never_writes_over_its_input():
    np.save("X.npy", X)
    pca, copy, mapped = xpca.PCA(2).fit(X), X.copy(), np.load("X.npy", mmap_mode="r")
    for data, out in (
        ("X.npy", "X.npy"),
        (mapped[:9], "X.npy"),
        (copy, copy[:, :2]),
        ("X.npy", np.load("X.npy", mmap_mode="r+")[:, :2]),
    ):
        with pytest.raises(ValueError, match="the input"):
            pca.transform(data, out=out)
    assert_array_equal(np.load("X.npy"), X)
    assert_array_equal(copy, X)


@pytest.mark.parametrize("library", ["torch", "array_api_strict"])
def test_transform_never_writes_over_a_view_in_another_library(library):
    xp, pca, copy = pytest.importorskip(library), xpca.PCA(2).fit(X), X.copy()
    for data, out in ((xp.asarray(copy), copy[:, 1:3]), (copy, xp.asarray(copy)[:, 1:3])):
        with pytest.raises(ValueError, match="the input"):
            pca.transform(data, out=out)
    assert_array_equal(copy, X)


def test_transform_never_writes_over_a_stored_input():
    h5py, zarr = pytest.importorskip("h5py"), pytest.importorskip("zarr")
    pca, store = xpca.PCA().fit(X), zarr.create_array("X.zarr", data=X)
    with h5py.File("X.h5", "w") as file:
        file["X"] = X
        for data, out in ((file["X"], file["X"]), (zarr.open("X.zarr"), store), ("X.zarr", store)):
            with pytest.raises(ValueError, match="the input"):
                pca.transform(data, out=out)
        scores = pca.transform(file["X"], out=file.create_dataset("scores", X.shape, X.dtype))
        assert_allclose(scores[:], exact_scores(X, 8), atol=1e-9)
        assert_array_equal(file["X"][:], X)
    assert_array_equal(store[:], X)
