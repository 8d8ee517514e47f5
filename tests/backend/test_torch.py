"""PyTorch's backends. The CPU stands in for the devices that aren't here."""

from types import SimpleNamespace

import backends
import numpy as np
import pytest
import reference

import xpca
from xpca._backend import backend_of, to_numpy
from xpca._sources.memory.arrays import ArrayReader

torch = pytest.importorskip("torch")

TILE = np.random.default_rng(0).standard_normal((300, 600))


@pytest.fixture
def lowered_precision():
    before = torch.get_float32_matmul_precision()
    torch.set_float32_matmul_precision("medium")
    yield
    assert torch.get_float32_matmul_precision() == "medium"
    torch.set_float32_matmul_precision(before)


class Float32Products(torch.overrides.TorchFunctionMode):
    """Counts the products that a lowered precision would round."""

    count = 0

    def __torch_function__(self, function, types, arguments=(), keywords=None):
        is_product = getattr(function, "__name__", "").strip("_") in ("matmul", "mm", "bmm")
        self.count += is_product and arguments[0].dtype == torch.float32
        return function(*arguments, **keywords or {})


def test_products_ignore_a_lowered_precision_and_autocast(lowered_precision):
    tile = torch.asarray(TILE, dtype=torch.float32)
    backend = backend_of(tile)
    with torch.autocast("cpu"), backend.active():
        product = backend.transposed_times(tile, tile)
        assert (tile.mT @ tile).dtype == torch.float32
    np.testing.assert_allclose(to_numpy(product), TILE.T @ TILE, atol=1e-3)


@pytest.mark.parametrize("shape", [(900, 60), (60, 900)], ids=["tall", "wide"])
def test_no_product_of_a_fit_follows_a_lowered_precision(lowered_precision, solver, shape):
    data = reference.decaying(*shape, dtype="float32", offset=100)
    with backends.treated_as_gpu("torch"), Float32Products() as products:
        tensor = torch.asarray(data)
        pca = xpca.PCA(4, solver=solver, precision="full").fit(ArrayReader(tensor))
        pca.score_samples(ArrayReader(tensor))
        assert products.count == 0
        tensor.mT @ tensor
        assert products.count == 1
        reference.assert_contract(pca, data, scores=False)


def test_a_cards_svd_is_by_qr_iteration(monkeypatch):
    from xpca._backend.torch import TorchGpuBackend

    svd = torch.linalg.svd
    only_gesvd = {"gesvd": lambda matrix: svd(matrix, full_matrices=False)}
    monkeypatch.setattr(torch.linalg, "svd", lambda m, driver, **_: only_gesvd[driver](m))
    values, axes = TorchGpuBackend.right_singular_pairs(
        SimpleNamespace(), torch.asarray(TILE[:3]), 5
    )
    np.testing.assert_allclose(values, [*np.linalg.svdvals(TILE[:3]), 0, 0], atol=1e-12)
    np.testing.assert_allclose(axes @ axes.mT, np.eye(5), atol=1e-12)


@pytest.mark.parametrize("shape", [(200, 12), (12, 200)], ids=["tall", "wide"])
def test_a_device_like_mps_without_float64_or_factorisations(monkeypatch, solver, shape):
    from xpca._backend.torch import TorchBackend

    xp, data = backends.load("torch").xp, reference.decaying(*shape, dtype="float32")
    device = TorchBackend(xp, torch.device("cpu"), xpca._backend.CPU)
    monkeypatch.setattr(xpca._backend, "_portable", lambda *_: device)
    for name in ("qr", "svd", "eigh"):
        monkeypatch.delattr(xp.linalg, name)
    pca = xpca.PCA(12, solver=solver).fit(ArrayReader(torch.asarray(data)))
    reference.assert_contract(pca, data, scores=False)
