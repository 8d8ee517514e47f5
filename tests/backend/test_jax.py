"""JAX's backends. The CPU stands in for a GPU."""

import os
import subprocess
import sys
from types import SimpleNamespace

import backends
import pytest
import reference

import xpca
from xpca._backend import backend_of, base
from xpca._sources.memory.arrays import ArrayReader

jax = pytest.importorskip("jax")


def test_products_are_in_full_precision_whatever_the_default():
    matrix = jax.numpy.ones((3, 3))
    with jax.default_matmul_precision("tensorfloat32"), backend_of(matrix).active():
        assert "HIGHEST" in str(jax.make_jaxpr(lambda: matrix @ matrix)())


@pytest.mark.parametrize("given_as", [lambda array: array, ArrayReader], ids=["array", "reader"])
def test_float64_turned_on_after_a_first_fit(given_as):
    data = reference.decaying(200, 4, offset=1e8)
    xpca.PCA(2).fit(given_as(jax.numpy.asarray(data - 1e8)))
    with jax.enable_x64():
        wide = given_as(jax.numpy.asarray(data))
        pca = xpca.PCA(2).fit(wide)
        scores = pca.transform(wide)
        assert scores.dtype == "float64"
        reference.assert_scores(pca, scores, reference.assert_contract(pca, data, scores=False))


def test_a_gpu_has_its_own_budget_and_rates():
    from xpca._backend.jax import jax_backend

    stats = {"bytes_limit": 18 << 30, "bytes_in_use": 5 << 30}
    device = SimpleNamespace(platform="gpu", compute_capability="8.9", memory_stats=lambda: stats)
    card = jax_backend(jax.numpy, device, None)
    assert card.free_bytes() == 13 << 30
    assert card.has_tensor_cores
    assert card.rates.flops["float64"] < card.rates.flops["float32"] / 30


@pytest.mark.parametrize(("dtype", "precision"), [("float32", "mixed"), ("uint8", "full")])
def test_a_fit_leaves_the_data_on_the_card(monkeypatch, dtype, precision):
    data = reference.decaying(20_000, 16, offset=0) * 30 + 128
    data, fetched = data.astype(dtype), []
    with backends.treated_as_gpu("jax") as library:
        on_card = library.asarray(data)
        backend_of(on_card).low_precision  # noqa: B018
        to_host = base.compat.is_jax_array
        spy = SimpleNamespace(**vars(base.compat))
        spy.is_jax_array = lambda array: to_host(array) and not fetched.append(array.size)
        monkeypatch.setattr(base, "compat", spy)
        pca = xpca.PCA(3, precision=precision).fit(ArrayReader(on_card))
        assert 0 < sum(fetched) < data.size / 20
        reference.assert_contract(pca, data.astype("float32"), scores=False)


def test_an_array_sharded_over_two_devices():
    script = """
import jax, reference, xpca
from jax.sharding import NamedSharding, PartitionSpec
mesh = jax.make_mesh((2,), ("cards",))
for shape, axes in [((400, 6), ["cards"]), ((400, 6), [None, "cards"]), ((6, 400), ["cards"])]:
    data = reference.decaying(*shape, dtype="float32")
    sharded = jax.device_put(data, NamedSharding(mesh, PartitionSpec(*axes)))
    pca = xpca.PCA(2).fit(sharded)
    exact = reference.assert_contract(pca, data, scores=False)
    reference.assert_scores(pca, pca.transform(sharded), exact)
"""
    settings = {
        "XLA_FLAGS": "--xla_force_host_platform_device_count=2",
        "JAX_PLATFORMS": "cpu",
        "PYTHONPATH": os.pathsep.join(sys.path),
    }
    subprocess.run([sys.executable, "-c", script], env=os.environ | settings, check=True)
